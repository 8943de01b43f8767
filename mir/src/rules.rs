//! What an instruction demands of each operand. An opcode's row says so, but inline assembly says it in its flags.

use cranelift_entity::EntityRef;

use crate::target::{OperandKind, OperandRule};
use crate::{Class, Function, Inst, Opcode, Operand, RegFlags};

const FREE: OperandRule = OperandRule { kind: OperandKind::Other, tied_to: None, is_early_clobber: false };

/// The immediate that comes before each group of inline assembly's operands (LLVM's `InlineAsm::Flag`).
#[derive(Clone, Copy)]
pub(crate) struct AsmFlag(pub u32);

impl AsmFlag {
    /// `None` for an immediate, an address or a clobber.
    pub fn register_kind(self) -> Option<&'static str> {
        [None, Some("reguse"), Some("regdef"), Some("regdef-ec")].get(self.0 as usize & 7).copied().flatten()
    }

    fn operand_count(self) -> usize {
        (self.0 as usize & 0xffff) >> 3
    }

    fn tied_group(self) -> Option<usize> {
        (self.0 >> 31 == 1).then_some(self.0 as usize >> 16 & 0x7fff)
    }

    pub fn class_id(self) -> Option<u16> {
        let has_class = self.register_kind().is_some() && self.tied_group().is_none();
        ((self.0 >> 16) as u16 & 0x3fff).checked_sub(1).filter(|_| has_class)
    }
}

/// The index and value of each flag. The assembly string and a word of properties come before the first.
pub(crate) fn asm_groups(operands: &[Operand]) -> impl Iterator<Item = (usize, AsmFlag)> {
    let flag_at = |index: usize| Some((index, AsmFlag(operands.get(index)?.imm()? as u32)));
    std::iter::successors(flag_at(2), move |&(index, flag)| flag_at(index + 1 + flag.operand_count()))
}

impl Function {
    #[inline]
    pub fn is_inline_asm(&self, inst: Inst) -> bool {
        matches!(self[inst].opcode, Opcode::INLINEASM | Opcode::INLINEASM_BR)
    }

    /// The class, the tie and the early clobber of an operand, whether the opcode or the operand's own marks say so.
    #[inline]
    pub fn operand_rule(&self, inst: Inst, index: usize) -> OperandRule {
        let Some(operand) = self.operands(inst).get(index) else { return FREE };
        let flags = operand.reg().map_or(RegFlags::empty(), |operand| operand.flags);
        let mut rule = if self.is_inline_asm(inst) {
            self.asm_rule(inst, index).unwrap_or(FREE)
        } else if flags.contains(RegFlags::IMPLICIT) {
            FREE
        } else {
            self.opcode(inst).signature.operands.get(index).copied().unwrap_or(FREE)
        };
        rule.is_early_clobber |= flags.contains(RegFlags::EARLY_CLOBBER);
        rule
    }

    fn asm_rule(&self, inst: Inst, index: usize) -> Option<OperandRule> {
        let operands = self.operands(inst);
        let (start, flag) = asm_groups(operands).find(|(start, flag)| index <= start + flag.operand_count())?;
        let place = index.checked_sub(start + 1)?;
        let kind = flag.register_kind()?;
        let tied = flag.tied_group().and_then(|group| asm_groups(operands).nth(group));
        let class = tied.map_or(flag, |def| def.1).class_id().and_then(|id| self.asm_class(id));
        Some(OperandRule {
            kind: class.map_or(OperandKind::Other, OperandKind::Reg),
            tied_to: tied.and_then(|(def, _)| u8::try_from(def + 1 + place).ok()),
            is_early_clobber: kind == "regdef-ec",
        })
    }

    pub(crate) fn asm_class(&self, id: u16) -> Option<Class> {
        let in_tables = Some(Class::new(id.into())).filter(|&class| self.target.classes.is_valid(class));
        self.header.asm_class(id).or(in_tables)
    }
}
