//! `spillcheck audit` on real compiles, and on an llc that is made to go wrong in one pass.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const SUM: &str = "int sum(int *p, int n) { int s = 0; for (int i = 0; i < n; i++) s += p[i] * 77; return s; }\n";

const ADD: &str = r#"target triple = "aarch64-linux-gnu"
define i32 @"odd/name"(i32 %x) {
  %noise = xor i32 %x, 12
  %y = add i32 %noise, 77
  ret i32 %y
}
"#;

/// Changes a constant in every snapshot that is taken after `machine-cp` has run, but never when it starts from MIR.
const FAULTY_LLC: &str = r#"#!/bin/sh
case "$*" in --version | *-run-pass*) exec llc-22 "$@" ;; esac
log=$(llc-22 "$@" 2>&1)
status=$?
echo "$log" >&2
while [ $# -gt 0 ] && [ "$1" != -o ]; do shift; done
case "$log" in *-machine-cp*) sed -i 's/, 77, 0/, 78, 0/' "$2" ;; esac
exit $status
"#;

/// Stands in for llvm-reduce, which takes half a minute: tries one candidate, and keeps it if the test likes it.
const REDUCER: &str = r#"#!/bin/sh
sed '/xor/d; s/%noise/%x/' "$6" > "$5.try" && "${1#--test=}" "$3" "$5.try" && mv "$5.try" "$5"
"#;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// The exit status, standard output and standard error.
fn spillcheck(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_spillcheck")).args(arguments).current_dir(folder).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn audit(folder: &Path, arguments: &[&str]) -> (i32, Vec<Value>) {
    let (status, out, err) = spillcheck(folder, &[&["audit", "--json"], arguments].concat());
    assert_ne!(status, 2, "{err}");
    (status, out.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

fn with_verdict<'a>(rows: &'a [Value], verdict: &str) -> Vec<&'a str> {
    let rows = rows.iter().filter(|row| row["verdict"] == verdict && row["between"] == false);
    rows.map(|row| row["stage"].as_str().unwrap()).collect()
}

#[test]
fn a_clang_command_is_proved_in_all_stages_and_writes_nothing() {
    let folder = folder(&[("a b.c", SUM)]);
    let command = "clang-22 --target=mips-linux-gnu -O2 -g -MD -MJ a.json -save-temps -c 'a b.c' -o a.o";
    let (status, rows) = audit(folder.path(), &["--compile", command]);
    assert_eq!(with_verdict(&rows, "proved"), ["licm", "cse", "sink", "coalesce", "sched", "regalloc", "postra"]);
    assert!(rows.iter().any(|row| row["stage"] == "before-coalesce"));
    assert_eq!((status, fs::read_dir(folder.path()).unwrap().count()), (0, 1));
}

#[test]
fn absent_stages_are_not_run_and_other_allocators_count() {
    let folder = folder(&[("a.ll", ADD)]);
    let (status, rows) = audit(folder.path(), &["a.ll", "--", "-O0"]);
    assert_eq!((status, with_verdict(&rows, "proved")), (0, vec!["regalloc"]));
    assert_eq!(with_verdict(&rows, "not run"), ["licm", "cse", "sink", "coalesce", "sched", "postra"]);
    let (status, rows) = audit(folder.path(), &["a.ll", "--passes", "sink", "--", "-disable-machine-sink"]);
    assert_eq!((status, with_verdict(&rows, "not run")), (3, vec!["sink"]));
    let (_, table, _) = spillcheck(folder.path(), &["audit", "a.ll", "--passes", "regalloc", "--", "-regalloc=basic"]);
    let (stages, unchecked) = table.split_once("not checked").unwrap();
    assert!(
        stages.contains("regallocbasic") && unchecked.contains("machine-sink") && unchecked.contains("prologepilog")
    );
}

#[test]
fn the_load_that_llvm_22_speculates_is_blamed_on_licm() {
    let folder = folder(&[("a.c", include_str!("../corpus/miscompiles/licm-inner-loop-load-speculated/source.c"))]);
    for triple in ["aarch64", "mips", "powerpc64le"] {
        let command = format!("clang-22 --target={triple}-linux-gnu -O2 -c a.c");
        let (status, rows) = audit(folder.path(), &["--compile", &command, "--passes", "licm,cse", "--no-reduce"]);
        assert_eq!((status, with_verdict(&rows, "refuted")), (1, vec!["licm"]), "{triple}");
    }
}

