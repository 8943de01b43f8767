//! One number for each pressure set.

use std::ops::{Add, AddAssign, Index, IndexMut, Neg, Sub, SubAssign};

/// The most sets that one function has. Real code needs at most five.
pub const MAX_SETS: usize = 8;

/// A count of register units in each set. Entries beyond a function's sets are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure([i32; MAX_SETS]);

impl Pressure {
    pub const ZERO: Self = Pressure([0; MAX_SETS]);
    /// The peak of no points at all, which can still be added to without overflow.
    pub const LOWEST: Self = Pressure([i32::MIN / 2; MAX_SETS]);

    #[inline]
    pub fn from_fn(entry: impl FnMut(usize) -> i32) -> Self {
        Pressure(std::array::from_fn(entry))
    }

    #[inline]
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self::from_fn(|set| self[set].max(other[set]))
    }

    #[inline]
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self::from_fn(|set| self[set].min(other[set]))
    }

    /// Whether it is higher than `other` in any set.
    #[inline]
    pub fn exceeds(self, other: Self) -> bool {
        self.max(other) != other
    }

    /// Whether some set has a positive count in both.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.min(other).exceeds(Self::ZERO)
    }

    /// The sum of the products, set by set.
    #[inline]
    pub fn dot(self, other: Self) -> i32 {
        (0..MAX_SETS).map(|set| self[set] * other[set]).sum()
    }
}

impl Index<usize> for Pressure {
    type Output = i32;
    #[inline]
    fn index(&self, set: usize) -> &i32 {
        &self.0[set]
    }
}

impl IndexMut<usize> for Pressure {
    #[inline]
    fn index_mut(&mut self, set: usize) -> &mut i32 {
        &mut self.0[set]
    }
}

impl Add for Pressure {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self::from_fn(|set| self[set] + other[set])
    }
}

impl Sub for Pressure {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self::from_fn(|set| self[set] - other[set])
    }
}

impl Neg for Pressure {
    type Output = Self;
    #[inline]
    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl AddAssign for Pressure {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Pressure {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
