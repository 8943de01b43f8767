//! Reports as one self-contained page: both functions side by side, the failing value's way marked, and both traces.

use askama::Template;
use spillcheck_interp::{Input, Machine, Side, Trace};
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::{Function, Module};

use super::Report;
use super::diagnostic::Remark;
use crate::Status;
use crate::input::Source;

/// A longer trace is shown by its two ends.
const LONGEST_TRACE: usize = 2000;

#[derive(Template)]
#[template(path = "verify.html")]
struct Page<'a> {
    files: [&'a str; 2],
    reports: &'a [Report],
    sections: Vec<Section<'a>>,
}

struct Section<'a> {
    number: usize,
    report: &'a Report,
    headline: String,
    listings: Vec<Listing<'a>>,
    traces: Vec<Vec<TraceRow>>,
}

struct Listing<'a> {
    file: &'a str,
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    number: u32,
    text: &'a str,
    class: &'static str,
    remarks: Vec<String>,
}

struct TraceRow {
    line: u32,
    code: String,
    effects: String,
    is_marked: bool,
}

/// Shows every function that is not proved, or the only one.
pub fn render(reports: &[Report], sources: [&Source; 2], modules: [&Module; 2]) -> anyhow::Result<String> {
    let shown = reports.iter().enumerate().filter(|(_, report)| report.status() != Status::Clean || reports.len() == 1);
    let sections = shown.map(|(number, report)| {
        let mut section =
            Section { number, report, headline: report.headline(), listings: Vec::new(), traces: Vec::new() };
        if let [Some(before), Some(after)] = modules.map(|module| module.function(&report.function)) {
            let (functions, remarks) = ([before, after], report.remarks());
            section.traces = report
                .witness
                .as_ref()
                .and_then(|witness| traces(functions, &witness.input, &remarks))
                .unwrap_or_default();
            section.listings = (0..2).map(|side| listing(sources[side], functions[side], &remarks[side])).collect();
        }
        section
    });
    Ok(Page { files: sources.map(|source| source.name.as_str()), reports, sections: sections.collect() }.render()?)
}

fn listing<'a>(source: &'a Source, function: &Function, remarks: &[Remark]) -> Listing<'a> {
    let numbers = function
        .layout
        .iter()
        .map(|&block| function[block].line)
        .chain(function.code().map(|inst| function[inst].line));
    let range = numbers.clone().min().unwrap_or(0)..=numbers.max().unwrap_or(0);
    let lines = range.filter_map(|number| {
        let text = Some(source.text[source.line(number)?].trim_end()).filter(|text| !text.is_empty())?;
        let remarks: Vec<_> = remarks.iter().filter(|remark| remark.line == number).collect();
        let class = if remarks.iter().any(|remark| remark.is_primary) {
            "primary"
        } else if remarks.is_empty() {
            ""
        } else {
            "way"
        };
        Some(Line {
            number,
            text,
            class,
            remarks: remarks.iter().map(|remark| remark.text.clone()).filter(|text| !text.is_empty()).collect(),
        })
    });
    Listing { file: &source.name, lines: lines.collect() }
}

fn traces(functions: [&Function; 2], input: &str, remarks: &[Vec<Remark>; 2]) -> Option<Vec<Vec<TraceRow>>> {
    let input = Input::parse(input, functions[0].target).ok()?;
    let mut programs = <[Program; 2]>::default();
    functions
        .iter()
        .zip(&mut programs)
        .try_for_each(|(function, program)| Lowerer::default().lower(function, program))
        .ok()?;
    let [before, after] = [0, 1].map(|side| Lowered { function: functions[side], program: &programs[side] });
    let mut machine = Machine::default();
    let mut session = machine.load_pair(before, after);
    let rows = [Side::Before, Side::After].map(|side| {
        let (mut trace, function) = (Trace::default(), functions[side as usize]);
        session.watch(side, &input, &mut trace);
        let note = |code| TraceRow { line: 0, code, effects: String::new(), is_marked: false };
        let lines = trace.lines(session.code(side)).into_iter().map(|each| {
            let (line, code) = match each.inst {
                Some(inst) => (function[inst].line, format!("  {}", function.show_inst(inst))),
                None => (function[each.block].line, format!("{}:", function.show_block(each.block))),
            };
            TraceRow {
                line,
                code,
                effects: each.effects,
                is_marked: remarks[side as usize].iter().any(|remark| remark.line == line),
            }
        });
        let mut rows: Vec<_> = lines.chain([note(session.outcome(side))]).collect();
        if let Some(excess @ 1..) = rows.len().checked_sub(LONGEST_TRACE) {
            rows.splice(LONGEST_TRACE / 2..LONGEST_TRACE / 2 + excess, [note(format!("({excess} more steps)"))]);
        }
        rows
    });
    Some(rows.into())
}
