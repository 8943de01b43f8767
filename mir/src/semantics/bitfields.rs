//! Families that move, count and rearrange bits.
//!
//! Most are a rotation under a mask. They are emitted as plain shifts where that is what they come to, so that the
//! forms in which LLVM can write one shift are all the same operation.

use super::family::Options;
use super::lowering::Lowering;
use crate::Cell;
use crate::lower::Operator::{self, *};
use crate::lower::{Emitted, Unmodelled, low_bits};

/// The simplest operator and count that agree with a left rotation on the bits of `mask`, and the bits that they can
/// leave set.
fn as_shift(width: u8, count: u8, mask: u64) -> (Operator, u8, u64) {
    let (all, wrapped) = (low_bits(width), !(u64::MAX << count));
    if mask & wrapped == 0 {
        (ShiftLeft, count, all & !wrapped)
    } else if mask & !wrapped == 0 {
        (ShiftRight, width - count, wrapped)
    } else {
        (RotateLeft, count, all)
    }
}

/// The result is `a` rotated left by less than the width, where `mask` is set, and `old` or zero elsewhere.
fn rotated_under_mask(l: &mut Lowering, a: Cell, count: u8, mask: u64, old: Option<Cell>) -> Emitted {
    let width = l.width();
    let (operator, count, possible) = as_shift(width, count, mask);
    if old.is_none() && mask == possible {
        let by = l.int(count.into());
        return if count == 0 { l.result(Move, width, [a]) } else { l.result(operator, width, [a, by]) };
    }
    let moved = if count == 0 { a } else { l.op_imm(operator, width, a, count.into()) };
    under_mask(l, width, moved, mask, old)
}

fn under_mask(l: &mut Lowering, width: u8, new: Cell, mask: u64, old: Option<Cell>) -> Emitted {
    // A merge is written with bit 0 of its mask set, so that it stays the same when its sources are commuted.
    let (sources, mask) = match old {
        Some(old) if mask & 1 == 0 => ([old, new], !mask & low_bits(width)),
        Some(old) => ([new, old], mask),
        None => {
            let mask = l.int(mask);
            return l.result(And, width, [new, mask]);
        }
    };
    let mask = l.int(mask);
    l.result(Merge, width, [sources[0], sources[1], mask])
}

/// An immediate that numbers a bit of the width.
fn bit_number(l: &Lowering, index: usize) -> Emitted<u8> {
    u8::try_from(l.imm(index)?).ok().filter(|&bit| bit < l.width()).ok_or(Unmodelled)
}

/// The position and the size in operands 2 and 3.
fn field(l: &Lowering) -> Emitted<(u8, u8)> {
    let position = bit_number(l, 2)?;
    let size = u8::try_from(l.imm(3)?).ok().filter(|size| (1..=l.width() - position).contains(size));
    Ok((position, size.ok_or(Unmodelled)?))
}

pub(super) fn extract(l: &mut Lowering) -> Emitted {
    let ((position, size), a) = (field(l)?, l.source(1)?);
    rotated_under_mask(l, a, (l.width() - position) % l.width(), low_bits(size), None)
}

pub(super) fn insert(l: &mut Lowering) -> Emitted {
    let ((position, size), a, old) = (field(l)?, l.source(1)?, l.source(4)?);
    rotated_under_mask(l, a, position, low_bits(size) << position, Some(old))
}

pub(super) fn insert_halfword(l: &mut Lowering) -> Emitted {
    let (old, shift) = (l.source(1)?, bit_number(l, 3)?);
    let new = l.word(l.imm(2)? << shift);
    under_mask(l, l.width(), new, 0xffff << shift, Some(old))
}

/// Bits `top` down to `rotation` move to the bottom or, if `top` is the lower, bits `top` down to 0 move up.
pub(super) fn bitfield_move(l: &mut Lowering) -> Emitted {
    let width = l.width();
    let old = l.has(Options::MERGE).then(|| l.source(1)).transpose()?;
    let first = 1 + usize::from(old.is_some());
    let (a, rotation, top) = (l.source(first)?, bit_number(l, first + 1)?, bit_number(l, first + 2)?);
    let left = (width - rotation) % width;
    if !l.has(Options::SIGNED) {
        let mask = if top >= rotation { low_bits(top - rotation + 1) } else { low_bits(top + 1) << left };
        return rotated_under_mask(l, a, left, mask, old);
    }
    if rotation == 0 && width == 64 {
        return l.result(SignExtend, top + 1, [a]);
    }
    let extended = if top + 1 < width { l.extend(a, top + 1, true) } else { a };
    if rotation == 0 {
        return l.result(Move, width, [extended]);
    }
    let (operator, count) = if top >= rotation { (ShiftRightSigned, rotation) } else { (ShiftLeft, left) };
    let count = l.int(count.into());
    l.result(operator, width, [extended, count])
}

