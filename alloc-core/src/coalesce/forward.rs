//! Finds the copies in SSA code that renaming removes.
//!
//! The result of a copy is its source, or a part of it. A value that is inserted into an undefined register is computed
//! in that register in the first place: `undef %wide.sub_32 = ...`. Every register keeps exactly one def.

use spillcheck_mir::cfg::refill;
use spillcheck_mir::{
    EntityRef, Form, Function, Inst, Opcode, Operand, PhysReg, Reg, RegFlags, RegOperand, SubReg, VReg,
};

use super::classes::{Classes, is_low_part};
use super::copy_operands;
use crate::numbering::Numbering;

#[derive(Clone, Copy, Default)]
struct Facts {
    /// What it has been renamed to.
    alias: Option<(VReg, Option<SubReg>)>,
    def: Option<Opcode>,
    /// Its def writes only this part.
    narrow_def: Option<SubReg>,
    /// It is a copy of this zero register.
    zero: Option<PhysReg>,
}

#[derive(Default)]
pub(super) struct Forwarder {
    facts: Vec<Facts>,
}

impl Forwarder {
    /// Deletes the instructions that it has made needless and counts them. Operands are left to be renamed.
    pub fn run(&mut self, function: &mut Function, numbering: &Numbering, classes: &mut Classes) -> u32 {
        refill(&mut self.facts, function.vregs.len(), Facts::default());
        let mut removed = 0;
        let blocks = if function.form == Form::Ssa { numbering.cfg.reverse_postorder() } else { &[] };
        for &block in blocks {
            let mut insts = std::mem::take(&mut function[block].insts);
            removed += insts.len();
            insts.retain(|&inst| self.forward(function, inst, classes).is_none());
            removed -= insts.len();
            function[block].insts = insts;
        }
        removed as u32
    }

    /// The register and the part that a part of `vreg` has become, unless the target has no name for that part.
    #[inline]
    pub fn resolve(
        &self,
        function: &Function,
        mut vreg: VReg,
        mut sub: Option<SubReg>,
    ) -> Option<(VReg, Option<SubReg>)> {
        while let Some((whole, outer)) = self.facts[vreg.index()].alias {
            (vreg, sub) = (whole, function.target.compose(function[whole].class, outer, sub)?);
        }
        Some((vreg, sub))
    }

    pub fn is_undefined(&self, operand: RegOperand) -> bool {
        let def = operand.reg.virt().and_then(|vreg| self.facts.get(vreg.index())?.def);
        operand.flags.contains(RegFlags::UNDEF) || def == Some(Opcode::IMPLICIT_DEF)
    }

    #[inline]
    pub fn zero_register(&self, vreg: VReg) -> Option<PhysReg> {
        self.facts[vreg.index()].zero
    }

    /// `Some` if the instruction is no longer needed.
    #[inline]
    fn forward(&mut self, function: &mut Function, inst: Inst, classes: &mut Classes) -> Option<()> {
        let opcode = function[inst].opcode;
        let def = function.operands(inst).first()?.reg().filter(|def| def.is_def() && def.sub.is_none())?.reg.virt()?;
        self.facts[def.index()].def = Some(opcode);
        match (opcode, function.operands(inst)) {
            (Opcode::COPY, _) => self.forward_copy(function, def, copy_operands(function, inst)?.1, classes),
            (Opcode::SUBREG_TO_REG, &[_, .., Operand::Reg(part), Operand::SubReg(sub)]) => {
                self.widen(function, (def, sub), part, false, classes)
            }
            (Opcode::INSERT_SUBREG, &[_, Operand::Reg(base), Operand::Reg(part), Operand::SubReg(sub)])
                if self.is_undefined(base) =>
            {
                self.widen(function, (def, sub), part, true, classes)
            }
            _ => None,
        }
    }

    fn forward_copy(
        &mut self,
        function: &mut Function,
        def: VReg,
        source: RegOperand,
        classes: &mut Classes,
    ) -> Option<()> {
        if let Reg::Phys(reg) = source.reg {
            self.facts[def.index()].zero = Some(reg).filter(|&reg| function.target[reg].is_zero);
        }
        let (whole, sub) = self.source(function, source)?;
        self.rename(function, def, (whole, sub), classes)
    }

    fn source(&self, function: &Function, operand: RegOperand) -> Option<(VReg, Option<SubReg>)> {
        self.resolve(function, operand.reg.virt().filter(|_| operand.reads())?, operand.sub)
    }

    fn widen(
        &mut self,
        function: &mut Function,
        (def, sub): (VReg, SubReg),
        part: RegOperand,
        is_rest_free: bool,
        classes: &mut Classes,
    ) -> Option<()> {
        if !is_low_part(function.target, function[def].class, sub) {
            return None;
        }
        let (source, source_sub) = self.source(function, part)?;
        let Facts { def: source_def, narrow_def, .. } = self.facts[source.index()];
        if source_sub == Some(sub) && (is_rest_free || narrow_def == Some(sub)) {
            return self.rename(function, def, (source, None), classes);
        }
        let builds_parts =
            matches!(source_def, None | Some(Opcode::INSERT_SUBREG | Opcode::SUBREG_TO_REG | Opcode::REG_SEQUENCE));
        if source_sub.is_some() || builds_parts {
            return None;
        }
        self.rename(function, source, (def, Some(sub)), classes)?;
        self.facts[def.index()].narrow_def = Some(sub);
        Some(())
    }

    fn rename(
        &mut self,
        function: &mut Function,
        vreg: VReg,
        (whole, sub): (VReg, Option<SubReg>),
        classes: &mut Classes,
    ) -> Option<()> {
        if vreg == whole {
            return None;
        }
        function[whole].class = classes.merge(function.target, function[whole].class, sub, function[vreg].class)?;
        self.facts[vreg.index()].alias = Some((whole, sub));
        Some(())
    }
}
