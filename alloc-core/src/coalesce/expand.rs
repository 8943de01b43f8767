//! Renames the operands of SSA code, and turns what only SSA code may have into copies.
//!
//! A PHI gets a register of its own, which each predecessor writes and the block reads, so that no edge has to be split
//! and PHIs that swap their values need no care.

use spillcheck_mir::cfg::Lists;
use spillcheck_mir::target::OperandKind;
use spillcheck_mir::{
    Block, EntityRef, Function, Inst, Opcode, Operand, Reg, RegFlags, RegOperand, SubReg, Traits, VReg,
};

use super::forward::Forwarder;
use super::unsupported_part;
use crate::PassError;
use crate::numbering::{Numbering, leaves_by_side_exit};

/// A copy that a predecessor makes for a PHI.
#[derive(Clone, Copy)]
struct EdgeCopy {
    inst: Inst,
    to: Block,
}

#[derive(Default)]
pub(super) struct Expander {
    insts: Vec<Inst>,
    edge_copies: Vec<(usize, EdgeCopy)>,
    by_block: Lists<EdgeCopy>,
}

impl Expander {
    pub fn run(&mut self, function: &mut Function, numbering: &Numbering, names: &Forwarder) -> Result<(), PassError> {
        self.edge_copies.clear();
        for place in 0..function.layout.len() {
            let block = function.layout[place];
            self.insts.clear();
            for at in 0..function[block].insts.len() {
                self.expand(function, block, function[block].insts[at], names)?;
            }
            if function[block].is_landing_pad {
                // Nothing may come before the label, to which the unwinder jumps.
                let label = self.insts.iter().position(|&inst| function[inst].opcode == Opcode::EH_LABEL);
                label.into_iter().for_each(|at| self.insts[..=at].rotate_right(1));
            }
            function[block].insts.clone_from(&self.insts);
        }
        self.by_block.fill(function.blocks.len(), self.edge_copies.iter().copied());
        (0..function.layout.len())
            .try_for_each(|place| self.insert_edge_copies(function, numbering, function.layout[place]))
    }

    #[inline]
    fn expand(
        &mut self,
        function: &mut Function,
        block: Block,
        inst: Inst,
        names: &Forwarder,
    ) -> Result<(), PassError> {
        match function[inst].opcode {
            Opcode::PHI => self.expand_phi(function, block, inst, names),
            Opcode::INSERT_SUBREG | Opcode::SUBREG_TO_REG | Opcode::REG_SEQUENCE | Opcode::EXTRACT_SUBREG => {
                self.expand_parts(function, inst, names)
            }
            _ => self.expand_ordinary(function, inst, names),
        }
        .ok_or_else(|| unsupported_part(function, inst))
    }

    #[inline]
    fn expand_ordinary(&mut self, function: &mut Function, inst: Inst, names: &Forwarder) -> Option<()> {
        let rules = &function.opcode(inst).signature.operands;
        let is_asm = matches!(function[inst].opcode, Opcode::INLINEASM | Opcode::INLINEASM_BR);
        for index in 0..function.operands(inst).len() {
            let Operand::Reg(mut operand @ RegOperand { reg: Reg::Virt(vreg), .. }) = function.operands(inst)[index]
            else {
                continue;
            };
            let rule = if is_asm {
                Some(function.operand_rule(inst, index))
            } else {
                rules.get(index).copied().filter(|_| !operand.is_implicit())
            };
            let zero = names.zero_register(vreg).filter(|_| !is_asm && operand.sub.is_none() && !operand.is_def());
            operand = renamed(function, operand, names)?;
            match (rule.map(|rule| (rule.tied_to, rule.kind)), zero) {
                (Some((Some(def), _)), _) => {
                    operand = self.tie(function, *function.operands(inst).get(usize::from(def))?.reg()?, operand)
                }
                (Some((None, OperandKind::Reg(class))), Some(zero)) if function.target[class].contains(zero) => {
                    operand = RegOperand { reg: zero.into(), sub: None, flags: operand.flags };
                }
                _ => {}
            }
            function.operands_mut(inst)[index] = Operand::Reg(operand);
        }
        self.insts.push(inst);
        Some(())
    }

    /// Copies a tied input to the register of its def, and returns what the input becomes.
    fn tie(&mut self, function: &mut Function, def: RegOperand, input: RegOperand) -> RegOperand {
        if input.reads() && (def.reg, def.sub) != (input.reg, input.sub) {
            self.insts.push(new_copy(
                function,
                RegOperand { flags: def.flags & (RegFlags::DEF | RegFlags::UNDEF), ..def },
                Some(input),
            ));
        }
        RegOperand { flags: input.flags, ..def }
    }

    fn expand_phi(&mut self, function: &mut Function, block: Block, phi: Inst, names: &Forwarder) -> Option<()> {
        let def = *function.operands(phi).first()?.reg()?;
        let carrier = function.new_vreg(function[def.reg.virt()?].class);
        let whole = |flags| RegOperand { reg: carrier.into(), sub: None, flags };
        for index in (1..function.operands(phi).len()).step_by(2) {
            let (input, from) =
                (*function.operands(phi)[index].reg()?, function.operands(phi).get(index + 1)?.block()?);
            let source = if names.is_undefined(input) { None } else { Some(renamed(function, input, names)?) };
            let inst = new_copy(function, whole(RegFlags::DEF), source);
            function[inst].line = function[phi].line;
            self.edge_copies.push((from.index(), EdgeCopy { inst, to: block }));
        }
        let def = renamed(function, def, names)?;
        self.insts.push(new_copy(function, def, Some(whole(RegFlags::empty()))));
        Some(())
    }

