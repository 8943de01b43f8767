//! Finds the instructions of SSA code that compute the same thing from the same values.
//!
//! Equal instructions get one number, wherever they are. If one of them dominates another, it has the same result.

use std::hash::BuildHasher;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use spillcheck_mir::{Function, Inst, InstFlags, Opcode, Operand, Reg, RegFlags, RegOperand, VReg};

use super::{Behavior, is_movable};
use crate::pressure::{Model, virtual_defs};

#[derive(Default)]
pub struct Numbering {
    /// The first instruction that is equal to each movable one.
    first: SecondaryMap<Inst, Option<Inst>>,
    names: Vec<Names>,
    table: FxHashMap<u64, Inst>,
}

#[derive(Clone, Copy)]
struct Names {
    /// The same result of the first equal instruction.
    exact: VReg,
    /// The same for the register that it is a copy of.
    origin: VReg,
}

impl Numbering {
    pub fn compute(&mut self, function: &Function, model: &Model) {
        self.first.clear();
        self.table.clear();
        self.names.clear();
        self.names.extend(function.vregs.keys().map(|reg| Names { exact: reg, origin: reg }));
        let code = model.points.order().iter().flat_map(|&block| &function[block].insts);
        for &inst in code.filter(|&&inst| is_movable(function, model, inst)) {
            let first = self.find_first(function, inst);
            self.first[inst] = Some(first);
            for (reg, same) in virtual_defs(function, inst).zip(virtual_defs(function, first)) {
                let origin = copied(function, model, inst).unwrap_or(same);
                *self.names_mut(reg) = Names { exact: same, origin: self.names_mut(origin).origin };
            }
        }
    }

    fn names_mut(&mut self, reg: VReg) -> &mut Names {
        &mut self.names[reg.as_u32() as usize]
    }

    fn find_first(&mut self, function: &Function, inst: Inst) -> Inst {
        let opcode = function[inst].opcode;
        if Behavior::of(function, inst) == Behavior::Load || function[inst].flags.contains(InstFlags::NOMERGE) {
            return inst;
        }
        let key = self.key(function, inst);
        let first = *self.table.entry(FxBuildHasher.hash_one((opcode, &key))).or_insert(inst);
        if first != inst && function[first].opcode == opcode && self.key(function, first) == key { first } else { inst }
    }

    /// The operands, with all that does not decide the result left out.
    fn key(&self, function: &Function, inst: Inst) -> SmallVec<[Operand; 6]> {
        // A generic opcode takes its widths from the classes, and may rely on bits that a copy does not carry.
        let rules = &function.opcode(inst).signature.operands;
        let is_generic = rules.iter().all(|rule| rule.kind == spillcheck_mir::target::OperandKind::Other);
        let essence = |operand: &Operand| {
            let Some(&RegOperand { reg, sub, flags }) = operand.reg() else { return *operand };
            let flags = flags & (RegFlags::DEF | RegFlags::IMPLICIT | RegFlags::UNDEF);
            let reg = match reg {
                Reg::Virt(def) if flags.contains(RegFlags::DEF) => {
                    let class = spillcheck_mir::EntityRef::index(function[def].class);
                    return Operand::Imm(if is_generic { class as i64 } else { 0 });
                }
                Reg::Virt(reg) => {
                    let names = self.names[reg.as_u32() as usize];
                    Reg::Virt(if is_generic { names.exact } else { names.origin })
                }
                other => other,
            };
            Operand::Reg(RegOperand { reg, sub, flags })
        };
        function.operands(inst).iter().map(essence).collect()
    }

    /// The number of an instruction, which is the first one equal to it. `None` if it cannot move.
    #[inline]
    pub fn number(&self, inst: Inst) -> Option<Inst> {
        self.first[inst]
    }

    /// Leaves equal instructions with only the flags that all of them have. After a merge, a promise such as `nsw`
    /// would otherwise reach uses for which it was never made, also by way of the operands of what was merged.
    pub fn intersect_flags(&self, function: &mut Function) {
        let pairs = || self.first.iter().filter_map(|(inst, first)| Some((inst, (*first)?)));
        for (inst, first) in pairs() {
            function[first].flags = function[first].flags & function[inst].flags;
        }
        for (inst, first) in pairs() {
            function[inst].flags = function[first].flags;
        }
    }
}

/// The register that an instruction copies whole, within one bank.
fn copied(function: &Function, model: &Model, inst: Inst) -> Option<VReg> {
    let [Operand::Reg(def), Operand::Reg(source)] = function.operands(inst) else { return None };
    let (to, from) = (def.reg.virt()?, source.reg.virt()?);
    let shape = |reg: VReg| &function.target[function[reg].class].shape;
    let is_whole = source.sub.is_none() && source.reads() && shape(to) == shape(from);
    (function[inst].opcode == Opcode::COPY && is_whole && model.values[to].root != to).then_some(from)
}
