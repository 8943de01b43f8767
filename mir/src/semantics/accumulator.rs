//! Families for registers of several lanes: MIPS's `hi` and `lo`, its pairs of floating-point registers, and copies.
//!
//! The pseudo-instructions name the accumulator as an operand. The real ones have `hi` and `lo` as implicit operands.

use super::arithmetic::undefined_if;
use super::family::Options;
use super::lowering::{Lowering, Output};
use crate::Cell;
use crate::lower::Emitted;
use crate::lower::Operator::*;

/// The low and the high half of the result, and the two sources.
fn operands(l: &mut Lowering) -> Emitted<([Output; 2], [Cell; 2])> {
    let first = l.signature().defs;
    let sources = [l.source(first)?, l.source(first + 1)?];
    let halves = if first == 0 {
        [Output::Implicit(1, 0), Output::Implicit(0, 0)]
    } else {
        [Output::Operand(0, 0), Output::Operand(0, 1)]
    };
    Ok((halves, sources))
}

pub(super) fn multiply(l: &mut Lowering) -> Emitted {
    let (([low, high], [a, b]), is_signed) = (operands(l)?, l.has(Options::SIGNED));
    if l.operator() == Move {
        l.set(low, Mul, 32, [a, b])?;
        l.set(high, if is_signed { MulHighSigned } else { MulHighUnsigned }, 32, [a, b])?;
        return Ok(());
    }
    let (old_low, old_high) = match l.signature().defs {
        0 => (l.implicit_use(1, 0)?, l.implicit_use(0, 0)?),
        _ => (l.lane(3, 0)?, l.lane(3, 1)?),
    };
    let (old_low, old_high) = (l.extend(old_low, 32, false), l.shift_left(64, old_high, 32));
    let (a, b) = (l.extend(a, 32, is_signed), l.extend(b, 32, is_signed));
    let (old, product) = (l.op(Or, 64, [old_high, old_low]), l.op(Mul, 64, [a, b]));
    let (sum, count) = (l.op(l.operator(), 64, [old, product]), l.int(32));
    l.set(low, Move, 32, [sum])?;
    l.set(high, ShiftRight, 64, [sum, count])
}

pub(super) fn divide(l: &mut Lowering) -> Emitted {
    let (width, ([low, high], [a, b])) = (l.width(), operands(l)?);
    let is_zero = l.op_imm(Equal, width, b, 0);
    let b = undefined_if(l, is_zero, b);
    let quotient = l.op(l.operator(), width, [a, b]);
    let product = l.op(Mul, width, [quotient, b]);
    l.write(low, quotient)?;
    l.set(high, Sub, width, [a, product])
}

pub(super) fn join(l: &mut Lowering) -> Emitted {
    let (halves, sources) = operands(l)?;
    for (half, source) in halves.into_iter().zip(sources) {
        l.set(half, Move, l.width(), [source])?;
    }
    Ok(())
}

pub(super) fn half(l: &mut Lowering) -> Emitted {
    let lane = if l.operand_count() > 2 { l.imm(2)? as usize } else { l.has(Options::UPPER).into() };
    let half = if l.operand_count() > 1 { l.lane(1, lane)? } else { l.implicit_use(0, lane)? };
    l.result(Move, l.width(), [half])
}

pub(super) fn move_lanes(l: &mut Lowering) -> Emitted {
    let width = l.width();
    match (l.signature().defs, l.operand_count()) {
        (0, _) => {
            let (source, dst) = (l.source(0)?, Output::Implicit(0, 0));
            l.set(dst, Move, width, [source])?;
        }
        (_, 1) => {
            let source = l.implicit_use(0, 0)?;
            l.result(Move, width, [source])?;
        }
        _ => {
            for lane in 0..l.lane_count(0)? {
                let (source, dst) = (l.lane(1, lane)?, Output::Operand(0, lane));
                l.set(dst, Move, width, [source])?;
            }
        }
    }
    Ok(())
}
