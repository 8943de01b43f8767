use spillcheck_alloc_core::{PressureCost, PressureReport};

use super::*;

#[test]
fn a_load_goes_up_past_a_store_only_if_they_are_apart() {
    let goes_first = |store: &str| {
        let body = format!(
            "bb.0:
            liveins: $a0, $a1
            %0:gpr32 = COPY $a0
            %1:gpr32 = COPY $a1
            {store} :: (store (s32))
            %2:gpr32 = LW %0, 0 :: (load (s32))
            %3:gpr32 = ADDu %2, %1
            $v0 = COPY %3
            RetRA implicit $v0"
        );
        let function = run(Pass::Sched, "mips", &body);
        place_of(&function, "LW") < place_of(&function, "SW")
    };
    assert_eq!(["SW %1, %0, 4", "SW %1, %0, 2", "SW %1, %1, 4"].map(goes_first), [true, false, false]);
}

#[test]
fn offsets_say_nothing_once_the_base_is_written_again() {
    let body = "bb.0:
        liveins: $a0, $a1
        %0:gpr32 = COPY $a0
        %1:gpr32 = COPY $a1
        %4:gpr32 = COPY %0
        %1:gpr32 = MUL %1, %1, implicit-def dead $hi0, implicit-def dead $lo0
        SW %1, %0, 4 :: (store (s32))
        %0:gpr32 = ADDiu %4, 4
        %2:gpr32 = LW %0, 0 :: (load (s32))
        %3:gpr32 = ADDu %2, %2
        $v0 = COPY %3
        RetRA implicit $v0";
    let function = run(Pass::Sched, "mips", body);
    assert!(place_of(&function, "SW") < place_of(&function, "ADDiu"));
    assert!(place_of(&function, "ADDiu") < place_of(&function, "LW"));
}

#[test]
fn a_dead_def_of_the_flags_does_not_fill_a_stall_in_which_they_are_live() {
    let body = "bb.0:
        liveins: $x0, $x1
        %0:gpr64common = COPY $x0
        %1:gpr64 = COPY $x1
        %2:gpr64 = SUBSXrr %0, %1, implicit-def $nzcv
        %3:gpr64 = LDRXui %0, 0 :: (load (s64))
        %4:gpr64 = CSELXr %3, %2, 0, implicit $nzcv
        %5:gpr64 = ADDSXrr %0, %1, implicit-def dead $nzcv
        %6:gpr64 = EORXrr %4, %5
        $x0 = COPY %6
        RET_ReallyLR implicit $x0";
    let function = run(Pass::Sched, "aarch64", body);
    let [load, compare, select, dead] = ["LDRXui", "SUBSXrr", "CSELXr", "ADDSXrr"].map(|it| place_of(&function, it));
    assert!(load < compare && !(compare..select).contains(&dead), "{function}");
}

#[test]
fn both_costs_bring_the_pressure_of_a_block_under_the_limit() {
    let loads = repeated(100..140, "%N:gpr32 = LW %0, 0 :: (load (s32))");
    let sums: String = (100..140).map(|n| format!("%{}:gpr32 = ADDu %{}, %{n}\n", n + 101, n + 100)).collect();
    let body = format!(
        "bb.0:\nliveins: $a0\n%0:gpr32 = COPY $a0\n%200:gpr32 = LUi 1\n{loads}{sums}$v0 = COPY %240\nRetRA implicit $v0"
    );
    let estimate = |function: &Function| PressureReport::new(function, &Options::default()).estimate;
    assert!(estimate(&parse("mips", &body)).spills > 0.0);
    for sched_cost in [PressureCost::PeakExcess, PressureCost::LiveRangeSum] {
        let function = run_with(Options { sched_cost, ..Options::default() }, Pass::Sched, "mips", &body);
        assert_eq!(estimate(&function), Default::default(), "{sched_cost:?}");
    }
}
