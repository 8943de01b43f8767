use std::fs::{self, File};
use std::process::Stdio;

use crate::{Folder, Outcome, command, mips, spillcheck};

/// The result is wrong only behind a pointer, a call and a comparison with a wide constant.
fn guarded(addend: i32) -> String {
    format!(
        "$s0 = LW $a0, 0; $s0 = LW $s0, 8; JAL @g, csr_o32, implicit-def dead $ra, implicit-def $v0; $t0 = LUi 4660;
         BNE $s0, $t0, %bb.3, implicit-def dead $at; bb.1:; $t0 = ADDiu $zero, 777; BNE $v0, $t0, %bb.3, implicit-def dead $at;
         bb.2:; $v0 = ADDiu $v0, {addend}; bb.3:; RetRA implicit $v0"
    )
}

fn pair(folder: &Folder, name: &str, bodies: [&str; 2]) -> [String; 2] {
    [folder.write("before.mir", mips(name, bodies[0])), folder.write("after.mir", mips(name, bodies[1]))]
}

#[test]
fn a_witness_is_steered_to_the_fault_and_replays() {
    let folder = Folder::default();
    let [before, after] = pair(&folder, "f", [&guarded(1), &guarded(2)]);
    let outcome = spillcheck(&["verify", &before, &after, "--json"]);
    let report = &outcome.json()[0];
    assert_eq!((outcome.status, report["verdict"].as_str()), (1, Some("refuted")));
    let input = report["witness"]["input"].as_str().unwrap();
    for (file, side, result) in [(&before, "before", "returns $v0 = 778"), (&after, "after", "returns $v0 = 779")] {
        assert_eq!(report["witness"][side], result);
        assert_eq!(spillcheck(&["run", file, "--input", input, "--json"]).json()[0]["outcome"], result);
    }
    assert_eq!(spillcheck(&["verify", &before, &before]).status, 0);
}

#[test]
fn a_witness_is_shrunk_and_shown_with_both_places() {
    let folder = Folder::default();
    let bodies = ["$v0 = SUBu $a0, $a1; RetRA implicit $v0", "$t0 = COPY $a0; $v0 = SUBu $a0, $t0; RetRA implicit $v0"];
    let [before, after] = pair(&folder, "f", bodies);
    let text = spillcheck(&["verify", &before, &after]).stdout;
    for expected in ["refuted: f:", "after.mir:", "before.mir:", "= after: returns $v0 = 0"] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    assert!(text.contains("$a0=0 $a1=1") || text.contains("$a0=1 $a1=0"), "{text}");
    assert!(!text.contains('\x1b'));
    assert!(
        Outcome::of(command(&["verify", &before, &after]).env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR"))
            .stdout
            .contains('\x1b')
    );
}

#[test]
fn a_long_loop_with_a_fixed_count_still_gives_a_witness() {
    let folder = Folder::default();
    let body = |step| {
        format!(
            "$t0 = LUi 2; $v0 = COPY $zero; bb.1:; $v0 = ADDiu $v0, {step}; $t0 = ADDiu $t0, -1; BNE $t0, $zero, %bb.1, implicit-def dead $at; bb.2:; RetRA implicit $v0"
        )
    };
    let [before, after] = pair(&folder, "f", [&body(1), &body(2)]);
    assert_eq!(
        spillcheck(&["verify", &before, &after, "--json"]).json()[0]["witness"]["after"],
        "returns $v0 = 0x40000"
    );
}

#[test]
fn a_difference_in_an_unmodelled_instruction_is_unproved() {
    let folder = Folder::default();
    let [before, after] = pair(
        &folder,
        "f",
        ["$f0 = FADD_S $f12, $f14; RetRA implicit $f0", "$f0 = FSUB_S $f12, $f14; RetRA implicit $f0"],
    );
    let outcome = spillcheck(&["verify", &before, &after, "--json"]);
    let report = &outcome.json()[0];
    assert_eq!(
        (outcome.status, report["verdict"].as_str(), report["reason"].as_str()),
        (3, Some("unproved"), Some("mismatch"))
    );
}

#[test]
fn bad_input_gets_status_2_and_names_file_line_and_cause() {
    let folder = Folder::default();
    let good = folder.write("good.mir", mips("f", "RetRA"));
    let cases = [
        (folder.path("absent.mir"), "absent.mir: No such file"),
        (folder.write("c.mir", "int main() {}\n"), "c.mir"),
        (folder.write("binary.mir", b"a\n\xff\xfe"), "binary.mir:2: not UTF-8"),
        (folder.write("register.mir", mips("f", "$v9 = COPY $a0; RetRA")), "register.mir:6:"),
        (folder.write("target.mir", mips("f", "RetRA").replace("mips-", "mips64-")), "mips64-linux-gnu"),
        (folder.write("order.mir", mips("f", "RetRA").replace("mips-", "mipsel-")), "is for mipsel"),
        (folder.write("other.mir", mips("g", "RetRA")), "function `f` is not in"),
    ];
    for (file, message) in cases {
        let outcome = spillcheck(&["verify", &good, &file, "--html", &folder.path("page.html")]);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (2, ""), "{file}");
        assert!(outcome.stderr.contains(message), "{message} in {}", outcome.stderr);
    }
    assert!(!fs::exists(folder.path("page.html")).unwrap());
}

