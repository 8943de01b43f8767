use super::*;

/// The same constant in two blocks, with some code between them.
fn constant_twice(between: &str) -> Vec<u32> {
    let body = format!(
        "bb.0:
        liveins: $a0
        %0:gpr32 = COPY $a0
        %1:gpr32 = LUi 4660
        %2:gpr32 = ORi %1, 22136
        SW %2, %0, 0 :: (store (s32))
        {between}
        bb.1:
        %3:gpr32 = LUi 4660
        %4:gpr32 = ORi %3, 22136
        SW %4, %0, 4 :: (store (s32))
        RetRA"
    );
    blocks_of(&run(Pass::Cse, "mips", &body), "LUi")
}

#[test]
fn a_chain_is_merged_unless_its_result_would_need_a_spill_or_a_callee_saved_register() {
    let busy = |count| <[String; 2]>::from(ballast(count)).concat();
    assert_eq!(constant_twice(&busy(3)), [0]);
    assert_eq!(constant_twice(&busy(30)), [0, 1]);
    assert_eq!(constant_twice(MIPS_CALL), [0, 1]);
}

#[test]
fn only_a_dominating_instruction_replaces_another() {
    let body = "bb.0:
        liveins: $a0
        %0:gpr32 = COPY $a0
        BEQ %0, $zero, %bb.2, implicit-def dead $at
        bb.1:
        %1:gpr32 = SLL %0, 2
        SW %1, %0, 0 :: (store (s32))
        bb.2:
        %2:gpr32 = SLL %0, 2
        SW %2, %0, 4 :: (store (s32))
        bb.3:
        %3:gpr32 = COPY %0
        %4:gpr32 = SLL %3, 2
        SW %4, %0, 8 :: (store (s32))
        RetRA";
    assert_eq!(blocks_of(&run(Pass::Cse, "mips", body), "SLL"), [1, 2]);
}

#[test]
fn a_merged_value_keeps_only_the_promises_that_both_made() {
    let body = "bb.0:
        liveins: $x0, $x1
        %0:gpr64common = COPY $x0
        %1:gpr64 = COPY $x1
        %2:gpr64 = nuw nsw ADDXrr %0, %1
        %3:gpr64 = EORXrr %2, %1
        STRXui %3, %0, 0 :: (store (s64))
        %4:gpr64 = nuw ADDXrr %0, %1
        %5:gpr64 = EORXrr %4, %1
        STRXui %5, %0, 1 :: (store (s64))
        RET_ReallyLR";
    let function = run(Pass::Cse, "aarch64", body);
    assert_eq!([blocks_of(&function, "ADDXrr"), blocks_of(&function, "= nuw ADDXrr")], [[0], [0]]);
}

#[test]
fn what_depends_on_flags_or_on_memory_is_not_merged() {
    let body = "bb.0:
        liveins: $x0, $x1
        %0:gpr64common = COPY $x0
        %1:gpr64 = COPY $x1
        %2:gpr64 = LDRXui %0, 0 :: (load (s64))
        %3:gpr64 = SUBSXrr %2, %1, implicit-def $nzcv
        %4:gpr64 = CSELXr %0, %1, 0, implicit $nzcv
        STRXui %4, %0, 0 :: (store (s64))
        %5:gpr64 = LDRXui %0, 0 :: (load (s64))
        %6:gpr64 = SUBSXrr %5, %1, implicit-def $nzcv
        %7:gpr64 = CSELXr %0, %1, 0, implicit $nzcv
        STRXui %7, %0, 1 :: (store (s64))
        RET_ReallyLR";
    assert_eq!(run(Pass::Cse, "aarch64", body).inst_count(), parse("aarch64", body).inst_count());
}
