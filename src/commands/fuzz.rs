//! `spillcheck fuzz`

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;
use spillcheck_fuzz::Group;
use spillcheck_fuzz::finding::{Finding, Kind};
use spillcheck_fuzz::reduce::reduce_finding;
use spillcheck_fuzz::{Campaign, FuzzTarget, Report, Settings, SubjectSource, SubjectSpec, Tool, seed_from};
use spillcheck_mir::{Function, Target};

use super::fuzz_report;
use super::subject_options::{SubjectOptions, seconds};
use crate::input::{self, Source};
use crate::options::{Size, TargetOptions};
use crate::{Status, output};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

/// Real functions with more instructions than this are mutated only if `--size` asks for them.
const LARGEST_ORIGINAL: usize = 2000;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Send random functions through some passes, prove each result, and run both sides
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillcheck fuzz                                          All built-in passes, all targets, 10 seconds
  spillcheck fuzz --inject licm-speculates-load --time 1   See what a finding looks like
  spillcheck fuzz --llc llc-22 --passes licm --time 40     Fuzz one of LLVM's passes
  spillcheck fuzz --llc build/bin/llc --baseline-llc llc-22 --passes sink -- -my-switch
  spillcheck fuzz --command 'my-tool {in} -o {out}' --target mips")]
pub struct Args {
    #[command(flatten)]
    target: TargetOptions,

    /// Instructions in each function [default: 20..200]
    #[arg(long, value_name = "A..B")]
    size: Option<Size>,

    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Stop after this many cases, counted over all shards
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    cases: Option<u64>,

    /// Stop after this long [default: 10, without --cases]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time: Option<f64>,

    /// Threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,

    /// Run part I of N. I counts from 0 or from 1: N/N is 0/N
    #[arg(long, value_name = "I/N", default_value = "0/1", value_parser = shard)]
    shard: (u64, u64),

    /// Mutate the functions in the .mir files under this folder, and generate none
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,

    /// Turn an input of one of the libFuzzer targets into a finding, and run no campaign
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "cases", "time", "SubjectOptions"])]
    artifact: Option<PathBuf>,

    /// Where findings go
    #[arg(long, value_name = "DIR", default_value = "findings")]
    out: PathBuf,

    /// A file that lists the ids of findings that do not fail the run, one a line
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,

    /// How many cases of each cause to save
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    keep: u16,

    /// Save findings as they were found
    #[arg(long)]
    no_reduce: bool,

    /// List every shape, opcode and transform with its count
    #[arg(long)]
    coverage: bool,

    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    subject: SubjectOptions,
}

