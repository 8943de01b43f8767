//! What the comparison of two runs calls a difference, and what it excuses.

use spillcheck_interp::{Comparison, Ending, Excuse, Input, Machine, Session, Side};
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Module, Target};

const STACK: &str = "stack:
  - { id: 0, type: spill-slot, size: 4, alignment: 4 }
  - { id: 1, type: spill-slot, size: 4, alignment: 4 }
  - { id: 2, size: 8, alignment: 8 }";
const CALL: &str = "JAL @g, csr_o32, implicit-def dead $ra, implicit $a0";
const RETURN: &str = "RetRA implicit $v0";

/// Bodies are instructions and block labels with `;` between them.
fn with_pair<T>(triple: &str, bodies: [&str; 2], input: &str, action: impl FnOnce(Session, &Input) -> T) -> T {
    let target = Target::named(triple).unwrap();
    let [before, after] = bodies.map(|body| {
        let lines = body
            .split(';')
            .map(str::trim)
            .map(|line| format!("{}{line}\n", if line.ends_with(':') { "  " } else { "    " }));
        let text = format!("---\nname: f\n{STACK}\nbody: |\n  bb.0:\n{}", lines.collect::<String>());
        let function = Module::parse(&text, ParseOptions { target: Some(target), ..Default::default() })
            .unwrap()
            .functions
            .remove(0);
        let mut program = Program::default();
        Lowerer::default().lower(&function, &mut program).unwrap();
        (function, program)
    });
    let [before, after] = [&before, &after].map(|(function, program)| Lowered { function, program });
    action(Machine::default().load_pair(before, after), &Input::parse(input, target).unwrap())
}

fn compare(before: &str, after: &str, input: &str) -> Comparison {
    with_pair("mips", [before, after], input, |mut session, input| session.compare(input))
}

/// What *after* does, where that differs.
fn difference(before: &str, after: &str, input: &str) -> String {
    with_pair("mips", [before, after], input, |mut session, input| match session.compare(input) {
        Comparison::Differs(difference) => session.describe(&difference).after,
        other => panic!("{other:?}"),
    })
}

fn outcome(triple: &str, body: &str, input: &str) -> String {
    with_pair(triple, [body; 2], input, |mut session, input| {
        session.run(Side::Before, input);
        session.outcome(Side::Before)
    })
}

#[test]
fn rejects_a_wrong_register_a_wrong_slot_a_lost_spill_and_a_wrong_remat() {
    let before = format!(
        "%0:gpr32 = COPY $a1; %1:gpr32 = COPY $a2; %2:gpr32 = LUi 1; %3:gpr32 = ORi %2, 2; {CALL};
         %4:gpr32 = SUBu %0, %1; $v0 = ADDu %4, %3; {RETURN}"
    );
    let after = format!(
        "SW $a1, %stack.0, 0; SW $a2, %stack.1, 0; {CALL}; $t0 = LW %stack.0, 0; $t1 = LW %stack.1, 0;
         $t0 = SUBu $t0, $t1; $t2 = LUi 1; $t2 = ORi $t2, 2; $v0 = ADDu $t0, $t2; {RETURN}"
    );
    let input = "$a1=7 $a2=3";
    assert_eq!(compare(&before, &after, input), Comparison::Same);
    for (right, wrong, result) in [
        ("ADDu $t0, $t2", "ADDu $t1, $t2", "0x10005"),
        ("LW %stack.1", "LW %stack.0", "0x10002"),
        ("SW $a2, %stack.1, 0;", "", "undefined"),
        ("ORi $t2, 2", "ORi $t2, 3", "0x10007"),
        ("LW %stack.0, 0", "COPY $a1", "undefined"),
    ] {
        assert_eq!(difference(&before, &after.replace(right, wrong), input), format!("returns $v0 = {result}"));
    }
}

#[test]
fn after_may_define_what_before_leaves_undefined_but_not_the_reverse() {
    let (undefined, one) = (format!("$v0 = IMPLICIT_DEF; {RETURN}"), format!("$v0 = ADDiu $zero, 1; {RETURN}"));
    assert_eq!(compare(&undefined, &one, ""), Comparison::Same);
    assert_eq!(difference(&one, &undefined, ""), "returns $v0 = undefined");
}

#[test]
fn a_fault_counts_only_in_after_alone() {
    let (plain, loading) = (format!("$v0 = COPY $a1; {RETURN}"), format!("$t0 = LW $a0, 0; $v0 = COPY $a1; {RETURN}"));
    assert_eq!(difference(&plain, &loading, "$a0=0"), "faults at address 0x0");
    assert_eq!(compare(&loading, &plain, "$a0=0"), Comparison::DoesNotCount(Excuse::Before(Ending::Fault(0))));
}

