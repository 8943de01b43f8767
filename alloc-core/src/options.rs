//! The switches of all passes.

/// How the passes behave. The default turns every optimization on.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The most instructions that may be emitted to recompute one value. 0 turns rematerialization off, and 1 leaves
    /// what LLVM does.
    pub remat_depth: u8,
    /// Whether the pieces of a split range, and copies of a value, can be recomputed from the original definition.
    pub remat_after_split: bool,
    /// Whether spills are merged and moved to colder places after allocation.
    pub hoist_spills: bool,
    /// Use at most this many registers of each class, which makes small functions spill. The limit gives way where
    /// one instruction needs more.
    pub register_limit: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Options { remat_depth: 6, remat_after_split: true, hoist_spills: true, register_limit: None }
    }
}
