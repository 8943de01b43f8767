//! Reading and printing MIR text.

/// The keys of a function's YAML document that are passed through.
#[derive(Clone, Debug, Default)]
pub struct Header {}
