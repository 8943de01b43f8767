//! Orders the instructions of each block before allocation, for few stalls and low register pressure.
//!
//! Blocks are cut into regions at calls, at other barriers and at copies to and from physical registers, which stay
//! next to the call or the entry that they belong to. Each region gets a list schedule; in hot blocks, branch and bound
//! then looks for the best one.

mod bounds;
mod graph;
mod list;
mod problem;
mod search;

use std::ops::Range;

use serde::Serialize;
use spillcheck_mir::{Block, Function, Inst, InstFlags, Opcode, RegFlags, Traits};

use crate::motion::{Behavior, SPILL_WEIGHT};
use crate::pressure::{CellEffects, Model, Point, Pressure, PressureSet};
use crate::{Options, Stats};
use problem::{MAX_NODES, Prices, Problem};

/// The price of one cycle. It leaves room for the price of a quarter of a register.
const CYCLE: i32 = 4;

/// One in this many units of a set is not filled for the sake of a stall, since no allocator packs perfectly.
const HEADROOM: i32 = 8;

/// An instruction with more operands is a barrier, which keeps the values of a region few.
const MAX_OPERANDS: usize = 16;

/// What the scheduler minimizes besides the length of the schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PressureCost {
    /// The registers that are missing at the worst point, and the callee-saved ones that it takes.
    #[default]
    PeakExcess,
    /// The lengths of all live ranges, added up.
    LiveRangeSum,
}

/// What the search achieved in one hot block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BlockSchedule {
    pub function: String,
    /// Its place in the layout.
    pub block: usize,
    pub instructions: usize,
    /// Whether no order of any of its regions costs less.
    pub is_optimal: bool,
}

#[derive(Default)]
pub struct Scheduler {
    builder: graph::GraphBuilder,
    search: search::Search,
    problem: Problem,
    /// The regions of all blocks, as positions in them.
    regions: Vec<(Block, Range<usize>)>,
    insts: Vec<Inst>,
    /// For each node, its position and that of the debug information that follows it.
    positions: Vec<Range<usize>>,
    reordered: Vec<Inst>,
    /// The function's peak excess, as far as it is settled.
    settled: Pressure,
}

impl Scheduler {
    pub fn run(&mut self, function: &mut Function, model: &mut Model, options: &Options, stats: &mut Stats) {
        model.compute(function, options);
        self.builder.accesses.reset();
        self.find_regions(function, model);
        let regions = std::mem::take(&mut self.regions);
        let mut regions_left = regions.iter().peekable();
        for place in 0..function.layout.len() {
            let block = function.layout[place];
            let is_hot = model.points.cfg.is_reachable(block) && model.points.frequency(block) >= options.sched_hot;
            let budget = if is_hot { options.sched_budget } else { 0 };
            let mut is_optimal = None;
            while let Some((_, region)) = regions_left.next_if(|region| region.0 == block) {
                self.pose(function, model, block, region.clone(), options);
                *is_optimal.get_or_insert(true) &= self.search.run(&self.problem, budget);
                self.settled = self.settled.max(self.search.settle(&self.problem) - model.sets.limit);
                stats.reordered += u32::from(self.apply(function, block, region.clone()));
            }
            if let Some(is_optimal) = is_optimal.filter(|_| is_hot) {
                let instructions = function[block].insts.len();
                stats.schedules.push(BlockSchedule {
                    function: function.name.clone(),
                    block: place,
                    instructions,
                    is_optimal,
                });
            }
        }
        self.regions = regions;
    }

