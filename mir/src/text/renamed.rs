//! The names that other versions of LLVM give to what the tables have under the names of LLVM 22.

use crate::{Class, Function, Opcode, Operand, Reg, Target};

/// TableGen names the classes that it infers after those that they are made of, and versions infer different ones.
pub(super) fn class(target: &Target, name: &str) -> Option<Class> {
    let mut parts = name.split("_and_").map(|part| target.class(part));
    let first = parts.next()??;
    parts.try_fold(first, |common, part| target.common_subclass(common, part?))
}

/// The opcode that an instruction with this result has today, if its name has since gone to another.
pub(super) fn opcode(function: &Function, spelled: Opcode, result: Option<&Operand>) -> Option<Opcode> {
    let target = function.target;
    // Up to LLVM 18 there was only the 64-bit instruction.
    let (wide, class) =
        (target[spelled].name == "ADDItocL").then(|| target.opcode("ADDItocL8").zip(target.class("g8rc")))??;
    let is_wide = match result?.reg()?.reg {
        Reg::Virt(reg) => target.is_subclass(function[reg].class, class),
        Reg::Phys(reg) => target[class].contains(reg),
        Reg::None => false,
    };
    is_wide.then_some(wide)
}
