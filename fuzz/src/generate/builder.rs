//! The state of one function while it is generated, and the appending of instructions from templates and recipes.

use smallvec::SmallVec;
use spillcheck_mir::semantics::Role;
use spillcheck_mir::{Block, Form, Function, Inst, MemFlags, MemOperand, Opcode, Operand, Pointee};
use spillcheck_mir::{Reg, RegFlags, RegOperand, SymbolOperand, Traits};

use super::choices::Choices;
use super::control::Frame;
use super::labels::LabelData;
use super::memory::Object;
use super::mix::Mix;
use super::pools::{Bank, BankedRecipe, POINTER, Pools, Slot, Template, WORD};
use super::recipes::{Purpose, Source, Word};
use super::shapes::Shapes;
use super::values::{Marks, Value, Values};

pub(super) type Operands = SmallVec<[Operand; 12]>;

/// Where the value of a state register, such as the flags, comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Undefined,
    /// From a def that is not marked dead, or from the predecessors.
    Live,
    /// From this operand, which is marked dead until something reads the register.
    Unread(Inst, usize),
}

pub(super) struct Builder<'a> {
    pub pools: &'a Pools,
    pub choices: Choices<'a>,
    pub mix: Mix,
    pub function: Function,
    pub shapes: Shapes,
    pub block: Block,
    pub values: &'a mut Values,
    pub labels: &'a mut Vec<LabelData>,
    /// What the function will return.
    pub sum: Value,
    pub state: [State; 4],
    pub objects: SmallVec<[Object; 4]>,
    /// The loops around the current place, the innermost last.
    pub frames: Vec<Frame>,
    /// How many loops and conditions are around the current place, and where the innermost began.
    pub depth: usize,
    pub scope: Marks,
    /// While set, operands come from below these marks.
    pub ceiling: Option<Marks>,
    /// The register of the latest `IMPLICIT_DEF` in a recipe.
    pub undefined: Reg,
}

/// What the caller of a recipe supplies.
#[derive(Default)]
pub(super) struct Ingredients<'a> {
    pub input: Option<Value>,
    /// Stands for `number`, `block` or `symbol`.
    pub operand: Option<Operand>,
    /// Further operands of the last instruction.
    pub implicit: &'a [Operand],
}

impl<'a> Builder<'a> {
    /// How many instructions there would be if the function ended here.
    #[inline]
    pub fn size(&self) -> usize {
        self.function.inst_capacity() + self.values.waiting_count * 5 / 4
    }

    #[inline]
    pub fn is_ssa(&self) -> bool {
        self.function.form == Form::Ssa
    }

    #[inline]
    pub fn emit(&mut self, opcode: Opcode, operands: &[Operand]) -> Inst {
        let inst = self.function.new_inst(opcode, operands, &[]);
        self.function[self.block].insts.push(inst);
        inst
    }

    /// Appends an instruction of the target. `operands` are the explicit ones, and then any further implicit ones.
    pub fn emit_machine(&mut self, opcode: Opcode, operands: &mut Operands, memory: &[MemOperand]) -> Inst {
        let data = &self.pools.target[opcode];
        for (index, rule) in data.signature.operands.iter().enumerate() {
            if rule.is_early_clobber
                && let Some(def) = operands[index].reg_mut()
            {
                def.flags |= RegFlags::EARLY_CLOBBER;
                self.shapes |= Shapes::EARLY_CLOBBER;
            }
            if let Some(def) = rule.tied_to {
                self.shapes |= Shapes::TIED_OPERAND;
                self.tie(operands, def.into(), index);
            }
        }
        let first_implicit = operands.len() - operands.iter().rev().take_while(|o| is_implicit(o)).count();
        for (index, mut operand) in (first_implicit..).zip(data.implicit_operands()) {
            if let Some(def) = operand.reg_mut().filter(|operand| operand.is_def()) {
                def.flags |= RegFlags::DEAD;
            }
            operands.insert(index, operand);
        }
        let inst = self.function.new_inst(opcode, operands, memory);
        self.function[self.block].insts.push(inst);
        if !self.pools.state.is_empty() && (operands.len() > first_implicit || opcode == Opcode::COPY) {
            self.track_state(inst, operands);
        }
        inst
    }

    /// Outside SSA form a tied use is the def's own register.
    fn tie(&mut self, operands: &mut Operands, def: usize, tied: usize) {
        if let (false, Operand::Reg(def), Operand::Reg(read)) = (self.is_ssa(), operands[def], operands[tied])
            && (def.reg, def.sub) != (read.reg, read.sub)
        {
            let written = Operand::Reg(RegOperand { flags: RegFlags::DEF, ..def });
            // `processimpdefs` leaves no copy of an undefined register, and LLVM's coalescer relies on that.
            match read.reg == self.undefined {
                true => self.emit(Opcode::IMPLICIT_DEF, &[written]),
                false => self.emit(Opcode::COPY, &[written, operands[tied]]),
            };
            operands[tied] = Operand::Reg(RegOperand { flags: RegFlags::empty(), ..def });
        }
    }

