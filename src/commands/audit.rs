//! `spillcheck audit`

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;
use spillcheck_fuzz::llc::Llc;
use spillcheck_fuzz::process;

use super::subject_options::seconds;
use crate::audit::compiler::Compile;
use crate::audit::{self, Audit, NOT_RUN, Row, Settings, database, table};
use crate::options::TargetOptions;
use crate::{Status, output};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Prove or refute every stage of a real compile, and name the pass that breaks a function
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillcheck audit --compile 'clang -O2 -c a.c'
  spillcheck audit build/compile_commands.json --function parse_header
  spillcheck audit a.ll --llc build/bin/llc --passes sink,regalloc -- -O3 -mcpu=cortex-a53")]
pub struct Args {
    /// LLVM IR (.ll or .bc) for llc, or a compile_commands.json of clang commands
    #[arg(value_name = "FILE", required_unless_present = "compile")]
    files: Vec<PathBuf>,

    /// A clang command. No shell reads it, and its own outputs are not written
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["files", "llc", "flags"])]
    compile: Option<String>,

    /// The llc for IR files [default: llc-22, or else llc]
    #[arg(long, value_name = "PATH")]
    llc: Option<PathBuf>,

    /// Check only this function
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// Check only these stages (licm, cse, sink, coalesce, sched, regalloc, postra) or LLVM passes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    passes: Vec<String>,

    /// How many compiles and proofs run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,

    /// Where findings go
    #[arg(long, value_name = "DIR", default_value = "findings")]
    out: PathBuf,

    /// Save findings as they are
    #[arg(long)]
    no_reduce: bool,

    /// How long one run of the compiler may take
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    timeout: f64,

    /// Print one JSON object for each function and stage
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: TargetOptions,

    /// Flags for llc
    #[arg(last = true, value_name = "LLC FLAGS")]
    flags: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    ensure!(!args.out.is_file(), "--out {} is not a folder", args.out.display());
    let target_file = args.target.target_file.as_deref().map(std::path::absolute).transpose()?;
    let settings = Settings {
        target: args.target.resolve()?.filter(|target| target.is_described),
        function: args.function.as_deref(),
        passes: &args.passes,
        out: args.out.clone(),
        reduces: !args.no_reduce,
        target_options: target_file
            .iter()
            .flat_map(|path| ["--target-file".into(), path.display().to_string()])
            .collect(),
        stop: &IS_INTERRUPTED,
    };
    // Ending the children makes each audit fail, which removes its temporary files.
    ctrlc::set_handler(|| {
        if IS_INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
        process::kill_all();
    })?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(args.jobs.map_or(0, usize::from)).build()?;
    let compiles = pool.install(|| compiles(&args))?;
    ensure!(!compiles.is_empty(), "no command generates machine code; with -flto, -E or -emit-llvm, clang does not");
    let results = pool.install(|| audit_all(compiles, &settings));
    ensure!(!IS_INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    conclude(&args, results)
}

/// A command that cannot be understood is an error in its place, and does not keep the others from being checked.
fn compiles(args: &Args) -> anyhow::Result<Vec<anyhow::Result<Compile>>> {
    let timeout = Duration::from_secs_f64(args.timeout);
    if let Some(command) = &args.compile {
        let words = shlex::split(command).context("--compile has a quote that is never closed")?;
        return Ok(Compile::of_command(&words, None, timeout)?.into_iter().map(Ok).collect());
    }
    let (databases, files): (Vec<_>, Vec<_>) =
        args.files.iter().partition(|file| file.extension().is_some_and(|it| it == "json"));
    let mut compiles = Vec::new();
    if files.is_empty() {
        ensure!(
            args.llc.is_none() && args.flags.is_empty(),
            "--llc and its flags apply to IR files, not to clang commands"
        );
    } else {
        let (llc, flags) = (Llc::find(args.llc.as_deref())?, llc_flags(args)?);
        compiles.extend(files.iter().map(|file| Ok(Compile::with_llc(&llc, &flags, file, timeout))));
    }
    for path in databases {
        let found: Vec<_> = database::read(path)?
            .into_par_iter()
            .map(|entry| {
                let compiles = Compile::of_command(&entry.words, Some(&entry.directory), timeout)
                    .with_context(|| entry.file.clone());
                if compiles.as_ref().is_ok_and(Vec::is_empty) {
                    let _ = writeln!(
                        std::io::stderr(),
                        "note: {} is left out: its command generates no machine code",
                        entry.file
                    );
                }
                compiles.map_or_else(|error| vec![Err(error)], |compiles| compiles.into_iter().map(Ok).collect())
            })
            .collect();
        compiles.extend(found.into_iter().flatten());
    }
    Ok(compiles)
}

/// `--target` chooses the machine that llc compiles for, unless its own flags do.
fn llc_flags(args: &Args) -> anyhow::Result<Vec<String>> {
    let has = |name| args.flags.iter().any(|flag| flag.trim_start_matches('-').split('=').next() == Some(name));
    let target = args.target.resolve()?;
    let triple = args.target.target.as_ref().and(target).map(|target| args.target.triple().unwrap_or(target.triple));
    let triple = triple.filter(|_| !has("mtriple")).map(|triple| format!("-mtriple={triple}"));
    let cpu = target.and_then(|target| target.cpu).filter(|_| !has("mcpu")).map(|cpu| format!("-mcpu={cpu}"));
    Ok(triple.into_iter().chain(cpu).chain(args.flags.iter().cloned()).collect())
}

fn audit_all(compiles: Vec<anyhow::Result<Compile>>, settings: &Settings) -> Vec<anyhow::Result<Audit>> {
    let count = compiles.len();
    let style = ProgressStyle::with_template("{elapsed:>4}  {pos} of {len} files audited");
    let progress = ProgressBar::new(count as u64).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    progress.enable_steady_tick(Duration::from_secs(1));
    let audit_one = |(index, compile): (usize, anyhow::Result<Compile>)| {
        ensure!(!IS_INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        let compile = compile?;
        let audit = audit::audit(&compile, (count > 1).then_some(index + 1), settings);
        progress.inc(1);
        audit.with_context(|| compile.input.display().to_string())
    };
    let results = compiles.into_par_iter().enumerate().map(audit_one).collect();
    progress.finish_and_clear();
    results
}

fn conclude(args: &Args, results: Vec<anyhow::Result<Audit>>) -> anyhow::Result<Status> {
    let (count, mut audits, mut errors) = (results.len(), Vec::new(), Vec::new());
    results.into_iter().for_each(|result| result.map_or_else(|error| errors.push(error), |audit| audits.push(audit)));
    let rows = || audits.iter().flat_map(|audit| &audit.rows);
    if args.json {
        rows().try_for_each(output::print_json)?;
    } else if rows().next().is_some() {
        table::print(&mut output::stdout(), &audits)?;
    }
    let status = rows().map(Row::status).max();
    if count == 1
        && let Some(error) = errors.pop()
    {
        return Err(error);
    }
    errors.iter().for_each(output::report_error);
    let is_missed = |row: &Row| row.report.verdict == NOT_RUN && !args.passes.is_empty();
    match (status, &args.function) {
        (Some(Status::Finding), _) => Ok(Status::Finding),
        _ if !errors.is_empty() => bail!("{} of {count} files could not be audited", errors.len()),
        (None, Some(name)) => {
            bail!("no function `{name}` is compiled; it may have been inlined, or have a mangled name")
        }
        (None, None) => bail!("no function is compiled"),
        _ if rows().any(is_missed) => Ok(Status::Unproved),
        (Some(status), _) => Ok(status),
    }
}
