//! Says in words how a run ended and how two runs differ.

use spillcheck_mir::lower::{Bits, EventKind, Label, Object, Op};
use spillcheck_mir::{Inst, Operand, Traits};

use crate::input::show_number;
use crate::{Difference, Ending, Mismatch, Session, Side};

/// What each side does where they first differ, such as `returns $x0 = 12`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Outcomes {
    pub before: String,
    pub after: String,
}

/// A number, with `?` for each hexadecimal digit that has an undefined bit.
pub fn show_bits(bits: Bits) -> String {
    if bits.undefined == 0 {
        return show_number(bits.value);
    }
    if bits.value == 0 && bits.undefined.wrapping_add(1) & bits.undefined == 0 {
        return "undefined".to_owned();
    }
    let digits = (64 - (bits.value | bits.undefined).leading_zeros()).div_ceil(4);
    let digit = |at: u32| {
        char::from_digit((bits.value >> (4 * at) & 15) as u32, 16).filter(|_| bits.undefined >> (4 * at) & 15 == 0)
    };
    "0x".chars().chain((0..digits).rev().map(|at| digit(at).unwrap_or('?'))).collect()
}

impl Session<'_> {
    /// Describes what [`compare`](Self::compare) has just found.
    pub fn describe(&self, difference: &Difference) -> Outcomes {
        let outcome = |side: Side| {
            let index = difference.agreed;
            let pick = |expected, held| if side == Side::Before { expected } else { held };
            match difference.mismatch {
                Mismatch::Value { label, expected, held } => {
                    self.observation(side, index, Some((label, pick(expected, held))))
                }
                Mismatch::Memory { address, expected, held } => {
                    let wrong = ((expected.value ^ held.value) | held.undefined) & !expected.undefined;
                    format!("{} with {}", self.action(side, index), self.bytes(address, pick(expected, held), wrong))
                }
                Mismatch::Behaviour if index < self.last_run(side).observations.len() => {
                    self.observation(side, index, None)
                }
                Mismatch::Behaviour => self.outcome(side),
            }
        };
        Outcomes { before: outcome(Side::Before), after: outcome(Side::After) }
    }

    /// How the last run of a side ended.
    pub fn outcome(&self, side: Side) -> String {
        let run = self.last_run(side);
        match run.ending {
            Ending::Returned => self.observation(side, run.observations.len().saturating_sub(1), None),
            Ending::Trapped => "traps".into(),
            Ending::NeverReturns => "ends in a call or a trap that does not return".into(),
            Ending::Fault(address) => format!("faults at address {}", self.address(address)),
            Ending::Undefined => "uses an undefined value as a condition or an address".into(),
            Ending::Unreachable => "runs off the end of a block or a spill slot".into(),
            Ending::BadJump => "jumps to an address that is not one of its successors".into(),
            Ending::StepLimit => format!("is still running after {} steps", run.steps),
            Ending::Repeats => "loops for ever".into(),
        }
    }

    /// The calls and ordered accesses of the last run of a side, each with the memory that it showed, and its end.
    pub fn history(&self, side: Side) -> Vec<String> {
        let run = self.last_run(side);
        let mut lines = Vec::new();
        for (index, observation) in run.observations.iter().enumerate() {
            for word in &run.written[observation.written.clone()] {
                let changed = (word.old.value ^ word.new.value) | (word.old.undefined ^ word.new.undefined);
                lines.extend((changed != 0).then(|| format!("leaves {}", self.bytes(word.address, word.new, changed))));
            }
            lines.push(self.observation(side, index, None));
        }
        lines.extend((run.ending != Ending::Returned).then(|| self.outcome(side)));
        lines
    }

    /// The instruction at which a difference shows on one side.
    pub fn place(&self, difference: &Difference, side: Side) -> Option<Inst> {
        self.code(side).program.origins[difference.ops[side as usize]]
    }

    /// An observation with one of its values, or with all that are registers.
    fn observation(&self, side: Side, index: usize, only: Option<(Label, Bits)>) -> String {
        let (code, action) = (self.code(side), self.action(side, index));
        let op = self.last_run(side).observations[index].op;
        let Op::Event(event) = code.program.ops[op] else { return action };
        let conventions = &code.function.target.conventions;
        let values: Vec<_> = match only {
            Some(value) => vec![value],
            None => self
                .observed(side, index)
                .filter(|value| matches!(value.0, Label::Fixed(cell) if !conventions.survive_calls.contains(cell)))
                .collect(),
        };
        let named = |&(label, bits): &(Label, Bits)| {
            let name = match (label, code.program.origins[op]) {
                (Label::Fixed(cell), Some(inst)) => {
                    let mut registers = code
                        .function
                        .registers(inst)
                        .filter(|operand| !operand.is_def())
                        .filter_map(|operand| operand.reg.phys());
                    let register = registers.find(|&reg| code.function.target[reg].cells.contains(cell));
                    format!(
                        "${}",
                        code.function.target[register.unwrap_or(code.function.target.cell_register(cell))].name
                    )
                }
                (Label::Operand { index, .. }, _) => format!("operand {index}"),
                _ => "a value".to_owned(),
            };
            format!("{name} = {}", show_bits(bits))
        };
        let values = values.iter().map(named).collect::<Vec<_>>().join(", ");
        let is_return = code.program.events[event].kind == EventKind::Exit && action == "returns";
        format!(
            "{action}{}{values}",
            if values.is_empty() {
                ""
            } else if is_return {
                " "
            } else {
                " with "
            }
        )
    }

    fn action(&self, side: Side, index: usize) -> String {
        let (code, run) = (self.code(side), self.last_run(side));
        let observation = &run.observations[index];
        let values = &run.values[observation.values.clone()];
        match (code.program.ops[observation.op], code.program.origins[observation.op], values) {
            (Op::Load { bytes, .. }, _, [address]) => {
                format!("makes an ordered load of {bytes} bytes at {}", self.address(address.value))
            }
            (Op::Store { bytes, .. }, _, &[address, value]) => {
                format!(
                    "makes an ordered store of {} ({bytes} bytes) at {}",
                    show_bits(value),
                    self.address(address.value)
                )
            }
            (_, Some(inst), _) if code.function.has(inst, Traits::CALL) => {
                let callee = code.function.operands(inst).iter().find(|operand| matches!(operand, Operand::Symbol(_)));
                callee.map_or("makes an indirect call".to_owned(), |callee| {
                    format!("calls {}", code.function.show_operand(callee))
                })
            }
            _ => "returns".to_owned(),
        }
    }

    /// The bytes of a word from the first to the last that has a bit of `marked`.
    fn bytes(&self, address: u64, word: Bits, marked: u64) -> String {
        let (first, last) = (marked.trailing_zeros() / 8, (63 - marked.leading_zeros()) / 8);
        let byte = |at: u32| {
            if (word.undefined >> (8 * at)) as u8 == 0 {
                format!("{:02x}", (word.value >> (8 * at)) as u8)
            } else {
                "??".into()
            }
        };
        format!(
            "[{}] = {}",
            self.address(address + u64::from(first)),
            (first..=last).map(byte).collect::<Vec<_>>().join(" ")
        )
    }

    fn address(&self, address: u64) -> String {
        let (name, offset) = match self.machine.space.locate(address) {
            Some((Ok(Object::Named(name)), offset)) => (format!("@{name}"), offset),
            Some((Err(slot), offset)) => (self.code(Side::Before).function.show_slot(slot).to_string(), offset),
            _ => return format!("{address:#x}"),
        };
        if offset == 0 { name } else { format!("{name} + {offset}") }
    }
}
