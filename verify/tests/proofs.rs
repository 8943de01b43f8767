//! Small pairs of functions that the prover must prove, and near misses that it must not.
//!
//! A body is written with `;` between its lines, and most `after`s as edits of another body.

use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, InstFlags, Module, Target};
use spillcheck_verify::prove::{Gap, Options, Proof, Prover, Reason};

const FRAME: &str = "\
stack:
  - { id: 0, type: spill-slot, size: 8, alignment: 8 }
  - { id: 1, type: spill-slot, size: 8, alignment: 8 }
  - { id: 2, size: 16, alignment: 8 }
  - { id: 3, size: 16, alignment: 8 }
";

/// What stands before a `|` in the text is the blocks of a jump table.
fn function(target: &str, text: &str) -> Function {
    let (table, body) = text.split_once('|').map_or((None, text), |(table, body)| (Some(table), body));
    let table = table.map(|blocks| {
        format!("jumpTable:\n  kind: block-address\n  entries:\n    - id: 0\n      blocks: [ {blocks} ]\n")
    });
    let lines = body.split(';').map(str::trim).filter(|line| !line.is_empty());
    let body: String =
        lines.map(|line| format!("{}{line}\n", if line.starts_with("bb.") { "  " } else { "    " })).collect();
    let body = body
        .replace("CALL", "BL &g, csr_aarch64_aapcs, implicit-def dead $lr, implicit $sp")
        .replace("RET", "RET_ReallyLR implicit");
    let text = format!("---\nname: f\n{FRAME}{}body: |\n{body}...\n", table.unwrap_or_default());
    let options = ParseOptions { target: Some(Target::for_triple(target).unwrap()), ..ParseOptions::default() };
    Module::parse(&text, options)
        .unwrap_or_else(|error| panic!("line {}: {error}\n{text}", error.line))
        .functions
        .remove(0)
}

fn prove_with(options: Options, target: &str, before: &str, after: &str) -> Result<Proof, Box<Gap>> {
    let functions = [before, after].map(|body| function(target, body));
    let programs = functions.each_ref().map(|function| {
        let mut program = Program::default();
        Lowerer::default().lower(function, &mut program).unwrap();
        program
    });
    let [before, after] = [0, 1].map(|side| Lowered { function: &functions[side], program: &programs[side] });
    Prover::new(options).prove(before, after)
}

#[track_caller]
fn proved_on(target: &str, before: &str, after: &str) -> Proof {
    prove_with(Options::default(), target, before, after).unwrap()
}

#[track_caller]
fn proved(before: &str, after: &str) -> Proof {
    proved_on("aarch64", before, after)
}

/// The solver-only mode must reject whatever the usual mode does.
#[track_caller]
fn rejected_on(target: &str, before: &str, after: &str, reason: Reason) -> Box<Gap> {
    prove_with(Options { solver_only: true, ..Options::default() }, target, before, after).unwrap_err();
    let gap = prove_with(Options::default(), target, before, after).unwrap_err();
    assert_eq!(gap.reason, reason, "{gap:?}");
    gap
}

#[track_caller]
fn rejected(before: &str, after: &str, reason: Reason) -> Box<Gap> {
    rejected_on("aarch64", before, after, reason)
}

#[track_caller]
fn edit(body: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(body.to_owned(), |body, (old, new)| {
        assert!(body.contains(old), "no `{old}`");
        body.replacen(old, new, 1)
    })
}

const UNALLOCATED: &str = "
    bb.0:; %0:gpr64 = COPY $x0; %1:gpr64 = COPY $x1; %2:gpr64 = MOVi64imm 305419896; %3:gpr64common = MOVZXi 9, 0
    ; bb.1:; %4:gpr64 = PHI %0, %bb.0, %7, %bb.1; %5:gpr64common = PHI %3, %bb.0, %8, %bb.1
    ; %6:gpr64 = EORXrr %4, %2; %7:gpr64 = SUBXrr %6, %1; $x0 = COPY %7; CALL, implicit $x0
    ; %8:gpr64common = SUBXri %5, 1, 0; CBNZX %8, %bb.1
    ; bb.2:; $x0 = COPY %7; RET $x0";

