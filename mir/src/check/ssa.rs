//! SSA form: one whole def of each virtual register, which dominates its uses, and PHIs that match the predecessors.

use cranelift_entity::EntityRef;

use super::{Violation, ViolationKind as Kind};
use crate::cfg::{Cfg, Dominators, refill};
use crate::{Block, Function, Inst, Opcode, Operand, RegOperand};

#[derive(Default)]
pub(super) struct Ssa {
    dominators: Dominators,
    /// By register: the block of its def, and the position there.
    defs: Vec<Option<(Block, u32)>>,
    /// By block: the last PHI that had a value for it.
    named_by: Vec<Option<Inst>>,
}

impl Ssa {
    pub fn check(&mut self, function: &Function, cfg: &Cfg) -> Result<(), Violation> {
        self.dominators.compute(cfg);
        refill(&mut self.named_by, function.blocks.len(), None);
        self.find_defs(function)?;
        for &block in cfg.reverse_postorder() {
            for (position, &inst) in function[block].insts.iter().enumerate() {
                if function[inst].opcode == Opcode::PHI {
                    self.phi(function, cfg, block, inst)?;
                    continue;
                }
                let is_undefined =
                    |operand: &Operand| operand.reg().is_some_and(|reg| !self.reaches(reg, block, position));
                if let Some(index) = function.operands(inst).iter().position(is_undefined) {
                    return Err(Violation::at(Kind::Undefined, block, inst, index));
                }
            }
        }
        Ok(())
    }

    fn find_defs(&mut self, function: &Function) -> Result<(), Violation> {
        refill(&mut self.defs, function.vregs.len(), None);
        for &block in &function.layout {
            for (position, &inst) in function[block].insts.iter().enumerate() {
                for (index, operand) in function.operands(inst).iter().enumerate() {
                    let Some(operand) = operand.reg().filter(|operand| operand.is_def()) else { continue };
                    let Some(reg) = operand.reg.virt() else { continue };
                    if operand.sub.is_some() {
                        return Err(Violation::at(Kind::Form, block, inst, index));
                    }
                    if self.defs[reg.index()].replace((block, position as u32)).is_some() {
                        return Err(Violation::at(Kind::Redefined, block, inst, index));
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the operand needs no def, or has one before this place.
    #[inline]
    fn reaches(&self, operand: &RegOperand, block: Block, position: usize) -> bool {
        let Some(reg) = operand.reg.virt().filter(|_| operand.reads()) else { return true };
        self.defs[reg.index()].is_some_and(|(home, at)| {
            if home == block { (at as usize) < position } else { self.dominators.dominates(home, block) }
        })
    }

    fn phi(&mut self, function: &Function, cfg: &Cfg, block: Block, inst: Inst) -> Result<(), Violation> {
        for (pair, operands) in function.operands(inst)[1..].chunks_exact(2).enumerate() {
            let (Some(value), Some(from)) = (operands[0].reg(), operands[1].block()) else { continue };
            if cfg.is_reachable(from) && !self.reaches(value, from, usize::MAX) {
                return Err(Violation::at(Kind::Undefined, block, inst, 1 + 2 * pair));
            }
            if !function.successors(from).any(|to| to == block) {
                return Err(Violation::at(Kind::Phi, block, inst, None));
            }
            self.named_by[from.index()] = Some(inst);
        }
        match cfg.predecessors(block).iter().all(|from| self.named_by[from.index()] == Some(inst)) {
            true => Ok(()),
            false => Err(Violation::at(Kind::Phi, block, inst, None)),
        }
    }
}
