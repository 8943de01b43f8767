//! What the modelled opcodes mean.

use crate::lower::{Emitter, Unmodelled};
use crate::target::{TableError, Target};

/// The meaning of one opcode: a row of `mir/tables/*.opcodes`.
#[derive(Clone, Debug)]
pub struct Model {
    pub role: Role,
    /// The values that each explicit operand may have as an immediate, by operand index. `None` for an operand that
    /// is a register, a block or a symbol.
    pub immediates: Vec<Option<Immediates>>,
}

/// What an opcode is for, so that code which builds instructions need not know its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Writes registers or flags from registers, flags and immediates.
    Compute,
    /// Builds the address of a symbol, or a part of one.
    Address,
    Load,
    Store,
    /// Goes to its block operand or falls through.
    Branch,
    Jump,
    IndirectJump,
    /// Traps on a condition.
    Trap,
    /// Has no effect on values, such as the markers around a call.
    Marker,
}

/// The values that an immediate operand may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Immediates {
    /// `min`, `min + step`, ..., `max`.
    Range {
        min: i64,
        max: i64,
        step: i64,
    },
    List(Vec<i64>),
}

impl Model {
    pub(crate) fn lower(&self, _emitter: &mut Emitter) -> Result<(), Unmodelled> {
        Err(Unmodelled)
    }
}

/// Gives opcodes their models, latencies and corrected traits.
pub(crate) fn load(_target: &mut Target, _table: &'static str) -> Result<(), TableError> {
    Ok(())
}
