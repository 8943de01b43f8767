//! The options that say what is under test, which `fuzz` and `reduce` share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use spillcheck_fuzz::llc::Llc;
use spillcheck_fuzz::{FAULTS, SubjectSpec, Tool};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum SubjectKind {
    Builtin,
    Llc,
    Command,
}

#[derive(clap::Args)]
pub struct SubjectOptions {
    /// What is under test [default: builtin, unless --llc or --command is given]
    #[arg(long, value_enum)]
    subject: Option<SubjectKind>,

    /// The llc to test, of LLVM 13 or later [default: llc-22, or another on the PATH]
    #[arg(long, value_name = "PATH")]
    llc: Option<PathBuf>,

    /// A tool that maps a MIR file to a MIR file, as 'TOOL {in} {out}'. No shell reads it
    #[arg(long, value_name = "COMMAND")]
    command: Option<String>,

    /// licm, cse, sink, coalesce, sched, regalloc; for llc also postra and LLVM's own names [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    passes: Vec<String>,

    /// Add a known fault to the built-in passes
    #[arg(long, value_name = "FAULT", value_parser = fault_names())]
    inject: Option<String>,

    /// An llc without the patch. Only what it gets right is reported
    #[arg(long, value_name = "PATH")]
    baseline_llc: Option<PathBuf>,

    /// After this long on one function, the subject hangs [default: 5; for a test of `reduce`, 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<f64>,

    /// Flags for llc
    #[arg(last = true, value_name = "LLC FLAGS")]
    flags: Vec<String>,
}

fn fault_names() -> PossibleValuesParser {
    PossibleValuesParser::new(FAULTS.iter().map(|fault| PossibleValue::new(fault.name).help(fault.description)))
}

pub fn seconds(text: &str) -> Result<f64, String> {
    let seconds = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0 && seconds < 1e9);
    seconds.ok_or_else(|| "expected a positive number of seconds".into())
}

impl SubjectOptions {
    /// Whether any option names a subject.
    pub fn is_given(&self) -> bool {
        self.subject.is_some()
            || self.kind() != SubjectKind::Builtin
            || !self.passes.is_empty()
            || self.inject.is_some()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.map(Duration::from_secs_f64)
    }

    fn kind(&self) -> SubjectKind {
        self.subject.unwrap_or(match self {
            Self { command: Some(_), .. } => SubjectKind::Command,
            Self { llc: Some(_), .. } | Self { baseline_llc: Some(_), .. } => SubjectKind::Llc,
            _ => SubjectKind::Builtin,
        })
    }

    pub fn spec(&self) -> anyhow::Result<SubjectSpec> {
        let kind = self.kind();
        let mentions_llc = self.llc.is_some() || self.baseline_llc.is_some() || !self.flags.is_empty();
        ensure!(
            kind == SubjectKind::Llc || !mentions_llc,
            "--llc, --baseline-llc and flags after `--` need --subject llc"
        );
        ensure!(kind == SubjectKind::Command || self.command.is_none(), "--command needs --subject command");
        let tool = match kind {
            SubjectKind::Builtin => Tool::Builtin,
            SubjectKind::Llc => {
                let path = self.llc.clone().map_or_else(|| Llc::find(None).map(|llc| llc.path), Ok)?;
                Tool::Llc { path, flags: self.flags.clone(), baseline: self.baseline_llc.clone() }
            }
            SubjectKind::Command => Tool::Command {
                line: self.command.clone().context("--subject command needs --command 'TOOL {in} {out}'")?,
            },
        };
        // A fault brings the passes that it needs.
        let passes =
            if self.passes.is_empty() && self.inject.is_none() { tool.default_passes() } else { self.passes.clone() };
        Ok(SubjectSpec {
            tool,
            passes,
            inject: self.inject.clone(),
            timeout_seconds: self.timeout.unwrap_or(SubjectSpec::DEFAULT_TIMEOUT_SECONDS),
        })
    }
}
