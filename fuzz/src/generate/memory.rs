//! Loads, stores and addresses. Every access is aligned and in mapped memory, and its memory operand is true.

use std::sync::LazyLock;

use spillcheck_mir::semantics::{Addressing, Offset, Update};
use spillcheck_mir::{MemFlags, MemOperand, Name, Operand, Pointee, SlotKind, Symbol, SymbolOperand, Traits};

use super::builder::{Builder, Ingredients};
use super::mix::Statement;
use super::pools::{OBJECT, POINTER, Slot, Template, WORD};
use super::recipes::Purpose;
use super::shapes::Shapes;
use super::values::Value;

/// Pointers are multiples of this.
pub(super) const ALIGNMENT: i64 = 16;

/// How much of a global is used. An index can be scaled by 16, and still stays within it.
const GLOBAL_BYTES: i64 = 1024;

/// Nothing stores to the last.
static GLOBALS: LazyLock<[Name; 3]> = LazyLock::new(|| ["first", "second", "table"].map(Name::new));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Object {
    pointee: Pointee,
    bytes: i64,
    is_constant: bool,
}

impl Builder<'_> {
    /// Adds stack objects. They are written at once, since their contents begin undefined.
    pub fn add_stack_objects(&mut self) {
        let Some(store) = &self.pools.word_store else { return };
        let Some(access) = &store.model.access else { return };
        for _ in 0..self.choices.between(1, 2) {
            let bytes = 2 * i64::from(access.bytes);
            let slot = self.function.new_slot(SlotKind::Object, bytes as u64, bytes as u64);
            let object = Object { pointee: Pointee::Stack(slot), bytes, is_constant: false };
            for offset in [0, bytes / 2] {
                self.emit_access(store, Operand::Stack(slot), offset, Some(object), None);
            }
            self.objects.push(object);
        }
        self.shapes |= Shapes::STACK_OBJECT;
    }

    /// Puts the address of a global or of a stack object at hand.
    pub fn address_statement(&mut self) {
        let local = self.choices.pick(&self.objects).copied().filter(|_| self.choices.one_in(2));
        let (purpose, operand, object) = match local {
            Some(object @ Object { pointee: Pointee::Stack(slot), .. }) => {
                (Purpose::Local, Operand::Stack(slot), object)
            }
            _ => {
                let number = self.choices.below(GLOBALS.len());
                let symbol = SymbolOperand { symbol: Symbol::Global(GLOBALS[number]), offset: 0, flags: None };
                let is_constant = number + 1 == GLOBALS.len();
                let object = Object { pointee: Pointee::Global(GLOBALS[number]), bytes: GLOBAL_BYTES, is_constant };
                (Purpose::Global, Operand::Symbol(symbol), object)
            }
        };
        if let Some(address) = self.cook(purpose, Ingredients { operand: Some(operand), ..Default::default() }) {
            if !self.objects.contains(&object) {
                self.objects.push(object);
            }
            let number = self.objects.iter().position(|known| *known == object).unwrap_or(0);
            self.values.push(Value { bank: OBJECT, detail: number as u8, ..address });
        }
    }

    pub fn pointer_statement(&mut self) {
        if self.choices.one_in(3) && self.pair_pointers().is_some() {
            return;
        }
        let pointer = if self.choices.one_in(2) {
            let (base, distance) = (self.draw(POINTER), ALIGNMENT * self.choices.among([0, 1, 1, 2]));
            self.cook_with(Purpose::Advance, base, Some(Operand::Imm(distance)))
        } else {
            self.cook_into(Purpose::Index, WORD).and_then(|index| self.cook_with(Purpose::Offset, index, None))
        };
        pointer.into_iter().for_each(|pointer| self.values.push(Value { bank: POINTER, ..pointer }));
    }

    /// A load or a store at any suitable address. A store writes `stored` if there is one.
    pub fn access(&mut self, template: &Template, stored: Option<Value>) {
        let Some(access) = &template.model.access else { return };
        let is_store = self.pools.target[template.opcode].traits.contains(Traits::STORE);
        let fits = |object: &Object| {
            let is_indexed = matches!(access.offset, Offset::Index { .. });
            let needed = if is_indexed { GLOBAL_BYTES } else { access.bytes.into() };
            access.update == Update::None && needed <= object.bytes && !(is_store && object.is_constant)
        };
        if !self.objects.is_empty() && self.choices.one_in(2) {
            let address = self.choices.pick(&self.values.stacks[OBJECT]).copied().filter(|_| self.choices.percent(70));
            let object =
                self.objects[address.map_or_else(|| self.choices.below(self.objects.len()), |a| a.detail.into())];
            let base = match (address, object.pointee, access.offset) {
                _ if !fits(&object) => None,
                (Some(address), ..) => Some(self.base(template, access, address)),
                (None, Pointee::Stack(slot), Offset::Immediate { .. }) => Some(Operand::Stack(slot)),
                _ => None,
            };
            if let Some(base) = base {
                let offset = self.near_offset(access, object.bytes - i64::from(access.bytes) + 1);
                return self.emit_access(template, base, offset, Some(object), stored);
            }
        }
        let pointer = self.draw(POINTER);
        self.access_through(template, pointer, stored);
    }

    pub fn access_through(&mut self, template: &Template, pointer: Value, stored: Option<Value>) {
        let Some(access) = &template.model.access else { return };
        let offset = if access.update != Update::None {
            self.shapes |= Shapes::UPDATING_ACCESS;
            ALIGNMENT * self.choices.among([-1, 0, 1, 1])
        } else if self.choices.one_in(10) {
            ALIGNMENT * self.choices.among([-16, -1, -1, 1, 15, 255])
        } else {
            self.near_offset(access, i64::MAX)
        };
        let base = self.base(template, access, pointer);
        self.emit_access(template, base, offset, None, stored);
    }

    fn base(&mut self, template: &Template, access: &Addressing, pointer: Value) -> Operand {
        match template.slots[access.base] {
            Slot::Use { class, .. } => self.fit(pointer, class).read(),
            _ => pointer.read(),
        }
    }

    /// An aligned offset below a limit.
    fn near_offset(&mut self, access: &Addressing, limit: i64) -> i64 {
        let offset = self.choices.below(self.mix.spread.min(limit) as usize) as i64;
        offset & -i64::from(access.bytes).min(ALIGNMENT)
    }

    fn emit_access(
        &mut self,
        template: &Template,
        base: Operand,
        wanted: i64,
        object: Option<Object>,
        stored: Option<Value>,
    ) {
        let Some(access) = &template.model.access else { return };
        let (mut offset, mut immediate) = (Some(0), None);
        match access.offset {
            Offset::Immediate { operand, scale } => {
                let scaled = wanted / i64::from(scale);
                let is_legal = matches!(&template.slots[operand], Slot::Immediate(legal) if legal.contains(scaled));
                let scaled = if is_legal { scaled } else { 0 };
                (offset, immediate) = (Some(scaled * i64::from(scale)), Some((operand, scaled)));
            }
            Offset::Index { .. } => {
                self.shapes |= Shapes::INDEXED_ACCESS;
                offset = None;
            }
            Offset::None => {}
        }
        let stored = match (stored, &template.slots[access.value]) {
            (Some(value), &Slot::Use { class, .. }) => Some(self.fit(value, class).read()),
            _ => None,
        };
        let operands = self.fill(template, |index| match immediate {
            Some((operand, scaled)) if index == operand => Some(Operand::Imm(scaled)),
            _ if index == access.base => Some(base),
            _ => stored.filter(|_| index == access.value),
        });
        let memory = self.describe(template, access, object, offset);
        self.finish(template, operands, memory.as_slice());
    }

    fn describe(
        &mut self,
        template: &Template,
        access: &Addressing,
        object: Option<Object>,
        offset: Option<i64>,
    ) -> Option<MemOperand> {
        let is_store = self.pools.target[template.opcode].traits.contains(Traits::STORE);
        let mut flags = if is_store { MemFlags::STORE } else { MemFlags::LOAD };
        if is_store && self.depth > self.frames.len() {
            self.shapes |= Shapes::CONDITIONAL_STORE;
        }
        let mut memory = MemOperand { bytes: Some(access.bytes.into()), ..Default::default() };
        if let (Some(object), Some(offset)) = (object, offset) {
            (memory.pointee, memory.offset) = (object.pointee, offset);
            flags.set(MemFlags::DEREFERENCEABLE, !is_store && self.choices.percent(70));
            if matches!(object.pointee, Pointee::Global(_)) {
                self.shapes |= Shapes::GLOBAL;
            }
            let may_change = [Statement::Call, Statement::Effect, Statement::Clobber]
                .into_iter()
                .any(|statement| self.mix.has(statement));
            if object.is_constant && !may_change {
                self.shapes |= Shapes::INVARIANT_LOAD;
                flags |= MemFlags::INVARIANT;
            }
        }
        if !flags.contains(MemFlags::INVARIANT) && self.mix.volatile > 0 && self.choices.percent(self.mix.volatile) {
            self.shapes |= Shapes::VOLATILE_ACCESS;
            flags |= MemFlags::VOLATILE;
        }
        // A memory operand claims the natural alignment, which an access wider than the pointers' may not have.
        (i64::from(access.bytes) <= ALIGNMENT).then_some(MemOperand { flags, ..memory })
    }
}
