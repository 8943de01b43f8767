//! `spillcheck reduce`, the reduction of findings and `spillcheck pressure`, as a user meets them.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use spillcheck_mir::check::Checker;
use spillcheck_mir::{Module, Opcode};

fn spillcheck(dir: &Path, words: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spillcheck"));
    command.current_dir(dir).args(words);
    command
}

/// The exit status, and all that was printed.
fn run(dir: &Path, words: &[&str]) -> (Option<i32>, String) {
    let output = spillcheck(dir, words).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

/// A folder with three generated functions in `in.mir`.
fn generated(target: &str, form: &str) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let words = ["gen", "--target", target, "--form", form, "--count", "3", "--size", "150..200", "-o", "in.mir"];
    assert_eq!(run(dir.path(), &words).0, Some(0));
    dir
}

fn reduce(dir: &Path, test: &str, more: &[&str]) -> (Option<i32>, String) {
    run(dir, &[&["reduce", "in.mir", "--test", test, "-o", "out.mir"], more].concat())
}

#[test]
fn a_module_in_any_form_shrinks_to_a_few_defined_instructions() {
    for (target, form) in [("mips", "ssa"), ("aarch64", "coalesced"), ("ppc64", "allocated")] {
        let dir = generated(target, form);
        let (status, text) = reduce(dir.path(), "grep -q 'store (s'", &[]);
        assert_eq!(status, Some(0), "{text}");
        let result = fs::read_to_string(dir.path().join("out.mir")).unwrap();
        let module = Module::parse(&result, Default::default()).unwrap();
        let [function] = &module.functions[..] else { panic!("{result}") };
        assert!(function.inst_count() <= 6 && result.contains("store (s"), "{result}");
        assert!(function.code().all(|inst| function[inst].opcode != Opcode::IMPLICIT_DEF), "{result}");
        assert_eq!(Checker::default().check(function), Ok(()));
    }
}

#[test]
fn ir_that_the_test_needs_stays_and_the_rest_of_it_goes() {
    let dir = tempfile::tempdir().unwrap();
    let function = |name: &str| {
        format!("---\nname: {name}\nbody: |\n  bb.0:\n    JAL @g, csr_o32, implicit-def $ra\n    RetRA\n...\n")
    };
    let ir = "--- |
  target triple = \"mips-linux-gnu\"
  @unused = global i32 1
  define void @f() #0 {
    call void @g(ptr null)
    ret void
  }
  define internal void @g(ptr dereferenceable(4) %p) #1 {
    store i32 2, ptr @unused
    ret void
  }
  attributes #0 = { cold }
  attributes #1 = { noinline }
...
";
    fs::write(dir.path().join("in.mir"), [ir, &function("f"), &function("g")].concat()).unwrap();
    assert_eq!(reduce(dir.path(), "grep -q '{ cold }'", &[]).0, Some(0));
    let result = fs::read_to_string(dir.path().join("out.mir")).unwrap();
    assert!(result.contains("  declare dso_local void @g(ptr dereferenceable(4) %p)\n"), "{result}");
    assert!(!result.contains("unused") && !result.contains("noinline") && !result.contains("JAL"), "{result}");
}

#[test]
fn a_bad_test_gets_a_message_and_the_input_is_never_overwritten() {
    let dir = generated("mips", "ssa");
    let input = fs::read(dir.path().join("in.mir")).unwrap();
    for (test, message) in [
        ("./missing", "cannot start the test `./missing`"),
        ("sh -c 'echo why >&2; exit 4'", "exits with 4, and must exit with 0\n  why"),
        ("sh -c 'sleep 60'", "the test hangs"),
        ("sh -c 'mkdir once'", "the test is flaky"),
    ] {
        let timeout = if test.contains("sleep") { "0.2" } else { "60" };
        let (status, text) = reduce(dir.path(), test, &["--timeout", timeout]);
        assert!(status == Some(2) && text.contains(message), "{text}");
        assert!(!dir.path().join("out.mir").exists());
    }
    std::os::unix::fs::symlink("in.mir", dir.path().join("out.mir")).unwrap();
    let (status, text) = reduce(dir.path(), "true", &[]);
    assert!(status == Some(2) && text.contains("never overwritten"), "{text}");
    assert_eq!(fs::read(dir.path().join("in.mir")).unwrap(), input);

    let (status, text) =
        run(dir.path(), &["reduce", "in.mir", "--passes", "licm", "--variant", "0", "-o", "other.mir"]);
    assert!(status == Some(2) && text.contains("nothing to reduce"), "{text}");
}

#[test]
fn an_interrupt_leaves_the_best_result_so_far() {
    let dir = generated("mips", "ssa");
    let path = |name: &str| dir.path().join(name);
    // It stalls once a smaller file has been saved.
    let test = "sh -c 'if [ -e out.mir ] && ! cmp -s in.mir out.mir; then touch stalled; sleep 60; fi'";
    let words = ["reduce", "in.mir", "--test", test, "--jobs", "1", "--json", "-o", "out.mir"];
    let mut child = spillcheck(dir.path(), &words).stdout(Stdio::piped()).spawn().unwrap();
    while !path("stalled").exists() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    let summary: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let saved = Module::parse(&fs::read_to_string(path("out.mir")).unwrap(), Default::default()).unwrap();
    assert_eq!(summary["interrupted"], true);
    assert_eq!(summary["instructions"], saved.functions.iter().map(|it| it.inst_count()).sum::<usize>());
    assert!(summary["instructions"].as_u64() < summary["instructions_before"].as_u64());
}

#[test]
fn a_finding_is_reduced_says_what_is_wrong_and_replays() {
    let dir = tempfile::tempdir().unwrap();
    let words = "fuzz --inject cse-ignores-stores --target mips --cases 200 --jobs 1 --seed 1 --out found --json";
    let output = spillcheck(dir.path(), &words.split(' ').collect::<Vec<_>>()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let finding = report["findings"].as_array().unwrap().iter().find(|it| it["kind"] == "miscompile").unwrap();
    let before = fs::read_to_string(dir.path().join(finding["dir"].as_str().unwrap()).join("before.mir")).unwrap();
    assert!(Module::parse(&before, Default::default()).unwrap().functions[0].inst_count() <= 12, "{before}");
    assert!(
        ["# before ", "# after ", "# on seed=", "# Found by spillcheck"].iter().all(|it| before.contains(it)),
        "{before}"
    );
    let (status, text) = run(dir.path(), &["replay", "found"]);
    assert!(status == Some(0) && text.contains("subject: miscompile, as expected"), "{text}");
}

#[test]
fn the_pressure_page_marks_the_spills_and_keeps_names_as_text() {
    let dir = tempfile::tempdir().unwrap();
    let lines = |line: &str| (1..40).map(|n| line.replace("%N", &format!("%{n}"))).collect::<String>();
    let (loads, stores) = (lines("    %N:gpr32 = LW %0, 0\n"), lines("    SW %N, %0, 0\n"));
    let body = format!("  bb.0:\n    liveins: $a0\n    %0:gpr32 = COPY $a0\n{loads}{stores}    RetRA\n");
    fs::write(dir.path().join("in.mir"), format!("---\nname: '<script>'\nbody: |\n{body}...\n")).unwrap();
    let (status, text) = run(dir.path(), &["pressure", "in.mir", "--target", "mips", "--html", "page.html"]);
    assert!(status == Some(0) && text.contains("gpr32    40") && text.contains("too many"), "{text}");
    let page = fs::read_to_string(dir.path().join("page.html")).unwrap();
    assert!(page.matches("class=\"reload\"").count() > 10 && !page.contains("<script>"));
}
