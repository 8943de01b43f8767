//! LLVM MIR functions, their text, and the targets that give them meaning.

pub mod cfg;
pub mod check;
mod function;
mod ids;
pub mod ir;
pub mod lower;
pub mod materialize;
mod module;
mod name;
mod operand;
mod rules;
pub mod semantics;
pub mod target;
pub mod text;

pub use cranelift_entity::EntityRef;
pub use function::*;
pub use ids::*;
pub use module::{Module, Unread};
pub use name::Name;
pub use operand::*;
pub use target::{Target, Traits};
