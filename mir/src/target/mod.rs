//! What is known about a machine: registers, classes, call masks and opcodes, all read from the tables in
//! `mir/tables`. Nothing outside this crate matches on an architecture.

mod builtin;
mod conventions;
mod file;
mod lanes;
mod llvm_facts;
mod opcodes;
mod registers;

use std::fmt;
use std::ops::Index;

use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashMap;

pub use builtin::{Arch, UnsupportedTarget};
pub use conventions::{Conventions, NarrowWrite, Reserved, SpillCode};
pub use file::TargetFileError;
pub use opcodes::{OpcodeData, OperandKind, OperandRule, Signature, Traits};
pub use registers::{CellSet, ClassData, Lane, MaskData, RegData, RegSet, Shape};

use crate::{Cell, Class, Mask, Opcode, PhysReg, SubReg};

/// A mistake in a row of a target's tables.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TableError(pub String);

#[derive(Clone)]
pub struct Target {
    pub arch: Arch,
    /// The triple that generated files name.
    pub triple: &'static str,
    /// The CPU that a target file names.
    pub cpu: Option<&'static str>,
    /// Whether it comes from a target file, whose author vouches for code with any triple or CPU.
    pub is_described: bool,
    pub is_big_endian: bool,
    pub pointer_bits: u8,
    pub opcodes: PrimaryMap<Opcode, OpcodeData>,
    pub registers: PrimaryMap<PhysReg, RegData>,
    pub classes: PrimaryMap<Class, ClassData>,
    pub sub_registers: PrimaryMap<SubReg, &'static str>,
    pub masks: PrimaryMap<Mask, MaskData>,
    pub conventions: Conventions,
    /// For each cell, the smallest register that has all of it.
    cells: PrimaryMap<Cell, PhysReg>,
    names: Names,
}

#[derive(Clone, Default)]
struct Names {
    opcodes: FxHashMap<&'static str, Opcode>,
    registers: FxHashMap<&'static str, PhysReg>,
    classes: FxHashMap<&'static str, Class>,
    sub_registers: FxHashMap<&'static str, SubReg>,
    masks: FxHashMap<&'static str, Mask>,
}

impl Target {
    pub fn opcode(&self, name: &str) -> Option<Opcode> {
        self.names.opcodes.get(name).copied()
    }

    /// A register by its name in MIR, without the `$`.
    pub fn register(&self, name: &str) -> Option<PhysReg> {
        self.names.registers.get(name).copied()
    }

    pub fn class(&self, name: &str) -> Option<Class> {
        self.names.classes.get(name).copied()
    }

    pub fn sub_register(&self, name: &str) -> Option<SubReg> {
        self.names.sub_registers.get(name).copied()
    }

    pub fn mask(&self, name: &str) -> Option<Mask> {
        self.names.masks.get(name).copied()
    }

    /// How many cells the physical registers have between them.
    #[inline]
    pub fn cell_count(&self) -> usize {
        self.cells.len()
    }

    pub fn cell_register(&self, cell: Cell) -> PhysReg {
        self.cells[cell]
    }

    /// The part `sub` of a register, or the register itself for `None`.
    #[inline]
    pub fn part(&self, reg: PhysReg, sub: Option<SubReg>) -> Option<PhysReg> {
        let Some(sub) = sub else { return Some(reg) };
        self[reg].parts.iter().find(|part| part.0 == sub).map(|part| part.1)
    }

    #[inline]
    pub fn overlap(&self, a: PhysReg, b: PhysReg) -> bool {
        self[a].cells.intersects(&self[b].cells)
    }

    /// The index of part `inner` of part `outer` of a register of this class.
    pub fn compose(&self, class: Class, outer: Option<SubReg>, inner: Option<SubReg>) -> Option<Option<SubReg>> {
        if outer.is_none() || inner.is_none() {
            return Some(outer.or(inner));
        }
        let whole = *self[class].members.first()?;
        let part = self.part(self.part(whole, outer)?, inner)?;
        self[whole].parts.iter().find(|candidate| candidate.1 == part).map(|found| Some(found.0))
    }

    #[inline]
    pub fn is_subclass(&self, inner: Class, outer: Class) -> bool {
        self[outer].subclasses.contains(inner.index())
    }

    /// The largest class that lies within both.
    #[inline]
    pub fn common_subclass(&self, a: Class, b: Class) -> Option<Class> {
        if a == b {
            return Some(a);
        }
        // LLVM numbers classes so that a larger one comes before its subclasses.
        self[a].subclasses.intersection(&self[b].subclasses).next().map(Class::new)
    }

    /// The largest subclass of `whole` whose members all have their part `sub` in `part`.
    pub fn class_with_part(&self, whole: Class, sub: SubReg, part: Class) -> Option<Class> {
        let fits = |&reg: &PhysReg| self.part(reg, Some(sub)).is_some_and(|reg| self[part].contains(reg));
        self[whole].subclasses.ones().map(Class::new).find(|&class| self[class].members.iter().all(fits))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.triple)
    }
}

macro_rules! index_by {
    ($($field:ident[$key:ty] -> $value:ty;)*) => {$(
        impl Index<$key> for Target {
            type Output = $value;
            #[inline]
            fn index(&self, key: $key) -> &$value {
                &self.$field[key]
            }
        }
    )*};
}

index_by! {
    opcodes[Opcode] -> OpcodeData;
    registers[PhysReg] -> RegData;
    classes[Class] -> ClassData;
    sub_registers[SubReg] -> &'static str;
    masks[Mask] -> MaskData;
}
