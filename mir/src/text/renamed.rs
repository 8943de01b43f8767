//! The names that other versions of LLVM give to what the tables have under the names of LLVM 22.

use crate::{Class, Mask, Opcode, PhysReg, Target};

pub(super) fn register(target: &Target, name: &str) -> Option<PhysReg> {
    target.register(&name.to_ascii_lowercase())
}

/// TableGen names the classes that it infers after those that they are made of, and versions infer different ones.
pub(super) fn class(target: &Target, name: &str) -> Option<Class> {
    let mut parts = name.split("_and_").map(|part| target.class(part));
    let first = parts.next()??;
    parts.try_fold(first, |common, part| target.common_subclass(common, part?))
}

pub(super) fn mask(target: &Target, name: &str) -> Option<Mask> {
    target.mask(&name.to_ascii_lowercase())
}

pub(super) fn opcode(_target: &Target, _name: &str) -> Option<Opcode> {
    None
}
