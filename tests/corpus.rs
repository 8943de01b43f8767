//! Every case of `corpus/` does what it expects, and `replay` notices one that does not.

use std::fs;
use std::path::Path;
use std::process::Command;

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus");

/// The exit status, and all that was printed.
fn replay(dir: &Path) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_spillcheck")).arg("replay").arg(dir).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
fn every_case_is_as_expected() {
    let (status, text) = replay(Path::new(CORPUS));
    assert_eq!(status, Some(0), "{text}");
}

#[test]
fn a_case_that_is_not_as_expected_and_a_folder_without_cases_are_reported() {
    let (case, dir) = (Path::new(CORPUS).join("miscompiles/cse-keeps-nsw"), tempfile::tempdir().unwrap());
    assert_eq!(replay(dir.path()).0, Some(2));
    for (from, to) in
        [("finding.json", "finding.json"), ("before.mir", "before.mir"), ("after-bad.mir", "after-good.mir")]
    {
        fs::copy(case.join(from), dir.path().join(to)).unwrap();
    }
    let (status, text) = replay(dir.path());
    assert!(status == Some(2) && text.contains("after-bad.mir"), "{text}");

    fs::copy(case.join("after-bad.mir"), dir.path().join("after-bad.mir")).unwrap();
    let (status, text) = replay(dir.path());
    assert!(status == Some(1) && text.contains("after-good.mir: refuted, but EXPECTED proved"), "{text}");
}
