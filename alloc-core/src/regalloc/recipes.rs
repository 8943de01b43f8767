//! Which instructions may be repeated, and which values can be recomputed anywhere and at what cost.

use std::cell::OnceCell;

use spillcheck_mir::lower::Meaning;
use spillcheck_mir::target::CellSet;
use spillcheck_mir::{
    Inst, MemFlags, MemOperand, Opcode, Operand, PhysReg, Pointee, Reg, RegFlags, Traits, VReg, materialize,
};

use super::banks::each_unit;
use super::{Allocation, MEMORY_COST};

/// Longer chains are not followed, which also bounds the recursion that evaluates them.
const LONGEST_CHAIN: u8 = 32;
/// A recipe may bar a value from some registers only if it leaves this many.
const ROOMY_CLASS: u32 = 12;

/// How to compute a value's final def from nothing but constants, addresses and invariant memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Recipe {
    /// In instructions, by the shortest known way, and by the way that the code takes.
    pub length: u8,
    chain: u8,
    pub cost: f32,
    /// The contents of its cell, once someone has asked.
    constant: Option<Option<u64>>,
}

#[derive(Default)]
pub(super) struct Recipes {
    meaning: Meaning,
    /// The reserved cells that hold one value throughout the function.
    steady: OnceCell<CellSet>,
}

impl Recipes {
    pub fn prepare(&mut self) {
        self.steady.take();
    }
}

