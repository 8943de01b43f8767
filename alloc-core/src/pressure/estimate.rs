//! What the allocator will have to spill, estimated from the pressure alone.
//!
//! One sweep goes over the points. Wherever a set is over its limit, the live value that is cheapest to do without is
//! evicted until its next use. A value that can be recomputed needs no store, and its reloads count as remats.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::SecondaryMap;
use serde::Serialize;
use spillcheck_mir::{Function, Inst, VReg};

use super::{CellEffects, Model, Point, Pressure, Role, virtual_defs, virtual_uses};
use crate::motion::{Behavior, SPILL_WEIGHT};

/// How many of the live values are compared for one eviction, and how many blocks it looks ahead.
const MAX_RIVALS: usize = 256;

/// Executed instructions for each call of the function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct SpillEstimate {
    /// Spills and reloads.
    pub spills: f64,
    /// Instructions that recompute values.
    pub remats: f64,
    /// Saves and restores of callee-saved registers.
    pub saves: f64,
}

#[derive(Clone, Default)]
struct Value {
    /// The points at which it must be in a register, in order.
    needed: Vec<Point>,
    /// Those of them at which it is written.
    written: Vec<Point>,
    /// The instructions that recompute it, if some do.
    remat: Option<u8>,
    is_stored: bool,
}

#[derive(Clone, Copy)]
struct Eviction {
    until: Point,
    spills: f32,
    remats: f32,
    /// Whether it pays for a store after each def, which later evictions share.
    stores: bool,
}

impl Model {
    pub fn estimate(&self, function: &Function, remat_depth: u8) -> SpillEstimate {
        let mut values = self.describe_values(function, remat_depth);
        let mut estimate = SpillEstimate::default();
        // The values that are in registers, each with the end of its interval, and those that will be again.
        let mut held: Vec<(VReg, Point)> = Vec::new();
        let intervals = function.vregs.keys().flat_map(|reg| self.values.range(reg).iter().map(move |it| (reg, it)));
        let mut arrivals: BinaryHeap<_> = intervals.map(|(reg, it)| Reverse((it.start, reg, it.end))).collect();
        let mut returns: BinaryHeap<Reverse<(Point, VReg)>> = BinaryHeap::new();
        let mut evicted_until: SecondaryMap<VReg, Point> = SecondaryMap::new();
        let (mut absent, mut peak) = (Pressure::ZERO, Pressure::LOWEST);
        for point in 0..self.points.len() as Point {
            while let Some(&Reverse((_, reg))) = returns.peek().filter(|next| next.0.0 <= point) {
                returns.pop();
                absent -= self.values[reg].weight;
            }
            while let Some(&Reverse((_, reg, end))) = arrivals.peek().filter(|next| next.0.0 <= point) {
                arrivals.pop();
                if evicted_until[reg] <= point {
                    held.push((reg, end));
                    continue;
                }
                absent += self.values[reg].weight;
                returns.push(Reverse((evicted_until[reg].min(end), reg)));
                arrivals.extend((evicted_until[reg] < end).then_some(Reverse((evicted_until[reg], reg, end))));
            }
            let mut excess = self.excess.at(point) - absent;
            while excess.exceeds(Pressure::ZERO)
                && let Some((at, eviction)) = self.cheapest(&mut held, &values, point, excess)
            {
                let (reg, end) = held.swap_remove(at);
                estimate.spills += f64::from(eviction.spills);
                estimate.remats += f64::from(eviction.remats);
                values[reg].is_stored |= eviction.stores;
                evicted_until[reg] = eviction.until;
                absent += self.values[reg].weight;
                excess -= self.values[reg].weight;
                returns.push(Reverse((eviction.until.min(end), reg)));
                arrivals.extend((eviction.until < end).then_some(Reverse((eviction.until, reg, end))));
            }
            peak = peak.max(excess);
        }
        estimate.saves = 2.0 * f64::from(self.sets.saved_registers(peak));
        estimate
    }

