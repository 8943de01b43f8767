//! The values that are at hand where the next instruction goes, and how operands are drawn from them.
//!
//! Each bank is a stack. Whatever is on it dominates the current place, and a join cuts it back to where its paths
//! parted. A value *waits* until something uses it. What still waits when it is cut off is mixed into a running sum
//! that the function returns, so every value reaches something observable.

use spillcheck_mir::{Class, Inst, Opcode, Operand, RegFlags, RegOperand, SubReg, VReg};

use super::builder::Builder;
use super::pools::{Bank, MOST_BANKS, NULLABLE, POINTER, WORD};
use super::recipes::Purpose;
use super::shapes::Shapes;

#[derive(Clone, Copy, Debug)]
pub(super) struct Value {
    pub bank: Bank,
    pub reg: VReg,
    pub sub: Option<SubReg>,
    /// An instruction that can be repeated to compute it.
    pub origin: Option<Inst>,
    /// The defined parts of a value that is built from parts, one bit each, or the number of an object.
    pub detail: u8,
    /// Whether any other value of the bank may be written over it.
    pub is_writable: bool,
    pub is_invariant: bool,
}

impl Value {
    pub fn new(bank: Bank, reg: VReg) -> Self {
        Value { bank, reg, sub: None, origin: None, detail: 0, is_writable: false, is_invariant: false }
    }

    pub fn operand(self, flags: RegFlags) -> Operand {
        Operand::Reg(RegOperand { reg: self.reg.into(), sub: self.sub, flags })
    }

    pub fn read(self) -> Operand {
        self.operand(RegFlags::empty())
    }
}

/// The height of each bank's stack.
pub(super) type Marks = [u32; MOST_BANKS];

#[derive(Default)]
pub(super) struct Values {
    pub stacks: [Vec<Value>; MOST_BANKS],
    /// Places on the stack, in rising order.
    waiting: [Vec<u32>; MOST_BANKS],
    pub waiting_count: usize,
}

impl Values {
    pub fn clear(&mut self) {
        self.stacks.iter_mut().for_each(Vec::clear);
        self.waiting.iter_mut().for_each(Vec::clear);
        self.waiting_count = 0;
    }

    pub fn marks(&self) -> Marks {
        std::array::from_fn(|bank| self.stacks[bank].len() as u32)
    }

    pub fn push(&mut self, value: Value) {
        if value.bank >= WORD {
            self.waiting[value.bank].push(self.stacks[value.bank].len() as u32);
            self.waiting_count += 1;
        }
        self.stacks[value.bank].push(value);
    }

    /// Adds a value that needs no use.
    pub fn push_spare(&mut self, value: Value) {
        self.stacks[value.bank].push(value);
    }

    fn take_waiting(&mut self, bank: Bank, index: usize) -> Value {
        self.waiting_count -= 1;
        self.stacks[bank][self.waiting[bank].remove(index) as usize]
    }

    /// The latest value of the bank that waits, if it lies above the marks.
    pub fn take_latest(&mut self, bank: Bank, marks: &Marks) -> Option<Value> {
        let is_above = *self.waiting[bank].last()? >= marks[bank];
        is_above.then(|| self.take_waiting(bank, self.waiting[bank].len() - 1))
    }

    /// The latest bank in which a value waits above the marks.
    pub fn waiting_bank(&self, marks: &Marks) -> Option<Bank> {
        (WORD..MOST_BANKS).rev().find(|&bank| self.waiting[bank].last().is_some_and(|&at| at >= marks[bank]))
    }
}