impl Allocation<'_> {
    fn is_unchanging(&self, reg: PhysReg) -> bool {
        let (target, function) = (self.target, &*self.function);
        let steady = || {
            let insts = self.state.liveness.fixed_points.iter().filter_map(|&point| self.numbering.inst_at(point));
            let operands =
                insts.filter(|&inst| !function.has(inst, Traits::CALL)).flat_map(|inst| function.registers(inst));
            let written = operands.filter(|operand| operand.is_def()).filter_map(|operand| operand.reg.phys());
            written
                .chain([target.conventions.stack_pointer])
                .fold(target.conventions.survive_calls, |steady, reg| steady.without(&target[reg].cells))
        };
        let is_among = |cells: &CellSet| target[reg].cells.without(cells).is_empty();
        target[reg].is_zero
            || is_among(&target.conventions.survive_calls) && is_among(self.state.recipes.steady.get_or_init(steady))
    }

    /// The cost of an instruction that may be repeated anywhere, or deleted if nothing reads its result. It writes all
    /// of one virtual register and nothing else, so it never clobbers flags.
    #[inline]
    pub(super) fn repeat_cost(&self, inst: Inst) -> Option<f32> {
        let function = &*self.function;
        let (opcode, traits) = (function[inst].opcode, function.opcode(inst).traits - Traits::COMMUTABLE);
        let (def, inputs) = function.operands(inst).split_first()?;
        let def =
            def.reg().filter(|def| def.is_def() && !def.reads() && !def.flags.contains(RegFlags::EARLY_CLOBBER))?;
        let is_steady = |operand: &Operand| match operand {
            Operand::Reg(operand) => {
                !operand.is_def() && operand.reads() && operand.reg.phys().is_none_or(|reg| self.is_unchanging(reg))
            }
            Operand::Imm(_) | Operand::Symbol(_) | Operand::Text(_) => true,
            Operand::Stack(slot) => function[*slot].kind == spillcheck_mir::SlotKind::Object,
            _ => false,
        };
        let cost = match opcode {
            Opcode::IMPLICIT_DEF => 0.0,
            Opcode::COPY
                if self.options.remat_after_split
                    || inputs.iter().all(|input| input.reg().is_none_or(|input| input.reg.virt().is_none())) =>
            {
                1.0
            }
            Opcode::COPY | Opcode::INIT_UNDEF => return None,
            _ if traits.is_empty() => materialize::length(function, inst) as f32,
            _ if traits == Traits::LOAD && self.is_invariant_load(inst) => MEMORY_COST - 1.0,
            _ => return None,
        };
        (def.reg.virt().is_some() && inputs.iter().all(is_steady)).then_some(cost)
    }

    fn is_invariant_load(&self, inst: Inst) -> bool {
        // What only the IR could tell is not asked, since reading it takes longer than allocation.
        let is_stated = |access: &MemOperand| {
            access.flags.contains(MemFlags::INVARIANT | MemFlags::DEREFERENCEABLE)
                || matches!(access.pointee, Pointee::ReadOnly | Pointee::Stack(_))
        };
        let is_safe = |access| {
            is_stated(access) && self.function.is_invariant(access) && self.function.is_dereferenceable(access)
        };
        matches!(self.function.memory(inst), [access] if !access.flags.intersects(MemFlags::VOLATILE | MemFlags::ATOMIC) && is_safe(access))
    }

    /// The inputs of a value have their recipes already, since values go in the order of the code.
    #[inline]
    pub(super) fn find_recipe(&mut self, vreg: VReg) -> Option<()> {
        let final_def = self.state.liveness.final_def(vreg).filter(|_| self.options.remat_depth > 0)?;
        let (class, mut recipe, mut barred, mut is_chain) = (self.class(vreg), Recipe::default(), 0, true);
        for def in self
            .state
            .liveness
            .uses(vreg)
            .iter()
            .take_while(|found| found.point <= final_def)
            .filter(|found| found.writes())
        {
            let inst = self.numbering.inst_at(def.point)?;
            let mut inputs = self
                .function
                .registers(inst)
                .skip(1)
                .filter_map(|operand| operand.reg.virt())
                .filter(|&input| input != vreg);
            let (first, second) = (inputs.next(), inputs.next());
            is_chain &= second.is_none() && (first.is_none() || !def.reads());
            for input in [first, second.filter(|_| second != first)].into_iter().flatten() {
                let known = self.state.values[input]
                    .recipe
                    .filter(|_| self.state.liveness.final_def(input) < Some(def.point))?;
                (recipe.length, recipe.chain, recipe.cost) =
                    (recipe.length + known.length, recipe.chain + known.chain, recipe.cost + known.cost);
                if class.is_simple && self.class(input).bank == class.bank {
                    barred |= self.state.values[input].barred | class.members & !self.class(input).members;
                }
            }
            let cost = self.repeat_cost(inst).filter(|_| inputs.next().is_none() && recipe.chain < LONGEST_CHAIN)?;
            let is_renaming = self.function[inst].opcode == Opcode::COPY
                && first.is_some_and(|input| self.class(input).bank == class.bank);
            recipe.chain += 1;
            if !is_renaming {
                (recipe.length, recipe.cost) = (recipe.length + 1, recipe.cost + cost);
            }
        }
        let value = &mut self.state.values[vreg];
        value.recipe = Some(recipe);
        value.barred = if (class.members & !barred).count_ones() >= ROOMY_CLASS { barred } else { 0 };
        if recipe.cost > 2.0 && recipe.length > 1 || !is_chain {
            let register = class.register(each_unit(class.members).next()?);
            let constant = self.constant_of(vreg)?;
            let length = self
                .banks
                .materializer
                .constant(constant, register, recipe.cost as usize - usize::from(is_chain))?
                .len();
            let recipe = self.state.values[vreg].recipe.as_mut()?;
            (recipe.length, recipe.cost) = (length as u8, length as f32);
        }
        Some(())
    }

    /// The contents of a value's cell after its final def, if those are a known number.
    pub(super) fn constant_of(&mut self, vreg: VReg) -> Option<u64> {
        if let Some(known) = self.state.values[vreg].recipe?.constant {
            return known;
        }
        let constant = self.evaluate(vreg);
        self.state.values[vreg].recipe.as_mut()?.constant = Some(constant);
        constant
    }

    fn evaluate(&mut self, vreg: VReg) -> Option<u64> {
        let (final_def, mut held) = (self.state.liveness.final_def(vreg)?, None);
        if self.class(vreg).bank != self.banks.integer_bank || !self.class(vreg).is_simple {
            return None;
        }
        for index in self.state.liveness.use_indices(vreg) {
            let def = self.state.liveness.all_uses[index];
            if def.writes() {
                let inst = self.numbering.inst_at(def.point)?;
                let mut inputs = [None; 4];
                for (index, input) in inputs.iter_mut().enumerate().skip(1) {
                    *input =
                        match self.function.operands(inst).get(index).and_then(Operand::reg).map(|operand| operand.reg)
                        {
                            Some(Reg::Virt(other)) if other == vreg => held,
                            Some(Reg::Virt(other)) => self.constant_of(other),
                            _ => None,
                        };
                }
                let meaning = &mut self.state.recipes.meaning;
                held = meaning.read(self.function, inst).then(|| meaning.constant(|index| *inputs.get(index)?))?;
            }
            if def.point == final_def {
                break;
            }
        }
        held
    }
}
