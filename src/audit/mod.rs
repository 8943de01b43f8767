//! Checks each stage of one real compile.
//!
//! The compiler lists its passes, and is then stopped at each end of each span. Every snapshot starts again from the
//! IR: llc cannot read all of its own MIR back, and does not always decide the same when it can. A span that fails
//! is cut into single passes, to name the one that is to blame.

pub mod compiler;
pub mod database;
mod finding;
mod pipeline;
mod reduce;
mod snapshots;
pub mod table;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use rayon::prelude::*;
use serde::Serialize;
use spillcheck_mir::{Function, Module, Target};
use spillcheck_verify::Verifier;

use crate::Status;
use crate::report::{self, Report};
use compiler::Compile;
use pipeline::Span;
use snapshots::Snapshots;

pub const NOT_RUN: &str = "not run";

/// For each file. One bug tends to show in many functions, and a proof that is out of reach is of less interest.
const MOST_REDUCED: usize = 3;
const MOST_UNPROVED_SAVED: usize = 10;

pub struct Settings<'a> {
    pub target: Option<&'static Target>,
    pub function: Option<&'a str>,
    pub passes: &'a [String],
    pub out: PathBuf,
    pub reduces: bool,
    /// The options that tell another run of spillcheck about the target.
    pub target_options: Vec<String>,
    pub stop: &'a AtomicBool,
}

/// The verdict on one function in one span.
#[derive(Serialize)]
pub struct Row {
    pub file: String,
    pub stage: String,
    #[serde(flatten)]
    pub report: Report,
    /// The span lies between two stages, so `unproved` does not count.
    pub between: bool,
    pub changed: bool,
    /// The pass that is to blame, or else all of the span's.
    pub pass: String,
    /// Where the pair was saved. The report's lines are in these files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
    #[serde(skip)]
    pub diagnostic: String,
}

impl Row {
    pub fn status(&self) -> Status {
        match self.report.status() {
            Status::Unproved if self.between || self.report.verdict == NOT_RUN => Status::Clean,
            status => status,
        }
    }
}

pub struct Audit {
    /// By span, and then in the order of the functions.
    pub rows: Vec<Row>,
    pub unchecked: Vec<String>,
}

/// `number` tells this compile's findings from those of another one of the same file.
pub fn audit(compile: &Compile, number: Option<usize>, settings: &Settings) -> anyhow::Result<Audit> {
    let snapshots = Snapshots::new(compile, settings)?;
    let by_span = snapshots.spans.par_iter().map(|span| check_span(&snapshots, span, settings));
    let by_span = by_span.collect::<anyhow::Result<Vec<_>>>()?;
    let names: Vec<String> = match by_span.iter().find(|rows| !rows.is_empty()) {
        Some(rows) => rows.iter().map(|row| row.report.function.clone()).collect(),
        None => snapshots.function_names(settings.function)?,
    };
    let mut rows = Vec::new();
    let (mut refuted, mut unproved) = (0, 0);
    for (span, checked) in snapshots.spans.iter().zip(by_span) {
        let absent = names.iter().filter(|_| span.passes.is_empty());
        let absent = absent.map(|name| Report { function: name.clone(), verdict: NOT_RUN, ..Report::default() });
        rows.extend(absent.map(|report| row(&snapshots, span, report, false)));
        for mut row in checked {
            let status = row.status();
            refuted += usize::from(status == Status::Finding);
            unproved += usize::from(status == Status::Unproved);
            if status == Status::Finding || status == Status::Unproved && unproved <= MOST_UNPROVED_SAVED {
                let passes = narrow(&snapshots, span, &row.report)?;
                let reduces = settings.reduces && status == Status::Finding && refuted <= MOST_REDUCED;
                finding::Case { snapshots: &snapshots, settings, passes, number, reduces }.save(&mut row)?;
            }
            rows.push(row);
        }
    }
    let unchecked = snapshots.pipeline.unchecked(&snapshots.spans).map(ToString::to_string).collect();
    Ok(Audit { rows, unchecked })
}

fn row(snapshots: &Snapshots, span: &Span, report: Report, changed: bool) -> Row {
    Row {
        file: snapshots.compile.input.display().to_string(),
        stage: span.name.clone(),
        report,
        between: span.is_between,
        changed,
        pass: snapshots.pipeline.name_of(&span.passes),
        dir: None,
        diagnostic: String::new(),
    }
}

fn check_span(snapshots: &Snapshots, span: &Span, settings: &Settings) -> anyhow::Result<Vec<Row>> {
    if span.passes.is_empty() {
        return Ok(Vec::new());
    }
    let pair = snapshots.pair(&span.passes, settings.function)?;
    let reports = judge(&pair)?;
    ensure!(!settings.stop.load(Ordering::Relaxed), "interrupted");
    let [before, after] = &pair;
    let unchanged = before.functions.iter().zip(&after.functions).filter(|(old, new)| is_same_code(old, new));
    let unchanged: std::collections::HashSet<&str> = unchanged.map(|(old, _)| &*old.name).collect();
    let to_row = |report: Report| {
        let changed = !unchanged.contains(&*report.function);
        row(snapshots, span, report, changed)
    };
    Ok(reports.into_iter().map(to_row).collect())
}

fn judge([before, after]: &[Module; 2]) -> anyhow::Result<Vec<Report>> {
    if before.functions.is_empty() && before.unread.is_empty() {
        return Ok(Vec::new());
    }
    report::judge(&mut Verifier::new(Default::default()), [before, after], ["the pass's input", "its output"])
}

fn is_same_code(before: &Function, after: &Function) -> bool {
    fn code(function: &Function) -> impl Iterator<Item = impl PartialEq> {
        let placed =
            function.layout.iter().flat_map(|&block| function[block].insts.iter().map(move |&inst| (block, inst)));
        placed.map(|(block, inst)| (block, function[inst].opcode, function[inst].flags, function.operands(inst)))
    }
    before.name == after.name && code(before).eq(code(after))
}

/// The first single pass that is refuted, or for a span that is only unproved, the first that is not proved.
/// If every pass holds up by itself, it is the whole span.
fn narrow(snapshots: &Snapshots, span: &Span, whole: &Report) -> anyhow::Result<Range<usize>> {
    let steps = snapshots.pipeline.steps(span.passes.clone());
    let (mut start, mut doubted) = (span.passes.start, None);
    for end in steps.iter().filter(|_| steps.len() > 1).map(|step| step.end) {
        // A pass at which the compiler cannot stop goes with the next one.
        if !snapshots.has(end) {
            continue;
        }
        let passes = std::mem::replace(&mut start, end)..end;
        match judge(&snapshots.pair(&passes, Some(&whole.function))?)?.iter().map(Report::status).max() {
            Some(Status::Finding) => return Ok(passes),
            Some(Status::Unproved) if whole.status() == Status::Unproved => doubted = doubted.or(Some(passes)),
            _ => {}
        }
    }
    Ok(doubted.unwrap_or(span.passes.clone()))
}
