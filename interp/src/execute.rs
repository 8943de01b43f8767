//! The executor: one loop over a program's operations.

use spillcheck_mir::lower::{Bits, EdgeId, EventId, EventKind, Label, Lowered, Op, Port, low_bits};
use spillcheck_mir::target::CellSet;
use spillcheck_mir::{Cell, EntityRef, Traits};

use crate::address_space::AddressSpace;
use crate::input::{mix, plausible};
use crate::memory::{Memory, Viewer};
use crate::{Ending, Input, Run, Side, Source, Step, Watcher, facts};

/// The cells of one side. Constants are filled in once, and the rest for each run.
#[derive(Default)]
pub(crate) struct Cells {
    values: Vec<Bits>,
    /// The physical cells that some operation reads. No others need an input or a clobber.
    read: CellSet,
    moving: Vec<Bits>,
    /// The state at some earlier edge, for finding endless loops.
    remembered: Vec<Bits>,
}

impl Cells {
    pub fn load(&mut self, code: Lowered, mut constant: impl FnMut(spillcheck_mir::lower::Constant) -> Bits) {
        let program = code.program;
        self.values.resize(program.first_constant as usize, Bits::UNDEFINED);
        self.values.extend(program.constants.iter().map(|&each| constant(each)));
        let mut read = CellSet::default();
        let mut note = |cell: Cell| {
            if cell.as_u32() < program.temporaries.start {
                read.insert(cell);
            }
        };
        for op in &program.ops {
            match *op {
                Op::Compute { args, .. } => args.into_iter().for_each(&mut note),
                Op::Load { base, offset, .. } => [base, offset].into_iter().for_each(&mut note),
                Op::Store { value, base, offset, .. } => [value, base, offset].into_iter().for_each(&mut note),
                Op::Event(event) => program.inputs(event).iter().for_each(|port| note(port.cell)),
                Op::TrapIf { condition: cell }
                | Op::Branch { condition: cell, .. }
                | Op::Indirect { address: cell, .. } => note(cell),
                Op::Jump(_) | Op::Unreachable => {}
            }
        }
        program.edges.keys().flat_map(|edge| program.moves(edge)).for_each(|each| note(each.src));
        self.read = read;
    }

    pub fn physical_reads(&self) -> &CellSet {
        &self.read
    }
}

pub(crate) struct Executor<'a, W> {
    pub code: Lowered<'a>,
    pub side: Side,
    pub input: &'a Input,
    pub space: &'a AddressSpace,
    pub cells: &'a mut Cells,
    pub memory: &'a mut Memory,
    pub run: &'a mut Run,
    pub watcher: &'a mut W,
    pub step_limit: u64,
    /// Whether to leave undefined all that a witness may not rest on: the effects of unmodelled instructions, and
    /// those of *before*'s results that break their own flags. Only a watched run can be strict.
    pub is_strict: bool,
}

/// The edge at which the state was remembered, the effects so far, and the step at which to remember anew.
type Checkpoint = (Option<(EdgeId, u64, usize)>, u64);

