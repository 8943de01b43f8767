//! The HTML chart of `spillcheck pressure`: for each function, one plot a set, over a strip of loops and one of spills.

use std::collections::HashMap;
use std::fmt::Write;

use askama::Template;
use spillcheck_alloc_core::{Pass, Pipeline, PressureReport, SetLimits, SpillEstimate};
use spillcheck_mir::{Form, Function, Inst, Operand, SlotKind, Traits};

/// The size of a plot, in the units of its SVG.
const WIDTH: f32 = 1000.0;
const HEIGHT: f32 = 120.0;
/// A block or a loop that is narrower gets no label.
const LABEL_WIDTH: f32 = 46.0;
/// Deeper loops share the last row.
const LOOP_ROWS: u32 = 6;

#[derive(Template)]
#[template(path = "pressure.html")]
struct Page<'a> {
    file: &'a str,
    charts: Vec<Chart<'a>>,
}

struct Chart<'a> {
    name: &'a str,
    estimate: SpillEstimate,
    blocks: Vec<Band>,
    loops: Vec<Band>,
    loop_rows: u32,
    plots: Vec<Plot>,
    /// The spills and reloads, or why the allocator gave none.
    marks: Result<Vec<Mark>, String>,
}

/// The stretch of a block or of a loop.
struct Band {
    x: f32,
    width: f32,
    row: u32,
    label: String,
    frequency: f32,
}

struct Plot {
    limits: SetLimits,
    peak: i32,
    /// The outlines of the pressure and of its part above the limit.
    area: String,
    excess: String,
    limit_y: f32,
    preserved_y: f32,
    calls: Vec<Call>,
}

struct Call {
    x: f32,
    y: f32,
    live: i32,
}

struct Mark {
    x: f32,
    is_spill: bool,
    text: String,
}

impl Band {
    fn has_room(&self) -> bool {
        self.width >= LABEL_WIDTH
    }
}

pub fn render(file: &str, measured: &[(&Function, PressureReport)]) -> askama::Result<String> {
    let mut pipeline = Pipeline::default();
    let charts = measured.iter().map(|(function, report)| chart(function, report, &mut pipeline)).collect();
    Page { file, charts }.render()
}

fn chart<'a>(function: &'a Function, report: &PressureReport, pipeline: &mut Pipeline) -> Chart<'a> {
    let step = WIDTH / report.blocks.iter().map(|block| block.points.len()).sum::<usize>().max(1) as f32;
    let (mut blocks, mut loops, mut open_loops) = (Vec::new(), Vec::<Band>::new(), Vec::new());
    let mut places = HashMap::new();
    let mut x = 0.0;
    for block in &report.blocks {
        let (width, label) = (step * block.points.len() as f32, function.show_block(block.block).to_string());
        open_loops.truncate((block.loop_depth - u32::from(block.is_loop_header)) as usize);
        if block.is_loop_header {
            open_loops.push(loops.len());
            let row = (block.loop_depth - 1).min(LOOP_ROWS - 1);
            loops.push(Band { x, width, row, label: label.clone(), frequency: block.frequency });
        }
        open_loops.iter().for_each(|&open| loops[open].width = x + width - loops[open].x);
        for (index, point) in block.points.iter().enumerate() {
            places.extend(point.inst.map(|inst| (inst, x + step * (index as f32 + 0.5))));
        }
        blocks.push(Band { x, width, row: 0, label, frequency: block.frequency });
        x += width;
    }
    Chart {
        name: &function.name,
        estimate: report.estimate,
        loop_rows: loops.iter().map(|band| band.row + 1).max().unwrap_or(0),
        blocks,
        loops,
        plots: (0..report.sets.len()).map(|set| plot(report, set, step)).filter(|plot| plot.peak > 0).collect(),
        marks: marks(function, &places, pipeline),
    }
}

fn plot(report: &PressureReport, set: usize, step: f32) -> Plot {
    let limits = report.sets[set];
    let points = || report.blocks.iter().flat_map(|block| &block.points).enumerate();
    let peak = points().map(|(_, point)| point.live[set]).max().unwrap_or(0);
    let y = |units: i32| HEIGHT - HEIGHT * units as f32 / (1.1 * peak.max(limits.limit).max(1) as f32);
    let outline = |floor: i32| {
        let (mut path, mut level) = (format!("M0 {:.1}", y(floor)), floor);
        for (index, point) in points() {
            if point.live[set].max(floor) != level {
                level = point.live[set].max(floor);
                let _ = write!(path, "H{:.2}V{:.1}", step * index as f32, y(level));
            }
        }
        format!("{path}H{WIDTH}V{:.1}Z", y(floor))
    };
    let calls = points().filter(|(_, point)| point.is_across_call && point.live[set] > 0);
    let call = |index: usize, live: i32| Call { x: step * (index as f32 + 0.5), y: y(live), live };
    Plot {
        limits,
        peak,
        area: outline(0),
        excess: outline(limits.limit),
        limit_y: y(limits.limit),
        preserved_y: y(limits.preserved),
        calls: calls.map(|(index, point)| call(index, point.live[set])).collect(),
    }
}

/// Allocates a copy of the function. Instructions keep their indices, so a spill is drawn at a neighbour that was there
/// before: the next one in its block, or else the last one before it.
fn marks(function: &Function, places: &HashMap<Inst, f32>, pipeline: &mut Pipeline) -> Result<Vec<Mark>, String> {
    let mut allocated = function.clone();
    if function.form != Form::Allocated {
        pipeline.run(&mut allocated, &[Pass::Regalloc]).map_err(|error| error.to_string())?;
    }
    let is_spill_slot =
        |operand: &Operand| matches!(*operand, Operand::Stack(slot) if allocated[slot].kind == SlotKind::Spill);
    let (mut marks, mut last_place) = (Vec::<Mark>::new(), 0.0);
    for &block in &allocated.layout {
        let mut unplaced = marks.len();
        for &inst in &allocated[block].insts {
            if allocated.operands(inst).iter().any(is_spill_slot) {
                let (is_spill, text) = (allocated.has(inst, Traits::STORE), allocated.show_inst(inst).to_string());
                marks.push(Mark { x: last_place, is_spill, text });
            }
            if let Some(&x) = places.get(&inst) {
                marks[unplaced..].iter_mut().for_each(|mark| mark.x = x);
                (unplaced, last_place) = (marks.len(), x);
            }
        }
    }
    Ok(marks)
}
