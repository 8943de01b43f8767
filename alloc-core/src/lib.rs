//! Register allocation, code motion and scheduling on LLVM MIR.