    /// Also finds the peak outside the regions, which no order changes.
    fn find_regions(&mut self, function: &Function, model: &Model) {
        self.regions.clear();
        self.settled = Pressure::LOWEST;
        for &block in function.layout.iter().filter(|&&block| model.points.cfg.is_reachable(block)) {
            let insts = &function[block].insts;
            let point_of = |position: usize| model.points.sites[insts[position]].point;
            let (mut start, mut fixed_from) = (0, model.points.span(block).start);
            while start < insts.len() {
                let rest = (start..insts.len()).take(MAX_NODES);
                let length = rest.take_while(|&at| is_schedulable(function, model, insts, at)).count();
                if length < 2 || function.has(insts[start], Traits::DEBUG) {
                    start += 1;
                    continue;
                }
                self.regions.push((block, start..start + length));
                self.settled = self.settled.max(model.excess.peak(fixed_from..point_of(start)));
                start += length;
                fixed_from = point_of(start - 1);
            }
            self.settled = self.settled.max(model.excess.peak(fixed_from..model.points.span(block).end));
        }
    }

    fn pose(&mut self, function: &Function, model: &Model, block: Block, region: Range<usize>, options: &Options) {
        let insts = &function[block].insts;
        self.insts.clear();
        self.positions.clear();
        for position in region.clone() {
            match self.positions.last_mut() {
                Some(last) if function.has(insts[position], Traits::DEBUG) => last.end += 1,
                _ => {
                    self.positions.push(position..position + 1);
                    self.insts.push(insts[position]);
                }
            }
        }
        let first: Point = model.points.sites[insts[region.start]].point;
        self.builder.build(function, model, &self.insts, first..first + region.len() as Point, &mut self.problem);

        let sets = &model.sets;
        let per_register = |price: i32, only_banks: bool| {
            let priced = |index| sets.sets.get(index).filter(|set: &&PressureSet| set.is_bank || !only_banks);
            Pressure::from_fn(|index| priced(index).map_or(0, |set| (price / set.width).max(1)))
        };
        // The peak says nothing of how long a region stays over its limit, and each stall that is filled there adds to
        // that. So where registers are short, stalls are free.
        let is_short = model.excess.peak(first..first + region.len() as Point).exceeds(Pressure::ZERO);
        let headroom = Pressure::from_fn(|set| (sets.limit[set] / HEADROOM).min(sets.preserved[set]));
        let save = (2.0 * SPILL_WEIGHT) as i32 * CYCLE;
        self.problem.prices = Prices {
            kind: options.sched_cost,
            cycle: if is_short { 0 } else { CYCLE },
            limit: sets.limit,
            spill: per_register(2 * save, false),
            free: (sets.limit - sets.preserved + sets.saved_units(self.settled)).min(sets.limit - headroom),
            save: per_register(save, true),
            live: per_register(CYCLE, true),
        };
    }

    /// Puts a region in the order that the search found, and says whether that is a new one.
    fn apply(&mut self, function: &mut Function, block: Block, region: Range<usize>) -> bool {
        if self.search.order.is_sorted() {
            return false;
        }
        self.reordered.clear();
        for &node in &self.search.order {
            self.reordered.extend(&function[block].insts[self.positions[node].clone()]);
        }
        function[block].insts[region].copy_from_slice(&self.reordered);
        for &inst in &self.reordered {
            function.registers_mut(inst).for_each(|operand| operand.flags.remove(RegFlags::KILLED));
        }
        true
    }
}

fn is_schedulable(function: &Function, model: &Model, insts: &[Inst], position: usize) -> bool {
    let inst = insts[position];
    if function.has(inst, Traits::DEBUG) {
        return true;
    }
    let cells = CellEffects::of(function, inst);
    let is_fixed_copy = function[inst].opcode == Opcode::COPY
        && !cells.read.union(&cells.written).without(&model.sets.reserved.cells).is_empty();
    let leads_bundle = insts.get(position + 1).is_some_and(|&next| function[next].flags.contains(InstFlags::BUNDLED));
    !matches!(Behavior::of(function, inst), Behavior::Barrier | Behavior::Structure)
        && !cells.written.intersects(&model.sets.reserved.cells)
        && !is_fixed_copy
        && !leads_bundle
        && function.operands(inst).len() <= MAX_OPERANDS
}