fn shard(text: &str) -> Result<(u64, u64), String> {
    match text.split_once('/').map(|(index, count)| (index.parse::<u64>(), count.parse::<u64>())) {
        Some((Ok(index), Ok(count @ 1..))) if index <= count => Ok((index % count, count)),
        _ => Err("expected I/N with I at most N, such as 2/4".into()),
    }
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    if let Some(artifact) = &args.artifact {
        return conclude(&args, &check_artifact(artifact, &args.out)?, Duration::ZERO, false);
    }
    let spec = args.subject.spec()?;
    let has_baseline = matches!(spec.tool, Tool::Llc { baseline: Some(_), .. });
    let campaign = plan(&args, spec)?;
    let jobs = campaign.jobs;
    ensure!(!args.out.is_file(), "--out {} is not a folder", args.out.display());
    let mut first_signal = None;
    ctrlc::set_handler(move || {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
        // A second Ctrl-C ends it at once. But `timeout` sends one signal twice, to us and to our group.
        if first_signal.get_or_insert_with(Instant::now).elapsed() > Duration::from_millis(300) {
            std::process::exit(130);
        }
    })?;

    let (started, progress) = (Instant::now(), ProgressBar::no_length());
    progress.set_style(ProgressStyle::with_template("{elapsed:>4}  {wide_msg}")?);
    let report = campaign.run(|report| {
        if !progress.is_hidden() {
            progress.set_message(fuzz_report::progress(report, started.elapsed()));
        }
        if IS_INTERRUPTED.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let (mut report, elapsed) = (report.inspect_err(|_| progress.finish_and_clear())?, started.elapsed());
    if !args.no_reduce && !report.findings.is_empty() {
        progress.set_message("reducing the findings");
        reduce_findings(&mut report.findings, args.target.resolve()?, jobs)?;
    }
    progress.finish_and_clear();
    conclude(&args, &report, elapsed, has_baseline)
}

/// The findings are on disk already, so Ctrl-C leaves each as far as it has been reduced.
fn reduce_findings(findings: &mut [Group], target: Option<&'static Target>, jobs: usize) -> anyhow::Result<()> {
    let reduce = |dir: &PathBuf| reduce_finding(dir, target, None, &IS_INTERRUPTED);
    let reduce_group = |group: &mut Group| {
        group.reduced = std::iter::once(&group.dir).chain(&group.more).map(reduce).collect::<Result<_, _>>()?;
        Finding { kind: group.kind, cause: group.cause, message: group.message, .. } = Finding::load(&group.dir)?;
        anyhow::Ok(())
    };
    let threads = rayon::ThreadPoolBuilder::new().num_threads(jobs.min(findings.len())).build()?;
    threads.install(|| findings.par_iter_mut().try_for_each(reduce_group))
}

fn conclude(args: &Args, report: &Report, elapsed: Duration, has_baseline: bool) -> anyhow::Result<Status> {
    if args.json {
        let mut summary = serde_json::to_value(report)?;
        if let Some(fields) = summary.as_object_mut().filter(|_| !args.coverage) {
            fields.remove("coverage");
        }
        output::print_json(&summary)?;
    } else if args.artifact.is_some() {
        fuzz_report::print_findings(report)?;
    } else {
        fuzz_report::print(report, elapsed, has_baseline, args.coverage)?;
    }
    fuzz_report::warn(report)?;
    Ok(status(report))
}

/// `cargo fuzz` keeps an artifact in a folder with its target's name. Any other file goes to each target.
fn check_artifact(path: &Path, out: &Path) -> anyhow::Result<Report> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
    let named = FuzzTarget::ALL.into_iter().find(|target| folder == target.name());
    let mut report = Report::default();
    for target in FuzzTarget::ALL.into_iter().filter(|&target| named.is_none_or(|named| named == target)) {
        report.counts.cases += 1;
        report.counts.changed += 1;
        report.findings.extend(target.save_finding(&bytes, out)?);
    }
    Ok(report)
}

fn status(report: &Report) -> Status {
    if report.findings.iter().any(|group| group.kind != Kind::Unproved) {
        Status::Finding
    } else if !report.findings.is_empty() || report.counts.changed == 0 {
        Status::Unproved
    } else {
        Status::Clean
    }
}

fn plan(args: &Args, spec: SubjectSpec) -> anyhow::Result<Campaign> {
    let originals = args.from.as_deref().map(|dir| read_originals(dir, args)).transpose()?.unwrap_or_default();
    let mut targets = match args.target.resolve()? {
        Some(target) => vec![target],
        None if originals.is_empty() => Target::all().into_iter().collect(),
        None => originals.iter().map(|function| function.target).collect(),
    };
    let mut seen = BTreeSet::new();
    targets.retain(|target| seen.insert(target.triple));
    if let Some(fault) = spec.fault()? {
        targets.retain(|target| fault.applies_to(target));
        ensure!(!targets.is_empty(), "the fault `{}` does not apply to this target", fault.name);
    }
    let defaults = Campaign::new(SubjectSource::Spec(spec), &args.out);
    let target_file = args.target.target_file.iter().map(|path| format!("--target-file={}", path.display()));
    Ok(Campaign {
        targets,
        originals,
        settings: Settings {
            size: args.size.clone().map_or(Settings::default().size, |size| size.0),
            ..Settings::default()
        },
        seed: args.seed,
        cases: args.cases,
        time: args.time.map(Duration::from_secs_f64).or(args.cases.is_none().then_some(DEFAULT_TIME)),
        jobs: args.jobs.map_or(defaults.jobs, usize::from),
        shard: args.shard,
        keep: args.keep.into(),
        known: args.known.as_deref().map(read_known).transpose()?.unwrap_or_default(),
        replay_flags: target_file.collect(),
        ..defaults
    })
}

fn read_known(path: &Path) -> anyhow::Result<BTreeSet<String>> {
    let text = Source::read(path)?.text;
    let ids = text.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    Ok(ids.filter(|id| !id.is_empty()).map(String::from).collect())
}

/// A file that cannot be read is passed over with a warning, since a folder of tests often has other targets' too.
fn read_originals(dir: &Path, args: &Args) -> anyhow::Result<Vec<Function>> {
    let sizes = args.size.clone().map_or(1..=LARGEST_ORIGINAL, |size| size.0);
    let wanted = args.target.resolve()?;
    let (mut originals, mut functions) = (Vec::new(), 0);
    for entry in walkdir::WalkDir::new(dir).follow_links(true).sort_by_file_name() {
        let path = entry.with_context(|| format!("cannot read {}", dir.display()))?.into_path();
        if path.extension().is_none_or(|extension| extension != "mir") || !path.is_file() {
            continue;
        }
        let is_described = wanted.filter(|target| target.is_described);
        let options =
            spillcheck_mir::text::ParseOptions { target: is_described, fallback: wanted, ..Default::default() };
        match input::Source::read(&path).and_then(|source| source.parse(options)) {
            Ok(module) if wanted.is_some_and(|target| !std::ptr::eq(target, module.target)) => {}
            Ok(module) => {
                functions += module.functions.len() + module.unread.len();
                let fitting = module.functions.iter().filter(|function| sizes.contains(&function.inst_count()));
                originals.extend(fitting.filter_map(seed_from));
            }
            Err(error) => fuzz_report::note(&format!("warning: passing over {error:#}"))?,
        }
    }
    ensure!(!originals.is_empty(), "{} has no MIR function that can be mutated", dir.display());
    fuzz_report::note(&format!("mutating {} of the {functions} functions in {}", originals.len(), dir.display()))?;
    Ok(originals)
}