const ALLOCATED: &str = "
    bb.0:; STRXui $x1, %stack.0, 0; STRXui $x0, %stack.1, 0; $x19 = MOVZXi 9, 0
    ; bb.1:; $x8 = MOVZXi 22136, 0; $x8 = MOVKXi $x8, 4660, 16; $x9 = LDRXui %stack.1, 0; $x9 = EORXrr $x8, $x9
    ; $x10 = LDRXui %stack.0, 0; $x0 = SUBXrr $x9, $x10; STRXui $x0, %stack.1, 0 ; CALL, implicit $x0
    ; $x19 = SUBXri $x19, 1, 0; CBNZX $x19, %bb.1
    ; bb.2:; $x0 = LDRXui %stack.1, 0; RET $x0";

#[test]
fn an_allocation_with_spills_and_remat_is_proved_without_the_solver() {
    assert_eq!(proved(UNALLOCATED, ALLOCATED), Proof::default());
}

#[test]
fn in_solver_only_mode_z3_proves_the_same_allocation() {
    let options = Options { solver_only: true, ..Options::default() };
    assert!(prove_with(options, "aarch64", UNALLOCATED, ALLOCATED).unwrap().solver_queries >= 4);
}

#[test]
fn a_wrong_register_is_rejected() {
    let gap = rejected(UNALLOCATED, &edit(ALLOCATED, &[("SUBXrr $x9, $x10", "SUBXrr $x9, $x8")]), Reason::Mismatch);
    let parting = gap.parting.unwrap();
    assert_eq!((&*parting.expected, &*parting.held), ("$x1 on entry", "0x12345678"));
}

#[test]
fn a_register_that_a_call_clobbers_is_rejected() {
    let gap = rejected(UNALLOCATED, &ALLOCATED.replace("$x19", "$x11"), Reason::Mismatch);
    assert_eq!(gap.parting.unwrap().held, "undefined");
}

#[test]
fn a_wrong_slot_is_rejected_with_the_way_that_the_value_took() {
    let after = edit(ALLOCATED, &[("bb.2:; $x0 = LDRXui %stack.1", "bb.2:; $x0 = LDRXui %stack.0")]);
    let parting = rejected(UNALLOCATED, &after, Reason::Mismatch).parting.unwrap();
    let function = function("aarch64", &after);
    let way: Vec<_> = parting.held_from.iter().map(|&inst| function.show_inst(inst).to_string()).collect();
    assert_eq!(way, ["$x0 = LDRXui %stack.0, 0", "STRXui $x1, %stack.0, 0"]);
}

#[test]
fn a_lost_spill_is_rejected() {
    for spill in ["STRXui $x1, %stack.0, 0;", "STRXui $x0, %stack.1, 0 ;"] {
        rejected(UNALLOCATED, &edit(ALLOCATED, &[(spill, "")]), Reason::Mismatch);
    }
}

#[test]
fn a_wrong_remat_constant_is_rejected() {
    let parting = rejected(UNALLOCATED, &edit(ALLOCATED, &[("4660", "4661")]), Reason::Mismatch).parting.unwrap();
    assert_eq!((&*parting.expected, &*parting.held), ("0x12345678", "0x12355678"));
}

#[test]
fn a_value_from_the_iteration_before_is_not_the_current_one() {
    let before = "bb.0:; $x2 = COPY $x0; bb.1:; $x1 = COPY $x2; $x2 = LDRXui $x2, 0; CBNZX $x2, %bb.1; bb.2:; $x0 = COPY $x1; RET $x0";
    proved(before, before);
    rejected(before, &edit(before, &[("$x0 = COPY $x1", "$x0 = COPY $x2")]), Reason::Mismatch);
    // The two agree on the first iteration only.
    rejected(before, &edit(before, &[("$x0 = COPY $x1;", "")]), Reason::Mismatch);

    let calls =
        "bb.0:; $x19 = COPY $xzr; bb.1:; $x20 = COPY $x19; CALL, implicit-def $x0; $x19 = COPY $x0; CBNZX $x0, %bb.1
        ; bb.2:; $x0 = COPY $x20; RET $x0";
    rejected(calls, &edit(calls, &[("$x0 = COPY $x20", "$x0 = COPY $x19")]), Reason::Mismatch);
}

