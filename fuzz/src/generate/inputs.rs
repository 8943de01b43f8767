//! Arguments for generated functions: two pointers, a pointer that may be null, and then data.

use std::ops::Range;

pub(super) const POINTER_ARGUMENTS: Range<usize> = 0..2;
pub(super) const NULLABLE_ARGUMENT: usize = 2;
pub(super) const DATA_ARGUMENTS: Range<usize> = 3..8;

pub fn input() {}
