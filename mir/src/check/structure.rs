//! What can be seen without following control flow: the layout, the successors and the shape of each instruction.

use cranelift_entity::EntityRef;

use super::{Violation, ViolationKind as Kind};
use crate::cfg::refill;
use crate::target::OperandKind;
use crate::{Block, Form, Function, Inst, InstFlags, Opcode, Operand, Pointee, Reg, Slot, Symbol, Traits};

#[derive(Default)]
pub(super) struct Structure {
    is_placed: Vec<bool>,
    is_listed: Vec<bool>,
    /// By block: the last block that had it as a successor, and whether that block's code leads to it.
    successor_of: Vec<Option<(Block, bool)>>,
}

impl Structure {
    pub fn check(&mut self, function: &Function) -> Result<(), Violation> {
        let in_block = |kind, block| Violation { kind, block, inst: None, operand: None };
        refill(&mut self.is_placed, function.blocks.len(), false);
        refill(&mut self.is_listed, function.inst_capacity(), false);
        refill(&mut self.successor_of, function.blocks.len(), None);
        let mut place =
            |block: &Block| self.is_placed.get_mut(block.index()).is_some_and(|at| !std::mem::replace(at, true));
        if function.layout.is_empty() || !function.layout.iter().all(&mut place) {
            return Err(in_block(Kind::Layout, None));
        }
        if !function.jump_tables.tables.iter().flatten().all(|&block| self.has_block(block)) {
            return Err(in_block(Kind::Dangling, None));
        }
        for (position, &block) in function.layout.iter().enumerate() {
            for to in function.successors(block) {
                if !self.has_block(to) || self.successor_of[to.index()].replace((block, false)) == Some((block, false))
                {
                    return Err(in_block(Kind::Successors, Some(block)));
                }
            }
            self.instructions(function, block)?;
            if !self.explains_successors(function, block, function.layout.get(position + 1).copied()) {
                return Err(in_block(Kind::Successors, Some(block)));
            }
        }
        Ok(())
    }

    fn has_block(&self, block: Block) -> bool {
        self.is_placed.get(block.index()) == Some(&true)
    }

    /// Notes that the code of `from` leads to `to`. `false` if that is no successor.
    fn leads(&mut self, from: Block, to: Block) -> bool {
        let entry = self.successor_of[to.index()].as_mut().filter(|entry| entry.0 == from);
        entry.map(|entry| entry.1 = true).is_some()
    }

    fn explains_successors(&mut self, function: &Function, block: Block, next: Option<Block>) -> bool {
        let tail = &function[block].insts[function.first_terminator(block)..];
        let has = |traits| tail.iter().any(|&inst| function.has(inst, traits));
        let is_bundled =
            function[block].insts.last().is_some_and(|&inst| function[inst].flags.contains(InstFlags::BUNDLED));
        let has_asm_goto = function[block].insts.iter().any(|&inst| function[inst].opcode == Opcode::INLINEASM_BR);
        if has(Traits::INDIRECT) || is_bundled || has_asm_goto {
            return true;
        }
        // A block may end without a successor, after a call that does not return, but not after a conditional branch.
        if !has(Traits::BARRIER) && !next.is_some_and(|next| self.leads(block, next)) && has(Traits::BRANCH) {
            return false;
        }
        function
            .successors(block)
            .all(|to| self.successor_of[to.index()] == Some((block, true)) || function[to].is_landing_pad)
    }

    fn instructions(&mut self, function: &Function, block: Block) -> Result<(), Violation> {
        let (mut is_past_phis, mut is_past_terminator) = (false, false);
        for &inst in &function[block].insts {
            if self.is_listed.get_mut(inst.index()).is_none_or(|listed| std::mem::replace(listed, true)) {
                return Err(Violation { kind: Kind::Layout, block: None, inst: None, operand: None });
            }
            let (traits, is_phi) = (function.opcode(inst).traits, function[inst].opcode == Opcode::PHI);
            let may_follow_terminator = traits.intersects(Traits::TERMINATOR | Traits::DEBUG)
                || function[inst].flags.contains(InstFlags::BUNDLED);
            if is_phi && is_past_phis || is_past_terminator && !may_follow_terminator {
                return Err(Violation::at(Kind::Order, block, inst, None));
            }
            is_past_phis |= !is_phi;
            is_past_terminator |= traits.contains(Traits::TERMINATOR);
            for (index, operand) in function.operands(inst).iter().enumerate() {
                self.operand(function, block, inst, operand).map_err(|kind| Violation::at(kind, block, inst, index))?;
            }
            shape(function, inst).map_err(|(kind, operand)| Violation::at(kind, block, inst, operand))?;
        }
        Ok(())
    }

