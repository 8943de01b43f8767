//! What the modelled opcodes mean.
//!
//! Each row of `mir/tables/*.opcodes` names a [`Family`] and gives its parameters. A family is one function that
//! lowers an instruction to the operators of [`crate::lower`], and it is the only statement of that meaning: the
//! executor, the prover and the passes all work from what it emits.
//!
//! ```
//! use spillcheck_mir::{Target, semantics::Role};
//!
//! let mips = Target::for_triple("mips")?;
//! let model = mips[mips.opcode("SLL").unwrap()].model.unwrap();
//! assert_eq!(model.role, Role::Compute);
//! let count = model.immediates[2].as_ref().unwrap();
//! assert!(count.contains(31) && !count.contains(32));
//! # Ok::<(), spillcheck_mir::target::UnsupportedTarget>(())
//! ```

mod accumulator;
mod addresses;
mod arithmetic;
mod bitfields;
mod branches;
mod conditions;
mod family;
mod immediates;
mod lowering;
mod memory;
mod row;
mod trial;

use bitflags::bitflags;

pub use family::Family;
pub use immediates::Immediates;
pub use memory::{Addressing, Offset, Update};
pub(crate) use row::apply_row;
pub(crate) use trial::fits_operands;

use crate::lower::{Emitted, Emitter, Operator};
use crate::target::{Signature, TableError, Target};
use family::Options;
use lowering::Lowering;

/// The meaning of one opcode: a row of `mir/tables/*.opcodes`.
#[derive(Clone, Debug)]
pub struct Model {
    pub family: &'static Family,
    pub role: Role,
    /// The values that each explicit operand may have as an immediate, by operand index. `None` for an operand that
    /// is a register, a block or a symbol.
    pub immediates: Vec<Option<Immediates>>,
    /// Where a load or a store finds its address and its values.
    pub access: Option<Addressing>,
    pub caveats: Caveats,
    signature: &'static Signature,
    operator: Operator,
    /// The bits that it works on.
    width: u8,
    /// The width that it sign-extends its result to.
    extended_width: Option<u8>,
    options: Options,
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

bitflags! {
    /// What code that builds instructions must know. An opcode without caveats gives defined results from defined
    /// operands, and llc compiles it for the default CPU.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Caveats: u8 {
        /// The result is undefined if the last operand is zero, and on PowerPC if the quotient overflows.
        const DIVIDES = 1 << 0;
        /// A result depends on the upper half of a 32-bit register.
        const UPPER_HALF = 1 << 1;
        /// Valid only in some context, as spill code and jump-table look-ups are.
        const SPECIAL = 1 << 2;
        /// Needs a newer CPU than the default, or another register model.
        const EXTENSION = 1 << 3;
    }
}

impl Model {
    /// Whether the hardware converts what this loads or stores, although the model moves the bits as they are.
    #[inline]
    pub(crate) fn converts_single(&self) -> bool {
        self.options.contains(Options::SINGLE)
    }

    #[inline]
    pub(crate) fn lower(&self, emitter: &mut Emitter) -> Emitted {
        (self.family.lower)(&mut Lowering::new(self, emitter))
    }
}

/// Gives opcodes their models, latencies and corrected traits.
pub(crate) fn load(target: &mut Target, table: &'static str) -> Result<(), TableError> {
    for row in table.lines().filter(|row| !row.is_empty() && !row.starts_with('#')) {
        let (name, words) = row.split_once(' ').unwrap_or((row, ""));
        let opcode = target.opcode(name).ok_or_else(|| TableError(format!("`{name}` is not an opcode")))?;
        apply_row(target, opcode, words).map_err(|error| TableError(format!("{name}: {error}")))?;
    }
    Ok(())
}
