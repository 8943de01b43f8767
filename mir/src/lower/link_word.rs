//! The word of the stack in which PowerPC saves the TOC pointer around an indirect call.
//!
//! Only such calls read it, and no callee changes it, so LLVM hoists the save out of loops, past calls and branches.
//! It is therefore a cell, as a spill slot is, and an input of the calls that name it.

use super::emitter::Emitter;
use super::{Label, Port};
use crate::{Cell, Function, Inst, Operand, Traits};

/// The offset from the stack pointer that a call names as its first two operands.
fn named_by(function: &Function, inst: Inst) -> Option<u64> {
    let [Operand::Imm(offset), Operand::Reg(base), ..] = *function.operands(inst) else { return None };
    let is_in_stack = !base.is_implicit() && base.reg == function.target.conventions.stack_pointer.into();
    (is_in_stack && function.has(inst, Traits::CALL) && !function.has_prologue).then_some(offset as u64)
}

impl Emitter<'_> {
    fn link_offset(&self) -> Option<u64> {
        *self.link_offset.get_or_init(|| self.function.code().find_map(|inst| named_by(self.function, inst)))
    }

    /// The word's cell, if an access is of exactly that word.
    #[inline]
    pub(super) fn as_link_word(&self, bytes: u8, base: Cell, offset: Cell) -> Option<Cell> {
        let is_word = bytes == 8
            && self.read_fixed(self.target().conventions.stack_pointer, 0) == Ok(base)
            && !self.is_isolated
            && self.as_int(offset).is_some_and(|offset| Some(offset) == self.link_offset());
        is_word.then(|| self.program.link_word())
    }

    pub(super) fn add_link_input(&mut self) {
        if named_by(self.function, self.inst).is_some_and(|offset| Some(offset) == self.link_offset()) {
            self.program.ports.push(Port { cell: self.program.link_word(), bits: 64, label: Label::LinkWord });
        }
    }
}