    #[inline]
    fn operand(&mut self, function: &Function, block: Block, inst: Inst, operand: &Operand) -> Result<(), Kind> {
        let exists = match *operand {
            Operand::Reg(operand) => match operand.reg {
                Reg::Virt(_) if function.form == Form::Allocated => return Err(Kind::Form),
                Reg::Virt(reg) => {
                    let class = &function.target[function.vregs.get(reg).ok_or(Kind::Dangling)?.class];
                    return class.shape_of(operand.sub).map(drop).ok_or(Kind::SubRegister);
                }
                _ => return if operand.sub.is_some() { Err(Kind::SubRegister) } else { Ok(()) },
            },
            Operand::Block(to) if self.has_block(to) && function[inst].opcode != Opcode::PHI => {
                let is_branch = function.has(inst, Traits::BRANCH);
                return if self.leads(block, to) || !is_branch { Ok(()) } else { Err(Kind::Successors) };
            }
            Operand::Block(to) => self.has_block(to),
            Operand::Stack(slot) => has_slot(function, slot),
            Operand::Symbol(operand) => match operand.symbol {
                Symbol::Constant(index) => (index as usize) < function.constants.len(),
                Symbol::JumpTable(index) => (index as usize) < function.jump_tables.tables.len(),
                _ => true,
            },
            _ => true,
        };
        if exists { Ok(()) } else { Err(Kind::Dangling) }
    }
}

fn has_slot(function: &Function, slot: Slot) -> bool {
    function.slots.get(slot).is_some_and(|data| !data.is_removed)
}

/// Compares an instruction's operands with its opcode's signature.
#[inline]
fn shape(function: &Function, inst: Inst) -> Result<(), (Kind, Option<usize>)> {
    let (data, operands) = (function.opcode(inst), function.operands(inst));
    let signature = data.signature;
    let Some((explicit, extra)) = operands.split_at_checked(signature.operands.len()) else {
        return Err((Kind::OperandCount, None));
    };
    for (index, (operand, rule)) in explicit.iter().zip(&signature.operands).enumerate() {
        let fits = match operand {
            Operand::Reg(operand) if operand.is_implicit() => return Err((Kind::OperandCount, None)),
            Operand::Reg(operand) => operand.is_def() == (index < signature.defs),
            Operand::Stack(_) => index >= signature.defs,
            // PowerPC's indexed accesses take an offset and a stack object until the frame is laid out.
            Operand::Imm(_) if matches!(operands.get(index + 1), Some(Operand::Stack(_))) => index >= signature.defs,
            _ => index >= signature.defs && rule.kind == OperandKind::Other,
        };
        if !fits {
            return Err((Kind::OperandKind, Some(index)));
        }
    }
    let is_explicit = |operand: &Operand| operand.reg().is_some_and(|reg| !reg.is_implicit() && reg.reg != Reg::None);
    if !data.traits.contains(Traits::VARIADIC) && extra.iter().any(is_explicit) {
        return Err((Kind::OperandCount, None));
    }
    let has =
        |reg, is_def| extra.iter().filter_map(Operand::reg).any(|op| op.reg == Reg::Phys(reg) && op.is_def() == is_def);
    // Older versions of LLVM do not yet say that floating-point instructions read the control register.
    let may_lack_uses = function.header.omits_form && data.model.is_none();
    let is_complete = signature.implicit_defs.iter().all(|&reg| has(reg, true))
        && (may_lack_uses || signature.implicit_uses.iter().all(|&reg| has(reg, false)));
    if !is_complete && !data.traits.contains(Traits::CALL) {
        return Err((Kind::MissingImplicit, None));
    }
    if function
        .memory(inst)
        .iter()
        .any(|access| matches!(access.pointee, Pointee::Stack(slot) if !has_slot(function, slot)))
    {
        return Err((Kind::Dangling, None));
    }
    let is_pairs = |is_second: fn(&Operand) -> bool| {
        operands.len() % 2 == 1 && operands[1..].chunks(2).all(|pair| pair[0].reg().is_some() && is_second(&pair[1]))
    };
    let is_index = |operand: &Operand| matches!(operand, Operand::SubReg(_) | Operand::Imm(_));
    let fits = match function[inst].opcode {
        Opcode::PHI if function.form != Form::Ssa => return Err((Kind::Form, None)),
        Opcode::PHI => is_pairs(|operand| operand.block().is_some()),
        Opcode::REG_SEQUENCE => is_pairs(is_index),
        Opcode::COPY => operands.get(1).and_then(Operand::reg).is_some(),
        Opcode::INSERT_SUBREG | Opcode::SUBREG_TO_REG | Opcode::EXTRACT_SUBREG => explicit.last().is_some_and(is_index),
        _ => true,
    };
    if fits { Ok(()) } else { Err((Kind::OperandKind, None)) }
}
