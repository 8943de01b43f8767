//! Tests of the `spillcheck` command, run as a user runs it.

mod opt;
mod run;
mod verify;

use std::process::Command;

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Standard output, which has one JSON object on each line.
    pub fn json(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spillcheck"));
    command.args(arguments);
    command
}

pub fn spillcheck(arguments: &[&str]) -> Outcome {
    Outcome::of(&mut command(arguments))
}

/// A temporary directory.
pub struct Folder(tempfile::TempDir);

impl Default for Folder {
    fn default() -> Self {
        Folder(tempfile::tempdir().unwrap())
    }
}

impl Folder {
    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

/// A MIPS file with one function, from instructions and block labels with `;` between them. Its body starts on line 6.
pub fn mips(name: &str, body: &str) -> String {
    let lines = body
        .split(';')
        .map(str::trim)
        .map(|line| format!("{}{line}\n", if line.ends_with(':') { "  " } else { "    " }));
    format!(
        "# RUN: llc -mtriple=mips-linux-gnu\n---\nname: '{name}'\nbody: |\n  bb.0:\n{}...\n",
        lines.collect::<String>()
    )
}

#[test]
fn every_command_has_examples_and_completions() {
    let completions = spillcheck(&["completions", "bash"]).stdout;
    for name in ["fuzz", "verify", "audit", "reduce", "replay", "opt", "run", "gen", "pressure"] {
        assert!(spillcheck(&[name, "--help"]).stdout.contains(&format!("  spillcheck {name}")), "{name}");
        assert!(completions.contains(&format!("spillcheck,{name})")), "{name}");
    }
}
