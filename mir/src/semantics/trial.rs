//! Tries a row on a made-up instruction, to find out whether its family fits the opcode's operands.

use super::{Model, Role};
use crate::lower::Meaning;
use crate::target::{OperandKind, Target};
use crate::{Function, Name, Opcode, Operand, Symbol, SymbolOperand};

/// Whether an opcode's model takes the operands of its signature. Families that want a symbol with certain flags or a
/// certain register are beyond a made-up instruction, and pass.
pub(crate) fn fits_operands(target: &'static Target, opcode: Opcode) -> bool {
    target[opcode].model.is_some_and(|model| !can_be_tried(model) || try_row(target, opcode, 0).is_some())
}

fn can_be_tried(model: &Model) -> bool {
    model.role != Role::Address && model.family.name != "read-field"
}

fn try_row(target: &'static Target, opcode: Opcode, entropy: u64) -> Option<Meaning> {
    let (data, mut function) = (&target[opcode], Function::new("trial", target));
    let model = data.model?;
    let mut operands = Vec::new();
    for (index, (rule, immediates)) in data.signature.operands.iter().zip(&model.immediates).enumerate() {
        operands.push(match (rule.kind, immediates) {
            (OperandKind::Reg(class), _) if index < data.signature.defs => Operand::def(function.new_vreg(class)),
            (OperandKind::Reg(class), _) => Operand::read(function.new_vreg(class)),
            (_, Some(immediates)) => Operand::Imm(immediates.pick(entropy.rotate_left(13 * index as u32))),
            _ if matches!(model.role, Role::Branch | Role::Jump) => Operand::Block(function.new_block()),
            _ => Operand::Symbol(SymbolOperand { symbol: Symbol::Global(Name::new("trial")), offset: 0, flags: None }),
        });
    }
    operands.extend(data.implicit_operands());
    let (inst, mut meaning) = (function.new_inst(opcode, &operands, &[]), Meaning::default());
    meaning.read(&function, inst).then_some(meaning)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Traits;
    use crate::lower::Op;

    #[test]
    fn every_row_lowers_and_touches_memory_as_llvm_says() {
        for target in Target::all() {
            let models = target.opcodes.iter().filter_map(|(opcode, data)| Some((opcode, data, data.model?)));
            let mut count = 0;
            for (opcode, data, model) in models.filter(|(.., model)| can_be_tried(model)) {
                for entropy in (0..20u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)) {
                    let meaning =
                        try_row(target, opcode, entropy).unwrap_or_else(|| panic!("{} is refused", data.name));
                    let stores = meaning.ops().iter().any(|op| matches!(op, Op::Store { .. }));
                    let loads = !stores && meaning.ops().iter().any(|op| matches!(op, Op::Load { .. }));
                    assert_eq!(
                        [loads, stores],
                        [Role::Load, Role::Store].map(|role| role == model.role),
                        "{}",
                        data.name
                    );
                }
                let said = data.traits & (Traits::LOAD | Traits::STORE | Traits::BRANCH | Traits::INDIRECT);
                let expected = match model.role {
                    Role::Load => Traits::LOAD,
                    Role::Store => Traits::STORE,
                    Role::Branch | Role::Jump => Traits::BRANCH,
                    Role::IndirectJump => Traits::BRANCH | Traits::INDIRECT,
                    // LLVM pins prefetches and the start of a counted loop by saying that they both load and store.
                    _ if said == Traits::LOAD | Traits::STORE => said,
                    _ => Traits::empty(),
                };
                assert_eq!(said, expected, "{}", data.name);
                count += 1;
            }
            assert!(count > 100);
        }
    }
}