pub(super) fn funnel_shift(l: &mut Lowering) -> Emitted {
    let (width, high, low, count) = (l.width(), l.source(1)?, l.source(2)?, bit_number(l, 3)?);
    if count == 0 {
        return l.result(Move, width, [low]);
    }
    // Whether both are one register changes with allocation, so a rotation is not told apart.
    let (high, low) =
        (l.shift_left(width, high, (width - count).into()), l.op_imm(ShiftRight, width, low, count.into()));
    l.result(Or, width, [high, low])
}

/// PowerPC numbers bits from the most significant. A mask whose end comes before its beginning wraps around.
pub(super) fn rotate_and_mask(l: &mut Lowering) -> Emitted {
    let width = l.width();
    let old = l.has(Options::MERGE).then(|| l.source(1)).transpose()?;
    let first = 1 + usize::from(old.is_some());
    let (a, bound) = (l.source(first)?, bit_number(l, first + 2)?);
    let count = l.is_imm(first + 1).then(|| bit_number(l, first + 1)).transpose()?;
    let (begin, end) = match width {
        32 => (32 + bound, 32 + bit_number(l, first + 3)?),
        1 | 8 | 16 => return Err(Unmodelled),
        _ if l.has(Options::CLEAR_LEFT) => (bound, 63),
        _ if l.has(Options::CLEAR_RIGHT) => (0, bound),
        _ => (bound, 63 - count.ok_or(Unmodelled)?),
    };
    let (from, to) = (u64::MAX >> begin, u64::MAX << (63 - end));
    let mask = if begin <= end { from & to } else { from | to };

    // A word is rotated as two copies side by side. A wrapped mask keeps the upper copy, and a merge the old upper
    // half.
    let reaches_above = width == 32 && (begin > end || old.is_some());
    if !reaches_above {
        l.keep_upper_half();
    }
    let is_wide = reaches_above && (!l.has(Options::ANY_EXTEND) || l.has(Options::RECORD));
    if let (Some(count), false) = (count, is_wide) {
        return rotated_under_mask(l, a, count, mask & low_bits(width), old);
    }
    let count = l.value(first + 1)?;
    let count = if width == 64 { l.op_imm(And, 64, count, 63) } else { count };
    let mut rotated = l.op(RotateLeft, width, [a, count]);
    if is_wide && begin > end {
        let copy = l.shift_left(64, rotated, 32);
        rotated = l.op(Or, 64, [copy, rotated]);
    }
    let width = if is_wide { 64 } else { width };
    under_mask(l, width, rotated, mask & low_bits(width), old)
}

pub(super) fn sign_extend(l: &mut Lowering) -> Emitted {
    let (width, a) = (l.width(), l.source(1)?);
    let shift = if l.operand_count() > 2 { l.imm(2)? } else { 0 };
    match l.extended_width().unwrap_or(64) {
        64 if shift == 0 => l.result(SignExtend, width, [a]),
        to => {
            let (extended, count) = (l.extend(a, width, true), l.int(shift as u64));
            if shift == 0 { l.result(Move, to, [extended]) } else { l.result(ShiftLeft, to, [extended, count]) }
        }
    }
}

pub(super) fn leading_signs(l: &mut Lowering) -> Emitted {
    let (width, a) = (l.width(), l.source(1)?);
    let signs = l.op_imm(ShiftRightSigned, width, a, i64::from(width) - 1);
    let differences = l.op(Xor, width, [a, signs]);
    let (count, one) = (l.op(LeadingZeros, width, [differences]), l.int(1));
    l.result(Sub, width, [count, one])
}

pub(super) fn trailing_zeros(l: &mut Lowering) -> Emitted {
    let a = l.source(1)?;
    let reversed = l.op(ReverseBits, l.width(), [a]);
    l.result(LeadingZeros, l.width(), [reversed])
}

pub(super) fn per_word(l: &mut Lowering) -> Emitted {
    let (operator, a) = (l.operator(), l.source(1)?);
    let upper = l.op_imm(ShiftRight, 64, a, 32);
    let (upper, lower) = (l.op(operator, 32, [upper]), l.op(operator, 32, [a]));
    let upper = l.shift_left(64, upper, 32);
    l.result(Or, 64, [upper, lower])
}

pub(super) fn swap_byte_pairs(l: &mut Lowering) -> Emitted {
    let (width, a) = (l.width(), l.source(1)?);
    if width == 32 {
        let (reversed, count) = (l.op(ReverseBytes, 32, [a]), l.int(16));
        return l.result(RotateLeft, 32, [reversed, count]);
    }
    let (down, up) = (l.op_imm(ShiftRight, width, a, 8), l.shift_left(width, a, 8));
    under_mask(l, width, down, 0x00ff_00ff_00ff_00ff, Some(up))
}