#[test]
fn two_counters_that_start_alike_are_told_apart() {
    let before = "bb.0:; $x1 = COPY $xzr; $x2 = COPY $xzr; bb.1:; $x3 = ANDXrr $x1, $x2; $x1 = ADDXri $x1, 1, 0
        ; $x2 = EORXrr $x2, $x0; CBZX $x3, %bb.1; bb.2:; $x0 = COPY $x1; RET $x0";
    proved(before, &edit(before, &[("ANDXrr $x1, $x2", "ANDXrr $x2, $x1")]));
    rejected(before, &edit(before, &[("ANDXrr $x1, $x2", "ANDXrr $x1, $x1")]), Reason::Mismatch);
}

#[test]
fn an_operation_may_move_through_a_phi() {
    let before =
        "bb.0:; $x2 = COPY $x0; bb.1:; $x3 = ORNXrr $xzr, $x2; $x2 = LDRXui $x3, 0; CBNZX $x2, %bb.1; bb.2:; RET $x3";
    let after = "bb.0:; $x4 = ORNXrr $xzr, $x0; bb.1:; $x3 = COPY $x4; $x2 = LDRXui $x3, 0; $x4 = ORNXrr $xzr, $x2; CBNZX $x2, %bb.1
        ; bb.2:; RET $x3";
    proved(before, after);
    proved(after, before);
    rejected(before, &edit(after, &[("ORNXrr $xzr, $x2", "ORNXrr $xzr, $x3")]), Reason::Mismatch);
}

#[test]
fn a_value_from_a_hoisted_load_may_be_recomputed_at_the_latch() {
    let before = "bb.0:; bb.1:; $x2 = LDRXui $x0, 0; $x3 = EORXrr $x2, $x4; $x1 = ADDXrr $x1, $x3; CBZX $x1, %bb.3
        ; bb.2:; B %bb.1; bb.3:; RET $x1";
    let after = "bb.0:; $x2 = LDRXui $x0, 0; $x3 = EORXrr $x2, $x4; bb.1:; $x1 = ADDXrr $x1, $x3; CBZX $x1, %bb.3
        ; bb.2:; $x3 = EORXrr $x2, $x4; B %bb.1; bb.3:; RET $x1";
    proved(before, after);
    rejected(before, &edit(after, &[("$x4; B", "$x1; B")]), Reason::Mismatch);
    rejected(before, &edit(after, &[("bb.2:;", "bb.2:; $x4 = ADDXri $x4, 1, 0;")]), Reason::Mismatch);
}

#[test]
fn a_counter_may_run_at_an_offset() {
    let before =
        "bb.0:; $x2 = COPY $x0; bb.1:; $x3 = LDRXui $x2, 1; $x2 = ADDXri $x2, 16, 0; CBNZX $x3, %bb.1; bb.2:; RET $x3";
    let after = edit(before, &[("COPY $x0", "ADDXri $x0, 8, 0"), ("$x2, 1;", "$x2, 0;")]);
    proved(before, &after);
    rejected(before, &edit(&after, &[("16", "24")]), Reason::Mismatch);
}

#[test]
fn copies_in_an_irreducible_cycle_vanish() {
    let before = "bb.0:; CBZX $x1, %bb.2; bb.1:; $x2 = LDRXui $x2, 0; bb.2:; $x2 = LDRXui $x2, 1; CBNZX $x2, %bb.1; bb.3:; RET $x0";
    let after = edit(
        before,
        &[("bb.1:;", "bb.1:; $x5 = COPY $x0; $x0 = COPY $x5;"), ("bb.2:;", "bb.2:; $x6 = COPY $x0; $x0 = COPY $x6;")],
    );
    proved(before, &after);
    rejected(before, &edit(&after, &[("$x5 = COPY $x0", "$x5 = COPY $x1")]), Reason::Mismatch);
}

