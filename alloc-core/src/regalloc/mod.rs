//! A greedy register allocator. `docs/allocator.md` describes it; these are its phases, in order.
//!
//! 1. [`values`], [`recipes`]: live intervals, spill weights, and what can be recomputed.
//! 2. [`assign`]: whole intervals get registers from a priority queue, and evict lighter ones.
//! 3. [`reserve`]: an interval that got none gets one for the moment of each use, by making holes in others.
//! 4. [`graph`], [`split`]: it is then split where that is cheapest, to fit into the holes that are left.
//! 5. [`connect`], [`remat`], [`spills`]: copies, reloads, recomputations and spills connect the pieces.
//! 6. [`rewrite`]: only now does the code change.

mod assign;
mod banks;
mod connect;
mod graph;
mod min_cut;
mod occupancy;
mod recipes;
mod remat;
mod reserve;
mod rewrite;
mod spills;
mod split;
mod values;

use std::collections::BinaryHeap;

use cranelift_entity::SecondaryMap;
use spillcheck_mir::{Form, Function, PhysReg, Target, VReg};

use crate::liveness::Liveness;
use crate::numbering::Numbering;
use crate::{Options, PassError, Stats};
use banks::{Banks, ClassUnits};
use occupancy::Occupancy;
use values::Value;

/// The cost of a spill or a reload, where any other instruction costs 1.
const MEMORY_COST: f32 = 3.0;

/// The buffers that outlive a function.
#[derive(Default)]
pub(crate) struct Allocator {
    targets: Vec<Banks>,
    state: State,
}

#[derive(Default)]
struct State {
    liveness: Liveness,
    values: SecondaryMap<VReg, Value>,
    /// By bank.
    occupancy: Vec<Occupancy>,
    recipes: recipes::Recipes,
    /// Intervals that wait for a register, by priority, and those that wait to be split, by weight.
    queue: BinaryHeap<(u64, VReg)>,
    homeless: BinaryHeap<(u32, VReg)>,
    /// How many more points eviction may look at.
    eviction_budget: usize,
    /// The price of the first use of a callee-saved register.
    saving_cost: f32,
    holds: Vec<values::Hold>,
    graphs: graph::Graphs,
    windows: Vec<std::ops::Range<usize>>,
    cut: min_cut::MinCut,
    splitter: split::Buffers,
    moves: Vec<connect::Move>,
    /// The registers that are live into nodes.
    live_ins: Vec<(u32, PhysReg)>,
    /// By pair of points.
    is_deleted: Vec<bool>,
    rewriter: rewrite::Buffers,
    vreg_list: Vec<VReg>,
    index_list: Vec<u32>,
    reaching_defs: Vec<u32>,
}

/// The allocation of one function.
struct Allocation<'a> {
    function: &'a mut Function,
    target: &'static Target,
    options: &'a Options,
    numbering: &'a Numbering,
    banks: &'a Banks,
    stats: &'a mut Stats,
    state: &'a mut State,
}

impl Allocator {
    /// The numbering has analysed the function.
    pub fn run(
        &mut self,
        function: &mut Function,
        numbering: &mut Numbering,
        options: &Options,
        stats: &mut Stats,
    ) -> Result<(), PassError> {
        let target = function.target;
        let known = self.targets.iter().position(|banks| std::ptr::eq(banks.target, target)).unwrap_or_else(|| {
            self.targets.push(Banks::new(target));
            self.targets.len() - 1
        });
        numbering.number(function, true);
        let earlier_remats = stats.remats;
        for keeps_scratch in [false, true] {
            self.state.prepare(function, numbering, &mut self.targets[known], options)?;
            let (banks, state) = (&self.targets[known], &mut self.state);
            let mut allocation = Allocation { function, target, options, numbering, banks, stats, state };
            if keeps_scratch {
                allocation.set_scratch_aside();
            }
            allocation.weigh_values();
            allocation.assign_whole_values()?;
            allocation.split_homeless_values()?;
            allocation.follow_broken_hints();
            allocation.connect_pieces();
            if keeps_scratch || allocation.has_scratch_for_spills() {
                allocation.rewrite();
                break;
            }
            stats.remats = earlier_remats;
        }
        function.form = Form::Allocated;
        Ok(())
    }
}

impl<'a> Allocation<'a> {
    #[inline]
    fn class(&self, vreg: VReg) -> &'a ClassUnits {
        self.banks.class(self.state.values[vreg].class)
    }

    #[inline]
    fn bank(&self, vreg: VReg) -> &Occupancy {
        &self.state.occupancy[usize::from(self.state.values[vreg].bank)]
    }

    #[inline]
    fn bank_mut(&mut self, vreg: VReg) -> &mut Occupancy {
        &mut self.state.occupancy[usize::from(self.state.values[vreg].bank)]
    }
}