    fn track_state(&mut self, inst: Inst, operands: &[Operand]) {
        for is_def in [false, true] {
            for (position, operand) in operands.iter().enumerate() {
                if let Operand::Reg(operand @ RegOperand { reg: Reg::Phys(reg), .. }) = operand
                    && operand.is_def() == is_def
                    && let Some(index) = self.pools.state.iter().position(|state| state == reg)
                {
                    if is_def { self.state[index] = State::Unread(inst, position) } else { self.read_state(index) }
                }
            }
        }
    }

    pub fn read_state(&mut self, index: usize) {
        if let State::Unread(inst, position) = self.state[index] {
            if let Some(def) = self.function.operands_mut(inst)[position].reg_mut() {
                def.flags -= RegFlags::DEAD;
            }
            self.state[index] = State::Live;
        }
    }

    /// Gives these state registers a value if they have none, and now and then a new one.
    pub fn prepare_state(&mut self, registers: u8) {
        for index in (0..self.pools.state.len()).filter(|index| registers >> index & 1 != 0) {
            if self.state[index] == State::Undefined || self.choices.one_in(4) {
                let (mix, setters) = (&self.mix, &self.pools.setters[index]);
                if let Some(setter) = self.choices.find(setters, |template| mix.allows(template.banks)) {
                    self.compute(setter);
                }
            }
        }
    }

    /// A template whose banks the function has, mostly from the function's window on the pool.
    pub fn template(&mut self, pool: &'a [Template]) -> Option<&'a Template> {
        let (start, length) = self.mix.window;
        let at = ((start << 8) + self.choices.below(length << 8)) & 0xffff;
        let mix = &self.mix;
        let is_allowed = |template: &Template| mix.allows(template.banks);
        pool.get((at * pool.len()) >> 16)
            .filter(|first| is_allowed(first))
            .or_else(|| self.choices.find(pool, is_allowed))
    }

    /// Explicit operands for a template. Those that `given` answers for are its to choose, and defs are left for
    /// [`Self::finish`].
    pub fn fill(&mut self, template: &Template, given: impl Fn(usize) -> Option<Operand>) -> Operands {
        let mut operands = Operands::new();
        for (index, slot) in template.slots.iter().enumerate() {
            operands.push(given(index).unwrap_or_else(|| match *slot {
                Slot::Def { .. } | Slot::Block => Operand::Imm(0),
                Slot::Immediate(ref legal) => Operand::Imm(legal.pick(self.choices.word())),
                Slot::Use { zero: Some(zero), .. } if self.choices.one_in(12) => Operand::read(zero),
                Slot::Use { bank, class, made_by, .. } => {
                    let made = made_by.and_then(|purpose| self.cook_into(purpose, bank));
                    let value = made.unwrap_or_else(|| self.draw(bank));
                    self.fit(value, class).read()
                }
            }));
        }
        operands
    }

    /// Gives the instruction its defs, appends it, and puts the results at hand.
    pub fn finish(&mut self, template: &Template, mut operands: Operands, memory: &[MemOperand]) -> Inst {
        if template.reads_state != 0 {
            self.prepare_state(template.reads_state);
        }
        let signature = self.pools.target[template.opcode].signature;
        let is_plain = signature.defs == 1 && !signature.operands[0].is_early_clobber;
        let mut results = SmallVec::<[Value; 3]>::new();
        for (index, slot) in template.slots[..signature.defs].iter().enumerate() {
            match *slot {
                Slot::Def { zero: Some(zero), .. } if template.sets_state != 0 && self.choices.one_in(5) => {
                    operands[index] = Operand::register(zero, RegFlags::DEF | RegFlags::DEAD);
                    self.shapes |= Shapes::ZERO_DESTINATION;
                }
                Slot::Def { bank, class, .. } => {
                    let mut result = if is_plain { self.destination(bank, class) } else { self.fresh(bank, class) };
                    if result.sub.is_some() && signature.operands.iter().any(|rule| rule.tied_to.is_some()) {
                        result = self.fresh(bank, class);
                    }
                    operands[index] = result.operand(RegFlags::DEF);
                    results.push(result);
                }
                _ => {}
            }
        }
        if !self.is_ssa() {
            self.fit_tied_defs(template, &operands);
        }
        let inst = self.emit_machine(template.opcode, &mut operands, memory);
        for result in results {
            self.values.push(Value { origin: is_plain.then_some(inst), ..result });
        }
        inst
    }

    /// A def that becomes its own tied use must be in that use's class too.
    fn fit_tied_defs(&mut self, template: &Template, operands: &Operands) {
        for (rule, slot) in self.pools.target[template.opcode].signature.operands.iter().zip(&template.slots) {
            if let (Some(def), &Slot::Use { bank, class, .. }) = (rule.tied_to, slot)
                && let Some(reg) = operands[usize::from(def)].reg().and_then(|def| def.reg.virt())
            {
                self.constrain(Value::new(bank, reg), class);
            }
        }
    }

    pub fn compute(&mut self, template: &Template) {
        let operands = self.fill(template, |_| None);
        self.finish(template, operands, &[]);
    }

    /// A recipe that the function may use.
    pub fn recipe(&mut self, purpose: Purpose, is_wanted: impl Fn(&BankedRecipe) -> bool) -> Option<&'a BankedRecipe> {
        let mix = &self.mix;
        self.choices.find(self.pools.recipes(purpose), |recipe| mix.allows(recipe.banks) && is_wanted(recipe))
    }

