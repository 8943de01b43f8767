//! Target files: what they add, and the line that each mistake is blamed on.

use spillcheck_mir::lower::Meaning;
use spillcheck_mir::{Function, Operand, Target, Traits};

#[test]
fn an_added_opcode_has_its_own_meaning_and_traits() {
    let text = "extends = 'mips'\nopcode = [{ name = 'ANDN', like = 'AND', meaning = 'binary and 32 not-source' }]";
    let target = Target::from_toml(text).unwrap();
    let opcode = target.opcode("ANDN").unwrap();
    assert!(!target[opcode].traits.contains(Traits::COMMUTABLE));
    assert!(Target::named("mips").unwrap().opcode("ANDN").is_none());

    let mut function = Function::new("f", target);
    let [d, a, b] = [(); 3].map(|()| function.new_vreg(target.conventions.pointer_class));
    let inst = function.new_inst(opcode, &[Operand::def(d), Operand::read(a), Operand::read(b)], &[]);
    let mut meaning = Meaning::default();
    assert!(meaning.read(&function, inst));
    assert_eq!(meaning.constant(|operand| Some([0, 0b1100, 0b1010][operand])), Some(0b0100));
}

#[test]
fn an_opcode_without_a_meaning_has_side_effects_unless_its_traits_are_given() {
    let text = "extends = 'mips'\nopcode = [{ name = 'ANY' }, { name = 'PURE', defs = ['gpr32'], traits = [] }]";
    let target = Target::from_toml(text).unwrap();
    let traits = ["ANY", "PURE"].map(|name| target[target.opcode(name).unwrap()].traits);
    assert_eq!(traits, [Traits::SIDE_EFFECTS, Traits::empty()]);
}

#[test]
fn an_added_register_is_like_its_model_but_apart_from_it() {
    let text = "extends = 'aarch64'\nreserved = ['x9']\nregister = [
        { name = 'x40', like = 'x19', parts = { sub_32 = 'w40' } }, { name = 'x41', like = 'x1', parts = { sub_32 = 'w41' } }]";
    let target = Target::from_toml(text).unwrap();
    let [x40, w40, x41, x19, x9] = ["x40", "w40", "x41", "x19", "x9"].map(|name| target.register(name).unwrap());
    assert_eq!(target.part(x40, target.sub_register("sub_32")), Some(w40));
    assert!(target.overlap(x40, w40) && !target.overlap(x40, x19) && !target.overlap(x40, x41));
    assert!(target[target.class("gpr32").unwrap()].order.contains(&w40));
    let clobbered = &target[target.conventions.call_mask].clobbered;
    assert_eq!([x40, x41].map(|reg| target[reg].cells.intersects(clobbered)), [false, true]);
    assert!(Function::new("f", target).reserved().cells.intersects(&target[x9].cells));
}

#[test]
fn mistakes_are_reported_with_their_lines() {
    let opcode = "extends = 'mips'\n[[opcode]]\nname = 'NEW'\n";
    let cases = [
        ("", "triple = 'a'", 1, "missing field `extends`"),
        ("", "\nextends = 'x86'", 2, "`x86` is not supported"),
        ("", "extends = 'mips'\n\nreserve = []", 3, "unknown field `reserve`"),
        ("", "extends = 'mips'\ncpu = ", 2, "string"),
        ("", "extends = 'mips'\ntriple = 'a\"b'", 2, "must be a letter"),
        ("", "extends = 'mips'\nreserved = [\n'a0',\n'q7']", 4, "`q7` is unknown"),
        ("", "extends = 'mips'\n[[register]]\nname = 't0'\nlike = 't1'", 3, "already a register `t0`"),
        ("", "extends = 'aarch64'\n[[register]]\nname = 'x40'\nlike = 'x1'", 3, "must name the `sub_32`"),
        ("", "extends = 'mips'\n[[opcode]]\nname = 'COPY'", 3, "the same on every target"),
        (opcode, "like = 'ADDQ'", 4, "`ADDQ` is unknown"),
        (opcode, "uses = ['gpr33']", 4, "`gpr33` is unknown"),
        (opcode, "uses = ['gpr32=0']", 3, "only to a def"),
        (opcode, "traits = ['fast']", 4, "`fast` is unknown"),
        (opcode, "like = 'AND'\nuses = ['gpr32']", 3, "needs a `meaning`"),
        (opcode, "like = 'AND'\nmeaning = 'binary nand 32'", 5, "`nand` is not a family"),
        (opcode, "like = 'AND'\nmeaning = 'binary 32'", 5, "needs an operator"),
        (opcode, "like = 'AND'\nmeaning = 'binary and 128'", 5, "that many bits"),
        (opcode, "like = 'AND'\nmeaning = ''", 5, "needs a family"),
        (opcode, "like = 'AND'\nmeaning = 'multiply-add add 32'", 5, "do not fit"),
        (opcode, "like = 'ORi'\nmeaning = 'binary or 32'", 5, "do not fit"),
        (opcode, "like = 'LW'\nmeaning = 'load 32 pre imm=s16'", 5, "tied to a def"),
    ];
    for (start, rest, line, message) in cases {
        let error = Target::from_toml(&format!("{start}{rest}")).unwrap_err();
        assert!(error.line == line && error.message.contains(message), "{rest}: {error:?}");
    }
}
