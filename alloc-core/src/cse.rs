//! Replaces an instruction by an equal one that dominates it, unless keeping that one's result alive costs more than
//! computing it again.
//!
//! Users are tried before their operands, so a chain such as `LUi`, `ORi` is judged as a whole: only its last result
//! lives longer, and all of it goes.

use cranelift_entity::SecondaryMap;
use spillcheck_mir::{Function, Inst};

use crate::motion::{self, Numbering};
use crate::pressure::Model;
use crate::{Options, Stats};

#[derive(Default)]
pub struct Cse {
    numbering: Numbering,
    /// For each instruction, the nearest equal one that dominates it.
    above: SecondaryMap<Inst, Option<Inst>>,
    /// For each number, the last instruction with it in the walk of the dominator tree.
    latest: SecondaryMap<Inst, Option<Inst>>,
    candidates: Vec<Inst>,
}

impl Cse {
    pub fn run(&mut self, function: &mut Function, model: &mut Model, options: &Options, stats: &mut Stats) {
        model.compute(function, options);
        self.numbering.compute(function, model);
        self.find_candidates(function, model);
        let merged_before = stats.merged;
        for &inst in self.candidates.iter().rev() {
            let mut above = std::iter::successors(self.above[inst], |&leader| self.above[leader]);
            if model.points.is_present(inst)
                && model.has_effort_left()
                && let Some(leader) = above.find(|&leader| model.points.is_present(leader))
                && model.can_replace(function, inst, leader)
            {
                let penalty =
                    motion::copy_penalty(function, model, inst) + motion::copy_penalty(function, model, leader);
                motion::merge(function, model, inst, leader);
                stats.merged += u32::from(model.keep_if(|effect| motion::profit(effect) > penalty));
            }
        }
        if stats.merged > merged_before {
            self.numbering.intersect_flags(function);
        }
        model.commit(function);
    }

    fn find_candidates(&mut self, function: &Function, model: &Model) {
        self.above.clear();
        self.latest.clear();
        self.candidates.clear();
        for &block in model.points.dominators.preorder() {
            for &inst in &function[block].insts {
                let Some(number) = self.numbering.number(inst) else { continue };
                let mut seen = std::iter::successors(self.latest[number].replace(inst), |&other| self.above[other]);
                let leader = seen.find(|&other| model.comes_before(other, inst));
                self.above[inst] = leader;
                self.candidates.extend(leader.map(|_| inst));
            }
        }
    }
}
