//! Registers with parts: building them, replacing one part and reading another.
//!
//! A built value keeps one set of defined parts for all its life, so that writing it in place is safe on any path.

use spillcheck_mir::{Opcode, Operand, RegFlags, RegOperand, SubReg};

use super::builder::{Builder, Operands};
use super::pools::{Bank, POINTER, Parts, WORD};
use super::shapes::Shapes;
use super::values::Value;

impl<'a> Builder<'a> {
    pub fn parts_statement(&mut self) {
        let banks = &self.pools.banks;
        let first = self.choices.below(banks.len());
        let has_parts = |&bank: &Bank| {
            let parts = banks[bank].parts.as_ref();
            parts.is_some_and(|parts| bank >= WORD && self.mix.allows(1 << bank | 1 << parts.bank))
        };
        let Some(bank) = (first..banks.len()).chain(0..first).find(has_parts) else { return };
        let Some(parts) = &banks[bank].parts else { return };
        match self.choices.below(if parts.is_built { 4 } else { 1 }) {
            0 | 1 => self.extract(bank, parts),
            2 => self.replace_part(bank, parts),
            _ => self.build_from_parts(bank),
        }
    }

    /// A part as an operand of its own. In SSA form it mostly goes through a copy, as in LLVM's own code.
    pub fn read_part(&mut self, whole: Value, bank: Bank, sub: SubReg) -> Value {
        let part = Value { sub: Some(sub), ..Value::new(bank, whole.reg) };
        let is_copied = self.choices.percent(if self.is_ssa() { 85 } else { 25 });
        if is_copied { self.copy(part, self.pools.banks[bank].class) } else { part }
    }

    fn extract(&mut self, bank: Bank, parts: &Parts) {
        let mut whole = self.draw(bank);
        if whole.sub.is_some() {
            whole = self.copy(whole, self.pools.banks[bank].class);
        }
        let chosen = self.choices.below(parts.subs.len());
        for (index, &sub) in parts.subs.iter().enumerate() {
            if if parts.is_built { whole.detail >> index & 1 != 0 } else { index == chosen } {
                let part = self.read_part(whole, parts.bank, sub);
                self.values.push(Value { is_writable: parts.is_built, ..part });
            }
        }
    }

    /// What to put into one part. `None` leaves it undefined.
    fn part_source(&mut self, bank: Bank, parts: &Parts, is_defined: bool) -> Option<Operand> {
        let other = self.choices.pick(&self.values.stacks[bank]).copied();
        let index = self.choices.below(parts.subs.len());
        if let Some(other) = other.filter(|other| !is_defined || other.detail >> index & 1 != 0)
            && self.choices.one_in(2)
        {
            return Some(Value { sub: Some(parts.subs[index]), ..other }.read());
        }
        is_defined.then(|| self.draw(parts.bank).read())
    }

    fn or_undefined(&mut self, source: Option<Operand>, bank: Bank) -> Operand {
        source.unwrap_or_else(|| {
            let undefined = self.fresh(bank, self.pools.banks[bank].class);
            self.emit(Opcode::IMPLICIT_DEF, &[Operand::def(undefined.reg)]);
            undefined.read()
        })
    }

    fn write_part(&mut self, def: Operand, source: Option<Operand>) {
        self.shapes |= Shapes::SUB_REGISTER_DEF;
        match source {
            Some(source) => self.emit(Opcode::COPY, &[def, source]),
            None => self.emit(Opcode::IMPLICIT_DEF, &[def]),
        };
    }

    pub fn build_from_parts(&mut self, bank: Bank) {
        let all = self.all_parts(bank);
        let defined = if self.choices.one_in(2) { all } else { self.choices.between(1, all.into()) as u8 };
        let value = self.build_with_parts(bank, defined);
        self.values.push(value);
    }

    pub fn all_parts(&self, bank: Bank) -> u8 {
        self.pools.banks[bank]
            .parts
            .as_ref()
            .filter(|parts| parts.is_built)
            .map_or(0, |parts| (1 << parts.subs.len()) - 1)
    }

