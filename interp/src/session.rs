//! The public face of the interpreter: a machine that owns the buffers, and a session with two functions loaded.

use spillcheck_mir::Name;
use spillcheck_mir::lower::{Bits, Label, Lowered, Object, Op};
use spillcheck_mir::target::CellSet;

use crate::address_space::AddressSpace;
use crate::execute::{Cells, Executor};
use crate::memory::Memory;
use crate::{Ending, Input, Run, Watcher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// Runs functions. Keep one and load function after function into it.
pub struct Machine {
    /// How many operations *before* may take. *After* gets several times what *before* took.
    pub step_limit: u64,
    pub(crate) space: AddressSpace,
    pub(crate) memory: Memory,
    pub(crate) runs: [Run; 2],
    cells: [Cells; 2],
}

impl Default for Machine {
    fn default() -> Self {
        Machine {
            step_limit: 100_000,
            space: Default::default(),
            memory: Default::default(),
            runs: Default::default(),
            cells: Default::default(),
        }
    }
}

impl Machine {
    /// Loads one function, to be run as [`Side::Before`].
    pub fn load<'a>(&'a mut self, code: Lowered<'a>) -> Session<'a> {
        self.load_pair(code, code)
    }

    pub fn load_pair<'a>(&'a mut self, before: Lowered<'a>, after: Lowered<'a>) -> Session<'a> {
        self.space.lay_out([before.function, after.function]);
        for (side, code) in [(Side::Before, before), (Side::After, after)] {
            self.cells[side as usize].load(code, |constant| self.space.resolve(constant, side, before.function));
        }
        Session { machine: self, code: [before, after] }
    }
}

/// A machine with a pair of functions loaded.
pub struct Session<'a> {
    pub(crate) machine: &'a mut Machine,
    pub(crate) code: [Lowered<'a>; 2],
}

impl<'a> Session<'a> {
    pub fn code(&self, side: Side) -> Lowered<'a> {
        self.code[side as usize]
    }

    pub fn set_step_limit(&mut self, steps: u64) {
        self.machine.step_limit = steps;
    }

    /// Runs one side. Callees reach the stack objects that escaped in the last run of *before*, so run that first.
    pub fn run(&mut self, side: Side, input: &Input) -> &Run {
        self.watch(side, input, &mut ())
    }

    pub fn watch(&mut self, side: Side, input: &Input, watcher: &mut impl Watcher) -> &Run {
        self.execute(side, input, watcher, self.machine.step_limit, false);
        self.last_run(side)
    }

    pub fn last_run(&self, side: Side) -> &Run {
        &self.machine.runs[side as usize]
    }

    /// Where a global is, if one of the functions refers to it.
    pub fn address_of(&self, global: Name) -> Option<u64> {
        self.machine.space.symbols.get(&Object::Named(global)).copied()
    }

    /// A byte of memory as the last run left it, or `None` if the address is unmapped.
    pub fn byte_at(&self, address: u64) -> Option<Bits> {
        self.machine.memory.load(&self.machine.space, address, 1)
    }

    /// The physical cells that a side reads anywhere.
    pub fn physical_reads(&self, side: Side) -> &CellSet {
        self.machine.cells[side as usize].physical_reads()
    }

    /// The operands of the return or tail call that ended the last run.
    pub fn exit_values(&self, side: Side) -> impl Iterator<Item = (Label, Bits)> {
        let run = self.last_run(side);
        let exit = run.observations.len().checked_sub(1).filter(|_| run.ending == Ending::Returned);
        exit.into_iter().flat_map(move |exit| self.observed(side, exit))
    }

    /// The cells of the registers that the last run returned.
    pub fn results(&self, side: Side) -> impl Iterator<Item = Bits> {
        let preserved = &self.code(side).function.target.conventions.survive_calls;
        self.exit_values(side)
            .filter(|value| matches!(value.0, Label::Fixed(cell) if !preserved.contains(cell)))
            .map(|value| value.1)
    }

    /// The values of one observation. An access's address is operand 0, and what it stores is operand 1.
    pub(crate) fn observed(&self, side: Side, index: usize) -> impl Iterator<Item = (Label, Bits)> + Clone {
        let (run, program) = (self.last_run(side), self.code(side).program);
        let observation = &run.observations[index];
        let ports = if let Op::Event(event) = program.ops[observation.op] { program.inputs(event) } else { &[] };
        let label = |at: usize| ports.get(at).map_or(Label::Operand { index: at as u16, lane: 0 }, |port| port.label);
        run.values[observation.values.clone()].iter().enumerate().map(move |(at, &bits)| (label(at), bits))
    }

    pub(crate) fn execute(
        &mut self,
        side: Side,
        input: &Input,
        watcher: &mut impl Watcher,
        step_limit: u64,
        is_strict: bool,
    ) {
        let Machine { space, memory, runs, cells, .. } = &mut *self.machine;
        let (code, cells, run) = (self.code[side as usize], &mut cells[side as usize], &mut runs[side as usize]);
        Executor { code, side, input, space, cells, memory, run, watcher, step_limit, is_strict }.execute();
    }
}
