//! The pressure of a function as plain data, for tables and charts.

use serde::Serialize;
use spillcheck_mir::{Block, Function, Inst, Opcode};

use super::{Model, Point, Pressure, SpillEstimate};
use crate::Options;

/// Counts are in register units, one for each of [`sets`](Self::sets).
#[derive(Clone, Debug)]
pub struct PressureReport {
    pub sets: Vec<SetLimits>,
    /// The reachable blocks, with those of each loop together.
    pub blocks: Vec<BlockPressure>,
    pub estimate: SpillEstimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SetLimits {
    /// The largest register class in the set.
    pub name: &'static str,
    /// The allocatable units.
    pub limit: i32,
    /// Those of them that survive a call.
    pub preserved: i32,
}

#[derive(Clone, Debug)]
pub struct BlockPressure {
    pub block: Block,
    pub frequency: f32,
    pub loop_depth: u32,
    pub is_loop_header: bool,
    /// The values that are live throughout the block and that it does not use.
    pub live_through: Vec<i32>,
    pub points: Vec<PointPressure>,
}

#[derive(Clone, Debug)]
pub struct PointPressure {
    /// The instruction that it comes after or lies across. The first point of a block has none.
    pub inst: Option<Inst>,
    pub is_across_call: bool,
    pub live: Vec<i32>,
}

impl BlockPressure {
    /// The highest pressure in a set, over the points across calls or over all.
    pub fn peak(&self, set: usize, only_across_calls: bool) -> Option<i32> {
        self.points.iter().filter(|it| it.is_across_call || !only_across_calls).map(|it| it.live[set]).max()
    }
}

impl PressureReport {
    /// Measures a well-formed function in any form.
    pub fn new(function: &Function, options: &Options) -> Self {
        let mut model = Model::default();
        model.compute(function, options);
        let Model { sets, points, .. } = &model;
        let list = |pressure: Pressure| (0..sets.sets.len()).map(|set| pressure[set]).collect::<Vec<_>>();
        let describe = |(&block, through): (&Block, Pressure)| {
            let mut insts = function[block].insts.iter().copied().peekable();
            let describe_point = |point: Point| {
                let is_across_call = points.at(point).is_across_call;
                let inst = insts.next_if(|&inst| points.sites[inst].point == point);
                let inst = if is_across_call { insts.peek().copied() } else { inst };
                PointPressure { inst, is_across_call, live: list(model.pressure_at(point)) }
            };
            BlockPressure {
                block,
                frequency: points.frequency(block),
                loop_depth: points.loops.depth(block),
                is_loop_header: points.loops.innermost(block).is_some_and(|id| points.loops.header(id) == block),
                live_through: list(through),
                points: points.span(block).map(describe_point).collect(),
            }
        };
        let limits = sets.sets.iter().enumerate().map(|(index, set)| SetLimits {
            name: set.name,
            limit: sets.limit[index],
            preserved: sets.preserved[index],
        });
        PressureReport {
            sets: limits.collect(),
            blocks: points.order().iter().zip(live_through(function, &model)).map(describe).collect(),
            estimate: model.estimate(function, options.remat_depth),
        }
    }
}

/// For each block, what is live at its start less what it mentions.
fn live_through<'a>(function: &'a Function, model: &'a Model) -> impl Iterator<Item = Pressure> + 'a {
    model.points.order().iter().map(|&block| {
        let Model { points, values, sets, .. } = model;
        let span = points.span(block);
        let is_phi = |inst: Inst| function[inst].opcode == Opcode::PHI;
        let named = function[block]
            .insts
            .iter()
            .filter(|&&inst| !is_phi(inst))
            .flat_map(|&inst| super::virtual_uses(function, inst).chain(super::virtual_defs(function, inst)));
        let mut roots: Vec<_> = named.map(|reg| values[reg].root).collect();
        roots.sort_unstable();
        roots.dedup();
        let mut through = model.pressure_at(span.start) - sets.weight_of_cells(&points.at(span.start).live_cells);
        roots.iter().filter(|&&root| values.is_live(root, span.start)).for_each(|&root| through -= values[root].weight);
        let cells = span.map(|point| points.at(point).live_cells).reduce(|a, b| a.intersection(&b));
        through + sets.weight_of_cells(&cells.unwrap_or_default())
    })
}
