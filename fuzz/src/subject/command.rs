//! Any tool that maps a MIR file to a MIR file.

use std::fs;
use std::time::Duration;

use spillcheck_mir::{Form, Module};

use super::external::{Program, not_text, output_of};
use super::{Failure, StartError};
use crate::process::{self, CommandLine};

const INPUT: &str = "{in}";
const OUTPUT: &str = "{out}";

pub(super) struct CommandTool {
    line: CommandLine,
    form: [Form; 1],
    timeout: Duration,
}

impl CommandTool {
    /// The passes only say which form of code the tool takes.
    pub fn new(line: &str, passes: &[String], timeout: Duration) -> Result<Self, StartError> {
        let form = match passes.first().map(String::as_str) {
            Some("sched" | "regalloc") => Form::Coalesced,
            Some("postra") => Form::Allocated,
            _ => Form::Ssa,
        };
        Ok(CommandTool { line: CommandLine::parse(line)?, form: [form], timeout })
    }
}

impl Program for CommandTool {
    const BATCH_SIZE: usize = 32;

    /// Without `{in}` the tool reads standard input, and without `{out}` it writes standard output.
    fn run(&self, text: &str, _: &Module, _: u64) -> Result<String, Failure> {
        let unavailable = |error| Failure::Unavailable(format!("cannot write a temporary file: {error}"));
        let folder = tempfile::Builder::new().prefix("spillcheck").tempdir().map_err(unavailable)?;
        let (input, output) = (folder.path().join("in.mir"), folder.path().join("out.mir"));
        let stdin = if self.line.mentions(INPUT) { "" } else { text };
        fs::write(&input, text).map_err(unavailable)?;
        let mut command = self.line.command(&[(INPUT, &input), (OUTPUT, &output)]);
        let finished = process::run(&mut command, stdin.as_bytes(), self.timeout);
        let printed = output_of(self.line.program(), finished, |_| None).map_err(|failure| match failure {
            Failure::Crash(text) => Failure::Crash(text.replace(&format!("{}/", folder.path().display()), "")),
            other => other,
        })?;
        if !self.line.mentions(OUTPUT) {
            return Ok(printed);
        }
        let written =
            fs::read(&output).map_err(|error| Failure::Invalid(format!("no output\ncannot read {OUTPUT}: {error}")))?;
        String::from_utf8(written).map_err(|_| not_text())
    }

    fn forms(&self) -> &[Form] {
        &self.form
    }

    /// The tool may be built on an LLVM that does not know the keys.
    fn reads_form(&self) -> bool {
        false
    }
}