    pub fn cook(&mut self, purpose: Purpose, ingredients: Ingredients) -> Option<Value> {
        let recipe = self.recipe(purpose, |_| true)?;
        self.follow(recipe, ingredients)
    }

    pub fn cook_into(&mut self, purpose: Purpose, bank: Bank) -> Option<Value> {
        let recipe = self.recipe(purpose, |recipe| recipe.output == Some(bank))?;
        self.follow(recipe, Ingredients::default())
    }

    pub fn cook_with(&mut self, purpose: Purpose, input: Value, operand: Option<Operand>) -> Option<Value> {
        let recipe = self.recipe(purpose, |recipe| recipe.input == Some(input.bank.max(WORD)))?;
        self.follow(recipe, Ingredients { input: Some(input), operand, ..Default::default() })
    }

    /// Appends a recipe's instructions. Its result is not yet at hand.
    pub fn follow(&mut self, entry: &BankedRecipe, ingredients: Ingredients) -> Option<Value> {
        let (mut registers, mut result) = (SmallVec::<[Value; 8]>::new(), None);
        for (&(source, class), &bank) in entry.recipe.registers.iter().zip(&entry.register_banks) {
            let value = match source {
                Source::In => ingredients.input?,
                Source::Sum => self.sum,
                Source::Any => self.draw(bank),
                Source::Pointer => self.draw(POINTER),
                Source::Temporary => self.fresh(bank, class),
                Source::Out => *result.insert(self.fresh(bank, class)),
            };
            registers.push(self.fit(value, class));
        }
        for (position, step) in entry.recipe.steps.iter().enumerate() {
            let mut operands = Operands::new();
            for word in &step.words {
                operands.push(self.spell(*word, &registers, ingredients.operand)?);
            }
            if position + 1 == entry.recipe.steps.len() {
                operands.extend_from_slice(ingredients.implicit);
            }
            if step.opcode == Opcode::IMPLICIT_DEF {
                self.undefined = operands[0].reg()?.reg;
            }
            if step.opcode == Opcode::INSERT_SUBREG {
                self.insert_part(operands[0], operands[1], operands[2], operands[3]);
            } else {
                let memory = self.memory_of_step(step.opcode);
                self.emit_machine(step.opcode, &mut operands, memory.as_slice());
            }
        }
        result
    }

    fn spell(&mut self, word: Word, registers: &[Value], supplied: Option<Operand>) -> Option<Operand> {
        Some(match word {
            Word::Register { index, sub: None, flags } => registers[index].operand(flags),
            Word::Register { index, sub, flags } => {
                let mut whole = registers[index];
                if whole.sub.is_some() {
                    whole = self.copy(whole, self.pools.banks[whole.bank].class);
                }
                Value { sub, ..whole }.operand(flags)
            }
            Word::Fixed(operand) => operand,
            Word::AnyImmediate(legal) => Operand::Imm(legal.pick(self.choices.word())),
            Word::Number | Word::Block => supplied?,
            Word::Symbol(flags) => match supplied? {
                Operand::Symbol(symbol) => Operand::Symbol(SymbolOperand { flags, ..symbol }),
                other => other,
            },
            Word::Mask => Operand::Mask(self.pools.target.conventions.call_mask),
        })
    }

    /// Recipes load only from jump tables and tables of addresses. Their other accesses state nothing.
    fn memory_of_step(&self, opcode: Opcode) -> Option<MemOperand> {
        let (target, data) = (self.pools.target, &self.pools.target[opcode]);
        let is_load = data.traits.contains(Traits::LOAD) && matches!(data.model?.role, Role::Load | Role::Address);
        let bytes = Some(u32::from(target.pointer_bits / 8));
        is_load.then(|| MemOperand { flags: MemFlags::LOAD, bytes, pointee: Pointee::ReadOnly, ..Default::default() })
    }
}

fn is_implicit(operand: &Operand) -> bool {
    operand.reg().is_some_and(RegOperand::is_implicit)
}