    fn expand_parts(&mut self, function: &mut Function, inst: Inst, names: &Forwarder) -> Option<()> {
        let def = *function.operands(inst).first()?.reg()?;
        let first = self.insts.len();
        if let (Opcode::EXTRACT_SUBREG, &[_, Operand::Reg(whole), Operand::SubReg(sub)]) =
            (function[inst].opcode, function.operands(inst))
        {
            let source = renamed(function, part_of(function, whole, Some(sub))?, names)?;
            let def = renamed(function, def, names)?;
            self.insts.push(new_copy(function, def, Some(source)));
            return Some(());
        }
        // The index of each part follows it. The base of an insertion has none.
        for index in 1..function.operands(inst).len() {
            let Operand::Reg(source) = function.operands(inst)[index] else { continue };
            let sub =
                if let Some(&Operand::SubReg(sub)) = function.operands(inst).get(index + 1) { Some(sub) } else { None };
            if source.reg == def.reg && self.insts.len() > first {
                // Outside SSA form, an earlier part would overwrite it.
                return None;
            }
            if !names.is_undefined(source) {
                let mut part = renamed(function, part_of(function, def, sub)?, names)?;
                let is_all_of_def = def.sub.is_none() || !def.reads();
                part.flags.set(RegFlags::UNDEF, part.sub.is_some() && is_all_of_def && self.insts.len() == first);
                let source = renamed(function, source, names)?;
                self.insts.push(new_copy(function, part, Some(source)));
            }
        }
        if self.insts.len() == first {
            let def = renamed(function, def, names)?;
            self.insts.push(new_copy(function, def, None));
        }
        Some(())
    }

    fn insert_edge_copies(
        &self,
        function: &mut Function,
        numbering: &Numbering,
        block: Block,
    ) -> Result<(), PassError> {
        let copies = self.by_block.get(block.index());
        if copies.is_empty() {
            return Ok(());
        }
        let exit = numbering.side_exit(function, block);
        let exit_inst = exit.map(|exit| function[block].insts[exit]);
        let is_early = |function: &Function, copy: &EdgeCopy| {
            exit_inst.is_some_and(|exit| leaves_by_side_exit(function, exit, copy.to))
        };
        let places = [Some((false, function.first_terminator(block))), exit.map(|exit| (true, exit))];
        let mut insts = std::mem::take(&mut function[block].insts);
        for (early, place) in places.into_iter().flatten() {
            let chosen = copies.iter().filter(|copy| is_early(function, copy) == early).map(|copy| copy.inst);
            let later = &insts[place..];
            if let Some(copy) =
                chosen.clone().find(|&copy| later.iter().any(|&inst| writes_source_of(function, inst, copy)))
            {
                let construct = "a PHI input that is defined by the instruction which leaves its block".to_owned();
                return Err(PassError::Unsupported { construct, inst: Some(copy) });
            }
            let count = insts.len();
            insts.extend(chosen);
            insts[place..].rotate_left(count - place);
        }
        function[block].insts = insts;
        Ok(())
    }
}

fn writes_source_of(function: &Function, inst: Inst, copy: Inst) -> bool {
    let source: Option<VReg> = function.registers(copy).nth(1).and_then(|source| source.reg.virt());
    !function.has(inst, Traits::DEBUG)
        && source.is_some_and(|source| {
            function.registers(inst).any(|operand| operand.is_def() && operand.reg == source.into())
        })
}

fn part_of(function: &Function, operand: RegOperand, sub: Option<SubReg>) -> Option<RegOperand> {
    Some(match operand.reg {
        Reg::Virt(vreg) => {
            RegOperand { sub: function.target.compose(function[vreg].class, operand.sub, sub)?, ..operand }
        }
        Reg::Phys(reg) => RegOperand { reg: function.target.part(reg, sub)?.into(), ..operand },
        Reg::None => operand,
    })
}

/// An operand under its new name, and without the marks that may no longer be true.
#[inline]
fn renamed(function: &Function, operand: RegOperand, names: &Forwarder) -> Option<RegOperand> {
    let Reg::Virt(vreg) = operand.reg else { return Some(operand) };
    let (whole, sub) = names.resolve(function, vreg, operand.sub)?;
    let mut flags = operand.flags - (RegFlags::KILLED | RegFlags::DEAD);
    if operand.is_def() && sub.is_some() && operand.sub.is_none() {
        flags |= RegFlags::UNDEF;
    }
    Some(RegOperand { reg: whole.into(), sub, flags })
}

fn new_copy(function: &mut Function, def: RegOperand, source: Option<RegOperand>) -> Inst {
    let Some(source) = source else { return function.new_inst(Opcode::IMPLICIT_DEF, &[Operand::Reg(def)], &[]) };
    let source = RegOperand { flags: source.flags - RegFlags::IMPLICIT, ..source };
    function.new_inst(Opcode::COPY, &[Operand::Reg(def), Operand::Reg(source)], &[])
}
