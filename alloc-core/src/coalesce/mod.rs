//! Takes code out of SSA form and removes copies.
//!
//! 1. [`forward`]: while the code is in SSA form, a copy or an insertion into an undefined register is removed by
//!    renaming, which needs no liveness.
//! 2. [`expand`]: PHIs, tied operands and the other sub-register pseudo-instructions become copies.
//! 3. [`join`]: the two sides of each copy become one register, hottest first, unless they are live at once with
//!    different values.

mod classes;
mod expand;
mod forward;
mod join;
mod live_sets;

use spillcheck_mir::{Form, Function, Inst, Opcode, Operand, RegOperand};

use crate::numbering::Numbering;
use crate::{PassError, Stats};

#[derive(Default)]
pub(crate) struct Coalescer {
    classes: classes::Classes,
    forwarder: forward::Forwarder,
    expander: expand::Expander,
    joiner: join::Joiner,
}

impl Coalescer {
    /// The numbering has analysed the function, and that analysis still holds afterwards.
    pub fn run(
        &mut self,
        function: &mut Function,
        numbering: &mut Numbering,
        stats: &mut Stats,
    ) -> Result<(), PassError> {
        self.classes.prepare(function.target);
        if numbering.needs_expansion {
            stats.coalesced += self.forwarder.run(function, numbering, &mut self.classes);
            self.expander.run(function, numbering, &self.forwarder)?;
            function.form = Form::Coalesced;
        }
        numbering.number(function, false);
        stats.coalesced += self.joiner.run(function, numbering, &mut self.classes)?;
        Ok(())
    }
}

/// The two sides of a copy that has no other operands.
#[inline]
pub(crate) fn copy_operands(function: &Function, inst: Inst) -> Option<(RegOperand, RegOperand)> {
    match (function[inst].opcode, function.operands(inst)) {
        (Opcode::COPY, &[Operand::Reg(def), Operand::Reg(source)]) => Some((def, source)),
        _ => None,
    }
}

fn unsupported_part(function: &Function, inst: Inst) -> PassError {
    let what = function.opcode(inst).name;
    PassError::Unsupported { construct: format!("this use of sub-registers in `{what}`"), inst: Some(inst) }
}
