//! A private target that only a target file describes is fuzzed and verified.

use std::fs;
use std::process::{Command, Output};

const ACME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/acme.toml");

fn spillcheck(arguments: &[&str], folder: &tempfile::TempDir) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spillcheck"));
    let Output { status, stdout, stderr } = command.args(arguments).current_dir(folder).output().unwrap();
    (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn its_opcodes_and_registers_are_generated() {
    let arguments = ["gen", "--target-file", ACME, "--count", "100", "--form", "allocated"];
    let (status, text) = spillcheck(&arguments, &tempfile::tempdir().unwrap());
    assert_eq!(status, Some(0), "{text}");
    for word in ["acme-unknown-elf", " ANDN ", " MAC ", " LWREV ", "$t10 = "] {
        assert!(text.contains(word), "no `{word}`");
    }
    assert!(!text.contains("$t8"));
}

#[test]
fn it_is_fuzzed() {
    let arguments = [
        "fuzz",
        "--target-file",
        ACME,
        "--passes",
        "regalloc",
        "--cases",
        "300",
        "--seed",
        "1",
        "--jobs",
        "1",
        "--json",
    ];
    let (status, text) = spillcheck(&arguments, &tempfile::tempdir().unwrap());
    assert_eq!(status, Some(0), "{text}");
    let summary: serde_json::Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    assert_eq!([&summary["cases"], &summary["proved"]], [300, 300]);
}

#[test]
fn it_is_verified_by_the_meanings_of_its_opcodes() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, code: &str| {
        let start =
            "--- |\n  target triple = \"acme-unknown-elf\"\n  define void @f() { ret void }\n...\n---\nname: f\n";
        let body = format!("body: |\n  bb.0:\n    {}\n    RetRA implicit $v0\n", code.replace("; ", "\n    "));
        fs::write(folder.path().join(name), start.to_owned() + &body).unwrap();
    };
    write("before.mir", "$t10 = LWREV $a0, 4; $v0 = ANDN $t10, $a1; $v0 = MAC $v0, $a2, $a3");
    let swapped = "$t0 = LW $a0, 4; $t0 = WSBH $t0; $t0 = ROTR $t0, 16";
    write("same.mir", &format!("{swapped}; $t1 = NOR $a1, $zero; $v0 = AND $t0, $t1; $v0 = MAC $a2, $v0, $a3"));
    write("other.mir", &format!("{swapped}; $v0 = ANDN $a1, $t0; $v0 = MAC $a2, $v0, $a3"));

    let verify = |after| spillcheck(&["verify", "--target-file", ACME, "before.mir", after], &folder);
    let (same, other) = (verify("same.mir"), verify("other.mir"));
    assert_eq!([same.0, other.0], [Some(0), Some(1)], "{}{}", same.1, other.1);
    let (status, text) = spillcheck(&["verify", "before.mir", "same.mir"], &folder);
    assert!(status == Some(2) && text.contains("acme-unknown-elf"), "{text}");
}

#[test]
fn a_mistake_is_reported_with_its_file_and_line() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.toml"), "extends = 'mips'\n[[opcode]]\nname = 'NEW'\nlike = 'ADDQ'\n").unwrap();
    let (status, text) = spillcheck(&["gen", "--target-file", "bad.toml"], &folder);
    assert!(status == Some(2) && text.contains("bad.toml:4: `ADDQ` is unknown"), "{text}");
}
