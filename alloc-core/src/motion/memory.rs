//! Whether two instructions can touch the same bytes.

use cranelift_entity::SecondaryMap;
use spillcheck_mir::lower::{Access, Meaning};
use spillcheck_mir::{Function, Inst, Operand, Slot, VReg};

use super::Behavior;

/// Which runs of two instructions are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    /// Any two between which no register that both use is written.
    Any,
    /// Those of one run of their block. The flag says that their base register is not written between them.
    InBlock { has_same_base: bool },
}

/// The bytes that an instruction touches, as its opcode says and not its memory operand.
#[derive(Clone, Copy)]
struct Extent {
    base: Base,
    start: i64,
    end: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Register(VReg),
    Stack(Slot),
}

/// Remembers the extents of the instructions of one function.
#[derive(Default)]
pub struct Accesses {
    meaning: Meaning,
    extents: SecondaryMap<Inst, Option<Option<Extent>>>,
}

impl Accesses {
    pub fn reset(&mut self) {
        self.extents.clear();
    }

    /// Whether a load or a store can change places with another instruction as far as memory goes.
    pub fn are_apart(&mut self, function: &Function, a: Inst, b: Inst, runs: Runs) -> bool {
        if let (Some(first), Some(second)) = (self.extent(function, a), self.extent(function, b)) {
            let is_comparable = matches!(first.base, Base::Stack(_)) || runs != Runs::InBlock { has_same_base: false };
            if first.base == second.base && is_comparable {
                return first.end <= second.start || second.end <= first.start;
            }
            if first.is_within_object(function) && second.is_within_object(function) {
                return true;
            }
        }
        let is_stated = |a, b| match runs {
            Runs::Any => function.stated_apart(a, b).is_some(),
            Runs::InBlock { .. } => function.stated_apart_at_once(a, b).is_some(),
        };
        let is_described =
            |inst| !function.memory(inst).is_empty() && Behavior::of(function, inst) != Behavior::Barrier;
        function.memory(a).iter().all(|a| function.memory(b).iter().all(|b| is_stated(a, b)))
            && is_described(a)
            && is_described(b)
    }

    /// The register that an access is at a fixed offset from.
    pub fn base_register(&mut self, function: &Function, inst: Inst) -> Option<VReg> {
        if let Base::Register(reg) = self.extent(function, inst)?.base { Some(reg) } else { None }
    }

    fn extent(&mut self, function: &Function, inst: Inst) -> Option<Extent> {
        *self.extents[inst].get_or_insert_with(|| {
            let is_plain = Behavior::of(function, inst) != Behavior::Barrier && self.meaning.read(function, inst);
            let access = is_plain.then(|| self.meaning.access()).flatten()?;
            let Access { base: Some(base), index: None, symbol: None, offset, bytes } = access else { return None };
            let base = match *function.operands(inst).get(base)? {
                Operand::Stack(slot) => Base::Stack(slot),
                Operand::Reg(operand) if operand.sub.is_none() && operand.reads() => {
                    Base::Register(operand.reg.virt()?)
                }
                _ => return None,
            };
            // Offsets this small cannot meet by wrapping around the address space.
            (offset.unsigned_abs() < 1 << 30).then(|| Extent { base, start: offset, end: offset + i64::from(bytes) })
        })
    }
}

impl Extent {
    fn is_within_object(&self, function: &Function) -> bool {
        let Base::Stack(slot) = self.base else { return false };
        !function[slot].is_fixed && self.start >= 0 && self.end.unsigned_abs() <= function[slot].size
    }
}
