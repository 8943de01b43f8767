//! `spillcheck opt`: runs the built-in passes on a file, and says what they did.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use serde::Serialize;
use spillcheck_alloc_core::{Options, Pass, Pipeline, PressureCost, Stats};
use spillcheck_mir::check::Checker;
use spillcheck_mir::{Function, Inst};

use crate::options::TargetOptions;
use crate::{Status, input, output};

/// Run the built-in passes on a MIR file
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillcheck opt in.mir --passes regalloc -o out.mir --stats
  spillcheck opt ssa.mir --passes licm,cse,sink,coalesce,sched,regalloc -o out.mir")]
pub struct Args {
    /// MIR in a form that the first pass takes; `-` is standard input
    #[arg(value_name = "FILE.mir")]
    file: PathBuf,

    /// Some of licm, cse, sink, coalesce, sched and regalloc, in the order in which to run them
    #[arg(long, value_name = "LIST", value_delimiter = ',', required = true)]
    passes: Vec<Pass>,

    /// Where to write the result; `-` is standard output
    #[arg(short, long, value_name = "OUT.mir", default_value = "-")]
    output: PathBuf,

    /// Print what the passes did (to standard error, if the result goes to standard output)
    #[arg(long)]
    stats: bool,

    /// Print the same as one JSON object, with the CPU time of the passes
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: TargetOptions,

    #[command(flatten, next_help_heading = "Switches")]
    switches: Switches,
}

#[derive(clap::Args)]
struct Switches {
    /// The most instructions that may recompute one value; 0 turns rematerialization off
    #[arg(long, value_name = "N", default_value_t = Options::default().remat_depth)]
    remat_depth: u8,

    /// Recompute only values that are not split, and not through copies
    #[arg(long)]
    no_remat_after_split: bool,

    /// Spill wherever a value leaves its register, instead of at the coldest places
    #[arg(long)]
    no_spill_hoisting: bool,

    /// Allocate only this many registers of each bank, or as many more as an instruction needs
    #[arg(long, value_name = "N")]
    registers: Option<usize>,

    /// What the scheduler minimizes besides the schedule's length
    #[arg(long, value_name = "COST", default_value = "peak")]
    sched_cost: SchedCost,

    /// How many partial schedules the search may try in one region; 0 leaves only the list scheduler
    #[arg(long, value_name = "N", default_value_t = Options::default().sched_budget)]
    sched_budget: u32,

    /// Search for the best schedule in blocks that run at least this often for each call
    #[arg(long, value_name = "FREQUENCY", default_value_t = Options::default().sched_hot)]
    sched_hot: f32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchedCost {
    /// The registers that are missing at the worst point
    Peak,
    /// The sum of the lengths of all live ranges
    Lengths,
}

#[derive(Serialize)]
struct Summary<'a> {
    functions: usize,
    pass_seconds: f64,
    #[serde(flatten)]
    stats: &'a Stats,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let (source, mut module) = input::load(&args.file, &args.target, None)?;
    if let Some(unread) = module.unread.first() {
        bail!("{}:{}: in `{}`: {} is not supported", source.name, unread.line, unread.name, unread.construct);
    }
    let error_in = |function: &Function, inst: Option<Inst>, cause: String| {
        let line = inst.map(|inst| function[inst].line).filter(|&line| line > 0).unwrap_or(function.header.line());
        anyhow!("{}:{line}: in `{}`: {cause}", source.name, function.name)
    };
    let mut checker = Checker::default();
    for function in &module.functions {
        checker
            .check(function)
            .map_err(|violation| error_in(function, violation.inst, violation.describe(function)))?;
    }
    let (mut pipeline, mut stats) = (Pipeline::new(args.switches.options()), Stats::default());
    let start = cpu_seconds()?;
    for function in &mut module.functions {
        stats += &pipeline
            .run(function, &args.passes)
            .map_err(|error| error_in(function, error.inst(), error.to_string()))?;
    }
    let summary = Summary { functions: module.functions.len(), pass_seconds: cpu_seconds()? - start, stats: &stats };
    output::write_file(&args.output, &module.to_string())?;
    let mut out: Box<dyn Write> =
        if args.output == Path::new("-") { Box::new(io::stderr()) } else { Box::new(output::stdout()) };
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&summary)?)?;
    } else if args.stats {
        print_stats(&mut out, &summary, &args.passes)?;
    }
    Ok(Status::Clean)
}

impl Switches {
    fn options(&self) -> Options {
        Options {
            remat_depth: self.remat_depth,
            remat_after_split: !self.no_remat_after_split,
            hoist_spills: !self.no_spill_hoisting,
            register_limit: self.registers,
            sched_cost: match self.sched_cost {
                SchedCost::Peak => PressureCost::PeakExcess,
                SchedCost::Lengths => PressureCost::LiveRangeSum,
            },
            sched_budget: self.sched_budget,
            sched_hot: self.sched_hot,
        }
    }
}

fn print_stats(out: &mut dyn Write, summary: &Summary, passes: &[Pass]) -> io::Result<()> {
    let stats = summary.stats;
    let lengths = stats.remats.iter().enumerate().filter(|&(_, &count)| count > 0);
    let by_length: Vec<String> = lengths.map(|(at, count)| format!("{count} of length {}", at + 1)).collect();
    let optimal = stats.schedules.iter().filter(|block| block.is_optimal).count();
    let rows: [(&[Pass], &str, String); 15] = [
        (&[Pass::Licm], "hoisted", stats.hoisted.to_string()),
        (&[Pass::Licm, Pass::Cse], "merged", stats.merged.to_string()),
        (&[Pass::Sink], "sunk", stats.sunk.to_string()),
        (&[Pass::Sink], "deleted", stats.deleted.to_string()),
        (&[Pass::Sched], "regions reordered", stats.reordered.to_string()),
        (&[Pass::Sched], "hot blocks optimal", format!("{optimal} of {}", stats.schedules.len())),
        (&[Pass::Coalesce, Pass::Regalloc], "copies coalesced", stats.coalesced.to_string()),
        (&[Pass::Regalloc], "spills", stats.spills.to_string()),
        (&[Pass::Regalloc], "reloads", stats.reloads.to_string()),
        (&[Pass::Regalloc], "remats", if by_length.is_empty() { "0".to_owned() } else { by_length.join(", ") }),
        (&[Pass::Regalloc], "copies", stats.copies.to_string()),
        (&[Pass::Regalloc], "callee-saved registers", stats.callee_saved.to_string()),
        (&[Pass::Regalloc], "spill slots", stats.spill_slots.to_string()),
        (&[Pass::Regalloc], "weighted spills", format!("{:.1}", stats.weighted_spills)),
        (&[Pass::Regalloc], "weighted cost", format!("{:.1}", stats.weighted_cost)),
    ];
    writeln!(out, "{:24}{}", "functions", summary.functions)?;
    for (_, name, value) in rows.iter().filter(|row| row.0.iter().any(|pass| passes.contains(pass))) {
        writeln!(out, "{name:24}{value}")?;
    }
    writeln!(out, "{:24}{:.6}", "pass seconds", summary.pass_seconds)
}

/// The CPU time of all threads of this process.
fn cpu_seconds() -> anyhow::Result<f64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`, which outlives it.
    let result = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    ensure!(result == 0, "cannot read the CPU clock: {}", io::Error::last_os_error());
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9)
}
