//! What the passes did.

use std::ops::AddAssign;

use serde::Serialize;

use crate::BlockSchedule;

/// Counts of instructions in the code, not of executed ones. Those of several functions add up with `+=`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stats {
    pub spills: u32,
    pub reloads: u32,
    /// Entry `n` counts the values that were recomputed by `n + 1` instructions. The last also counts longer ones.
    pub remats: [u32; 8],
    /// The copies that are left after allocation.
    pub copies: u32,
    /// The copies that coalescing removed.
    pub coalesced: u32,
    /// The callee-saved registers in use, each of which the prologue saves and the epilogue restores.
    pub callee_saved: u32,
    pub spill_slots: u32,
    /// Spills and reloads, those of callee-saved registers included, each weighted by the frequency of its block.
    pub weighted_spills: f64,
    /// The part of those that is not for callee-saved registers.
    pub weighted_slot_accesses: f64,
    /// The same for all that allocation added or left: spills, reloads, recomputing instructions and copies.
    pub weighted_cost: f64,
    /// The instructions that `licm` moved out of a loop, counted once for each loop.
    pub hoisted: u32,
    /// The instructions that `licm` and `cse` replaced by an equal one.
    pub merged: u32,
    pub sunk: u32,
    /// The unused instructions that `sink` deleted.
    pub deleted: u32,
    /// The regions that `sched` put in a new order.
    pub reordered: u32,
    /// The hot blocks in which `sched` searched for the best order.
    pub schedules: Vec<BlockSchedule>,
}

impl Stats {
    /// Whether any value was spilled or recomputed.
    pub fn is_spilling(&self) -> bool {
        self.spills > 0 || self.reloads > 0 || self.remats.iter().any(|&count| count > 0)
    }
}

impl AddAssign<&Stats> for Stats {
    fn add_assign(&mut self, other: &Stats) {
        self.spills += other.spills;
        self.reloads += other.reloads;
        self.remats.iter_mut().zip(other.remats).for_each(|(sum, count)| *sum += count);
        self.copies += other.copies;
        self.coalesced += other.coalesced;
        self.callee_saved += other.callee_saved;
        self.spill_slots += other.spill_slots;
        self.weighted_spills += other.weighted_spills;
        self.weighted_slot_accesses += other.weighted_slot_accesses;
        self.weighted_cost += other.weighted_cost;
        self.hoisted += other.hoisted;
        self.merged += other.merged;
        self.sunk += other.sunk;
        self.deleted += other.deleted;
        self.reordered += other.reordered;
        self.schedules.extend_from_slice(&other.schedules);
    }
}
