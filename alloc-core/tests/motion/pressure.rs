use spillcheck_alloc_core::PressureReport;

use super::*;

fn report(target: &str, body: &str) -> PressureReport {
    PressureReport::new(&parse(target, body), &Options::default())
}

#[test]
fn values_that_pass_through_and_physical_registers_count_and_copies_do_not() {
    let (loads, stores) = ballast(5);
    let body = format!(
        "bb.0:\nliveins: $a0, $a1\n%0:gpr32 = COPY $a0\n%1:gpr32 = COPY %0\n{loads}
        bb.1:\nliveins: $a1\nSW %1, %1, 0
        bb.2:\nliveins: $a1\nSW $a1, %0, 0\n{MIPS_CALL}\n{stores}RetRA"
    );
    let report = report("mips", &body);
    let [_, middle, last] = &report.blocks[..] else { panic!("{report:?}") };
    assert_eq!((middle.peak(0, false), middle.live_through[0], middle.peak(0, true)), (Some(7), 6, None));
    assert_eq!((last.peak(0, true), report.sets[0].preserved, report.estimate.saves), (Some(6), 9, 12.0));
}

#[test]
fn classes_that_share_registers_share_a_set_by_their_weights() {
    let body = "bb.0:
        liveins: $cr0, $cr1lt
        %0:crrc = COPY $cr0
        %1:crbitrc = COPY $cr1lt
        bb.1:
        %2:crbitrc = CRAND %0.sub_eq, %1
        BLR8 implicit $lr8, implicit $rm";
    let report = report("ppc64", body);
    let set = report.sets.iter().position(|set| set.name == "crrc").unwrap();
    assert_eq!(
        (report.blocks[1].peak(set, false), report.sets[set].limit, report.sets[set].preserved),
        (Some(5), 32, 12)
    );
}

#[test]
fn the_estimate_tells_constants_from_values_that_need_a_slot() {
    let across_call = |defs: &str| {
        let stores = ballast(12).1;
        report("mips", &format!("bb.0:\nliveins: $a0\n%0:gpr32 = COPY $a0\n{defs}{MIPS_CALL}\n{stores}RetRA")).estimate
    };
    let (loaded, constant) = (across_call(&ballast(12).0), across_call(&repeated(100..112, "%N:gpr32 = LUi 1")));
    assert_eq!([(loaded.spills, loaded.remats), (constant.spills, constant.remats)], [(8.0, 0.0), (0.0, 4.0)]);
}
