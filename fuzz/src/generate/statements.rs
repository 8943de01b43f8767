//! A function's entry, its run of statements, and the statements that need no control flow.

use std::sync::LazyLock;

use spillcheck_mir::{InstFlags, Name, Opcode, Operand, PhysReg, RegFlags, Symbol, SymbolOperand};

use super::builder::{Builder, Ingredients, Operands, State};
use super::inputs::{DATA_ARGUMENTS, NULLABLE_ARGUMENT, POINTER_ARGUMENTS};
use super::mix::Statement;
use super::pools::{Bank, MOST_BANKS, NULLABLE, OBJECT, POINTER, Slot, WORD};
use super::recipes::Purpose;
use super::shapes::Shapes;
use super::values::Value;

static CALLEES: LazyLock<[Name; 2]> = LazyLock::new(|| ["callee", "other_callee"].map(Name::new));
static NO_ASSEMBLY: LazyLock<Name> = LazyLock::new(|| Name::new(""));

/// The word before an operand of inline assembly that says "one clobbered register".
const ASSEMBLY_CLOBBER: i64 = 12;
/// It has side effects, and may load and store.
const ASSEMBLY_IS_BARRIER: i64 = 1 | 8 | 16;

/// A function with less room than this has no statements.
const SMALLEST_BODY: usize = 7;

