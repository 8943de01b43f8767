//! The built-in targets, by triple.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    Mips,
    AArch64,
    Ppc64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("target `{0}` is not supported; spillcheck knows MIPS32r2 (o32), AArch64 and PowerPC64 (ELF)")]
pub struct UnsupportedTarget(pub String);
