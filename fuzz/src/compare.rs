//! What a subject did to a function, as far as the two texts show it.

use cranelift_entity::SecondaryMap;
use spillcheck_mir::{Block, Function, Inst, Operand, Reg, SlotKind, VReg};

/// Whether the code is the same but for the numbers of registers and blocks, and for `killed` and `dead`.
pub(crate) fn is_same_code(a: &Function, b: &Function) -> bool {
    let sizes_agree = |(&x, &y): (&Block, &Block)| a[x].insts.len() == b[y].insts.len();
    if a.layout.len() != b.layout.len() || !a.layout.iter().zip(&b.layout).all(sizes_agree) {
        return false;
    }
    let mut blocks = SecondaryMap::<Block, Option<Block>>::new();
    a.layout.iter().zip(&b.layout).for_each(|(&x, &y)| blocks[x] = Some(y));
    let mut registers = SecondaryMap::<VReg, Option<VReg>>::new();
    let mut is_same_operand = |x: &Operand, y: &Operand| match (*x, *y) {
        (Operand::Reg(x), Operand::Reg(y)) => match (x.reg, y.reg) {
            (Reg::Virt(from), Reg::Virt(to)) => {
                (x.sub, x.reads()) == (y.sub, y.reads()) && *registers[from].get_or_insert(to) == to
            }
            _ => x.reg == y.reg,
        },
        (Operand::Block(x), Operand::Block(y)) => blocks[x] == Some(y),
        _ => x == y,
    };
    a.code().zip(b.code()).all(|(x, y)| {
        let (left, right) = (a.operands(x), b.operands(y));
        (a[x].opcode, a[x].flags, left.len()) == (b[y].opcode, b[y].flags, right.len())
            && left.iter().zip(right).all(|(x, y)| is_same_operand(x, y))
    })
}

/// How many instructions spill or reload.
pub(crate) fn spill_count(function: &Function) -> u64 {
    let is_spill_slot =
        |operand: &Operand| matches!(*operand, Operand::Stack(slot) if function[slot].kind == SlotKind::Spill);
    let touches_one = |&inst: &Inst| function.operands(inst).iter().any(is_spill_slot);
    if function.slots.is_empty() { 0 } else { function.code().filter(touches_one).count() as u64 }
}
