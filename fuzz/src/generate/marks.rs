//! True `killed` and `dead` marks on virtual registers, as instruction selection leaves them.

use spillcheck_mir::{Block, EntityRef, Function, Opcode, RegFlags};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Nowhere,
    /// One def and all its uses are in this block, the def first.
    Within(Block),
    Elsewhere,
}

/// Marks the last use of each register that lives within one block, and each def that has no use.
pub(super) fn add_marks(function: &mut Function) {
    let mut places = vec![Place::Nowhere; function.vregs.len()];
    for &block in &function.layout {
        for &inst in &function[block].insts {
            let is_phi = function[inst].opcode == Opcode::PHI;
            for operand in function.registers(inst) {
                let Some(reg) = operand.reg.virt() else { continue };
                let place = &mut places[reg.index()];
                *place = match *place {
                    Place::Nowhere if operand.is_def() && operand.sub.is_none() => Place::Within(block),
                    Place::Within(home) if home == block && !operand.is_def() && !is_phi => *place,
                    _ => Place::Elsewhere,
                };
            }
        }
    }
    for inst in function.code().collect::<Vec<_>>().into_iter().rev() {
        for operand in function.registers_mut(inst) {
            if let Some(place @ Place::Within(_)) = operand.reg.virt().map(|reg| &mut places[reg.index()]) {
                operand.flags |= if operand.is_def() { RegFlags::DEAD } else { RegFlags::KILLED };
                *place = Place::Elsewhere;
            }
        }
    }
}