impl<W: Watcher> Executor<'_, W> {
    pub fn execute(mut self) {
        let Lowered { function, program } = self.code;
        self.start();
        let (ops, entry) = (&program.ops[..], function.layout[0]);
        self.run.visited[entry.index()] = true;
        let mut at = program.block(entry).start;
        let (mut block_start, mut checkpoint) = (at, (None, 64));
        self.run.ending = loop {
            let edge = match self.straight_line(ops, &mut at) {
                Ok(edge) => edge,
                Err(Ending::Unreachable) if self.cannot_return(block_start, at) => break Ending::NeverReturns,
                Err(ending) => break ending,
            };
            if self.run.steps > self.step_limit {
                break Ending::StepLimit;
            }
            if W::IS_ACTIVE && self.is_strict && self.repeats(edge, &mut checkpoint) {
                break Ending::Repeats;
            }
            self.run.steps += (at + 1 - block_start) as u64;
            at = self.take(edge);
            block_start = at;
        };
        self.run.steps += (at + 1 - block_start) as u64;
        self.run.last_op = at;
    }

    fn start(&mut self) {
        let Lowered { function, program } = self.code;
        let target = function.target;
        self.run.start(function.blocks.len());
        self.memory.start(self.space, self.input, self.side == Side::Before);
        self.cells.values[program.temporaries.end as usize..program.first_constant as usize].fill(Bits::UNDEFINED);
        for cell in self.cells.read.iter() {
            self.cells.values[cell.index()] =
                Bits::known(plausible(mix(self.input.seed, cell.index() as u64)) & self.space.mask);
        }
        let stack_pointer = (target.conventions.stack_pointer, self.space.stack_pointer());
        for &(register, value) in [stack_pointer].iter().chain(&self.input.registers) {
            self.cells.values[target[register].shape.lanes[0].cell.index()] = Bits::known(value & self.space.mask);
        }
    }

    /// Runs up to the operation that leaves the block or ends the run, and leaves `at` there.
    #[inline]
    fn straight_line(&mut self, ops: &[Op], at: &mut usize) -> Result<EdgeId, Ending> {
        loop {
            match ops[*at] {
                Op::Compute { .. } => {
                    *at = self.compute_from(ops, *at);
                    continue;
                }
                Op::Load { bytes, ordered, dst, base, offset } => {
                    let result = self.load(*at, bytes, ordered, [base, offset])?;
                    self.cells.values[dst.index()] = result;
                }
                Op::Store { bytes, ordered, value, base, offset } => {
                    self.store(*at, bytes, ordered, [base, offset, value])?
                }
                Op::Event(event) => self.event(*at, event)?,
                Op::TrapIf { condition } => {
                    if self.decide(*at, condition, 1)? != 0 {
                        return Err(Ending::Trapped);
                    }
                }
                Op::Branch { condition, edge } => {
                    if self.decide(*at, condition, 1)? != 0 {
                        return Ok(edge);
                    }
                }
                Op::Jump(edge) => {
                    self.watcher.step(Step { op: *at, ..Step::default() });
                    return Ok(edge);
                }
                Op::Indirect { address, first, count } => {
                    let address = self.decide(*at, address, self.space.mask)?;
                    let to = self.space.block_at(address, self.side);
                    let mut edges = (0..count).map(|index| EdgeId::from_u32(first.as_u32() + index));
                    return edges.find(|&edge| Some(self.code.program.edges[edge].to) == to).ok_or(Ending::BadJump);
                }
                Op::Unreachable => return Err(Ending::Unreachable),
            }
            *at += 1;
        }
    }

    /// Runs up to the next operation that does more than compute. This loop keeps all that it needs in registers.
    #[inline(never)]
    fn compute_from(&mut self, ops: &[Op], mut at: usize) -> usize {
        let values = &mut self.cells.values[..];
        while let Op::Compute { operator, width, dst, ref args } = ops[at] {
            let args = [values[args[0].index()], values[args[1].index()], values[args[2].index()]];
            let mut result = operator.apply(width, args);
            if W::IS_ACTIVE
                && self.is_strict
                && self.side == Side::Before
                && facts::breaks_its_flags(self.code, at, args)
            {
                result = Bits::UNDEFINED;
            }
            values[dst.index()] = result;
            self.watcher.step(Step { op: at, result, args });
            at += 1;
        }
        at
    }

    #[inline]
    fn read(&self, cell: Cell) -> Bits {
        self.cells.values[cell.index()]
    }

    /// The bits of a cell that steer the run.
    #[inline]
    fn decide(&mut self, op: usize, cell: Cell, mask: u64) -> Result<u64, Ending> {
        let result = self.read(cell).masked(mask);
        self.watcher.step(Step { op, result, ..Step::default() });
        if result.undefined == 0 { Ok(result.value) } else { Err(Ending::Undefined) }
    }

    #[inline]
    fn address(&self, base: Bits, offset: Bits) -> Result<u64, Ending> {
        let is_defined = (base.undefined | offset.undefined) & self.space.mask == 0;
        if is_defined { Ok(base.value.wrapping_add(offset.value) & self.space.mask) } else { Err(Ending::Undefined) }
    }

    #[inline]
    fn load(&mut self, op: usize, bytes: u8, ordered: bool, [base, offset]: [Cell; 2]) -> Result<Bits, Ending> {
        let args = [self.read(base), self.read(offset), Bits::default()];
        let loaded = self.address(args[0], args[1]).and_then(|address| {
            if W::CHOOSES && self.memory.is_open(self.space, address, bytes) {
                self.let_watcher_choose(op, address, bytes);
            }
            let value = self.memory.load(self.space, address, bytes).ok_or(Ending::Fault(address))?;
            if ordered {
                self.run.values.push(Bits::known(address));
                self.run.observe(op);
            }
            Ok(value)
        });
        self.watcher.step(Step { op, result: loaded.unwrap_or(Bits::UNDEFINED), args });
        loaded
    }

    fn let_watcher_choose(&mut self, op: usize, address: u64, bytes: u8) {
        if let Some(value) = self.watcher.choose(op, Source::Memory { address, bytes }) {
            let in_order = self.space.reordered(Bits::known(value), bytes).value.to_le_bytes();
            for (at, &byte) in in_order[..bytes.into()].iter().enumerate() {
                self.memory.give_late(address.wrapping_add(at as u64), byte);
            }
        }
    }

    #[inline]
    fn store(&mut self, op: usize, bytes: u8, ordered: bool, [base, offset, value]: [Cell; 3]) -> Result<(), Ending> {
        let value = self.read(value).masked(low_bits(8 * bytes));
        let args = [self.read(base), self.read(offset), value];
        self.watcher.step(Step { op, result: value, args });
        let address = self.address(args[0], args[1])?;
        self.memory.store(self.space, address, bytes, value).ok_or(Ending::Fault(address))?;
        if ordered {
            self.run.values.extend([Bits::known(address), value]);
            self.run.observe(op);
        }
        Ok(())
    }

    /// Takes an edge and returns the first operation of the block that it leads to.
    #[inline]
    fn take(&mut self, edge: EdgeId) -> usize {
        let (program, Cells { values, moving, .. }) = (self.code.program, &mut *self.cells);
        let moves = program.moves(edge);
        if !moves.is_empty() {
            moving.clear();
            moving.extend(moves.iter().map(|each| values[each.src.index()]));
            moves.iter().zip(&*moving).for_each(|(each, &value)| values[each.dst.index()] = value);
        }
        self.watcher.edge(edge, &moving[..moves.len()]);
        let to = program.edges[edge].to;
        self.run.visited[to.index()] = true;
        program.block(to).start
    }

    /// Brent's cycle detection over the cells, while memory and the observations stand still.
    fn repeats(&mut self, edge: EdgeId, (place, due): &mut Checkpoint) -> bool {
        let now = Some((edge, self.memory.changes, self.run.observations.len()));
        if *place == now && self.cells.remembered == self.cells.values && !self.run.has_guessed {
            return true;
        }
        if self.run.steps >= *due {
            (*place, *due) = (now, 2 * self.run.steps);
            self.cells.remembered.clone_from(&self.cells.values);
        }
        false
    }

    /// Whether the block ran off its end after something that may not come back.
    fn cannot_return(&self, block_start: usize, end: usize) -> bool {
        let program = self.code.program;
        let may_stay_away = |event: EventId| matches!(program.events[event].kind, EventKind::Call | EventKind::Ordered);
        program.origins[end].is_none()
            && program.ops[block_start..end].iter().any(|op| matches!(*op, Op::Event(event) if may_stay_away(event)))
    }

    fn event(&mut self, op: usize, id: EventId) -> Result<(), Ending> {
        let Lowered { function, program } = self.code;
        let event = &program.events[id];
        self.watcher.step(Step { op, ..Step::default() });
        match event.kind {
            EventKind::Exit => {
                let is_call = function.target[event.opcode].traits.contains(Traits::CALL);
                self.observe(op, id, if is_call { Viewer::TailCallee } else { Viewer::Caller });
                return Err(Ending::Returned);
            }
            EventKind::Call => self.call(op, id),
            EventKind::Pure | EventKind::Reads | EventKind::Ordered => self.guess(op, id),
        }
        Ok(())
    }

    fn observe(&mut self, op: usize, event: EventId, viewer: Viewer) {
        for port in self.code.program.inputs(event) {
            let value = self.read(port.cell).masked(low_bits(port.bits));
            self.memory.note_escape(self.space, value.value);
            self.run.values.push(if port.label == Label::LinkWord { Bits::UNDEFINED } else { value });
        }
        self.memory.show(self.space, viewer, &mut self.run.written);
        self.run.observe(op);
    }

    fn call(&mut self, op: usize, event: EventId) {
        let (target, call) = (self.code.function.target, self.memory.calls);
        self.observe(op, event, Viewer::Callee { sees_frame: !self.code.function.has_prologue });
        self.memory.finish_call(self.space, !self.input.calls_keep_memory);
        self.clobber(event);
        for port in self.code.program.outputs(event) {
            let random = mix(self.input.seed ^ u64::from(call + 1) << 32, label_number(port.label));
            let value = match port.label {
                Label::Unwinds => random.is_multiple_of(4).into(),
                Label::Operand { .. } | Label::LinkWord => random,
                Label::Fixed(cell) => {
                    let given = self
                        .input
                        .results
                        .iter()
                        .find(|given| given.call == call && target[given.register].cells.contains(cell));
                    let chosen =
                        || self.watcher.choose(op, Source::Result { call, register: target.cell_register(cell) });
                    given.map(|given| given.value).or_else(chosen).unwrap_or_else(|| plausible(random))
                }
            };
            self.output(op, port, Bits::known(value));
        }
    }

    /// Makes up the results of an unmodelled instruction, as a function of its inputs.
    fn guess(&mut self, op: usize, id: EventId) {
        let program = self.code.program;
        let event = &program.events[id];
        let (mut hash, mut is_defined) = (event.opcode.index() as u64, !self.is_strict);
        for port in program.inputs(id) {
            let input = self.read(port.cell).masked(low_bits(port.bits));
            self.memory.note_escape(self.space, input.value);
            is_defined &= input.undefined == 0;
            hash = mix(hash, input.value);
        }
        self.run.has_guessed = true;
        if self.is_strict && event.kind == EventKind::Ordered && event.stores {
            self.memory.forget_everything();
        }
        self.clobber(id);
        for port in program.outputs(id) {
            self.output(
                op,
                port,
                if is_defined { Bits::known(mix(hash, label_number(port.label))) } else { Bits::UNDEFINED },
            );
        }
    }

    fn clobber(&mut self, event: EventId) {
        if let Some(mask) = self.code.program.events[event].clobbers {
            for cell in self.code.function.target[mask].clobbered.intersection(&self.cells.read).iter() {
                self.cells.values[cell.index()] = Bits::UNDEFINED;
            }
        }
    }

    fn output(&mut self, op: usize, port: &Port, value: Bits) {
        let value = value.masked(low_bits(port.bits));
        self.cells.values[port.cell.index()] = value;
        self.watcher.output(op, port.cell, value);
    }
}

fn label_number(label: Label) -> u64 {
    match label {
        Label::Operand { index, lane } => 1 << 32 | u64::from(index) << 8 | u64::from(lane),
        Label::Fixed(cell) => cell.index() as u64,
        Label::Unwinds | Label::LinkWord => 1 << 33,
    }
}