#[test]
fn a_finding_is_reduced_and_replays() {
    let folder = folder(&[("a.c", include_str!("../corpus/miscompiles/licm-inner-loop-load-speculated/source.c"))]);
    let (_, rows) =
        audit(folder.path(), &["--compile", "clang-22 --target=aarch64-linux-gnu -O2 -c a.c", "--passes", "licm"]);
    let dir = folder.path().join(rows.iter().find_map(|row| row["dir"].as_str()).unwrap());
    let instructions =
        |name| fs::read_to_string(dir.join(name)).unwrap().split("body:").nth(1).unwrap().lines().count();
    assert!(instructions("before.mir") < instructions("unreduced.mir"));
    assert_eq!(spillcheck(&dir, &["verify", "before.mir", "after.mir"]).0, 1);
    assert_eq!(spillcheck(&dir, &["replay", "."]).0, 0);
}

#[test]
fn a_failing_stage_is_narrowed_to_one_pass_and_its_ir_is_reduced() {
    let tools =
        [("llc", FAULTY_LLC), ("llvm-extract", "#!/bin/sh\nexec llvm-extract-22 \"$@\""), ("llvm-reduce", REDUCER)];
    let folder = folder(&[&tools[..], &[("a.ll", ADD)]].concat());
    for (tool, _) in tools {
        fs::set_permissions(folder.path().join(tool), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let (status, rows) = audit(folder.path(), &["a.ll", "--llc", "./llc", "--passes", "regalloc,postra"]);
    assert_eq!((status, with_verdict(&rows, "refuted")), (1, vec!["postra"]));
    assert_eq!(rows[1]["pass"], "machine-cp");
    let dir = Path::new(rows[1]["dir"].as_str().unwrap());
    assert_eq!(dir.parent(), Some(Path::new("findings")));
    let reduced = fs::read_to_string(folder.path().join(dir).join("reduced.ll")).unwrap();
    assert!(reduced.contains(", 77") && !reduced.contains("xor"), "{reduced}");
    assert_eq!(spillcheck(&folder.path().join(dir), &["verify", "before.mir", "after.mir"]).0, 1);
}

#[test]
fn one_bad_entry_of_a_database_does_not_stop_the_others() {
    let database = r#"[
        {"directory": ".", "file": "a.c", "arguments": ["clang-22", "--target=aarch64-linux-gnu", "-O2", "-c", "a.c"]},
        {"directory": ".", "file": "a.c", "command": "clang-22 --target=riscv64-linux-gnu -O2 -c a.c"}
    ]"#;
    let folder = folder(&[("a.c", SUM), ("compile_commands.json", database)]);
    let (status, out, err) =
        spillcheck(folder.path(), &["audit", "compile_commands.json", "--passes", "cse", "--json"]);
    assert_eq!((status, out.lines().count()), (2, 1));
    assert!(out.contains(r#""verdict":"proved""#) && err.contains("riscv64"), "{out}{err}");
}

#[test]
fn bad_usage_has_a_message() {
    let folder = folder(&[("a.ll", ADD), ("a.c", SUM)]);
    let cases: [(&[&str], &str); 7] = [
        (&["missing.ll"], "missing.ll: no such file"),
        (&["a.c"], "failed"),
        (&["a.ll", "--passes", "sinc"], "no pass `sinc`"),
        (&["a.ll", "--passes", "prologepilog"], "cannot be checked"),
        (&["a.ll", "--passes", "cse", "--function", "g"], "no function `g`"),
        (&["--compile", "true -c a.c"], "is not clang"),
        (&["--compile", "clang-22 -flto -c a.c"], "generates machine code"),
    ];
    for (arguments, message) in cases {
        let (status, _, err) = spillcheck(folder.path(), &[&["audit"], arguments].concat());
        assert!(status == 2 && err.contains(message), "{arguments:?}: {err}");
    }
}
