//! Generates, checks and minimizes LLVM MIR test cases.