#[test]
fn a_slot_may_hold_two_narrow_values_in_either_byte_order() {
    let before = "bb.0:; bb.1:; $w0 = ADDWrr $w0, $w1; $w1 = EORWrr $w0, $w1; CBNZW $w1, %bb.1; bb.2:; RET $w0";
    let after = "bb.0:; STRWui $w0, %stack.0, 0; STRWui $w1, %stack.0, 1; bb.1:; $w2 = LDRWui %stack.0, 0; $w3 = LDRWui %stack.0, 1
        ; $w0 = ADDWrr $w2, $w3; STRWui $w0, %stack.0, 0; $w1 = EORWrr $w0, $w3; STRWui $w1, %stack.0, 1; CBNZW $w1, %bb.1; bb.2:; RET $w0";
    assert_eq!(proved(before, after).solver_queries, 0);
    rejected(
        before,
        &edit(
            after,
            &[
                ("; STRWui $w0, %stack.0, 0; $w1", "; STRXui $x0, %stack.0, 0; $w1"),
                ("STRWui $w1, %stack.0, 1; CB", "CB"),
            ],
        ),
        Reason::Mismatch,
    );

    let before = "bb.0:; $r3 = COPY $r4; STW $r3, 0, $x5; BLR8 implicit $lr8";
    let after = "bb.0:; STD $x4, 0, %stack.0; $r3 = LWZ 4, %stack.0; STW $r3, 0, $x5; BLR8 implicit $lr8";
    proved_on("powerpc64", before, after);
    rejected_on("powerpc64le", before, after, Reason::Mismatch);
}

#[test]
fn an_upper_half_matters_only_where_it_is_read() {
    let before = "bb.0:; $r4 = LHA 0, $x3; bb.1:; $x3 = RLDICL $x4, 0, 32; BLR8 implicit $lr8, implicit $x3";
    let spill = [("bb.1:;", "STW $r4, 0, %stack.0; bb.1:; $r4 = LWZ 0, %stack.0;")];
    proved_on("ppc64", before, &edit(before, &spill));
    let wide = before.replace("0, 32", "0, 31");
    rejected_on("ppc64", &wide, &edit(&wide, &spill), Reason::Mismatch);
}

#[test]
fn the_halves_of_an_address_must_belong_together() {
    let before = "bb.0:; $v0 = LUi target-flags(mips-abs-hi) @a + 8; $v0 = ADDiu $v0, target-flags(mips-abs-lo) @a + 8; RetRA implicit $v0";
    let after = edit(before, &[("@a + 8;", "@a;"), ("@a + 8;", "@a; $v0 = ADDiu $v0, 8;")]);
    assert_eq!(proved_on("mips", before, &after).solver_queries, 0);
    rejected_on("mips", before, &edit(before, &[("@a + 8;", "@a;")]), Reason::Mismatch);
}

#[test]
fn the_solver_proves_what_no_rewrite_does() {
    let before = "bb.0:; $x1 = LDRXui $x1, 0; $x0 = ORRXrr $x0, $x2; $x0 = ADDXrr $x0, $x1; RET $x0";
    let after = edit(before, &[("$x0 = ORRXrr $x0, $x2", "$x0 = BICXrr $x0, $x2; $x0 = EORXrr $x0, $x2")]);
    assert!(proved(before, &after).solver_queries > 0);
    let starved = prove_with(Options { solver_rlimit: 1, ..Options::default() }, "aarch64", before, &after);
    assert_eq!(starved.unwrap_err().reason, Reason::SolverLimit);
}

#[test]
fn the_solver_suggests_an_input_for_a_rare_difference() {
    let before = "bb.0:; $x1 = EORXrs $x0, $x0, 3; $x2 = MOVi64imm 81985529216486895; $xzr = SUBSXrr $x1, $x2, implicit-def $nzcv
        ; $x0 = CSINCXr $x0, $x0, 1, implicit $nzcv; RET $x0";
    let [(_, value)] = rejected(before, "bb.0:; RET $x0", Reason::Mismatch).suggested[..] else { panic!() };
    assert_eq!(value ^ value << 3, 81985529216486895);
}

