//! Registers alias as the architectures say.

use spillcheck_mir::Target;

fn lane_bits(target: &Target, name: &str) -> Vec<u8> {
    target[target.register(name).unwrap()].shape.lanes.iter().map(|lane| lane.bits).collect()
}

#[test]
fn registers_have_their_lanes() {
    let [mips, aarch64, ppc64] = Target::all();
    let cases: [(_, _, &[u8]); 12] = [
        (mips, "v0", &[32]),
        (mips, "d1", &[32, 32]),
        (mips, "ac0", &[32, 32]),
        (aarch64, "w3", &[32]),
        (aarch64, "x0_x1", &[64, 64]),
        (aarch64, "q3", &[64, 64]),
        (aarch64, "nzcv", &[4]),
        (ppc64, "r3", &[32]),
        (ppc64, "x3", &[64]),
        (ppc64, "cr1", &[1, 1, 1, 1]),
        (ppc64, "f1", &[64]),
        (ppc64, "v2", &[64, 64]),
    ];
    for (target, name, bits) in cases {
        assert_eq!(lane_bits(target, name), bits, "${name}");
    }
}

#[test]
fn a_call_preserves_only_the_low_half_of_q8() {
    let target = Target::named("aarch64").unwrap();
    let clobbered = &target[target.conventions.call_mask].clobbered;
    let is_clobbered = |name| target[target.register(name).unwrap()].cells.intersects(clobbered);
    assert_eq!(["d8", "q8", "w19", "x9", "sp"].map(is_clobbered), [false, true, false, true, false]);
}

#[test]
fn near_relatives_are_refused_by_name() {
    for triple in [
        "mips64-linux-gnu",
        "mipsisa32r6-linux-gnu",
        "aarch64_be",
        "arm64_32-apple-ios",
        "powerpc-linux",
        "powerpc64-ibm-aix",
    ] {
        assert!(Target::for_triple(triple).unwrap_err().to_string().contains(triple));
    }
    assert!(Target::for_triple("ppc64--").unwrap().is_big_endian);
    assert!(!Target::named("ppc64").unwrap().is_big_endian);
}
