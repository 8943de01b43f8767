//! Proves or refutes that one LLVM MIR function does what another does.

pub mod prove;
mod smt;