const DIAMOND: &str = "bb.0:; $xzr = SUBSXrr $x0, $x1, implicit-def $nzcv; Bcc 11, %bb.2, implicit $nzcv; B %bb.1
    ; bb.1:; $x0 = ADDXri $x0, 1, 0; bb.2:; RET $x0";

#[test]
fn a_branch_may_be_inverted_and_its_edge_split() {
    let after = edit(DIAMOND, &[("11, %bb.2", "10, %bb.1"), ("B %bb.1", "bb.3:; B %bb.2")]);
    assert_eq!(proved(DIAMOND, &after).solver_queries, 0);
    proved(DIAMOND, &edit(DIAMOND, &[("$x0, $x1", "$x1, $x0"), ("Bcc 11", "Bcc 12")]));
    for wrong in [
        edit(DIAMOND, &[("Bcc 11", "Bcc 10")]),
        edit(&after, &[("Bcc 10", "Bcc 11")]),
        edit(&after, &[("Bcc 10", "Bcc 12")]),
    ] {
        rejected(DIAMOND, &wrong, Reason::Mismatch);
    }
}

#[test]
fn a_preheader_may_join_two_ways_into_a_loop() {
    let before = "bb.0:; CBZX $x0, %bb.2; bb.1:; $x1 = COPY $x0; bb.2:; $x5 = MOVZXi 7, 0; $x1 = LDRXroX $x1, $x5, 0, 0; CBNZX $x1, %bb.2; bb.3:; RET $x1";
    proved(
        before,
        &edit(
            before,
            &[
                ("CBZX $x0, %bb.2", "CBZX $x0, %bb.4"),
                ("bb.2:; $x5 = MOVZXi 7, 0;", "bb.4:; $x5 = MOVZXi 7, 0; bb.2:;"),
            ],
        ),
    );
}

#[test]
fn after_may_not_spin_where_before_goes_on() {
    let before = "bb.0:; CBZX $x0, %bb.2; bb.1:; B %bb.2; bb.2:; RET $x0";
    let after = edit(before, &[("B %bb.2", "B %bb.1")]);
    rejected(before, &after, Reason::Mismatch);
    proved(&after, &after);
}

#[test]
fn a_zero_that_a_branch_has_tested_need_not_be_written() {
    let before = "bb.0:; $x1 = LDRXui $x0, 0; CBNZX $x1, %bb.2; bb.1:; $x1 = COPY $xzr; bb.2:; RET $x1";
    proved(before, &edit(before, &[("$x1 = COPY $xzr;", "")]));
    for test in ["CBZX $x1", "CBNZW $w1", "CBNZX $x0"] {
        let before = edit(before, &[("CBNZX $x1", test)]);
        rejected(&before, &edit(&before, &[("$x1 = COPY $xzr;", "")]), Reason::Mismatch);
    }
    let before = edit(
        before,
        &[
            ("CBNZX $x1, %bb.2", "$xzr = SUBSXri $x1, 5, 0, implicit-def $nzcv; Bcc 1, %bb.2, implicit $nzcv"),
            ("COPY $xzr", "MOVi64imm 5"),
        ],
    );
    proved(&before, &edit(&before, &[("$x1 = MOVi64imm 5;", "")]));
    let before = edit(&before, &[("Bcc 1,", "Bcc 12,")]);
    rejected(&before, &edit(&before, &[("$x1 = MOVi64imm 5;", "")]), Reason::Mismatch);
}

#[test]
fn jump_tables_must_correspond_entry_by_entry() {
    let before =
        "'%bb.1', '%bb.2', '%bb.1' | bb.0:; successors: %bb.1, %bb.2; $v0 = LUi target-flags(mips-abs-hi) %jump-table.0
        ; $v0 = ADDu $v0, $a0; $v0 = LW $v0, target-flags(mips-abs-lo) %jump-table.0; PseudoIndirectBranch $v0
        ; bb.1:; $a1 = ADDiu $a1, 1; bb.2:; RetRA implicit $a1";
    let split =
        edit(before, &[("'%bb.2'", "'%bb.3'"), ("%bb.1, %bb.2", "%bb.1, %bb.3"), ("bb.1:;", "bb.3:; J %bb.2; bb.1:;")]);
    proved_on("mips", before, &split);
    rejected_on("mips", before, &edit(before, &[("'%bb.1' |", "'%bb.2' |")]), Reason::Mismatch);
    rejected_on("mips", before, &edit(&split, &[("'%bb.1' |", "'%bb.2' |")]), Reason::Mismatch);
}

