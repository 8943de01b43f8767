//! Registers as lists of lanes, and the classes and call masks over them.

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::SpillCode;
use crate::{Cell, PhysReg, SubReg};

/// The low `bits` bits of a cell. `$w0` and `$x0` are lanes of one cell; `$q0` has two, and `$cr0` has four.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    pub cell: Cell,
    pub bits: u8,
}

/// The storage behind a register operand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// In the order of LLVM's sub-register offsets.
    pub lanes: SmallVec<[Lane; 2]>,
    /// Cells of a wider register that a write cannot help changing, as a write of `$d0` changes the top of `$q0`.
    pub rest: SmallVec<[Cell; 2]>,
}

#[derive(Clone, Debug)]
pub struct RegData {
    pub name: &'static str,
    pub shape: Shape,
    /// The cells of its lanes, which are its units for interference.
    pub cells: CellSet,
    /// All of its sub-registers, direct or not.
    pub parts: Vec<(SubReg, PhysReg)>,
    /// Reads as zero and ignores writes.
    pub is_zero: bool,
}

impl RegData {
    /// The members of `cells`. Most registers have one, so this is quicker than an operation on the whole set.
    #[inline]
    pub fn each_cell(&self) -> impl Iterator<Item = Cell> {
        self.shape.lanes.iter().map(|lane| lane.cell)
    }

    #[inline]
    pub fn is_partly_in(&self, cells: &CellSet) -> bool {
        self.each_cell().any(|cell| cells.contains(cell))
    }
}

#[derive(Clone, Debug)]
pub struct ClassData {
    pub name: &'static str,
    /// First those of `order`, then the rest.
    pub members: Vec<PhysReg>,
    /// The members that LLVM allocates, in its order, with reserved registers still in it.
    pub order: Vec<PhysReg>,
    pub set: RegSet,
    pub is_allocatable: bool,
    pub spill_bytes: u32,
    pub spill_alignment: u32,
    /// By class index. It includes the class itself.
    pub subclasses: FixedBitSet,
    /// The storage of a virtual register of this class, with its cells numbered from 0.
    pub shape: Shape,
    /// The same for each sub-register index that the class has.
    pub parts: Vec<(SubReg, Shape)>,
    pub spill_code: Option<SpillCode>,
    /// Its values fill less than their registers, as single-precision numbers do on PowerPC. They are modelled as
    /// the low bits.
    pub is_narrower_than_members: bool,
}

impl ClassData {
    #[inline]
    pub fn contains(&self, reg: PhysReg) -> bool {
        self.set.contains(reg)
    }

    #[inline]
    pub fn shape_of(&self, sub: Option<SubReg>) -> Option<&Shape> {
        let Some(sub) = sub else { return Some(&self.shape) };
        self.parts.iter().find(|part| part.0 == sub).map(|part| &part.1)
    }
}

#[derive(Clone, Debug)]
pub struct MaskData {
    pub name: &'static str,
    /// The cells that are undefined after a call with this mask.
    pub clobbered: CellSet,
}

macro_rules! fixed_set {
    ($(#[$doc:meta])* $name:ident of $key:ident in $words:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name([u64; $words]);

        impl $name {
            pub const CAPACITY: usize = 64 * $words;

            #[inline]
            pub fn contains(&self, key: $key) -> bool {
                self.0.get(key.index() / 64).is_some_and(|word| word >> (key.index() % 64) & 1 != 0)
            }

            #[inline]
            pub fn insert(&mut self, key: $key) {
                self.0[key.index() / 64] |= 1 << (key.index() % 64);
            }

            #[inline]
            pub fn remove(&mut self, key: $key) {
                self.0[key.index() / 64] &= !(1 << (key.index() % 64));
            }

            /// Bit `n` of word `w` stands for the member with index `64 * w + n`.
            #[inline]
            pub fn words(&self) -> [u64; $words] {
                self.0
            }

            #[inline]
            pub fn is_empty(&self) -> bool {
                self.0.iter().fold(0, |any, word| any | word) == 0
            }

            #[inline]
            pub fn intersects(&self, other: &Self) -> bool {
                !self.intersection(other).is_empty()
            }

            #[inline]
            #[must_use]
            pub fn intersection(&self, other: &Self) -> Self {
                Self(std::array::from_fn(|at| self.0[at] & other.0[at]))
            }

            #[inline]
            #[must_use]
            pub fn union(&self, other: &Self) -> Self {
                Self(std::array::from_fn(|at| self.0[at] | other.0[at]))
            }

            #[inline]
            #[must_use]
            pub fn without(&self, other: &Self) -> Self {
                Self(std::array::from_fn(|at| self.0[at] & !other.0[at]))
            }

            #[inline]
            pub fn iter(&self) -> impl Iterator<Item = $key> + use<> {
                self.0.into_iter().enumerate().flat_map(|(at, word)| {
                    let remaining = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
                    remaining.take_while(|&word| word != 0).map(move |word| $key::new(64 * at + word.trailing_zeros() as usize))
                })
            }
        }

        impl FromIterator<$key> for $name {
            fn from_iter<I: IntoIterator<Item = $key>>(keys: I) -> Self {
                let mut set = Self::default();
                keys.into_iter().for_each(|key| set.insert(key));
                set
            }
        }
    };
}

fixed_set! {
    /// A set of the cells of physical registers, which is cheap to copy.
    CellSet of Cell in 6
}

fixed_set! {
    /// A set of physical registers.
    RegSet of PhysReg in 16
}
