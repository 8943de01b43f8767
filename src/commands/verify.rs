//! `spillcheck verify`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use spillcheck_mir::Module;
use spillcheck_mir::text::{ParseOptions, find_triple};
use spillcheck_verify::{Options, Verifier, prove};

use crate::input::Source;
use crate::options::TargetOptions;
use crate::report::{self, Report};
use crate::{Status, output};

const EXAMPLES: &str = "\
Examples:
  llc -stop-before=machine-sink a.ll -o before.mir
  llc -stop-after=machine-sink a.ll -o after.mir
  spillcheck verify before.mir after.mir
  spillcheck verify before.mir after.mir --function main --html report.html";

/// Prove that each function of AFTER does what it does in BEFORE, or show an input on which it does not
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The MIR that went into the pass, or - for standard input
    before: PathBuf,
    /// The MIR that came out
    after: PathBuf,
    /// Check only this function
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Save each question to the solver in this directory, as an SMT-LIB file
    #[arg(long, value_name = "DIR")]
    emit_smt: Option<PathBuf>,
    /// Have the solver confirm every computed value, in place of the structural shortcuts (slow)
    #[arg(long)]
    solver_only: bool,
    /// How much work the solver may do on one question, in z3's `rlimit` units
    #[arg(long, value_name = "N", default_value_t = prove::Options::default().solver_rlimit, value_parser = clap::value_parser!(u32).range(1..))]
    solver_limit: u32,
    /// How many operations the search for a witness may run for one function
    #[arg(long, value_name = "N", default_value_t = Options::default().search_steps)]
    search_steps: u64,
    /// Write a page with both functions side by side and their traces
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print one JSON object for each function
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    ensure!(
        args.before.as_os_str() != "-" || args.after.as_os_str() != "-",
        "only one of the files can be standard input"
    );
    let sources = [&Source::read(&args.before)?, &Source::read(&args.after)?];
    let [before, after] = &parse_pair(sources, &args)?;
    if let Some(directory) = &args.emit_smt {
        std::fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    }
    let prover =
        prove::Options { solver_rlimit: args.solver_limit, emit_smt: args.emit_smt, solver_only: args.solver_only };
    let mut verifier = Verifier::new(Options { prover, search_steps: args.search_steps });
    let reports = report::judge(&mut verifier, [before, after], sources.map(|source| source.name.as_str()))?;
    if let Some(error) = verifier.take_emit_error() {
        bail!(error);
    }
    if let Some(path) = &args.html {
        output::write_file(path, &report::page::render(&reports, sources, [before, after])?)?;
    }
    if args.json {
        reports.iter().try_for_each(output::print_json)?;
    } else {
        print(&reports, sources)?;
    }
    if reports.is_empty() {
        writeln!(std::io::stderr(), "warning: {} has no machine functions, so nothing was proved", sources[0].name)?;
    }
    Ok(reports.iter().map(Report::status).max().unwrap_or(Status::Unproved))
}

/// A file that names no target has that of the other.
fn parse_pair(sources: [&Source; 2], args: &Args) -> anyhow::Result<[Module; 2]> {
    let options = ParseOptions {
        target: args.target.resolve()?,
        triple: args.target.triple(),
        function: args.function.as_deref(),
        ..Default::default()
    };
    let first = usize::from(find_triple(&sources[0].text).is_none() && find_triple(&sources[1].text).is_some());
    let one = sources[first].parse(options)?;
    let other = sources[1 - first].parse(ParseOptions { fallback: Some(one.target), like: Some(&one), ..options })?;
    let [before, after] = if first == 0 { [one, other] } else { [other, one] };
    let is_same_machine =
        (before.target.arch, before.target.is_big_endian) == (after.target.arch, after.target.is_big_endian);
    ensure!(
        is_same_machine,
        "{} is for {}, but {} is for {}",
        sources[0].name,
        before.triple,
        sources[1].name,
        after.triple
    );
    Ok([before, after])
}

fn print(reports: &[Report], sources: [&Source; 2]) -> std::io::Result<()> {
    let mut out = output::stdout();
    for report in reports {
        if report.status() == Status::Clean {
            let facts = if report.facts.is_empty() {
                String::new()
            } else {
                format!(" (trusting {})", report.facts.join(", "))
            };
            writeln!(out, "proved: {}{facts}", report.function)?;
        }
        out.write_all(report.diagnostic(sources).as_bytes())?;
    }
    let count = |status| reports.iter().filter(|report| report.status() == status).count();
    writeln!(
        out,
        "{} proved, {} refuted, {} unproved",
        count(Status::Clean),
        count(Status::Finding),
        count(Status::Unproved)
    )
}
