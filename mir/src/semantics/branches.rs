//! Families that transfer control, trap, or do nothing. The block is always the last explicit operand.

use super::conditions;
use super::family::Options;
use super::lowering::{Lowering, Output};
use crate::Cell;
use crate::lower::Operator::*;
use crate::lower::{Emitted, Unmodelled};

pub(super) fn nothing(_: &mut Lowering) -> Emitted {
    Ok(())
}

pub(super) fn jump(l: &mut Lowering) -> Emitted {
    l.jump()
}

pub(super) fn indirect(l: &mut Lowering) -> Emitted {
    let address = if l.operand_count() > 0 { l.source(0)? } else { l.implicit_use(0, 0)? };
    l.jump_to_address(address);
    Ok(())
}

fn opposite_if(l: &mut Lowering, is_inverted: bool, condition: Cell) -> Cell {
    if is_inverted { l.op_imm(Xor, 1, condition, 1) } else { condition }
}

fn comparison(l: &mut Lowering, a: Cell, b: Cell) -> Cell {
    let holds = l.op(l.operator(), l.width(), if l.has(Options::SWAP) { [b, a] } else { [a, b] });
    opposite_if(l, l.has(Options::NOT), holds)
}

pub(super) fn on_comparison(l: &mut Lowering) -> Emitted {
    let (a, b) = (l.source(0)?, if l.operand_count() > 2 { l.value(1)? } else { l.int(0) });
    let condition = comparison(l, a, b);
    l.branch(condition)
}

pub(super) fn on_bit(l: &mut Lowering) -> Emitted {
    let (a, zero) = (l.source(0)?, l.int(0));
    let bit = l.op_imm(And, l.width(), a, 1 << (l.imm(1)? & 63));
    let condition = comparison(l, bit, zero);
    l.branch(condition)
}

pub(super) fn on_flag(l: &mut Lowering) -> Emitted {
    let flag = l.source(0)?;
    let condition = opposite_if(l, l.has(Options::NOT), flag);
    l.branch(condition)
}

pub(super) fn on_flags(l: &mut Lowering) -> Emitted {
    let condition = conditions::flags_meet(l, 0)?;
    l.branch(condition)
}

pub(super) fn on_field(l: &mut Lowering) -> Emitted {
    let predicate = l.imm(0)?;
    let bit = l.lane(1, usize::try_from(predicate >> 5).map_err(|_| Unmodelled)?)?;
    let condition = opposite_if(l, predicate & 8 == 0, bit);
    l.branch(condition)
}

pub(super) fn on_count(l: &mut Lowering) -> Emitted {
    let (old, zero) = (l.implicit_use(0, 0)?, l.int(0));
    let new = l.op_imm(Sub, l.width(), old, 1);
    l.write(Output::Implicit(0, 0), new)?;
    let condition = comparison(l, new, zero);
    l.branch(condition)
}

pub(super) fn trap(l: &mut Lowering) -> Emitted {
    let (a, b) = (l.source(0)?, l.value(1)?);
    let condition = comparison(l, a, b);
    l.trap_if(condition);
    Ok(())
}
