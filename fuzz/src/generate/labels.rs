//! Blocks, the edges between them, and the values that flow along edges.
//!
//! A label is a block with parameters. In SSA form they are PHIs. Otherwise they are registers that each edge writes.

use smallvec::SmallVec;
use spillcheck_mir::{Block, Inst, Opcode, Operand, Successor};

use super::builder::{Builder, Operands, State};
use super::pools::{Bank, NULLABLE, POINTER, Slot, WORD};
use super::recipes::Purpose;
use super::shapes::Shapes;
use super::values::{Marks, Value};

/// An index into [`Builder::labels`].
pub(super) type Label = usize;

/// What decides whether a conditional edge is taken.
#[derive(Clone, Copy)]
pub(super) enum Test {
    Any,
    Zero(Value),
    Nonzero(Value),
}

#[derive(Clone, Copy)]
enum Arrival {
    Phi(Inst),
    /// Edges write this register, and the block copies it, unless it is the parameter's own.
    Register(Value),
}

#[derive(Clone, Copy)]
struct Parameter {
    value: Value,
    arrival: Arrival,
}

pub(super) struct LabelData {
    pub block: Block,
    /// The values below these marks are at hand on every edge.
    pub marks: Marks,
    /// The sum, then the value that each edge names if there is one, then any others.
    parameters: SmallVec<[Parameter; 7]>,
    has_named: bool,
    takes_flags: bool,
}

const CERTAIN: u32 = 1 << 31;

