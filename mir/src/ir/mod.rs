//! The facts that a function's IR and frame information state.

use crate::Name;

/// What is known about a function apart from its code.
#[derive(Clone, Debug, Default)]
pub struct FunctionFacts {
    /// The function keeps a frame pointer, so that register is reserved.
    pub has_frame_pointer: bool,
    /// The function realigns its stack and may need a base pointer.
    pub has_base_pointer: bool,
    /// The enabled `target-features`, without the `+`.
    pub features: Vec<Name>,
}