const LOAD: &str = "$x9 = LDRXui $x0, 0 :: (load (s64));";

/// A function with `LOAD` before or after `middle`.
fn around(middle: &str, load: &str) -> [String; 2] {
    let load = load.replace("$x9", "$x19").replace("$x0", "$x20");
    [format!("{load} {middle};"), format!("{middle}; {load}")]
        .map(|code| format!("bb.0:; $x20 = COPY $x0; {code} RET $x19"))
}

#[test]
fn a_load_passes_only_stores_that_are_apart() {
    let [early, late] = around("STRXui $x1, $x0, 1", LOAD);
    assert!(proved(&early, &late).facts.is_empty());
    proved(&late, &early);
    for store in ["STRBBui $w1, $x0, 7", "STURXi $x1, $x0, -7", "STRXui $x1, $x2, 1"] {
        let [early, late] = around(store, LOAD);
        rejected(&early, &late, Reason::PossibleAliasing);
        rejected(&late, &early, Reason::PossibleAliasing);
    }
    let [early, late] = around("STRXui $x1, %stack.3, 0", "$x9 = LDRXui %stack.2, 0;");
    assert_eq!(proved(&early, &late).facts.names().count(), 1);
    let [early, late] = around("STRXui $x1, %stack.3, 0", "$x9 = LDRXui %stack.2, 2;");
    rejected(&early, &late, Reason::PossibleAliasing);
}

#[test]
fn facts_count_only_where_before_states_them() {
    let [early, late] = around("CALL", LOAD);
    let stated = |body: &str| body.replace("(load", "(dereferenceable invariant load");
    rejected(&early, &late, Reason::PossibleAliasing);
    rejected(&early, &stated(&late), Reason::PossibleAliasing);
    assert_eq!(
        proved(&stated(&early), &late).facts.names().collect::<Vec<_>>(),
        ["invariant memory", "dereferenceable"]
    );
    // A call may unmap what is invariant, and may never return.
    rejected(&early.replace("(load", "(invariant load"), &late, Reason::Speculation);
    rejected(&late.replace("(load", "(invariant load"), &early, Reason::Speculation);
}

#[test]
fn a_load_may_not_sink_into_a_loop_that_stores_after_it() {
    let before =
        format!("bb.0:; {LOAD} bb.1:; $x3 = ADDXrr $x3, $x9; STRXui $x3, $x0, 0; CBNZX $x3, %bb.1; bb.2:; RET $x3");
    let sunk = |body: &str| edit(body, &[(LOAD, ""), ("bb.1:;", &format!("bb.1:; {LOAD}"))]);
    rejected(&before, &sunk(&before), Reason::PossibleAliasing);
    rejected(&sunk(&before), &before, Reason::PossibleAliasing);
    let apart = before.replace("STRXui $x3, $x0, 0", "STRXui $x3, $x0, 1");
    proved(&apart, &sunk(&apart));
    proved(&sunk(&apart), &apart);
}

#[test]
fn a_load_is_not_hoisted_above_its_guard_even_if_it_is_dead() {
    let before = format!("bb.0:; CBZX $x0, %bb.2; bb.1:; {LOAD} $x1 = COPY $x9; bb.2:; RET $x1");
    let hoisted = edit(&before, &[(LOAD, ""), ("bb.0:;", &format!("bb.0:; {LOAD}"))]);
    rejected(&before, &hoisted, Reason::Speculation);
    proved(&hoisted, &before);
    proved(&before.replace("(load", "(dereferenceable load"), &hoisted);
    rejected("bb.0:; RET $x1", &format!("bb.0:; {LOAD} RET $x1"), Reason::Speculation);
    rejected("bb.0:; $w9 = LDRWui $x0, 0; RET $x1", &format!("bb.0:; {LOAD} RET $x1"), Reason::Speculation);
}

