//! `spillcheck reduce`: shrinks a file for as long as a subject gets it wrong, or a test command finds it interesting.

use std::io::Write;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use spillcheck_fuzz::finding::{Finding, METADATA};
use spillcheck_fuzz::process::{self, CommandLine};
use spillcheck_fuzz::reduce::{Oracle, Reduction, SubjectOracle, TestCommand, reduce, with_report};
use spillcheck_fuzz::{SubjectSource, SubjectSpec};
use spillcheck_mir::{Function, Module};

use super::subject_options::SubjectOptions;
use crate::options::TargetOptions;
use crate::{Status, input, output};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// How long a test may take on the input, unless `--timeout` says otherwise.
const TEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Shrink a reproducer to a few instructions that fail in the same way and stay well defined
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillcheck reduce big.mir --llc build/bin/llc --passes sink -o small.mir
  spillcheck reduce big.mir --test ./still-fails -o small.mir")]
pub struct Args {
    /// MIR in any form, with one function or many. It is never overwritten
    #[arg(value_name = "FILE.mir")]
    file: PathBuf,

    /// Gets each candidate's path as its last argument, and exits with 0 if it is interesting. No shell reads it
    #[arg(long, value_name = "COMMAND")]
    test: Option<String>,

    /// Where the result goes. It holds the best so far at all times, so Ctrl-C loses nothing
    #[arg(short, long, value_name = "OUT.mir")]
    output: PathBuf,

    /// How many runs of the test go at once [default: the number of cores, up to 4]
    #[arg(long, value_name = "N", requires = "test")]
    jobs: Option<NonZeroUsize>,

    /// The seed of the subject's own options, as a finding records it [default: the first that fails]
    #[arg(long, value_name = "N", conflicts_with = "test")]
    variant: Option<u64>,

    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: TargetOptions,

    #[command(flatten)]
    subject: SubjectOptions,
}

#[derive(Serialize)]
struct Summary {
    instructions_before: usize,
    instructions: usize,
    /// The candidates that were tested. For a test command, all of its runs.
    tests: usize,
    interrupted: bool,
    /// The subject and the variant with which the result fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    finding: Option<Finding>,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    ensure!(args.test.is_none() || !args.subject.is_given(), "give either --test or a subject, not both");
    ensure!(
        !is_same_file(&args.file, &args.output),
        "{} is the input, which is never overwritten",
        args.output.display()
    );
    let (source, module) = input::load(&args.file, &args.target, None)?;
    ctrlc::set_handler(|| {
        if IS_INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
        process::kill_all();
    })?;
    let summary = match &args.test {
        Some(test) => against_test(&args, test, &source.text, module),
        None => against_subject(&args, &module),
    };
    let summary = summary.with_context(|| format!("cannot reduce {}", source.name))?;
    let Summary { instructions_before, instructions, tests, interrupted, .. } = summary;
    let ending = if interrupted { ", until it was interrupted" } else { "" };
    let line = format!("reduced from {instructions_before} to {instructions} instructions in {tests} tests{ending}");
    match (args.output == Path::new("-"), args.json) {
        (true, _) => writeln!(std::io::stderr(), "{line}")?,
        (false, true) => output::print_json(&summary)?,
        (false, false) => writeln!(output::stdout(), "{}: {line}", args.output.display())?,
    }
    Ok(Status::Clean)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| std::fs::metadata(path).ok().map(|data| (data.dev(), data.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

fn against_test(args: &Args, test: &str, text: &str, module: Module) -> anyhow::Result<Summary> {
    // Only the first success of a batch is used, so many jobs would mostly waste runs.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
    let (jobs, timeout) = (args.jobs.map_or(cores, NonZeroUsize::get), args.subject.timeout().unwrap_or(TEST_TIMEOUT));
    let mut oracle = TestCommand::new(CommandLine::parse(test)?, timeout, jobs, &IS_INTERRUPTED);
    oracle.confirm_input(text)?;
    let before = instructions(&module);
    let mut best = Best::new(&args.output, text.to_owned())?;
    let reduction = reduce(module, &mut oracle, |_, module| best.set(module, module.to_string()))?;
    let best = best.text;
    if best != text {
        oracle.confirm_again(&best, "the result")?;
    } else if !oracle.should_stop() && !oracle.is_interesting(&reduction.module.to_string())? {
        bail!("the test needs something that is lost when the file is read and printed again, such as a comment");
    }
    output::write_file(&args.output, &best)?;
    Ok(Summary { tests: oracle.runs, ..summary(before, &reduction) })
}

fn against_subject(args: &Args, module: &Module) -> anyhow::Result<Summary> {
    let beside = args.file.parent().filter(|dir| dir.join(METADATA).is_file()).map(Finding::load).transpose()?;
    let spec = args.subject.spec()?;
    let is_recorded = |recorded: &SubjectSpec| recorded.inject == spec.inject && recorded.tool == spec.tool;
    let variant =
        args.variant.or(beside.filter(|it| it.subject.as_ref().is_some_and(is_recorded)).map(|it| it.variant));
    let (mut oracle, failing) = SubjectOracle::find(SubjectSource::Spec(spec), module, variant, &IS_INTERRUPTED)?;
    let mut best = Best::new(&args.output, oracle.print(&failing))?;
    let reduction = oracle.reduce(failing, false, |oracle, module| best.set(module, oracle.print(module)))?;
    let finding = oracle.finding(&reduction.module);
    output::write_file(&args.output, &with_report(&oracle.print(&reduction.module), &finding))?;
    Ok(Summary { finding: Some(finding), ..summary(instructions(module), &reduction) })
}

/// The best text so far, which is kept in the output file.
struct Best<'a> {
    text: String,
    /// What cannot be replaced, such as a pipe, gets only the result.
    path: Option<&'a Path>,
    progress: ProgressBar,
}

impl<'a> Best<'a> {
    fn new(path: &'a Path, text: String) -> anyhow::Result<Self> {
        let is_replaceable = path != Path::new("-") && std::fs::metadata(path).ok().is_none_or(|data| data.is_file());
        let best = Best { text, path: is_replaceable.then_some(path), progress: ProgressBar::new_spinner() };
        best.save().map(|()| best)
    }

    fn set(&mut self, module: &Module, text: String) -> anyhow::Result<()> {
        self.progress.set_message(format!("{} instructions", instructions(module)));
        self.text = text;
        self.save()
    }

    fn save(&self) -> anyhow::Result<()> {
        self.path.map_or(Ok(()), |path| output::write_file(path, &self.text))
    }
}

fn instructions(module: &Module) -> usize {
    module.functions.iter().map(Function::inst_count).sum()
}

fn summary(instructions_before: usize, reduction: &Reduction) -> Summary {
    Summary {
        instructions_before,
        instructions: instructions(&reduction.module),
        tests: reduction.tests,
        interrupted: IS_INTERRUPTED.load(Ordering::Relaxed),
        finding: None,
    }
}