#[test]
fn a_file_can_be_standard_input_and_take_the_target_of_the_other() {
    let folder = Folder::default();
    let text = mips("f", "RetRA");
    let bare = folder.write("bare.mir", text.split_once('\n').unwrap().1);
    let outcome =
        Outcome::of(command(&["verify", "-", &folder.write("full.mir", &text)]).stdin(File::open(bare).unwrap()));
    assert_eq!((outcome.status, outcome.stdout.as_str()), (0, "proved: f\n1 proved, 0 refuted, 0 unproved\n"));
}

#[test]
fn a_full_disk_and_a_closed_pipe_end_cleanly() {
    let folder = Folder::default();
    let file = folder.write("f.mir", mips("f", "RetRA"));
    let full = Outcome::of(command(&["verify", &file, &file]).stdout(File::create("/dev/full").unwrap()));
    assert!(full.status == 2 && full.stderr.contains("No space left"), "{}", full.stderr);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = Outcome::of(command(&["verify", &file, &file]).stdout(Stdio::from(writer)));
    assert_eq!((closed.status, closed.stderr.as_str()), (2, ""));
}

#[test]
fn the_page_has_both_traces_and_keeps_names_as_text() {
    let folder = Folder::default();
    let [before, after] = pair(&folder, "<img src=x>", [&guarded(1), &guarded(2)]);
    assert_eq!(spillcheck(&["verify", &before, &after, "--html", &folder.path("page.html")]).status, 1);
    let page = fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(!page.contains("<img") && page.contains("img src=x"));
    assert!(["$v0 = 778", "$v0 = 779", "class=\"primary\""].iter().all(|part| page.contains(part)));
}

fn status_of(triple: &str, bodies: [&str; 2]) -> i32 {
    let folder = Folder::default();
    let [before, after] = pair(&folder, "f", bodies);
    spillcheck(&["verify", &before, &after, "--target", triple]).status
}

#[test]
fn subreg_to_reg_does_not_stand_in_for_a_zero_extension() {
    let widened = |source| {
        format!(
            "%0:gpr32 = COPY $w0; %1:gpr32 = {source}; %2:gpr64 = SUBREG_TO_REG 0, %1, %subreg.sub_32; $x0 = COPY %2; RET_ReallyLR implicit $x0"
        )
    };
    let (extended, copied) = (widened("ORRWrs $wzr, %0, 0"), widened("COPY %0"));
    assert_eq!(status_of("aarch64", [&extended, &copied]), 1);
    assert_eq!(
        status_of("aarch64", [&copied, "undef %2.sub_32:gpr64 = COPY $w0; $x0 = COPY %2; RET_ReallyLR implicit $x0"]),
        0
    );
}

