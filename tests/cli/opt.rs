//! `spillcheck opt`. What the passes do is tested by the files of `corpus/passes`.

use std::path::Path;

use crate::{Folder, spillcheck};

const INPUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/passes/remat-two-instructions.mir");

#[test]
fn counts_stay_out_of_the_code_on_standard_output() {
    let outcome = spillcheck(&["opt", INPUT, "--passes", "regalloc", "--registers", "2", "--stats"]);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    assert!(outcome.stdout.contains("$v0 = ORi") && !outcome.stdout.contains("remats"), "{}", outcome.stdout);
    assert!(outcome.stderr.contains("1 of length 2"), "{}", outcome.stderr);
}

#[test]
fn passes_in_an_impossible_order_write_nothing() {
    let folder = Folder::default();
    let outcome = spillcheck(&["opt", INPUT, "--passes", "regalloc,cse", "-o", &folder.path("out.mir")]);
    assert_eq!(outcome.status, 2);
    assert!(outcome.stderr.contains("`cse` cannot run on code whose registers are allocated"), "{}", outcome.stderr);
    assert!(!Path::new(&folder.path("out.mir")).exists());
}