    pub fn build_with_parts(&mut self, bank: Bank, defined: u8) -> Value {
        let data = &self.pools.banks[bank];
        let value = Value { detail: defined, ..self.fresh(bank, data.class) };
        let Some(parts) = &data.parts else { return value };
        if defined != self.all_parts(bank) {
            self.shapes |= Shapes::UNDEFINED_VALUE;
        }
        self.assemble(value, parts, |builder, index| builder.part_source(bank, parts, defined >> index & 1 != 0));
        value
    }

    /// Writes each part of a new register, with what `source` gives for its index.
    fn assemble(&mut self, value: Value, parts: &Parts, source: impl Fn(&mut Self, usize) -> Option<Operand>) {
        self.shapes |= Shapes::REGISTER_PAIR;
        let mut sequence = Operands::from_slice(&[Operand::def(value.reg)]);
        let mut flags = RegFlags::DEF | RegFlags::UNDEF;
        for (index, &sub) in parts.subs.iter().enumerate() {
            let source = source(self, index);
            if self.is_ssa() {
                sequence.extend([self.or_undefined(source, parts.bank), Operand::SubReg(sub)]);
            } else if source.is_some() || self.choices.percent(70) {
                self.write_part(Value { sub: Some(sub), ..value }.operand(flags), source);
                flags = RegFlags::DEF;
            }
        }
        if self.is_ssa() {
            self.emit(Opcode::REG_SEQUENCE, &sequence);
        }
    }

    /// Puts pointers into the parts of one register, so that accesses can have the same base register but not the same
    /// base.
    pub fn pair_pointers(&mut self) -> Option<()> {
        let (banks, target) = (&self.pools.banks, self.pools.target);
        let (bank, parts) = banks.iter().enumerate().find_map(|(bank, data)| {
            let parts = data.parts.as_ref()?;
            (parts.is_built && parts.bank == WORD && self.mix.allows(1 << bank)).then_some((bank, parts))
        })?;
        let fit = |class, &sub| target.class_with_part(class, sub, target.conventions.pointer_class);
        let whole = self.fresh(bank, parts.subs.iter().try_fold(banks[bank].class, fit)?);
        self.assemble(whole, parts, |builder, _| Some(builder.draw(POINTER).read()));
        for &sub in &parts.subs {
            let pointer = Value { sub: Some(sub), ..Value::new(POINTER, whole.reg) };
            self.values.push(pointer);
            let stores = self.frames.iter().all(|frame| !frame.is_quiet) && self.choices.one_in(2);
            if let Some(template) = self.template(if stores { &self.pools.stores } else { &self.pools.loads }) {
                self.access_through(template, pointer, None);
            }
        }
        Some(())
    }

    fn replace_part(&mut self, bank: Bank, parts: &Parts) {
        let old = self.draw(bank);
        let index = self.choices.below(parts.subs.len());
        let sub = parts.subs[index];
        let source = self.part_source(bank, parts, old.detail >> index & 1 != 0);
        if !self.is_ssa() && self.choices.percent(70) {
            self.write_part(Value { sub: Some(sub), ..old }.operand(RegFlags::DEF), source);
            return self.values.push(old);
        }
        let new = Value { detail: old.detail, ..self.fresh(bank, self.pools.banks[bank].class) };
        let source = self.or_undefined(source, parts.bank);
        self.insert_part(Operand::def(new.reg), old.read(), source, Operand::SubReg(sub));
        self.values.push(new);
    }

    /// `INSERT_SUBREG`, or outside SSA form the copies that it becomes.
    pub fn insert_part(&mut self, def: Operand, whole: Operand, part: Operand, index: Operand) {
        match (self.is_ssa(), def, index) {
            (false, Operand::Reg(reg), Operand::SubReg(sub)) => {
                self.emit(Opcode::COPY, &[def, whole]);
                self.write_part(Operand::Reg(RegOperand { sub: Some(sub), ..reg }), Some(part));
            }
            _ => drop(self.emit(Opcode::INSERT_SUBREG, &[def, whole, part, index])),
        }
    }
}
