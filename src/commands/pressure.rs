//! `spillcheck pressure`: the register pressure of each block, as a table, as JSON or as a chart.

mod chart;

use std::io::Write;
use std::path::PathBuf;

use anyhow::anyhow;
use serde::Serialize;
use spillcheck_alloc_core::{BlockPressure, Options, PressureReport, SetLimits, SpillEstimate};
use spillcheck_mir::Function;
use spillcheck_mir::check::Checker;

use crate::options::TargetOptions;
use crate::{Status, input, output};

/// Show the register pressure of each block against the number of registers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillcheck pressure f.mir
  spillcheck pressure f.mir --function decode --html pressure.html")]
pub struct Args {
    /// MIR in any form; `-` is standard input
    #[arg(value_name = "FILE.mir")]
    file: PathBuf,

    /// Show only this function
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// Also write a chart, with the loops and the built-in allocator's spills marked
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Print one JSON object for each function
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: TargetOptions,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    function: &'a str,
    estimate: SpillEstimate,
    blocks: Vec<BlockRow>,
}

#[derive(Serialize)]
struct BlockRow {
    block: String,
    frequency: f32,
    loop_depth: u32,
    sets: Vec<SetRow>,
}

#[derive(Serialize)]
struct SetRow {
    #[serde(flatten)]
    limits: SetLimits,
    peak: i32,
    live_through: i32,
    /// The peak across calls, if the block has any.
    across_calls: Option<i32>,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let (source, module) = input::load(&args.file, &args.target, args.function.as_deref())?;
    if let Some(unread) = module.unread.first() {
        return Err(anyhow!(
            "{}:{}: `{}`: {} is not supported",
            source.name,
            unread.line,
            unread.name,
            unread.construct
        ));
    }
    let mut checker = Checker::default();
    let mut measured = Vec::new();
    for function in &module.functions {
        checker.well_formed(function).map_err(|violation| {
            let line = violation.inst.map(|inst| function[inst].line).or(violation.block.map(|it| function[it].line));
            anyhow!("{}:{}: {}", source.name, line.unwrap_or(1), violation.describe(function))
        })?;
        measured.push((function, PressureReport::new(function, &Options::default())));
    }
    if let Some(path) = &args.html {
        output::write_file(path, &chart::render(&source.name, &measured)?)?;
    }
    for (function, report) in &measured {
        let blocks = report.blocks.iter().map(|block| BlockRow::new(function, report, block)).collect();
        let row = FunctionRow { function: &function.name, estimate: report.estimate, blocks };
        if args.json { output::print_json(&row)? } else { print_table(&row)? }
    }
    Ok(Status::Clean)
}

impl BlockRow {
    fn new(function: &Function, report: &PressureReport, block: &BlockPressure) -> Self {
        let sets = report.sets.iter().enumerate().map(|(set, &limits)| SetRow {
            limits,
            peak: block.peak(set, false).unwrap_or(0),
            live_through: block.live_through[set],
            across_calls: block.peak(set, true),
        });
        BlockRow {
            block: function.show_block(block.block).to_string(),
            frequency: block.frequency,
            loop_depth: block.loop_depth,
            sets: sets.collect(),
        }
    }
}

/// Leaves out the sets in which a block has nothing live, but for the first.
fn print_table(row: &FunctionRow) -> anyhow::Result<()> {
    let mut out = std::io::BufWriter::new(output::stdout());
    let SpillEstimate { spills, remats, saves } = row.estimate;
    writeln!(
        out,
        "{}: for each call, about {spills:.1} spills and reloads, {remats:.1} remats, {saves} saves and restores",
        row.function.escape_debug()
    )?;
    let width = row.blocks.iter().flat_map(|block| &block.sets).map(|set| set.limits.name.len()).max().unwrap_or(0);
    writeln!(out, "  block      frequency  depth  {:width$}  peak  limit  through  across calls", "set")?;
    for block in &row.blocks {
        let mut label = format!("{:9} {:10.2} {:6}", block.block, block.frequency, block.loop_depth);
        let is_idle = block.sets.iter().all(|set| set.peak == 0);
        for set in block.sets.iter().filter(|set| is_idle || set.peak > 0).take(if is_idle { 1 } else { usize::MAX }) {
            let SetRow { limits: SetLimits { name, limit, preserved }, peak, live_through, across_calls } = *set;
            let calls = across_calls.map_or(String::new(), |live| format!("{live} of {preserved}"));
            let excess = (peak - limit).max(across_calls.unwrap_or(0) - preserved);
            let note = if excess > 0 { format!("{excess} too many") } else { String::new() };
            let line = format!("  {label:27}  {name:width$} {peak:5} {limit:6} {live_through:8} {calls:>13}  {note}");
            writeln!(out, "{}", line.trim_end())?;
            label.clear();
        }
    }
    writeln!(out)?;
    Ok(out.flush()?)
}