#[test]
fn stores_change_places_only_if_they_are_apart() {
    let pair = |first: &str, second: &str| {
        [[first, second], [second, first]].map(|[a, b]| format!("bb.0:; {a}; {b}; RET $x0"))
    };
    let [before, after] = pair("STRXui $x1, $x0, 0", "STRXui $x2, $x0, 1");
    proved(&before, &after);
    rejected(&before, &edit(&before, &[("STRXui $x2, $x0, 1;", "")]), Reason::Mismatch);
    rejected(&edit(&before, &[("STRXui $x2, $x0, 1;", "")]), &before, Reason::Mismatch);
    for second in ["STRXui $x2, $x0, 0", "STRWui $w2, $x0, 1", "STRXui $x2, $x3, 1"] {
        let [before, after] = pair("STRXui $x1, $x0, 0", second);
        rejected(&before, &after, Reason::PossibleAliasing);
    }
    let [before, after] =
        pair("STRXui $x1, $x0, 0 :: (volatile store (s64))", "STRXui $x2, $x0, 1 :: (volatile store (s64))");
    rejected(&before, &after, Reason::Mismatch);
}

#[test]
fn opaque_instructions_are_functions_of_their_inputs() {
    let before = "bb.0:; $f2 = FADD_S $f0, $f1; $f0 = FSUB_S $f2, $f1; RetRA implicit $f0";
    proved_on("mips", before, &before.replace("$f2", "$f7"));
    proved_on("mips", before, &edit(before, &[("$f0, $f1", "$f1, $f0")]));
    rejected_on("mips", before, &edit(before, &[("$f2, $f1", "$f1, $f2")]), Reason::Mismatch);
    rejected_on("mips", before, &edit(before, &[("FADD", "FMUL")]), Reason::Mismatch);
}

#[test]
fn a_proof_says_when_it_rests_on_an_undefined_value() {
    let (undefined, defined) = ("bb.0:; $x0 = IMPLICIT_DEF; RET $x0", "bb.0:; RET $x0");
    assert!(proved(undefined, defined).rests_on_undefined);
    assert!(!proved(undefined, undefined).rests_on_undefined);
    rejected(defined, undefined, Reason::Mismatch);
}

#[test]
fn a_flag_that_a_use_did_not_have_is_a_promise() {
    let before = "bb.0:; $x2 = nsw ADDXrr $x0, $x1; $x3 = ADDXrr $x0, $x1; $x0 = EORXrr $x2, $x3; RET $x0";
    let merged = edit(before, &[("$x3 = ADDXrr $x0, $x1", "$x3 = COPY $x2")]);
    let [promise] = proved(before, &merged).promises[..] else { panic!() };
    assert_eq!(promise.flags, InstFlags::NSW);
    assert_eq!(proved(before, &merged.replace("nsw ", "")).promises, []);
}

#[test]
fn long_chains_and_deep_nests_need_no_stack() {
    let chain = format!("bb.0:; {} RET $x0", "$x0 = ADDXrr $x0, $x1; $x1 = EORXrr $x1, $x0;".repeat(30_000));
    proved(&chain, &chain.replace("$x0, $x1;", "$x1, $x0;"));
    prove_with(Options::default(), "aarch64", &chain, &edit(&chain, &[("ADDXrr", "SUBXrr")])).unwrap_err();
    proved(&nest(500), &nest(500).replace("$x1", "$x2"));
    rejected(&nest(3000), &nest(3000), Reason::SolverLimit);
}

fn nest(depth: usize) -> String {
    let headers = (1..=depth).map(|level| format!("bb.{level}:; $x0 = ADDXri $x0, 1, 0;"));
    let latches =
        (1..=depth).rev().map(|level| format!("bb.{}:; $x1 = LDRXui $x0, 0; CBZX $x1, %bb.{level};", depth + level));
    format!("bb.0:; {} bb.9999:; RET $x0", headers.chain(latches).collect::<String>())
}

