//! Families that add, multiply, divide, shift and combine bits.

use super::family::Options;
use super::lowering::{Lowering, Output};
use super::{addresses, conditions};
use crate::Cell;
use crate::lower::Operator::*;
use crate::lower::{Emitted, Unmodelled};

/// The truth table of the carry flag, for `Condition`.
const CARRY_SET: u64 = 0xcccc;

pub(super) fn binary(l: &mut Lowering) -> Emitted {
    let (operator, width) = (l.operator(), l.width());
    let (mut a, mut b) = (l.source(1)?, second_source(l)?);
    if l.has(Options::NOT_SOURCE) {
        b = l.not(b);
    }
    if l.has(Options::SWAP) {
        (a, b) = (b, a);
    }
    if l.has(Options::NZCV) {
        let (flags, zero) = (Output::Implicit(0, 0), l.int(0));
        match operator {
            Add => l.set(flags, AddFlags, width, [a, b, zero])?,
            Sub => {
                let one = l.int(1);
                l.set(flags, SubFlags, width, [a, b, one])?;
            }
            _ => {
                let result = l.op(operator, width, [a, b]);
                l.set(flags, AddFlags, width, [result, zero, zero])?;
            }
        }
    }
    if l.has(Options::NOT) {
        let (result, ones) = (l.op(operator, width, [a, b]), l.word(-1));
        return l.result(Xor, width, [result, ones]);
    }
    l.result(operator, width, [a, b])
}

/// Operand 2, with the shift or extension that the options and operand 3 give it.
#[inline]
fn second_source(l: &mut Lowering) -> Emitted<Cell> {
    let width = l.width();
    // `rotr` is the left rotation by the negated count.
    let rotates = l.operator() == RotateLeft;
    if l.is_symbol(2) {
        let is_plain = !l.has(Options::UPPER) && (!l.has(Options::SHIFTED) || l.imm(3)? == 0);
        return if l.operator() == Add && is_plain { addresses::low_part(l, 2) } else { Err(Unmodelled) };
    }
    if l.is_imm(2) {
        let shift = if l.has(Options::SHIFTED) { l.imm(3)? } else { 16 * i64::from(l.has(Options::UPPER)) };
        let value = l.offset(1, 2)? << (shift & 63);
        return Ok(l.word(if rotates { value.wrapping_neg() & i64::from(width - 1) } else { value }));
    }
    let b = l.source(2)?;
    Ok(if rotates {
        let zero = l.int(0);
        l.op(Sub, width, [zero, b])
    } else if l.has(Options::SHIFTED) {
        let code = l.imm(3)?;
        match (code >> 6, code & 63) {
            (_, 0) => b,
            (0, count) => l.op_imm(ShiftLeft, width, b, count),
            (1, count) => l.op_imm(ShiftRight, width, b, count),
            (2, count) => l.op_imm(ShiftRightSigned, width, b, count),
            (_, count) => l.op_imm(RotateLeft, width, b, i64::from(width) - count),
        }
    } else if l.has(Options::EXTENDED) {
        let code = l.imm(3)?;
        let bits = 8 << (code >> 3 & 3);
        let extended = if bits < width { l.extend(b, bits, code & 32 != 0) } else { b };
        l.shift_left(width, extended, code & 7)
    } else if l.has(Options::COUNT) {
        l.op_imm(And, width, b, i64::from(width) - 1)
    } else if l.has(Options::LONG_COUNT) {
        l.op_imm(And, width, b, 2 * i64::from(width) - 1)
    } else {
        b
    })
}

pub(super) fn unary(l: &mut Lowering) -> Emitted {
    let a = l.source(1)?;
    let a = if l.has(Options::NOT_SOURCE) { l.not(a) } else { a };
    l.result(l.operator(), l.width(), [a])
}

pub(super) fn negate(l: &mut Lowering) -> Emitted {
    let (zero, a) = (l.int(0), l.source(1)?);
    l.result(Sub, l.width(), [zero, a])
}

pub(super) fn constant(l: &mut Lowering) -> Emitted {
    let value = if l.is_symbol(1) && l.has(Options::UPPER) {
        addresses::high_part(l, 1)?
    } else {
        let shift = if l.has(Options::SHIFTED) { l.imm(2)? } else { 16 * i64::from(l.has(Options::UPPER)) };
        let value = if l.operand_count() > 1 { l.imm(1)? << (shift & 63) } else { 0 };
        l.word(if l.has(Options::NOT) { !value } else { value })
    };
    l.result(Move, l.width(), [value])
}

