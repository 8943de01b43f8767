use super::*;

/// `while (!((*p - 0x01010101) & ~*p & 0x80808080)) p++;` while some other values wait for the loop to end.
fn find_zero_byte(waiting: usize) -> Function {
    let (loads, stores) = ballast(waiting);
    let body = format!(
        "bb.0:
        liveins: $a0
        %0:gpr32 = COPY $a0
        {loads}
        bb.1:
        successors: %bb.1(0x7c000000), %bb.2(0x04000000)
        %1:gpr32 = PHI %0, %bb.0, %11, %bb.1
        %2:gpr32 = LW %1, 0 :: (load (s32))
        %3:gpr32 = LUi 65278
        %4:gpr32 = ORi %3, 65279
        %5:gpr32 = ADDu %2, %4
        %6:gpr32 = NOR %2, $zero
        %7:gpr32 = AND %5, %6
        %8:gpr32 = LUi 32896
        %9:gpr32 = ORi %8, 32896
        %10:gpr32 = AND %7, %9
        %11:gpr32 = ADDiu %1, 4
        BEQ %10, $zero, %bb.1, implicit-def dead $at
        bb.2:
        {stores}
        SW %11, %0, 0 :: (store (s32))
        RetRA"
    );
    run(Pass::Licm, "mips", &body)
}

#[test]
fn constants_leave_a_loop_while_there_are_registers_for_them() {
    for (waiting, expected) in [(0, [0, 0]), (30, [1, 1])] {
        let function = find_zero_byte(waiting);
        assert_eq!(blocks_of(&function, "LUi"), expected);
        assert_eq!(blocks_of(&function, "ORi"), expected);
    }
}

#[test]
fn the_last_register_goes_to_the_best_candidate_and_not_to_the_first() {
    let body = "bb.0:
        liveins: $a0
        %0:gpr32 = COPY $a0
        bb.1:
        successors: %bb.1(0x7c000000), %bb.2(0x04000000)
        %1:gpr32 = PHI %0, %bb.0, %9, %bb.1
        %2:gpr32 = ADDiu $zero, 77
        %3:gpr32 = XOR %1, %2
        %4:gpr32 = LUi 4660
        %5:gpr32 = ORi %4, 22136
        %6:gpr32 = XOR %3, %5
        %7:gpr32 = SRL %6, 3
        %9:gpr32 = XOR %6, %7
        BEQ %9, $zero, %bb.1, implicit-def dead $at
        bb.2:
        RetRA";
    let function = run_with(Options { register_limit: Some(3), ..Options::default() }, Pass::Licm, "mips", body);
    assert_eq!([blocks_of(&function, "22136"), blocks_of(&function, "77")], [[0], [1]]);
}

/// A loop over `%1` in which `%5` is loaded through the invariant `%0`.
fn loop_with_load(before: &str, access: &str, after: &str) -> Vec<u32> {
    let body = format!(
        "bb.0:
        liveins: $a0, $a1
        %0:gpr32 = COPY $a0
        %2:gpr32 = COPY $a1
        bb.1:
        %1:gpr32 = PHI %2, %bb.0, %6, %bb.2
        bb.4:
        {before}
        bb.2:
        successors: %bb.1(0x7c000000), %bb.3(0x04000000)
        %5:gpr32 = LW %0, 8 :: ({access} (s32))
        %6:gpr32 = ADDu %1, %5
        {after}
        BNE %6, $zero, %bb.1, implicit-def dead $at
        bb.3:
        RetRA"
    );
    blocks_of(&run(Pass::Licm, "mips", &body), "LW")
}

#[test]
fn a_load_leaves_only_if_no_store_interferes() {
    assert_eq!(loop_with_load("", "load", ""), [0]);
    assert_eq!(loop_with_load("", "load", "SW %6, %0, 4 :: (store (s32))"), [0]);
    assert_eq!(loop_with_load("", "load", "SB %6, %0, 11 :: (store (s8))"), [2]);
    assert_eq!(loop_with_load("", "load", "SWR %6, %0, 13 :: (store (s32))"), [2]);
    assert_eq!(loop_with_load("", "load", "SW %6, %1, 0 :: (store (s32))"), [2]);
    assert_eq!(loop_with_load("", "load", MIPS_CALL), [2]);
    assert_eq!(loop_with_load("", "invariant load", MIPS_CALL), [0]);
    assert_eq!(loop_with_load("", "volatile load", ""), [2]);
}

#[test]
fn a_load_leaves_only_if_no_new_fault_is_possible() {
    let guard = "successors: %bb.3(0x01000000), %bb.2(0x7f000000)\nBEQ %0, $zero, %bb.3, implicit-def dead $at";
    assert_eq!(loop_with_load(guard, "load", ""), [2]);
    assert_eq!(loop_with_load(guard, "dereferenceable load", ""), [0]);
    assert_eq!(loop_with_load(MIPS_CALL, "invariant load", ""), [2]);
    assert_eq!(loop_with_load("TEQ %0, $zero, 7", "invariant load", ""), [2]);
}

#[test]
fn a_dead_def_of_the_flags_does_not_go_where_they_are_live() {
    let hoisted_to = |live_ins: &str, select: &str| {
        let body = format!(
            "bb.0:
            liveins: $x0, $x1
            %0:gpr64 = COPY $x0
            %1:gpr64 = COPY $x1
            %2:gpr64 = SUBSXrr %0, %1, implicit-def $nzcv
            bb.1:
            successors: %bb.1(0x7c000000), %bb.2(0x04000000)
            {live_ins}
            %3:gpr64 = PHI %2, %bb.0, %6, %bb.1
            %4:gpr64 = {select}
            %5:gpr64 = ADDSXrr %0, %1, implicit-def dead $nzcv
            %6:gpr64 = SUBSXrr %4, %5, implicit-def $nzcv
            CBNZX %6, %bb.1
            bb.2:
            RET_ReallyLR"
        );
        blocks_of(&run(Pass::Licm, "aarch64", &body), "ADDSXrr")
    };
    assert_eq!(hoisted_to("", "EORXrr %3, %1"), [0]);
    assert_eq!(hoisted_to("liveins: $nzcv", "CSELXr %3, %1, 0, implicit $nzcv"), [1]);
}

#[test]
fn duplicates_are_merged_into_a_new_preheader() {
    let body = "bb.0:
        liveins: $x3
        %0:g8rc = COPY $x3
        %1:crrc = CMPDI %0, 0
        BCC 76, %1, %bb.2
        bb.1:
        successors: %bb.1(0x7c000000), %bb.2(0x04000000)
        %2:g8rc = PHI %0, %bb.0, %6, %bb.1
        %3:g8rc = LIS8 7
        %4:g8rc = ADD8 %2, %3
        %5:g8rc = LIS8 7
        %6:g8rc = MULLD %4, %5
        %7:crrc = CMPDI %6, 0
        BCC 76, %7, %bb.1
        bb.2:
        BLR8 implicit $lr8, implicit $rm";
    assert_eq!(blocks_of(&run(Pass::Licm, "ppc64", body), "LIS8"), [3]);
}
