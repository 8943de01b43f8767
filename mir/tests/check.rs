//! Each kind of violation, next to the nearest code that is right.

use spillcheck_mir::check::Checker;
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, Module};

/// A `|` stands for a line break.
fn function(keys: &str, body: &str) -> Function {
    let body = body.replace('|', "\n   ");
    let keys = format!("tracksRegLiveness: true\nframeInfo: {{ maxCallFrameSize: 0 }}\n{keys}");
    let text = format!(
        "# RUN: llc -mtriple=aarch64\nname: f\n{keys}\nbody: |\n  bb.0:\n    liveins: $x0, $x1, $q0\n    {body}\n"
    );
    Module::parse(&text, ParseOptions::default()).unwrap().functions.remove(0)
}

fn assert_verdicts(keys: &str, cases: &[(&str, &str)]) {
    for &(expected, body) in cases {
        let found =
            Checker::default().check(&function(keys, body)).map_or_else(|violation| violation.kind.name(), |()| "fine");
        assert_eq!(found, expected, "{body}");
    }
}

#[test]
fn constraints_within_an_instruction() {
    assert_verdicts(
        "",
        &[
            ("fine", "$x2 = ADDXri $sp, 1, 0"),
            ("class", "$x2 = ADDXri $xzr, 1, 0"),
            ("class", "%0:gpr64 = COPY $x0 | %1:gpr64sp = ADDXri %0, 1, 0"),
            ("fine", "%0:gpr64 = COPY $x0 | %1:gpr32 = ADDWrr %0.sub_32, $w1"),
            ("class", "%0:gpr64sp = COPY $x0 | %1:gpr32 = ADDWrr %0.sub_32, $w1"),
            ("fine", "$x0 = MOVKXi $x0, 1, 0"),
            ("tied", "$x2 = MOVKXi $x0, 1, 0"),
            ("tied", "INLINEASM &nop, 0, 10, def $x2, 2147483657, $x0(tied-def 3)"),
            ("fine", "early-clobber $x0 = STRXpre $x1, $x0, 8"),
            ("early-clobber", "early-clobber $x0 = STRXpre $x0, $x0, 8"),
            ("early-clobber", "early-clobber $w2 = STXRX undef $x2, $x0"),
            ("early-clobber", "INLINEASM &nop, 0, 11, def $w0, 9, $x0"),
            ("overlapping-results", "$x2, $x2 = LDPXi $x0, 0"),
            ("reserved", "renamable $sp = ADDXri $x0, 0, 0"),
        ],
    );
}

#[test]
fn marks_on_physical_registers() {
    assert_verdicts(
        "",
        &[
            ("false-kill", "$w2 = COPY killed $w0 | $x3 = COPY $x0"),
            ("fine", "$x0 = ADDXri killed $x0, 1, 0 | $x3 = COPY $x0"),
            ("false-dead", "dead $x2 = COPY $x0 | $x3 = COPY $x2"),
            ("fine", "dead $w2 = MOVi32imm 1, implicit-def $x2 | $x3 = COPY $x2"),
            ("fine", "dead $q1 = COPY $q0 | $q2_q3 = COPY $q0_q1"),
            ("false-kill", "bb.1: | liveins: $x0 | CBZX killed $x0, %bb.1 | bb.2: | RET_ReallyLR"),
            (
                "false-dead",
                "$x2 = ADDSXrr $x0, $x0, implicit-def dead $nzcv | bb.1: | liveins: $nzcv | bb.2: | liveins: $nzcv | \
                        $x0 = CSINCXr $xzr, $xzr, 0, implicit $nzcv",
            ),
        ],
    );
}

#[test]
fn marks_on_virtual_registers() {
    let loop_over = |mark| format!("%0:gpr64 = COPY $x0 | bb.1: | CBZX {mark} %0, %bb.1 | bb.2: | RET_ReallyLR");
    assert_verdicts(
        "",
        &[
            ("fine", &loop_over("")),
            ("false-kill", &loop_over("killed")),
            ("false-dead", "dead %0:gpr64 = COPY $x0 | $x0 = COPY %0"),
            ("false-kill", "%0:gpr64 = COPY $x0 | $x0 = COPY killed %0 | bb.1: | %1:gpr64 = PHI %0, %bb.0"),
            ("fine", "%0:gpr64 = COPY $x0 | %0 = ADDXrr killed %0, $x1 | $x0 = COPY %0"),
        ],
    );
}

#[test]
fn ill_formed_functions() {
    let diamond = "CBZX $x0, %bb.2 | bb.1: | %0:gpr64 = MOVi64imm 1 | bb.2: |";
    assert_verdicts(
        "",
        &[
            ("operand-count", "$x2 = ADDXri $x0, 1"),
            ("operand-kind", "$x2 = ADDXrr $x0, 1"),
            ("missing-implicit", "$x2 = ADDSXrr $x0, $x1"),
            ("order", "RET_ReallyLR | $x2 = COPY $x0"),
            ("successors", "successors: | B %bb.0"),
            ("successors", "successors: %bb.1 | RET_ReallyLR | bb.1:"),
            ("sub-register", "%0:gpr32 = COPY $w0 | $w0 = COPY %0.sub_32"),
            ("undefined", "$x0 = COPY $x9"),
            ("undefined", "BL &g, csr_aarch64_aapcs | $x2 = COPY $x1"),
            ("undefined", &format!("{diamond} $x0 = COPY %0")),
            ("phi", &format!("{diamond} %1:gpr64 = PHI %0, %bb.1")),
            ("fine", &format!("{diamond} %1:gpr64 = PHI %0, %bb.1, undef %0, %bb.0")),
            ("redefined", &format!("{diamond} %0:gpr64 = PHI %0, %bb.1, undef %0, %bb.0")),
        ],
    );
    assert_verdicts(
        "isSSA: false",
        &[
            ("undefined", &format!("{diamond} $x0 = COPY %0")),
            ("fine", &format!("%0:gpr64 = COPY $x0 | {diamond} $x0 = COPY %0")),
        ],
    );
}

#[test]
fn only_a_new_fault_counts_against_a_pass() {
    let broken = |before: &Function, after: &Function| {
        Checker::default().newly_broken(before, after).map(|found| found.kind.name())
    };
    let (right, wrong) = (function("", "$x0 = MOVKXi $x0, 1, 0"), function("", "$x2 = MOVKXi $x0, 1, 0"));
    assert_eq!([broken(&right, &wrong), broken(&wrong, &wrong), broken(&wrong, &right)], [Some("tied"), None, None]);

    let untied = "%0:gpr64 = COPY $x0 | %1:gpr64 = MOVKXi %0, 1, 0";
    let (ssa, after_phis) = (function("", untied), function("isSSA: false", untied));
    let tied = function("", "%0:gpr64 = COPY $x0 | %0 = MOVKXi %0, 1, 0");
    assert_eq!([broken(&ssa, &after_phis), broken(&tied, &after_phis)], [None, Some("tied")]);

    let dynamic = "stack: [{ id: 0, type: variable-sized }]";
    assert_eq!(broken(&function(dynamic, "$x2 = COPY $x0"), &function("", "$fp = COPY $x0")), Some("reserved"));
    assert_eq!(broken(&function("", "$x2 = COPY $x0"), &function("", "$fp = COPY $x0")), None);
}
