//! Recomputes a value in a gap, in place of a reload.
//!
//! The use-def chain is followed down to constants and to values that are in a register in the gap. It runs in the
//! register that wants the result, and in free ones where it branches. A known constant is built the shortest way,
//! or as an offset from another constant that is in a register.

use smallvec::{SmallVec, smallvec};
use spillcheck_mir::materialize::Step;
use spillcheck_mir::{Inst, Opcode, PhysReg, VReg};

use super::banks::{Units, each_unit};
use super::connect::{Action, Move};
use super::values::Stage;
use super::{Allocation, MEMORY_COST};
use crate::numbering::Point;

/// The result of one def, and the register that it is in while a chain runs.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ingredient {
    vreg: VReg,
    def: Point,
    unit: u8,
}

#[derive(Default)]
struct Chain {
    /// The defs to repeat, last first, and how many instructions that takes.
    steps: SmallVec<[Ingredient; 6]>,
    length: usize,
    cost: f32,
    /// The values that it finds in registers.
    live: SmallVec<[Ingredient; 2]>,
}

impl Allocation<'_> {
    /// Adds the moves that recompute what `vreg` was given at `def`, unless a reload is cheaper.
    pub(super) fn recompute(&mut self, vreg: VReg, def: Point, gap: Point, unit: u8) -> bool {
        let is_final = self.state.liveness.final_def(vreg) == Some(def);
        let budget = if self.state.values[vreg].is_recomputed && is_final { f32::INFINITY } else { MEMORY_COST - 1.0 };
        let chain = self.find_chain(Ingredient { vreg, def, unit }, gap, budget);
        let cost = chain.as_ref().map_or(budget + 1.0, |chain| chain.cost);
        let length = if let Some(length) =
            (is_final && cost > 1.0).then(|| self.build_constant(vreg, gap, unit, cost)).flatten()
        {
            length
        } else if let Some(chain) = chain {
            self.emit_chain(&chain, gap);
            chain.length
        } else {
            return false;
        };
        let counts = &mut self.stats.remats;
        counts[length.clamp(1, counts.len()) - 1] += 1;
        true
    }

    fn find_chain(&self, result: Ingredient, gap: Point, budget: f32) -> Option<Chain> {
        let (mut chain, mut pending): (Chain, SmallVec<[Ingredient; 4]>) = (Chain::default(), smallvec![result]);
        // Going back in time, a register is taken from an ingredient's last use until its def.
        while let Some(latest) = (0..pending.len()).max_by_key(|&at| pending[at].def) {
            let step = pending.swap_remove(latest);
            let inst = self.numbering.inst_at(step.def)?;
            let cost = self.repeat_cost(inst)?;
            let inputs = self.function.registers(inst).skip(1).filter_map(|operand| operand.reg.virt());
            let mut is_renaming = false;
            for vreg in inputs.clone().filter(|&input| input == step.vreg).chain(inputs) {
                let def = self.state.liveness.reaching_def(vreg, step.def, self.numbering)?;
                let known =
                    pending.iter().chain(&chain.live).find(|known| (known.vreg, known.def) == (vreg, def)).copied();
                let unit = if let Some(known) = known {
                    known.unit
                } else if let Some(unit) = self.live_register(vreg, gap).filter(|_| {
                    vreg != step.vreg && self.state.liveness.reaching_def(vreg, gap, self.numbering) == Some(def)
                }) {
                    chain.live.push(Ingredient { vreg, def, unit });
                    unit
                } else {
                    let unit = self.scratch_register(vreg, step, result, &pending, gap)?;
                    pending.push(Ingredient { vreg, def, unit });
                    unit
                };
                if vreg == step.vreg && unit != step.unit {
                    return None;
                }
                is_renaming = self.is_renaming(inst, step, vreg, unit);
            }
            chain.steps.push(step);
            if !is_renaming {
                (chain.length, chain.cost) = (chain.length + 1, chain.cost + cost);
            }
            if chain.cost > budget
                || chain.length > self.options.remat_depth.into()
                || chain.steps.len() > 2 * usize::from(self.options.remat_depth)
            {
                return None;
            }
        }
        Some(chain)
    }

    fn is_renaming(&self, inst: Inst, step: Ingredient, input: VReg, unit: u8) -> bool {
        self.function[inst].opcode == Opcode::COPY
            && unit == step.unit
            && self.class(input).bank == self.class(step.vreg).bank
    }

    /// The register of a whole value that is live across a gap.
    fn live_register(&self, vreg: VReg, gap: Point) -> Option<u8> {
        let value = &self.state.values[vreg];
        let unit = value.home.filter(|_| value.stage == Stage::Whole)?;
        [gap - 1, gap].iter().all(|&point| self.bank(vreg).holder(unit, point) == Some(vreg)).then_some(unit)
    }

    /// A register for an input of `step`: if possible the one that the step writes.
    fn scratch_register(
        &self,
        input: VReg,
        step: Ingredient,
        result: Ingredient,
        pending: &[Ingredient],
        gap: Point,
    ) -> Option<u8> {
        let (class, bank) = (self.class(input), self.bank(input));
        let units_of = |ingredient: &Ingredient| -> Units {
            let own = self.class(ingredient.vreg);
            if own.bank == class.bank { own.units(ingredient.unit) } else { 0 }
        };
        let taken = pending
            .iter()
            .fold((bank.busy.at(gap) | !bank.open) & !units_of(&result), |taken, other| taken | units_of(other));
        let free = class.avoiding(taken);
        each_unit(free & units_of(&step)).chain(each_unit(free & !bank.callee_saved)).chain(each_unit(free)).next()
    }

    fn emit_chain(&mut self, chain: &Chain, gap: Point) {
        chain.live.iter().for_each(|live| self.state.values[live.vreg].is_pinned = true);
        for (at, step) in chain.steps.iter().enumerate().rev() {
            let Some(original) = self.numbering.inst_at(step.def) else { continue };
            let inst = self.function.clone_inst(original);
            (self.function[inst].trailer, self.function[inst].line) = (None, 0);
            let is_kept = self.assign_operands(inst, |this, vreg| {
                let def = this.state.liveness.reaching_def(vreg, step.def, this.numbering);
                let input = chain.steps[at + 1..]
                    .iter()
                    .chain(&chain.live)
                    .find(|input| input.vreg == vreg && Some(input.def) == def);
                (if vreg == step.vreg { step.unit } else { input.map_or(step.unit, |input| input.unit) }, false)
            });
            if is_kept {
                self.state.moves.push(Move { gap, action: Action::Recompute(inst) });
            }
        }
    }

    /// Builds a constant for less than `cost`, and returns how many instructions that took.
    fn build_constant(&mut self, vreg: VReg, gap: Point, unit: u8, cost: f32) -> Option<usize> {
        let (constant, register) = (self.constant_of(vreg)?, self.class(vreg).register(unit));
        let limit = usize::from(self.options.remat_depth).min(cost.min(16.0) as usize - 1);
        let materializer = &self.banks.materializer;
        let (steps, source) = match materializer.constant(constant, register, limit) {
            Some(steps) if steps.len() == 1 => (steps, register),
            longer => self
                .offset_from_live(vreg, constant, gap, register)
                .map(|(step, source)| (smallvec![step], source))
                .or(longer.map(|steps| (steps, register)))?,
        };
        for &step in &steps {
            let inst = materializer.new_inst(self.function, step, register, source);
            self.state.moves.push(Move { gap, action: Action::Recompute(inst) });
        }
        Some(steps.len())
    }

    fn offset_from_live(
        &mut self,
        vreg: VReg,
        constant: u64,
        gap: Point,
        register: PhysReg,
    ) -> Option<(Step, PhysReg)> {
        let bank = self.bank(vreg);
        each_unit(bank.busy.at(gap) & !bank.fixed.at(gap)).find_map(|unit| {
            let base = self.bank(vreg).holder(unit, gap)?;
            self.state.values[base].recipe?;
            let source = self.class(base).register(self.live_register(base, gap)?);
            // A base that a cycle computes from this very constant would be right, but only by an induction.
            let (def, own) = (self.state.liveness.final_def(base)?, self.state.liveness.final_def(vreg)?);
            let is_independent = def < own || self.numbering.node_index(def) == self.numbering.node_index(own);
            let offset = constant.wrapping_sub(self.constant_of(base).filter(|_| def < gap && is_independent)?);
            let step = self.banks.materializer.offset(offset, register, source)?;
            self.state.values[base].is_pinned = true;
            Some((step, source))
        })
    }
}
