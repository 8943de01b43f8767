//! An interpreter for LLVM MIR that tracks undefined bits and compares two runs.