#[test]
fn a_callee_sees_memory_but_not_an_object_that_has_not_escaped() {
    let around = |store: &str| [format!("{store}; {CALL}; RetRA"), format!("{CALL}; {store}; RetRA")];
    let [early, late] = around("SW $s0, $s1, 0");
    assert!(
        difference(&early, &late, "$s0=1 $s1=0x10000000 [0x10000000]=00000000")
            .starts_with("calls @g with [0x10000003] = 00")
    );
    let [early, late] = around("SW $s0, %stack.2, 0");
    assert_eq!(compare(&early, &late, ""), Comparison::Same);
    let escaping = |body| format!("$a0 = LEA_ADDiu %stack.2, 0; {body}");
    assert!(difference(&escaping(early), &escaping(late), "$s0=1").contains("[%stack.2] = ?? ?? ?? ??"));
}

#[test]
fn an_input_that_breaks_a_stated_fact_does_not_count() {
    let pair = |note: &str| {
        let load = format!("$v0 = LW $a0, 0 :: ({note} load (s32))");
        [format!("{load}; SW $a2, $a1, 0; {RETURN}"), format!("SW $a2, $a1, 0; {load}; {RETURN}")]
    };
    let input = "$a0=0x10000000 $a1=0x10000000 $a2=5 [0x10000000]=00000000";
    let [before, after] = pair("");
    assert_eq!(difference(&before, &after, input), "returns $v0 = 5");
    let [before, after] = pair("invariant");
    assert_eq!(compare(&before, &after, input), Comparison::DoesNotCount(Excuse::BrokenFact));
}

#[test]
fn an_overflow_that_before_rules_out_is_no_witness() {
    let after = format!("$v0 = ADDiu $zero, 1; {RETURN}");
    let before = |flag| format!("$t0 = {flag} ADDiu $a0, 1; $v0 = SLT $a0, $t0; {RETURN}");
    assert_eq!(difference(&before(""), &after, "$a0=0x7fffffff"), "returns $v0 = 1");
    assert_eq!(compare(&before("nsw"), &after, "$a0=0x7fffffff"), Comparison::DoesNotCount(Excuse::Guess));
}

#[test]
fn a_witness_never_rests_on_an_unmodelled_instruction() {
    let sum = |operands| format!("$f0 = FADD_S {operands}; RetRA implicit $f0");
    assert_eq!(
        compare(&sum("$f12, $f14"), &sum("$f14, $f12"), "$f12=1 $f14=2"),
        Comparison::DoesNotCount(Excuse::Guess)
    );
    let beside = |number| format!("$f0 = FADD_S $f12, $f14; $v0 = ADDiu $zero, {number}; {RETURN}");
    assert_eq!(difference(&beside(1), &beside(2), ""), "returns $v0 = 2");
}

#[test]
fn an_endless_after_is_a_witness_only_if_it_repeats_itself() {
    let spinning = |step| {
        format!("B %bb.1; bb.1:; $a0 = ADDiu $a0, {step}; BNE $a0, $zero, %bb.1, implicit-def $at; bb.2:; RetRA")
    };
    assert_eq!(difference("RetRA", &spinning(0), "$a0=1"), "loops for ever");
    assert_eq!(compare("RetRA", &spinning(1), "$a0=1"), Comparison::DoesNotCount(Excuse::SlowAfter));
}

#[test]
fn memory_is_bytes_in_the_order_of_the_target() {
    let body = format!("SW $a1, $a0, 6; $v0 = LBu $a0, 6; {RETURN}");
    let input = "$a0=0x10000000 $a1=0x01020304";
    assert_eq!(outcome("mips", &body, input), "returns $v0 = 1");
    assert_eq!(outcome("mipsel-linux-gnu", &body, input), "returns $v0 = 4");
    let spilled = body.replace("$a0, 6", "%stack.0, 0");
    assert_eq!(outcome("mips", &spilled, input), "returns $v0 = 1");
    assert_eq!(outcome("mipsel-linux-gnu", &spilled, input), "returns $v0 = 4");
}

#[test]
fn an_aarch64_instruction_zeroes_the_upper_half_but_a_copy_need_not() {
    let widened = |def| format!("undef %0.sub_32:gpr64 = {def}; $x0 = COPY %0; RET_ReallyLR implicit $x0");
    assert_eq!(outcome("aarch64", &widened("ORRWrs $wzr, $w1, 0"), "$x1=-1"), "returns $x0 = 0xffffffff");
    assert_eq!(outcome("aarch64", &widened("COPY $w1"), "$x1=-1"), "returns $x0 = 0x????????ffffffff");
}

#[test]
fn an_input_reads_back_as_it_is_shown() {
    let (target, text) = (
        Target::named("mips").unwrap(),
        "seed=3 $a0=0x10000000 [0x10000006]=0102 [0x10000008]=03 call2.$v0=7 calls=read-only",
    );
    assert_eq!(Input::parse(text, target).unwrap().show(target).to_string(), text);
    assert!(["$x0=1", "[1]=abc", "seed", "call.$v0=1"].iter().all(|bad| Input::parse(bad, target).is_err()));
}
