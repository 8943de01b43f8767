//! `spillcheck reduce` next to `llvm-reduce`, with the test that llc's greedy allocator still spills. Each argument is
//! a function of a file of LLVM IR, as `FILE.ll:FUNCTION`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Adds one byte to `runs` each time.
const STILL_SPILLS: &str = r#"#!/bin/sh
echo >> "$(dirname "$0")/runs"
llc-22 -O2 -start-before=greedy -stop-after=virtregrewriter -x mir "$1" -o - 2> /dev/null | grep -q spill-slot
"#;

const SPILLCHECK: &str = env!("CARGO_BIN_EXE_spillcheck");

const REDUCERS: [(&str, &[&str]); 2] = [
    ("spillcheck", &[SPILLCHECK, "reduce", "in.mir", "--test", "./test", "--jobs", "1", "-o", "out.mir"]),
    ("llvm-reduce", &["llvm-reduce-22", "-x=mir", "--test=./test", "in.mir", "-o", "out.mir"]),
];

fn run(folder: &Path, words: &[&str]) -> Result<()> {
    let output = Command::new(words[0]).args(&words[1..]).current_dir(folder).output()?;
    ensure!(output.status.success(), "{}: {}", words[0], String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Counted in the text, since what `llvm-reduce` leaves need not be well formed.
fn instructions(file: &Path) -> Result<usize> {
    let text = fs::read_to_string(file)?;
    let lines =
        text.split_once("\nbody:").context("no function")?.1.lines().filter_map(|line| line.strip_prefix("    "));
    Ok(lines
        .filter(|line| !line.trim().is_empty() && !line.starts_with("successors:") && !line.starts_with("liveins:"))
        .count())
}

fn compare(case: &str) -> Result<()> {
    let (file, function) = case.rsplit_once(':').context("expected FILE.ll:FUNCTION")?;
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    fs::copy(file, folder.join("whole.ll"))?;
    fs::write(folder.join("test"), STILL_SPILLS)?;
    fs::set_permissions(folder.join("test"), fs::Permissions::from_mode(0o755))?;
    run(folder, &["llvm-extract-22", &format!("--func={function}"), "-S", "whole.ll", "-o", "in.ll"])?;
    run(folder, &["llc-22", "-O2", "-stop-before=greedy", "in.ll", "-o", "in.mir"])?;
    println!("{function}: {} instructions", instructions(&folder.join("in.mir"))?);
    for (name, words) in REDUCERS {
        fs::write(folder.join("runs"), "")?;
        run(folder, words)?;
        let (runs, left) = (fs::read(folder.join("runs"))?.len(), instructions(&folder.join("out.mir"))?);
        let outcome = Command::new(SPILLCHECK).args(["run", "out.mir"]).current_dir(folder).output()?;
        let outcome = String::from_utf8([outcome.stdout, outcome.stderr].concat())?;
        println!("  {name:12}{runs:6} runs{left:6} instructions  {}", outcome.lines().next().unwrap_or_default());
    }
    Ok(())
}

fn main() -> Result<()> {
    let cases: Vec<String> = std::env::args().skip(1).filter(|argument| argument.contains(':')).collect();
    if cases.is_empty() {
        println!("\nreducers: not run, since no FILE.ll:FUNCTION was given");
    }
    cases.iter().try_for_each(|case| compare(case).with_context(|| case.clone()))
}