impl Builder<'_> {
    /// Builds the whole function, with about `goal` instructions and at least `least`.
    pub fn build(&mut self, goal: usize, least: usize) {
        self.start_block(self.block);
        let arguments = &self.pools.target.conventions.arguments;
        self.copy_from(arguments[DATA_ARGUMENTS.start], self.sum);
        if goal >= SMALLEST_BODY {
            self.take_arguments(goal);
            self.statements(goal - 2);
            self.observe_above(&[0; MOST_BANKS]);
        }
        while self.function.inst_capacity() + 2 < least {
            self.observe(self.sum);
        }
        self.emit_return();
    }

    fn take_arguments(&mut self, goal: usize) {
        let arguments = &self.pools.target.conventions.arguments;
        let pointers = if goal > 20 && self.choices.percent(70) { POINTER_ARGUMENTS.end } else { 1 };
        (0..pointers).for_each(|index| self.take_argument(arguments[index], POINTER));
        if self.mix.has(Statement::Guard) || self.mix.has(Statement::Retry) {
            self.take_argument(arguments[NULLABLE_ARGUMENT], NULLABLE);
        }
        self.values.push_spare(self.sum);
        let more = self.choices.below(1 + (goal / 16).min(3));
        arguments[DATA_ARGUMENTS.start + 1..].iter().take(more).for_each(|&reg| self.take_argument(reg, WORD));
        for _ in 0..self.choices.below(1 + (goal / 16).min(3)) {
            self.statement(Statement::Load, 0);
        }
        if goal > 30 && self.choices.one_in(5) {
            self.add_stack_objects();
        }
    }

    fn take_argument(&mut self, reg: PhysReg, bank: Bank) {
        let value = self.fresh(bank, self.pools.banks[bank].class);
        self.copy_from(reg, value);
        self.values.push(Value { is_writable: bank == WORD, ..value });
    }

    fn copy_from(&mut self, argument: PhysReg, value: Value) {
        self.function[self.block].live_ins.push(argument);
        self.emit(Opcode::COPY, &[Operand::def(value.reg), Operand::read(argument)]);
    }

    pub fn emit_return(&mut self) {
        let result = self.pools.target.conventions.results[0];
        self.emit(Opcode::COPY, &[Operand::def(result), self.sum.read()]);
        let implicit = [Operand::register(result, RegFlags::IMPLICIT)];
        self.cook(Purpose::Return, Ingredients { implicit: &implicit, ..Default::default() });
    }

    /// Appends statements until the function has this size.
    pub fn statements(&mut self, end: usize) {
        let mut idle = 0;
        while self.size() < end && idle < 16 {
            let before = self.function.inst_capacity();
            let statement = self.choices.pick(&self.mix.statements).copied().unwrap_or(Statement::Compute);
            self.statement(statement, end - self.size());
            idle = if self.function.inst_capacity() == before { idle + 1 } else { 0 };
        }
        if self.values.waiting_count >= 20 {
            self.shapes |= Shapes::HIGH_PRESSURE;
        }
    }

    pub fn statement(&mut self, statement: Statement, room: usize) {
        use Statement::*;
        let is_quiet = self.frames.iter().any(|frame| frame.is_quiet);
        match statement {
            Store | Call | Effect | Clobber | Trap if is_quiet => {}
            If => self.if_statement(room),
            Switch => self.switch_statement(room),
            Guard => self.guard_statement(room),
            Leave => self.leave_statement(room),
            Loop => self.loop_statement(room),
            Retry => self.retry_statement(room),
            _ => {
                if !self.frames.is_empty() && self.choices.percent(self.mix.invariant) {
                    self.ceiling = self.choices.pick(&self.frames).map(|frame| frame.outside);
                    self.shapes |= Shapes::LOOP_INVARIANT;
                }
                self.straight_statement(statement);
                self.ceiling = None;
            }
        }
    }

    fn straight_statement(&mut self, statement: Statement) {
        use Statement::*;
        let pools = self.pools;
        match statement {
            Compute | Flags => {
                let pool = if statement == Flags && pools.has_flags { &pools.flag_users } else { &pools.computes };
                if let Some(template) = self.template(pool) {
                    self.compute(template);
                    self.capture_state(template.sets_state);
                }
            }
            Load | Store => {
                let template = self.template(if statement == Load { &pools.loads } else { &pools.stores });
                template.into_iter().for_each(|template| self.access(template, None));
            }
            Trap => self.template(&pools.traps).into_iter().for_each(|template| self.compute(template)),
            Constant => self.value_statement(Purpose::Constant, Shapes::CONSTANT_SEQUENCE),
            Convert => self.value_statement(Purpose::Convert, Shapes::EXTENSION),
            Undefined => self.value_statement(Purpose::Undefined, Shapes::UNDEFINED_VALUE),
            Opaque => self.value_statement(Purpose::Opaque, Shapes::empty()),
            Effect => self.value_statement(Purpose::Effect, Shapes::empty()),
            Copy => self.copy_statement(),
            Parts => self.parts_statement(),
            Duplicate => self.duplicate_statement(),
            WrappingTwins => self.twins_statement(),
            Pointer => self.pointer_statement(),
            Address => self.address_statement(),
            Call => self.call_statement(),
            Clobber => self.clobber_statement(),
            If | Switch | Guard | Leave | Loop | Retry => {}
        }
    }

    fn value_statement(&mut self, purpose: Purpose, shape: Shapes) {
        if let Some(value) = self.cook(purpose, Ingredients::default()) {
            self.values.push(Value { is_writable: true, ..value });
            self.shapes |= shape;
        }
    }

    /// Now and then copies a state register that was just set into a value, where a recipe can.
    fn capture_state(&mut self, just_set: u8) {
        let pools = self.pools;
        for entry in pools.recipes(Purpose::Capture).iter().filter(|_| just_set != 0) {
            let is_read = |&(index, &reg): &(usize, &PhysReg)| just_set >> index & 1 != 0 && entry.recipe.reads(reg);
            if pools.state.iter().enumerate().any(|state| is_read(&state)) && self.choices.one_in(2) {
                self.follow(entry, Ingredients::default()).into_iter().for_each(|value| self.values.push(value));
            }
        }
    }

    /// A bank of data that has values.
    pub fn stocked_bank(&mut self) -> Bank {
        let bank = self.choices.between(WORD, self.pools.banks.len() - 1);
        if self.values.stacks[bank].is_empty() { WORD } else { bank }
    }

    fn copy_statement(&mut self) {
        let bank = self.stocked_bank();
        let source = self.draw(bank);
        let class = self.pools.banks[bank].class;
        let copy = if self.all_parts(bank) == 0 { self.destination(bank, class) } else { self.fresh(bank, class) };
        self.emit(Opcode::COPY, &[copy.operand(RegFlags::DEF), source.read()]);
        self.values.push(Value { detail: source.detail, ..copy });
    }

    /// Repeats an earlier instruction, whatever has happened to flags and memory since.
    fn duplicate_statement(&mut self) {
        let bank = self.stocked_bank();
        let stack = &self.values.stacks[bank];
        let recent = &stack[stack.len().saturating_sub(self.mix.reach)..];
        let Some(origin) = self.choices.find(recent, |value| value.origin.is_some()).and_then(|value| value.origin)
        else {
            return;
        };
        let Some(template) = self.pools.template_of(self.function[origin].opcode) else { return };
        let operands = Operands::from_slice(&self.function.operands(origin)[..template.slots.len()]);
        let memory = self.function.memory(origin).first().copied();
        self.finish(template, operands, memory.as_slice());
        self.shapes |= Shapes::DUPLICATE;
    }

    /// Two equal instructions, of which one promises not to wrap. Nothing uses that one, so the promise harms no input.
    fn twins_statement(&mut self) {
        let Some(value) = self.cook(Purpose::Wrapping, Ingredients::default()) else { return };
        let Some(&original) = self.function[self.block].insts.last() else { return };
        let twin = self.function.clone_inst(original);
        self.function[twin].flags =
            self.choices.among([InstFlags::NSW, InstFlags::NUW, InstFlags::NSW | InstFlags::NUW]);
        self.function.operands_mut(twin)[0] = Operand::def(self.function.new_vreg(self.function[value.reg].class));
        let insts = &mut self.function[self.block].insts;
        insts.insert(insts.len() - usize::from(self.choices.percent(75)), twin);
        self.values.push(value);
        self.shapes |= Shapes::WRAPPING_TWINS;
    }

    fn call_statement(&mut self) {
        let conventions = &self.pools.target.conventions;
        let (mut copies, mut implicit) = (Operands::new(), Operands::new());
        for &register in conventions.arguments.iter().take(self.choices.below(4)) {
            let address = self.choices.pick(&self.values.stacks[OBJECT]).copied().filter(|_| self.choices.one_in(3));
            copies.extend([Operand::def(register), address.unwrap_or_else(|| self.draw(WORD)).read()]);
            implicit.push(Operand::register(register, RegFlags::IMPLICIT));
        }
        let result = self.choices.percent(70).then_some(conventions.results[0]);
        implicit.extend(result.map(|result| Operand::register(result, RegFlags::IMPLICIT | RegFlags::DEF)));

        self.cook(Purpose::CallStart, Ingredients::default());
        copies.chunks(2).for_each(|copy| _ = self.emit(Opcode::COPY, copy));
        let callee = SymbolOperand { symbol: Symbol::Global(self.choices.among(*CALLEES)), offset: 0, flags: None };
        self.cook(
            Purpose::Call,
            Ingredients { operand: Some(Operand::Symbol(callee)), implicit: &implicit, input: None },
        );
        self.cook(Purpose::CallEnd, Ingredients::default());
        self.state.fill(State::Undefined);
        if let Some(result) = result {
            let value = self.destination(WORD, self.pools.banks[WORD].class);
            self.emit(Opcode::COPY, &[value.operand(RegFlags::DEF), Operand::read(result)]);
            self.values.push(value);
        }
        if !self.frames.is_empty() {
            self.shapes |= Shapes::CALL_IN_LOOP;
        }
    }

    /// Empty inline assembly that clobbers most registers of a bank, which makes any allocator spill.
    fn clobber_statement(&mut self) {
        let target = self.pools.target;
        let mut operands = Vec::new();
        let inst = self.emit(Opcode::INLINEASM, &operands);
        // Inline assembly reserves registers of its own.
        let avoided = self.function.reserved().avoided;
        let text = SymbolOperand { symbol: Symbol::External(*NO_ASSEMBLY), offset: 0, flags: None };
        operands.extend([Operand::Symbol(text), Operand::Imm(ASSEMBLY_IS_BARRIER)]);
        let share = self.choices.among([70, 90, 100]);
        for &reg in &target[self.pools.banks[WORD].class].order {
            if !target[reg].cells.intersects(&avoided) && self.choices.percent(share) {
                let flags = RegFlags::DEF | RegFlags::IMPLICIT | RegFlags::DEAD | RegFlags::EARLY_CLOBBER;
                operands.extend([Operand::Imm(ASSEMBLY_CLOBBER), Operand::register(reg, flags)]);
            }
        }
        self.function.set_operands(inst, &operands);
        self.shapes |= Shapes::CLOBBER;
    }

    /// Operands for a branch on anything at hand. A value is often cut down to a few bits, or equality would never
    /// hold.
    pub fn condition_operands(&mut self, slots: &[Slot], operands: &mut Operands) {
        for (operand, slot) in operands.iter_mut().zip(slots) {
            if let Slot::Use { bank, class, .. } = *slot
                && self.choices.one_in(2)
                && let Some(few_bits) = self.cook_into(Purpose::Index, bank)
            {
                *operand = self.fit(few_bits, class).read();
            }
        }
    }
}
