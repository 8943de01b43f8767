//! Arguments for generated functions: two pointers, a pointer that may be null, and then data.

use std::ops::Range;

use spillcheck_interp::{DATA, Input};
use spillcheck_mir::Target;
use spillcheck_mir::lower::low_bits;

use super::Choices;
use super::memory::ALIGNMENT;

pub(super) const POINTER_ARGUMENTS: Range<usize> = 0..2;
pub(super) const NULLABLE_ARGUMENT: usize = 2;
pub(super) const DATA_ARGUMENTS: Range<usize> = 3..8;

/// Pointers start this far into the mapped region, since a function moves them both ways.
const MARGIN: u64 = 1 << 20;

const BOUNDARIES: [u64; 12] =
    [0, 1, 2, 0x7f, 0x80, 0xffff, 0x7fff_ffff, 0x8000_0000, 0xffff_ffff, i64::MAX as u64, 1 << 63, u64::MAX];

/// One of a series of inputs on which every generated function is well-defined.
///
/// Any four in a row have pointers that are apart, equal and overlapping, a valid and a null third pointer, and
/// integers that are random, small and on boundaries.
pub fn input(target: &Target, seed: u64, index: u64) -> Input {
    let mut input = Input::default();
    fill_input(&mut input, target, seed, index);
    input
}

pub(crate) fn fill_input(input: &mut Input, target: &Target, seed: u64, index: u64) {
    let mut choices = Choices::from_seed(seed ^ index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    input.seed = choices.word() >> 32;
    input.registers.clear();
    let first = DATA + MARGIN;
    let distance = [1 << 14, 0, ALIGNMENT as u64, 0][(index % 4) as usize];
    for (position, &register) in target.conventions.arguments.iter().enumerate().take(DATA_ARGUMENTS.end) {
        let value = match (position, index % 4) {
            (NULLABLE_ARGUMENT, 1 | 2) => 0,
            _ if position < DATA_ARGUMENTS.start => first + distance * position as u64,
            (_, 0 | 1) => choices.word(),
            (_, 2) => choices.among(BOUNDARIES),
            _ => choices.below(4) as u64,
        };
        input.registers.push((register, value & low_bits(target.pointer_bits)));
    }
}