#[test]
fn a_hoisted_load_may_be_spilled_on_one_way_round_its_loop() {
    let before = "bb.0:; bb.1:; $w1 = LDRWui $x0, 0; $w2 = ADDWrr $w2, $w1; CBZW $w2, %bb.3; bb.2:; bb.3:; CBNZW $w3, %bb.1; bb.4:; RET $w2";
    let spill = "bb.2:; STRWui $w1, %stack.0, 0; $w1 = LDRWui %stack.0, 0;";
    let after = edit(before, &[("bb.1:; $w1 = LDRWui $x0, 0;", "$w1 = LDRWui $x0, 0; bb.1:;"), ("bb.2:;", spill)]);
    proved(before, &after);
    rejected(before, &edit(&after, &[("STRWui $w1", "STRWui $w2")]), Reason::Mismatch);
    rejected(before, &edit(&after, &[("$w1 = LDRWui %stack", "$w1 = LDRHHui %stack")]), Reason::Mismatch);
}

#[test]
fn a_load_may_sink_past_assembly_that_leaves_memory_alone() {
    let [early, late] = around("INLINEASM &nop, 1", LOAD);
    proved(&early, &late);
    rejected(&late, &early, Reason::Speculation);
    let [early, late] = around("INLINEASM &nop, 25", LOAD);
    rejected(&early, &late, Reason::PossibleAliasing);
}

#[test]
fn the_toc_save_may_leave_a_loop_but_not_get_lost() {
    let save = "STD $x2, 24, $x1;";
    let before = format!(
        "bb.0:; $cr2 = CMPDI $x3, 0; bb.1:; BCC 76, $cr2, %bb.3; bb.2:; {save}
        ; BCTRL8_LDinto_toc 24, $x1, csr_ppc64_altivec, implicit-def dead $lr8, implicit-def dead $x2, implicit $rm
        ; B %bb.1; bb.3:; BLR8 implicit $lr8"
    );
    proved_on("ppc64", &before, &edit(&before, &[(save, ""), ("bb.1:;", &format!("{save} bb.1:;"))]));
    let wrong = edit(&before, &[("; B %bb.1", "; $x2 = COPY $x14; B %bb.1")]);
    rejected_on("ppc64", &before, &wrong, Reason::Mismatch);
    rejected_on("ppc64", &before, &edit(&before, &[(save, "")]), Reason::Mismatch);
    let other = before.replace(save, "STD $x2, 32, $x1;");
    rejected_on(
        "ppc64",
        &other,
        &edit(&before, &[(save, ""), ("bb.1:;", "STD $x2, 32, $x1; bb.1:;")]),
        Reason::Mismatch,
    );
}

#[test]
fn the_other_lanes_of_a_widened_part_need_not_be_zero() {
    let before = "bb.0:; %0:fpr128 = COPY $q0; %1:fpr64 = COPY %0.dsub; %2:fpr128 = SUBREG_TO_REG 0, %1, %subreg.dsub; $q0 = COPY %2; RET $q0";
    proved(before, "bb.0:; RET $q0");
    rejected(&edit(before, &[("COPY %0.dsub", "FMOVDr %0.dsub")]), "bb.0:; RET $q0", Reason::Mismatch);
}

#[test]
fn a_single_float_must_be_reloaded_in_the_format_that_it_was_spilled_in() {
    let body =
        |spill: &str| format!("bb.0: ; $f1 = LFS 0, $x3; {spill}; STFS $f1, 4, $x3; BLR8 implicit $lr8, implicit $rm");
    let spill = |store, load| body(&format!("{store} $f1, 0, %stack.0; $f1 = {load} 0, %stack.0"));
    for triple in ["powerpc64le", "powerpc64"] {
        proved_on(triple, &body(""), &spill("STFS", "LFS"));
        proved_on(triple, &body(""), &spill("STFD", "LFD"));
        let overwritten = body("STFS $f1, 0, %stack.0; STW $r3, 0, %stack.0; $f1 = LFS 0, %stack.0");
        for after in [spill("STFS", "LFD"), spill("STFD", "LFS"), overwritten] {
            rejected_on(triple, &body(""), &after, Reason::Mismatch);
        }
    }
}
