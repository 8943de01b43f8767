//! The switches of all passes.

use crate::PressureCost;

/// How the passes behave. The default turns every optimization on.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The most instructions that may be emitted to recompute one value. 0 turns rematerialization off, and 1 leaves
    /// what LLVM does.
    pub remat_depth: u8,
    /// Whether the pieces of a split range, and copies of a value, can be recomputed from the original definition.
    pub remat_after_split: bool,
    /// Whether spills are merged and moved to colder places after allocation.
    pub hoist_spills: bool,
    /// Use at most this many registers of each class, which makes small functions spill. The limit gives way where
    /// one instruction needs more.
    pub register_limit: Option<usize>,
    /// What the scheduler minimizes besides the length of the schedule.
    pub sched_cost: PressureCost,
    /// How many partial schedules the search may try in one region. 0 leaves only the list scheduler.
    pub sched_budget: u32,
    /// The search runs in blocks that run at least this often for each call of their function.
    pub sched_hot: f32,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            remat_depth: 6,
            remat_after_split: true,
            hoist_spills: true,
            register_limit: None,
            sched_cost: PressureCost::PeakExcess,
            sched_budget: 2000,
            sched_hot: 0.5,
        }
    }
}