/// `a + b + carry` or `a + !b + carry`, where the carry that is not read is 0 for a sum and 1 for a difference.
pub(super) fn carrying(l: &mut Lowering) -> Emitted {
    let (width, subtracts) = (l.width(), l.operator() == Sub);
    let mut a = l.source(1)?;
    let mut b = if l.operand_count() > 2 { l.value(2)? } else { l.word(-i64::from(l.has(Options::MINUS_ONE))) };
    if l.has(Options::SWAP) {
        (a, b) = (b, a);
    }
    let carry = if l.has(Options::CARRY_IN) { read_carry(l)? } else { l.int(subtracts.into()) };
    if !l.signature().implicit_defs.is_empty() {
        let (flags, operator) = (Output::Implicit(0, 0), if subtracts { SubFlags } else { AddFlags });
        if l.has(Options::NZCV) {
            l.set(flags, operator, width, [a, b, carry])?;
        } else {
            let (all, table) = (l.op(operator, width, [a, b, carry]), l.int(CARRY_SET));
            l.set(flags, Condition, 1, [all, table])?;
        }
    }
    if !l.has(Options::CARRY_IN) {
        return l.result(l.operator(), width, [a, b]);
    }
    let b = if subtracts { l.not(b) } else { b };
    let sum = l.op(Add, width, [a, b]);
    l.result(Add, width, [sum, carry])
}

/// The carry as 0 or 1.
fn read_carry(l: &mut Lowering) -> Emitted<Cell> {
    let flags = l.implicit_use(0, 0)?;
    Ok(if l.has(Options::NZCV) { conditions::holds(l, flags, CARRY_SET) } else { l.op(Move, 1, [flags]) })
}

pub(super) fn multiply_add(l: &mut Lowering) -> Emitted {
    let (operator, width) = (l.operator(), l.width());
    let (mut a, mut b) = (l.source(1)?, l.source(2)?);
    if l.has(Options::WORDS) {
        let is_signed = l.has(Options::SIGNED);
        (a, b) = (l.extend(a, 32, is_signed), l.extend(b, 32, is_signed));
    }
    let c = l.source(3)?;
    if operator == Add && l.as_int(c) == Some(0) {
        return l.result(Mul, width, [a, b]);
    }
    let product = l.op(Mul, width, [a, b]);
    l.result(operator, width, [c, product])
}

pub(super) fn multiply_words(l: &mut Lowering) -> Emitted {
    let (a, b) = (l.source(1)?, l.source(2)?);
    let (a, b) = (l.extend(a, 32, true), l.extend(b, 32, true));
    l.result(Mul, 64, [a, b])
}

pub(super) fn divide(l: &mut Lowering) -> Emitted {
    let (operator, width) = (l.operator(), l.width());
    let (a, b) = (l.source(1)?, l.source(2)?);
    let mut fails = l.op_imm(Equal, width, b, 0);
    if operator == DivSigned {
        let (is_least, is_minus_one) = (l.op_imm(Equal, width, a, 1 << (width - 1)), l.op_imm(Equal, width, b, -1));
        let overflows = l.op(And, 1, [is_least, is_minus_one]);
        fails = l.op(Or, 1, [fails, overflows]);
    }
    let b = undefined_if(l, fails, b);
    if l.has(Options::REMAINDER) {
        let quotient = l.op(operator, width, [a, b]);
        let product = l.op(Mul, width, [quotient, b]);
        return l.result(Sub, width, [a, product]);
    }
    l.result(operator, width, [a, b])
}

pub(super) fn undefined_if(l: &mut Lowering, condition: Cell, value: Cell) -> Cell {
    let undefined = l.undefined();
    l.op(Select, l.width(), [undefined, value, condition])
}

pub(super) fn shift_with_carry(l: &mut Lowering) -> Emitted {
    let (width, a) = (l.width(), l.source(1)?);
    let a = if width < 64 { l.extend(a, width, true) } else { a };
    let (count, lost) = if l.is_imm(2) {
        let count = l.imm(2)? & 63;
        (l.word(count), l.int(!(u64::MAX << count)))
    } else {
        let (count, ones) = (l.source(2)?, l.int(u64::MAX));
        let count = l.op_imm(And, 64, count, 2 * i64::from(width) - 1);
        let kept = l.op(ShiftLeft, 64, [ones, count]);
        (count, l.op(Xor, 64, [kept, ones]))
    };
    let lost = l.op(And, 64, [a, lost]);
    let (loses_ones, is_negative) = (l.op_imm(NotEqual, 64, lost, 0), l.op_imm(LessSigned, 64, a, 0));
    l.set(Output::Implicit(0, 0), And, 1, [loses_ones, is_negative])?;
    l.result(ShiftRightSigned, 64, [a, count])
}
