use super::*;

#[test]
fn a_chain_goes_to_the_conditional_block_that_uses_it_and_unused_code_goes() {
    let body = "bb.0:
        liveins: $a0, $a1
        %0:gpr32 = COPY $a0
        %1:gpr32 = COPY $a1
        %2:gpr32 = LW %0, 0 :: (load (s32))
        %3:gpr32 = MUL %2, %1, implicit-def dead $hi0, implicit-def dead $lo0
        %4:gpr32 = SLL %3, 1
        BEQ %1, $zero, %bb.2, implicit-def dead $at
        bb.1:
        SW %3, %0, 0 :: (store (s32))
        bb.2:
        RetRA";
    let function = run(Pass::Sink, "mips", body);
    assert_eq!(["LW", "MUL", "SLL"].map(|text| blocks_of(&function, text)), [vec![1], vec![1], vec![]]);
}

#[test]
fn an_edge_is_split_only_if_that_pays() {
    let constant_in = |taken: &str, not_taken: &str| {
        let body = format!(
            "bb.0:
            successors: %bb.2({taken}), %bb.1({not_taken})
            liveins: $a0
            %0:gpr32 = COPY $a0
            %1:gpr32 = ADDiu $zero, 7
            BEQ %0, $zero, %bb.2, implicit-def dead $at
            bb.1:
            %2:gpr32 = SLL %0, 1
            bb.2:
            %3:gpr32 = PHI %1, %bb.0, %2, %bb.1
            $v0 = COPY %3
            RetRA implicit $v0"
        );
        blocks_of(&run(Pass::Sink, "mips", &body), "ADDiu")
    };
    assert_eq!(constant_in("0x08000000", "0x78000000"), [3]);
    assert_eq!(constant_in("0x78000000", "0x08000000"), [0]);
}

/// A PowerPC loop of a header, a conditional block and a latch that post-dominates the header, and then an exit.
fn in_loop(header: &str, conditional: &str, latch: &str, exit: &str) -> Function {
    let body = format!(
        "bb.0:
        liveins: $x3, $x4
        %0:g8rc_and_g8rc_nox0 = COPY $x3
        %1:g8rc = COPY $x4
        bb.1:
        %2:g8rc_and_g8rc_nox0 = PHI %0, %bb.0, %4, %bb.3
        {header}
        %3:crrc = CMPDI %2, 5
        BCC 76, %3, %bb.3
        bb.2:
        {conditional}
        bb.3:
        successors: %bb.1(0x7c000000), %bb.4(0x04000000)
        {latch}
        %4:g8rc_and_g8rc_nox0 = ADDI8 %2, 8
        %5:crrc = CMPD %4, %1
        BCC 12, %5, %bb.1
        bb.4:
        {exit}
        BLR8 implicit $lr8, implicit $rm"
    );
    run(Pass::Sink, "ppc64", &body)
}

#[test]
fn a_def_goes_to_the_block_of_its_loop_that_post_dominates_it() {
    let header = "%10:g8rc = XOR8 %2, %1\n%11:g8rc = LD 0, %2 :: (load (s64))\n%12:g8rc = OR8 %10, %11";
    let function = in_loop(header, "", "STD %12, 0, %0 :: (store (s64))", "");
    assert_eq!(["XOR8", "= LD", "= OR8"].map(|text| blocks_of(&function, text)), [[3], [3], [3]]);
}

#[test]
fn a_def_that_is_used_after_its_loop_goes_to_the_exit() {
    let function = in_loop("%10:g8rc = MULLD %2, %1", "", "", "STD %10, 0, %0 :: (store (s64))");
    assert_eq!(blocks_of(&function, "MULLD"), [4]);
}

#[test]
fn room_in_a_large_set_does_not_make_up_for_an_overflow_of_a_small_one() {
    let select_in = |fields: usize| {
        let header = "%10:g8rc = LD 0, %2 :: (volatile load (s64))
            %11:crrc = CMPDI %10, 9
            BCC 4, %11, %bb.4
            bb.5:
            %12:g8rc = ISEL8 %0, %1, %11.sub_eq";
        let compares = repeated(100..100 + fields, "%N:crrc = CMPDI %2, 1");
        let uses =
            (100..100 + fields).map(|n| format!("%{}:g8rc = ISEL8 %0, %1, %{n}.sub_eq\nSTD %{0}, 0, %0\n", n + 50));
        let function = in_loop(header, &(compares + &uses.collect::<String>()), "STD %12, 0, %0", "");
        blocks_of(&function, "%12:g8rc =")
    };
    assert_eq!([select_in(2), select_in(8)], [[3], [5]]);
}

#[test]
fn a_load_does_not_cross_a_store_on_any_path() {
    let load = "%10:g8rc = LD 0, %0 :: (load (s64))";
    let load_in = |store: &str| blocks_of(&in_loop(load, store, "STD %10, 0, %2 :: (store (s64))", ""), "= LD");
    assert_eq!(load_in("STD %1, 8, %0 :: (store (s64))"), [3]);
    assert_eq!(load_in("STW8 %1, 4, %0 :: (store (s32))"), [1]);
    assert_eq!(load_in("STD %1, 8, %2 :: (store (s64))"), [1]);
}

#[test]
fn an_invariant_load_crosses_a_call_only_if_the_call_cannot_free_its_memory() {
    let load_in = |flags: &str| {
        let body = format!(
            "bb.0:
            liveins: $a0
            %0:gpr32 = COPY $a0
            %1:gpr32 = LW %0, 0 :: ({flags} load (s32))
            {MIPS_CALL}
            BEQ %0, $zero, %bb.2, implicit-def dead $at
            bb.1:
            SW %1, %0, 4 :: (store (s32))
            bb.2:
            RetRA"
        );
        blocks_of(&run(Pass::Sink, "mips", &body), "LW")
    };
    assert_eq!(["invariant", "dereferenceable invariant"].map(load_in), [[0], [1]]);
}

#[test]
fn a_load_does_not_enter_an_irreducible_cycle_that_stores_to_its_address() {
    let body = "bb.0:
        successors: %bb.1(0x01000000), %bb.2(0x7f000000)
        liveins: $a0, $a1
        %0:gpr32 = COPY $a0
        %1:gpr32 = COPY $a1
        %2:gpr32 = LW %0, 0 :: (load (s32))
        BEQ %1, $zero, %bb.2, implicit-def dead $at
        bb.1:
        %3:gpr32 = ADDiu %2, 1
        SW %3, %0, 0 :: (store (s32))
        bb.2:
        successors: %bb.1(0x01000000), %bb.3(0x7f000000)
        %4:gpr32 = LW %1, 0 :: (load (s32))
        BNE %4, $zero, %bb.1, implicit-def dead $at
        bb.3:
        RetRA";
    assert_eq!(blocks_of(&run(Pass::Sink, "mips", body), "LW %0"), [0]);
}