impl Builder<'_> {
    /// A label for paths that part at `marks`. With `named`, every edge to it gives a value of that bank.
    pub fn label(&mut self, marks: Marks, named: Option<Bank>) -> Label {
        let block = self.function.new_block();
        let mut parameters = SmallVec::new();
        parameters.extend([Some(WORD), named].into_iter().flatten().map(|bank| self.parameter(block, bank, false)));
        for _ in 0..self.choices.between(0, self.mix.most_phis) {
            let bank = match self.choices.below(8) {
                0 => POINTER,
                1 if !self.values.stacks[NULLABLE].is_empty() => NULLABLE,
                2..5 => WORD,
                _ => self.stocked_bank(),
            };
            parameters.push(self.parameter(block, bank, bank >= WORD));
        }
        let takes_flags = self.mix.live_flags > 0 && self.choices.percent(self.mix.live_flags);
        self.labels.push(LabelData { block, marks, parameters, has_named: named.is_some(), takes_flags });
        self.labels.len() - 1
    }

    fn parameter(&mut self, block: Block, bank: Bank, is_plain_data: bool) -> Parameter {
        let (class, all) = (self.pools.banks[bank].class, self.all_parts(bank));
        let detail = if all == 0 { 0 } else { self.choices.between(1, all.into()) as u8 };
        let value = Value { detail, is_writable: is_plain_data && all == 0, ..self.fresh(bank, class) };
        let (arrival, inst) = if self.is_ssa() {
            let phi = self.function.new_inst(Opcode::PHI, &[Operand::def(value.reg)], &[]);
            (Arrival::Phi(phi), Some(phi))
        } else if is_plain_data && self.choices.percent(70) {
            (Arrival::Register(value), None)
        } else {
            let carrier = self.fresh(bank, class);
            let copy = self.function.new_inst(Opcode::COPY, &[Operand::def(value.reg), carrier.read()], &[]);
            (Arrival::Register(carrier), Some(copy))
        };
        self.function[block].insts.extend(inst);
        Parameter { value, arrival }
    }

    /// Goes on in a block, with no state register defined.
    pub fn start_block(&mut self, block: Block) {
        self.block = block;
        self.function.layout.push(block);
        self.function[block].insts.reserve(16);
        self.state.fill(State::Undefined);
    }

    fn receive_flags(&mut self) {
        self.function[self.block].live_ins.push(self.pools.state[0]);
        self.state[0] = State::Live;
        self.shapes |= Shapes::FLAGS_ACROSS_EDGE;
    }

    /// Goes on at a label, and returns the value that its edges name.
    pub fn bind(&mut self, label: Label) -> Value {
        let LabelData { block, marks, has_named, takes_flags, .. } = self.labels[label];
        self.forget_above(&marks);
        self.start_block(block);
        let parameters = &self.labels[label].parameters;
        let named = parameters[usize::from(has_named)].value;
        self.sum = parameters[0].value;
        parameters[1 + usize::from(has_named)..].iter().for_each(|parameter| self.values.push(parameter.value));
        if takes_flags {
            self.receive_flags();
            // Read them before a random instruction overwrites them.
            let (mix, users) = (&self.mix, &self.pools.flag_users);
            let reader = self.choices.find(users, |template| template.reads_state == 1 && mix.allows(template.banks));
            reader.into_iter().for_each(|reader| self.compute(reader));
        }
        named
    }

    pub fn takes_flags(&self, label: Label) -> bool {
        self.labels[label].takes_flags
    }

    /// Supplies a label's parameters from the current block, and adds the edge. If this path ends with the edge, all
    /// that waits above `ending` is observed.
    pub fn add_edge(&mut self, label: Label, named: Option<Value>, ending: Option<&Marks>) {
        let LabelData { block, marks, has_named, takes_flags, .. } = self.labels[label];
        let fixed = 1 + usize::from(has_named);
        let parameters = self.labels[label].parameters.clone();
        let mut arguments = SmallVec::<[Value; 7]>::from_elem(self.sum, 1);
        arguments.extend(has_named.then(|| named.unwrap_or_else(|| self.draw(POINTER))));
        let is_back_edge = self.frames.iter().any(|frame| frame.header == label);
        for (index, parameter) in parameters.iter().enumerate().skip(fixed) {
            let next = parameters[fixed + (index + 1 - fixed) % (parameters.len() - fixed)].value;
            let can_swap = is_back_edge && next.reg != parameter.value.reg && self.is_at_hand(next, &marks);
            let argument = if can_swap && fits(next, parameter.value) && self.choices.one_in(2) {
                self.shapes |= Shapes::SWAPPING_PHIS;
                next
            } else {
                self.argument(parameter.value, ending.unwrap_or(&marks))
            };
            arguments.push(argument);
        }
        if let Some(ending) = ending {
            self.observe_above(ending);
        }
        if takes_flags {
            self.prepare_state(1);
        }
        arguments[0] = self.sum;
        for (parameter, argument) in parameters.iter().zip(arguments) {
            match parameter.arrival {
                Arrival::Phi(phi) => {
                    self.function.push_operand(phi, argument.read());
                    self.function.push_operand(phi, Operand::Block(self.block));
                }
                Arrival::Register(to) => _ = self.emit(Opcode::COPY, &[Operand::def(to.reg), argument.read()]),
            }
        }
        self.function[self.block].successors.push(Successor { block, probability: None });
    }

    /// Whether a label's own parameter still dominates the current place.
    fn is_at_hand(&self, value: Value, marks: &Marks) -> bool {
        self.values.stacks[value.bank]
            .iter()
            .skip(marks[value.bank] as usize)
            .take(8)
            .any(|other| other.reg == value.reg)
    }

    fn argument(&mut self, parameter: Value, marks: &Marks) -> Value {
        let value = self.values.take_latest(parameter.bank, marks).unwrap_or_else(|| self.draw(parameter.bank));
        if value.detail & parameter.detail == parameter.detail {
            return value;
        }
        self.observe(value);
        self.build_with_parts(parameter.bank, parameter.detail)
    }

    /// Ends the block and its path with an edge to a label, which must be bound next if `may_fall`.
    pub fn jump(&mut self, label: Label, named: Option<Value>, ending: &Marks, may_fall: bool) {
        self.add_edge(label, named, Some(ending));
        self.end_with_jump(self.labels[label].block, may_fall);
        if self.takes_flags(label) {
            self.read_state(0);
        }
        self.forget_above(ending);
    }

    /// Ends the block with an edge to a label, which is bound next, and leaves all values at hand.
    pub fn enter(&mut self, label: Label, named: Option<Value>) -> Value {
        let marks = self.labels[label].marks;
        self.jump(label, named, &marks, true);
        self.bind(label)
    }

    fn end_with_jump(&mut self, block: Block, may_fall: bool) {
        if !may_fall || self.choices.one_in(2) {
            let jumps = &self.pools.jumps;
            let opcode = if self.choices.one_in(8) { jumps[self.choices.below(jumps.len())] } else { jumps[0] };
            self.emit_machine(opcode, &mut Operands::from_slice(&[Operand::Block(block)]), &[]);
        }
    }

    /// Adds a conditional edge to a label, and goes on in a new block.
    pub fn branch(&mut self, label: Label, named: Option<Value>, test: Test) {
        self.add_edge(label, named, None);
        self.shapes |= Shapes::CRITICAL_EDGE;
        self.emit_test(self.labels[label].block, test);
        if self.takes_flags(label) {
            self.read_state(0);
        }
        self.fall_into_new_block();
    }

    /// Adds a conditional edge to a new block that has no other predecessor, and goes on in another.
    pub fn fork(&mut self) -> Block {
        let block = self.function.new_block();
        self.function[self.block].successors.push(Successor { block, probability: None });
        self.emit_test(block, Test::Any);
        self.fall_into_new_block();
        block
    }

    fn emit_test(&mut self, block: Block, test: Test) {
        let target = Some(Operand::Block(block));
        let template = if matches!(test, Test::Any) { self.template(&self.pools.branches) } else { None };
        if let Some(template) = template {
            let mut operands =
                self.fill(template, |index| target.filter(|_| matches!(template.slots[index], Slot::Block)));
            self.condition_operands(&template.slots, &mut operands);
            self.finish(template, operands, &[]);
            return;
        }
        match test {
            Test::Zero(value) => self.cook_with(Purpose::IfZero, value, target),
            Test::Nonzero(value) => self.cook_with(Purpose::IfNonzero, value, target),
            Test::Any => self.cook_with(Purpose::IfZero, self.sum, target),
        };
    }

    /// Goes on in a new block, whose only predecessor is this one.
    pub fn fall_into_new_block(&mut self) {
        let block = self.function.new_block();
        let successors = &mut self.function[self.block].successors;
        successors.push(Successor { block, probability: None });
        if let [taken, other] = &mut successors[..]
            && self.mix.has_probabilities
        {
            let chance = CERTAIN / 32 * self.choices.among([1, 8, 16, 24, 31]);
            (taken.probability, other.probability) = (Some(chance), Some(CERTAIN - chance));
        }
        self.end_with_jump(block, true);
        let passes_flags = self.state[0] != State::Undefined && self.choices.percent(self.mix.live_flags);
        if passes_flags {
            self.read_state(0);
        }
        self.start_block(block);
        if passes_flags {
            self.receive_flags();
        }
    }
}

fn fits(value: Value, parameter: Value) -> bool {
    value.bank == parameter.bank && value.detail & parameter.detail == parameter.detail
}
