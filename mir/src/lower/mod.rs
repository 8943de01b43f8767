//! Lowering: from instructions to a few target-neutral operations on cells.
//!
//! This is the one definition of what a function means. Modelled opcodes are lowered by their family in
//! [`semantics`](crate::semantics); copies, calls, opaque instructions and spill slots are lowered here.

mod blocks;
mod commit;
mod copies;
mod emitter;
mod events;
mod link_word;
mod meaning;
mod operator;
mod program;
mod spill_slots;
mod stack;

pub use blocks::Lowerer;
pub(crate) use emitter::{Emitted, Emitter, Unmodelled};
pub use meaning::{Access, Meaning, ScaledIndex};
pub use operator::{Bits, Operator, low_bits, sign_extend};
pub use program::*;
pub use stack::pair_stack_objects;