    fn describe_values(&self, function: &Function, remat_depth: u8) -> SecondaryMap<VReg, Value> {
        let mut values: SecondaryMap<VReg, Value> = SecondaryMap::new();
        for reg in function.vregs.keys() {
            let value = &mut values[self.values[reg].root];
            for mention in self.values.mentions(reg) {
                let point = self.points.sites[mention.inst].point;
                match mention.role {
                    Role::Use => value.needed.push(self.points.before(mention.inst)),
                    Role::Incoming(block) => value.needed.push(self.points.span(block).end - 1),
                    Role::Def | Role::EarlyDef if self.values[reg].root == reg => {
                        value.needed.push(point);
                        value.written.push(point);
                    }
                    Role::Def | Role::EarlyDef => {}
                }
            }
        }
        values.values_mut().for_each(|value| value.needed.sort_unstable());
        for &inst in self.points.order().iter().flat_map(|&block| &function[block].insts) {
            for reg in virtual_defs(function, inst) {
                values[reg].remat = self.remat_length(function, &values, inst, reg).filter(|&it| it <= remat_depth);
            }
        }
        values
    }

    /// The length of the chain that makes a value from constants alone.
    fn remat_length(
        &self,
        function: &Function,
        values: &SecondaryMap<VReg, Value>,
        inst: Inst,
        reg: VReg,
    ) -> Option<u8> {
        let cells = CellEffects::of(function, inst);
        let continues = virtual_uses(function, inst).any(|used| used == reg);
        let is_first_def = values[reg].written.first() == Some(&self.points.sites[inst].point);
        let is_constant = matches!(Behavior::of(function, inst), Behavior::Pure | Behavior::InvariantLoad)
            && cells.read.without(&self.sets.reserved.cells).is_empty()
            && cells.written.is_empty()
            && (is_first_def || continues);
        let mut lengths = virtual_uses(function, inst).map(|used| values[self.values[used].root].remat);
        lengths.try_fold(1u8, |sum, length| sum.checked_add(length?)).filter(|_| is_constant)
    }

    /// The place in `held` of the value whose eviction costs least for the distance that it covers.
    fn cheapest(
        &self,
        held: &mut Vec<(VReg, Point)>,
        values: &SecondaryMap<VReg, Value>,
        point: Point,
        excess: Pressure,
    ) -> Option<(usize, Eviction)> {
        held.retain(|&(_, end)| end > point);
        let rivals = held.iter().enumerate().filter(|(_, it)| self.values[it.0].weight.overlaps(excess));
        let evictions = rivals.take(MAX_RIVALS).filter_map(|(at, it)| Some((at, self.eviction(&values[it.0], point)?)));
        let price = |it: &Eviction| (SPILL_WEIGHT * it.spills + it.remats) / ((it.until - point) as f32).sqrt();
        evictions.min_by(|a, b| price(&a.1).total_cmp(&price(&b.1)))
    }

    fn eviction(&self, value: &Value, point: Point) -> Option<Eviction> {
        let points = &self.points;
        let next = value.needed.partition_point(|&needed| needed < point);
        let until = value.needed.get(next).copied().unwrap_or(points.len() as Point);
        if until == point {
            return None;
        }
        let block = points.at(point).block;
        // Around a loop, the next use may be one that comes earlier in the code.
        let is_around = |&earlier: &Point| {
            let mut loops = std::iter::successors(points.loops.innermost(block), |&id| points.loops.parent(id));
            let is_in =
                |id, point: Point| (point as usize) < points.len() && points.loops.contains(id, points.at(point).block);
            loops.find(|&id| is_in(id, earlier) || is_in(id, until)).is_some_and(|id| !is_in(id, until))
        };
        let wanted = next.checked_sub(1).map(|at| value.needed[at]).filter(is_around).unwrap_or(until);
        let here = points.frequency(block);
        let reload = if (wanted as usize) < points.len() { points.frequency_at(wanted).min(here) } else { here };
        let until = if reload < here { until } else { until.min(self.end_of_cold_stretch(point, until)) };
        if let Some(length) = value.remat {
            return Some(Eviction { until, spills: 0.0, remats: reload * f32::from(length), stores: false });
        }
        let after_defs = || value.written.iter().map(|&def| points.frequency_at(def)).sum();
        let store = if value.is_stored { 0.0 } else { after_defs() };
        Some(Eviction { until, spills: reload + here.min(store), remats: 0.0, stores: store <= here })
    }

    /// A reload at the frequency of this point cannot serve a use that runs much more often, so it comes sooner.
    fn end_of_cold_stretch(&self, point: Point, until: Point) -> Point {
        let ceiling = 1.5 * self.points.frequency_at(point);
        let mut blocks = self.points.by_block(point..until).take(MAX_RIVALS);
        blocks.find(|(block, _)| self.points.frequency(*block) > ceiling).map_or(until, |(_, piece)| piece.start)
    }
}