impl Builder<'_> {
    /// An operand from a bank. If the bank is empty, a value is made first.
    pub fn draw(&mut self, bank: Bank) -> Value {
        if bank == NULLABLE && (self.values.stacks[bank].is_empty() || self.choices.one_in(4)) {
            return self.draw(POINTER);
        }
        if self.values.stacks[bank].is_empty() {
            self.produce(bank);
        }
        let mut height = self.values.stacks[bank].len();
        if let Some(ceiling) = &self.ceiling {
            let latest = self.values.stacks[bank][height - 1];
            if latest.is_invariant && self.choices.one_in(2) {
                return latest;
            }
            height = (ceiling[bank] as usize).clamp(1, height);
        } else if let Some(value) = self.draw_waiting(bank) {
            return value;
        } else if bank == WORD && self.choices.one_in(10) {
            return self.sum;
        }
        self.values.stacks[bank][height - 1 - self.choices.below(height.min(self.mix.reach))]
    }

    fn draw_waiting(&mut self, bank: Bank) -> Option<Value> {
        let count = self.values.waiting[bank].len();
        let is_local = *self.values.waiting[bank].last()? >= self.scope[bank] && self.depth > 0;
        let roll = self.choices.below(8);
        if is_local && roll < 4 {
            Some(self.values.take_waiting(bank, count - 1))
        } else if self.values.waiting_count > self.mix.pressure || roll == 7 {
            let index = self.choices.below(count);
            Some(self.values.take_waiting(bank, index))
        } else {
            None
        }
    }

    fn produce(&mut self, bank: Bank) {
        let data = &self.pools.banks[bank];
        if data.parts.as_ref().is_some_and(|parts| parts.is_built) {
            return self.build_from_parts(bank);
        }
        let mix = &self.mix;
        let allowed = self.choices.find(&data.producers, |template| mix.allows(template.banks));
        match allowed.or(data.producers.first()) {
            Some(template) if template.model.access.is_some() => self.access(template, None),
            Some(template) => self.compute(template),
            None => {
                // Only a subject that rejects every opcode of a bank gets here. The result is still well-formed.
                let value = self.fresh(bank, data.class);
                self.emit(Opcode::IMPLICIT_DEF, &[Operand::def(value.reg)]);
                self.values.push_spare(value);
            }
        }
    }

    #[inline]
    pub fn fresh(&mut self, bank: Bank, class: Class) -> Value {
        Value { is_invariant: self.ceiling.is_some(), ..Value::new(bank, self.function.new_vreg(class)) }
    }

    /// A place for a result: a new register or, outside SSA form, one that has a value.
    pub fn destination(&mut self, bank: Bank, class: Class) -> Value {
        if self.mix.overwrite > 0 && bank >= WORD && self.choices.percent(self.mix.overwrite) {
            let height = self.values.stacks[bank].len();
            let at = height.wrapping_sub(1 + self.choices.below(height.min(self.mix.reach)));
            if let Some(&old) = self.values.stacks[bank].get(at)
                && old.is_writable
                && !self.values.waiting[bank].contains(&(at as u32))
                && self.constrain(old, class)
            {
                self.shapes |= if old.sub.is_some() { Shapes::SUB_REGISTER_DEF } else { Shapes::REDEFINITION };
                return Value { origin: None, is_invariant: false, ..old };
            }
        }
        Value { is_writable: true, ..self.fresh(bank, class) }
    }

    /// Narrows the class of a value's register so that it fits, unless that leaves too few registers.
    #[inline]
    pub fn constrain(&mut self, value: Value, class: Class) -> bool {
        let target = self.pools.target;
        let present = self.function[value.reg].class;
        if let Some(sub) = value.sub {
            return target.is_subclass(self.pools.banks[value.bank].class, class)
                || value.bank == POINTER && target.class_with_part(present, sub, class) == Some(present);
        }
        if present == class || target.is_subclass(present, class) {
            return true;
        }
        let is_roomy = |common: &Class| 2 * target[*common].members.len() > target[present].members.len();
        let common = target.common_subclass(present, class).filter(is_roomy);
        common.inspect(|&common| self.function[value.reg].class = common).is_some()
    }

    /// The value in a register of this class.
    #[inline]
    pub fn fit(&mut self, value: Value, class: Class) -> Value {
        if self.constrain(value, class) { value } else { self.copy(value, class) }
    }

    pub fn copy(&mut self, value: Value, class: Class) -> Value {
        let copy = Value { detail: value.detail, ..self.fresh(value.bank, class) };
        self.emit(Opcode::COPY, &[Operand::def(copy.reg), value.read()]);
        copy
    }

    /// Makes a value matter to what the function does.
    pub fn observe(&mut self, value: Value) {
        let bank = &self.pools.banks[value.bank];
        if let Some(parts) = bank.parts.as_ref().filter(|parts| parts.is_built) {
            for (_, &sub) in parts.subs.iter().enumerate().filter(|(index, _)| value.detail >> index & 1 != 0) {
                let part = self.read_part(value, parts.bank, sub);
                self.observe(part);
            }
        } else if let Some(sum) = self.cook_with(Purpose::Mix, value, None) {
            self.sum = sum;
        } else if let Some(template) = self.choices.pick(&bank.stores) {
            self.access(template, Some(value));
        }
    }

    /// Observes all that waits above the marks, and forgets every value there.
    pub fn cut_back(&mut self, marks: &Marks) {
        self.observe_above(marks);
        self.forget_above(marks);
    }

    pub fn observe_above(&mut self, marks: &Marks) {
        while let Some(value) = self.values.waiting_bank(marks).and_then(|bank| self.values.take_latest(bank, marks)) {
            self.observe(value);
        }
    }

    pub fn forget_above(&mut self, marks: &Marks) {
        for bank in 0..self.pools.banks.len() {
            while self.values.take_latest(bank, marks).is_some() {}
            self.values.stacks[bank].truncate(marks[bank] as usize);
        }
    }
}
