//! The typed indices of a function and of a target. Each is dense, so side tables are flat arrays.

use cranelift_entity::entity_impl;

macro_rules! indices {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);
        entity_impl!($name, $prefix);
    )*};
}

/// Indices into a target's tables take 16 bits, to keep operands small.
macro_rules! table_indices {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u16);
        impl cranelift_entity::EntityRef for $name {
            #[inline]
            fn new(index: usize) -> Self {
                Self(index as u16)
            }
            #[inline]
            fn index(self) -> usize {
                self.0.into()
            }
        }
    )*};
}

indices! {
    /// A basic block. The index is not its place in the layout, nor its number in a file.
    Block "block";
    /// An instruction, which may or may not be in a block.
    Inst "inst";
    /// A virtual register.
    VReg "vreg";
    /// A stack object, fixed or not.
    Slot "slot";
    /// Up to 64 bits of storage. Physical registers are made of cells, and alias exactly where they share one.
    Cell "cell";
}

table_indices! {
    /// A row of a target's opcode table.
    Opcode;
    /// A physical register.
    PhysReg;
    /// A register class.
    Class;
    /// A sub-register index, such as `sub_32`.
    SubReg;
    /// A named call mask, such as `csr_o32`.
    Mask;
}