#[test]
fn asm_goto_can_leave_in_the_middle_of_its_block() {
    let body = |early, late| {
        format!(
            "successors: %bb.1, %bb.2; {early}; INLINEASM_BR &\"\", 1, 13, %bb.2; {late}; bb.1:; RetRA; bb.2:; RetRA implicit $v0"
        )
    };
    let set = "$v0 = ADDiu $zero, 1";
    assert_eq!(status_of("mips", [&body(set, ""), &body(set, "$t0 = COPY $v0")]), 0);
    assert_eq!(status_of("mips", [&body(set, ""), &body("", set)]), 3);
}

#[test]
fn prologue_insertion_is_unproved() {
    let framed = "$sp = frame-setup ADDiu $sp, -8; JAL @g, csr_o32, implicit-def $ra; $sp = ADDiu $sp, 8; RetRA";
    assert_eq!(status_of("mips", ["JAL @g, csr_o32, implicit-def $ra; RetRA", framed]), 3);
}

#[test]
fn a_slot_may_not_be_shared_where_a_longjmp_can_come_back() {
    let file = |returns_twice: bool, second: u32| {
        let call = "JAL &g, csr_o32, implicit-def dead $ra";
        let body = format!(
            "SW $a0, %stack.0, 0; {call}; $a0 = LW %stack.0, 0; $a0 = LW $a0, 0; SW $a0, %stack.{second}, 0; {call};
             $v0 = LW %stack.{second}, 0; RetRA implicit $v0"
        );
        let slots = [0, 1].map(|id| format!("  - {{ id: {id}, type: spill-slot, size: 4, alignment: 4 }}\n")).concat();
        mips("f", &body).replace("body:", &format!("exposesReturnsTwice: {returns_twice}\nstack:\n{slots}body:"))
    };
    let folder = Folder::default();
    for (returns_twice, status) in [(false, 0), (true, 3)] {
        let apart = folder.write("apart.mir", file(returns_twice, 1));
        let shared = folder.write("shared.mir", file(returns_twice, 0));
        assert_eq!(spillcheck(&["verify", &apart, &shared]).status, status);
        assert_eq!(spillcheck(&["verify", &shared, &shared]).status, 0);
    }
}

#[test]
fn strict_floating_point_keeps_its_place_among_calls() {
    let lines = [
        "$d8 = FDIVDrr $d9, $d10, implicit $fpcr",
        "$d0 = FMULDrr $d9, $d10, implicit $fpcr",
        "BL &fetestexcept, csr_aarch64_aapcs, implicit-def dead $lr",
        "$d0 = FMULDrr $d9, $d9, implicit $fpcr",
    ];
    let file = |attribute: &str, order: &[usize]| {
        let ir = format!("  define void @f() #0 {{ ret void }}\n  attributes #0 = {{ {attribute} }}\n");
        let code: String = order.iter().map(|&at| format!("    {}\n", lines[at])).collect();
        format!("--- |\n{ir}...\n---\nname: f\nbody: |\n  bb.0:\n{code}    RET_ReallyLR implicit $d8\n...\n")
    };
    let folder = Folder::default();
    for (order, strict_status) in [(&[1, 0, 2][..], 0), (&[1, 2, 0], 3), (&[0, 2], 3), (&[0, 3, 2], 3)] {
        for (attribute, status) in [("nounwind", 0), ("strictfp", strict_status)] {
            let before = folder.write("before.mir", file(attribute, &[0, 1, 2]));
            let after = folder.write("after.mir", file(attribute, order));
            let outcome = spillcheck(&["verify", &before, &after, "--target", "aarch64"]);
            assert_eq!(outcome.status, status, "{attribute} {order:?}");
        }
    }
}
