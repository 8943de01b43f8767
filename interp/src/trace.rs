//! Watching a run step by step, and showing what was seen.

use std::fmt::Write;

use spillcheck_mir::lower::{Bits, EdgeId, Lowered, Op, Owner, low_bits};
use spillcheck_mir::{Block, Cell, Inst, PhysReg, Reg};

use crate::show_bits;

/// One executed operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub op: usize,
    /// What it computed, loaded or stored, or the condition or address that it branched on.
    pub result: Bits,
    /// Its arguments. For an access these are the base, the offset and the value stored.
    pub args: [Bits; 3],
}

impl Step {
    /// The address of an access, before it wraps at the pointer width.
    pub fn address(&self) -> u64 {
        self.args[0].value.wrapping_add(self.args[1].value)
    }
}

/// A value that a run takes from its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Register(PhysReg),
    Memory { address: u64, bytes: u8 },
    Result { call: u32, register: PhysReg },
}

pub trait Watcher {
    /// Whether there is anything to tell it. A run for a watcher that is not active has none of the calls.
    const IS_ACTIVE: bool = true;
    /// Whether it wants to [`choose`](Self::choose) the contents of memory.
    const CHOOSES: bool = false;

    fn step(&mut self, _step: Step) {}

    /// The event at `op` wrote a cell.
    fn output(&mut self, _op: usize, _cell: Cell, _value: Bits) {}

    /// An edge was taken, and its moves carried these values.
    fn edge(&mut self, _edge: EdgeId, _values: &[Bits]) {}

    /// Operation `op` is about to use a value that the input leaves to the seed. The run goes on as if the input had
    /// given the value that this returns.
    fn choose(&mut self, _op: usize, _source: Source) -> Option<u64> {
        None
    }
}

impl Watcher for () {
    const IS_ACTIVE: bool = false;
}

/// Everything that a run did.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub steps: Vec<Step>,
    /// The edges taken, each with the number of steps before it.
    pub edges: Vec<(usize, EdgeId)>,
    /// What events wrote, each with the number of steps up to then.
    pub outputs: Vec<(usize, Cell, Bits)>,
    /// The values that the edges' moves carried, edge after edge.
    pub moved: Vec<Bits>,
}

impl Watcher for Trace {
    fn step(&mut self, step: Step) {
        self.steps.push(step);
    }

    fn output(&mut self, _op: usize, cell: Cell, value: Bits) {
        self.outputs.push((self.steps.len(), cell, value));
    }

    fn edge(&mut self, edge: EdgeId, values: &[Bits]) {
        self.edges.push((self.steps.len(), edge));
        self.moved.extend_from_slice(values);
    }
}

/// A block that was entered or an instruction that ran, with what it wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceLine {
    pub block: Block,
    /// `None` for the entry to the block, whose effects are those of its PHIs.
    pub inst: Option<Inst>,
    pub effects: String,
}

impl Trace {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.edges.clear();
        self.outputs.clear();
        self.moved.clear();
    }

    pub fn lines(&self, code: Lowered) -> Vec<TraceLine> {
        let (mut edges, mut outputs, mut moved) =
            (self.edges.iter().peekable(), self.outputs.iter().peekable(), self.moved.iter());
        let mut lines = Vec::new();
        let mut line = TraceLine { block: code.function.layout[0], inst: None, effects: String::new() };
        for (at, step) in self.steps.iter().enumerate() {
            if let Some(inst) = code.program.origins[step.op].filter(|&inst| line.inst != Some(inst)) {
                let next = TraceLine { inst: Some(inst), effects: String::new(), ..line };
                lines.push(std::mem::replace(&mut line, next));
            }
            line.add_step(code, step);
            while let Some(&(_, cell, value)) = outputs.next_if(|output| output.0 == at + 1) {
                line.add_write(code, cell, value);
            }
            if let Some(&(_, edge)) = edges.next_if(|edge| edge.0 == at + 1) {
                let next = TraceLine { block: code.program.edges[edge].to, inst: None, effects: String::new() };
                lines.push(std::mem::replace(&mut line, next));
                code.program
                    .moves(edge)
                    .iter()
                    .zip(&mut moved)
                    .for_each(|(each, &value)| line.add_write(code, each.dst, value));
            }
        }
        lines.push(line);
        lines
    }
}

impl TraceLine {
    fn add_step(&mut self, code: Lowered, step: &Step) {
        let address = step.address() & low_bits(code.function.target.pointer_bits);
        match code.program.ops[step.op] {
            Op::Compute { dst, .. } => self.add_write(code, dst, step.result),
            Op::Load { dst, .. } => {
                self.add(format_args!("reads [{address:#x}]"));
                self.add_write(code, dst, step.result);
            }
            Op::Store { .. } => self.add(format_args!("[{address:#x}] = {}", show_bits(step.result))),
            Op::Branch { .. } => {
                self.add(format_args!("{}", if step.result.value != 0 { "taken" } else { "not taken" }))
            }
            _ => {}
        }
    }

    fn add_write(&mut self, code: Lowered, cell: Cell, value: Bits) {
        let function = code.function;
        let (name, bits) = match code.program.owner(cell, function) {
            Owner::None => return,
            // Most instructions with a `dead` def of a scratch register write nothing else of interest to it.
            Owner::Phys(_) if value == Bits::UNDEFINED => return,
            Owner::Phys(reg) => {
                (function.show_reg(Reg::Phys(reg)).to_string(), function.target[reg].shape.lanes[0].bits)
            }
            Owner::Virt(reg) => (
                function.show_reg(Reg::Virt(reg)).to_string(),
                function.target[function[reg].class].shape.lanes[0].bits,
            ),
            Owner::Spill(slot) => (function.show_slot(slot).to_string(), function.target.pointer_bits),
        };
        self.add(format_args!("{name} = {}", show_bits(value.masked(low_bits(bits)))));
    }

    fn add(&mut self, effect: std::fmt::Arguments) {
        let separator = if self.effects.is_empty() { "" } else { ", " };
        let _ = write!(self.effects, "{separator}{effect}");
    }
}
