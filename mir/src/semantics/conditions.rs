//! Families that compare into flags and choose by them.

use super::family::Options;
use super::lowering::{Lowering, Output};
use crate::Cell;
use crate::lower::Operator::*;
use crate::lower::{Emitted, Unmodelled};

/// Whether flags meet the condition with this truth table.
pub(super) fn holds(l: &mut Lowering, flags: Cell, table: u64) -> Cell {
    let table = l.int(table);
    l.op(Condition, 1, [flags, table])
}

/// Whether NZCV meets the AArch64 condition code in an operand.
pub(super) fn flags_meet(l: &mut Lowering, index: usize) -> Emitted<Cell> {
    const N: u16 = 0xff00;
    const Z: u16 = 0xf0f0;
    const C: u16 = 0xcccc;
    const V: u16 = 0xaaaa;
    let (code, flags) = (l.imm(index)?, l.implicit_use(0, 0)?);
    let table = [Z, C, N, V, C & !Z, !(N ^ V), !(N ^ V) & !Z, u16::MAX][code as usize >> 1 & 7];
    // An odd code is the opposite of the even one below it, but for `nv`, which is always true too.
    let table = if code & 1 == 1 && code != 15 { !table } else { table };
    Ok(holds(l, flags, table.into()))
}

pub(super) fn select_on_flags(l: &mut Lowering) -> Emitted {
    let (a, mut b) = (l.source(1)?, l.source(2)?);
    if l.has(Options::NOT_SOURCE | Options::INCREMENT) {
        let zero = l.int(0);
        b = l.op(Sub, l.width(), [zero, b]);
    } else if l.has(Options::NOT_SOURCE) {
        b = l.not(b);
    } else if l.has(Options::INCREMENT) {
        b = l.op_imm(Add, l.width(), b, 1);
    }
    let condition = flags_meet(l, 3)?;
    l.result(Select, l.width(), [a, b, condition])
}

pub(super) fn select_on_bit(l: &mut Lowering) -> Emitted {
    let sources = [l.source(1)?, l.source(2)?, l.source(3)?];
    l.result(Select, l.width(), sources)
}

pub(super) fn move_if(l: &mut Lowering) -> Emitted {
    let tested = l.source(2)?;
    let condition = if l.has(Options::FLAG) { tested } else { l.op_imm(NotEqual, l.pointer_bits(), tested, 0) };
    for lane in 0..l.lane_count(0)? {
        let (dst, new, old) = (Output::Operand(0, lane), l.lane(1, lane)?, l.lane(3, lane)?);
        let (if_set, if_clear) = if l.has(Options::NOT) { (old, new) } else { (new, old) };
        l.set(dst, Select, l.width(), [if_set, if_clear, condition])?;
    }
    Ok(())
}

pub(super) fn compare_if(l: &mut Lowering) -> Emitted {
    let subtracts = l.operator() == Sub;
    let sources = [l.source(0)?, l.value(1)?, l.int(subtracts.into())];
    let compared = l.op(if subtracts { SubFlags } else { AddFlags }, l.width(), sources);
    let (otherwise, condition, flags) = (l.value(2)?, flags_meet(l, 3)?, Output::Implicit(0, 0));
    l.set(flags, Select, 4, [compared, otherwise, condition])
}

pub(super) fn compare_into_field(l: &mut Lowering) -> Emitted {
    let sources = [l.source(1)?, l.value(2)?];
    set_field(l, |lane| Output::Operand(0, lane), l.width(), l.has(Options::SIGNED), sources)
}

/// The fourth bit of a field copies the summary overflow flag, which no compiled code sets.
pub(super) fn set_field(
    l: &mut Lowering,
    bit: impl Fn(usize) -> Output,
    width: u8,
    is_signed: bool,
    [a, b]: [Cell; 2],
) -> Emitted {
    let (less, zero) = (if is_signed { LessSigned } else { LessUnsigned }, l.int(0));
    l.set(bit(0), less, width, [a, b])?;
    l.set(bit(1), less, width, [b, a])?;
    l.set(bit(2), Equal, width, [a, b])?;
    l.write(bit(3), zero)
}

/// The bits of the other fields are undefined.
pub(super) fn read_field(l: &mut Lowering) -> Emitted {
    let name = l.target()[l.physical(1).ok_or(Unmodelled)?].name;
    let number = name.strip_prefix("cr").and_then(|number| number.parse::<u8>().ok()).ok_or(Unmodelled)?;
    let mut word = l.undefined();
    for lane in 0..4 {
        let position = 31 - 4 * i64::from(number & 7) - lane as i64;
        let bit = l.lane(1, lane)?;
        let (bit, mask) = (l.shift_left(64, bit, position), l.int(1 << position));
        word = l.op(Merge, 64, [bit, word, mask]);
    }
    l.result(Move, 64, [word])
}
