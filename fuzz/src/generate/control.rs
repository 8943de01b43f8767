//! Conditions and loops.
//!
//! Every loop ends. A counted loop counts down from a small number in one place that each trip passes, and its
//! back edges come after that place. A retry loop goes round only when its pointer is null, and then with one that
//! is not.

use std::sync::LazyLock;

use spillcheck_mir::{Name, Operand, Successor, Symbol, SymbolOperand};

use super::builder::{Builder, Ingredients};
use super::labels::{Label, Test};
use super::mix::Statement;
use super::pools::{NULLABLE, POINTER, WORD};
use super::recipes::Purpose;
use super::shapes::Shapes;
use super::values::{Marks, Value};

const DEEPEST: usize = 5;
const DEEPEST_LOOP: usize = 3;
/// The most instructions in one construct. Larger functions have more of them.
const LARGEST: usize = 150;
const SWITCH_ENTRIES: usize = 4;

static TABLE_OF_ADDRESSES: LazyLock<Name> = LazyLock::new(|| Name::new("block-address"));

/// A loop around the current place.
pub(super) struct Frame {
    pub header: Label,
    /// The values from before the loop.
    pub outside: Marks,
    pub is_quiet: bool,
    kind: Kind,
    exit: Option<Label>,
}

#[derive(Clone, Copy)]
enum Kind {
    /// The count is still to come. The values below `inside` are at hand there.
    BeforeCount {
        inside: Marks,
        count: Option<Label>,
    },
    AfterCount {
        counter: Value,
    },
    Retry {
        pointer: Value,
    },
}

impl Builder<'_> {
    /// The size at which a construct should end, if there is room for one that needs `overhead`.
    fn allot(&mut self, room: usize, overhead: usize) -> Option<usize> {
        (room > overhead && self.depth < DEEPEST)
            .then(|| self.size() + self.choices.between(overhead, room.min(LARGEST)))
    }

    /// Runs `body` one level deeper.
    fn nested(&mut self, marks: Marks, body: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.scope, marks);
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.scope = outer;
    }

    fn some_of_the_way_to(&mut self, end: usize) -> usize {
        self.choices.between(self.size(), end)
    }

    /// Loads values that wait for a use within or after the construct that follows.
    fn load_ahead(&mut self) {
        if self.mix.has(Statement::Load) && self.choices.one_in(3) {
            self.statement(Statement::Load, 0);
            self.shapes |= Shapes::DISTANT_LOAD;
        }
    }

    pub fn if_statement(&mut self, room: usize) {
        let Some(end) = self.allot(room.min(40), 6) else { return };
        self.load_ahead();
        if self.choices.one_in(2) {
            return self.skippable(Test::Any, |builder| builder.statements(end));
        }
        let other = self.fork();
        let (marks, sum) = (self.values.marks(), self.sum);
        let join = self.label(marks, None);
        self.nested(marks, |builder| {
            let middle = builder.some_of_the_way_to(end);
            builder.statements(middle);
            match builder.choices.one_in(4).then(|| builder.way_out()).flatten() {
                Some((label, named)) => builder.jump(label, named, &marks, false),
                None if builder.mix.has(Statement::Leave) && builder.choices.one_in(8) => {
                    builder.cut_back(&marks);
                    builder.emit_return();
                }
                None => builder.jump(join, None, &marks, false),
            }
            builder.start_block(other);
            builder.sum = sum;
            builder.statements(end);
        });
        self.enter(join, None);
    }

    /// Code that is skipped if the test holds.
    fn skippable(&mut self, test: Test, body: impl FnOnce(&mut Self)) {
        let marks = self.values.marks();
        let join = self.label(marks, None);
        self.branch(join, None, test);
        self.nested(marks, body);
        self.enter(join, None);
    }

    pub fn switch_statement(&mut self, room: usize) {
        let Some(end) = self.allot(room.min(50), 16) else { return };
        let Some(recipe) = self.recipe(Purpose::Switch, |_| true) else { return };
        let table = Symbol::JumpTable(self.function.jump_tables.tables.len() as u32);
        let operand = Some(Operand::Symbol(SymbolOperand { symbol: table, offset: 0, flags: None }));
        let marks = self.values.marks();
        let join = self.label(marks, None);
        let mut targets: Vec<_> = (0..self.choices.between(2, 3)).map(|_| self.function.new_block()).collect();
        let arms = targets.clone();
        self.function[self.block].successors.extend(arms.iter().map(|&block| Successor { block, probability: None }));
        // An indirect edge to the join cannot simply be split.
        let is_direct = self.choices.percent(60);
        if is_direct {
            self.add_edge(join, None, None);
            targets.push(self.labels[join].block);
        }
        let sum = self.sum;
        self.follow(recipe, Ingredients { operand, ..Default::default() });
        if is_direct && self.takes_flags(join) {
            self.read_state(0);
        }
        self.function.jump_tables.kind = Some(*TABLE_OF_ADDRESSES);
        self.function.jump_tables.tables.push(targets.into_iter().cycle().take(SWITCH_ENTRIES).collect());
        self.nested(marks, |builder| {
            for &arm in &arms {
                builder.start_block(arm);
                builder.sum = sum;
                let arm_end = builder.some_of_the_way_to(end);
                builder.statements(arm_end);
                builder.jump(join, None, &marks, arms.last() == Some(&arm));
            }
        });
        self.bind(join);
        self.shapes |= Shapes::INDIRECT_EDGE;
    }

    /// A label that leaves or continues one of the counted loops around here, and the value to name on the way.
    fn way_out(&mut self) -> Option<(Label, Option<Value>)> {
        let innermost = self.frames.len().checked_sub(1)?;
        let index = if self.choices.one_in(3) { self.choices.below(self.frames.len()) } else { innermost };
        let Frame { header, outside, kind, exit, .. } = self.frames[index];
        match kind {
            Kind::Retry { .. } => None,
            _ if self.choices.one_in(2) => {
                let exit = exit.unwrap_or_else(|| self.label(outside, None));
                self.frames[index].exit = Some(exit);
                self.shapes |= Shapes::SEVERAL_EXITS;
                Some((exit, None))
            }
            Kind::AfterCount { counter } => Some((header, Some(counter))),
            Kind::BeforeCount { inside, count } => {
                let count = count.unwrap_or_else(|| self.label(inside, None));
                self.frames[index].kind = Kind::BeforeCount { inside, count: Some(count) };
                Some((count, None))
            }
        }
    }

    pub fn leave_statement(&mut self, room: usize) {
        if let Some((label, named)) = (room > 4).then(|| self.way_out()).flatten() {
            self.branch(label, named, Test::Any);
        }
    }

    /// A load through a pointer that may be null, behind the test that it is not.
    pub fn guard_statement(&mut self, room: usize) {
        let retry = self.frames.iter().rev().find_map(|frame| match frame.kind {
            Kind::Retry { pointer } => Some((frame.header, pointer)),
            _ => None,
        });
        if let Some((header, pointer)) = retry {
            self.branch(header, None, Test::Zero(pointer));
            return self.load_through(pointer);
        }
        let Some(end) = self.allot(room.min(20), 5) else { return };
        let pointer = self.draw(NULLABLE);
        if let Some((label, named)) = self.choices.percent(60).then(|| self.way_out()).flatten() {
            self.branch(label, named, Test::Zero(pointer));
            return self.load_through(pointer);
        }
        self.skippable(Test::Zero(pointer), |builder| {
            builder.load_through(pointer);
            builder.statements(end);
        });
    }

    fn load_through(&mut self, pointer: Value) {
        let pointer = Value { bank: POINTER, ..pointer };
        self.values.push(pointer);
        if let Some(template) = self.template(&self.pools.loads) {
            self.access_through(template, pointer, None);
            self.shapes |= Shapes::GUARDED_LOAD;
        }
    }

    fn push_frame(&mut self, header: Label, outside: Marks, kind: Kind) {
        if !self.frames.is_empty() {
            self.shapes |= Shapes::NESTED_LOOP;
        }
        if self.takes_flags(header) {
            self.shapes |= Shapes::FLAGS_INTO_LOOP;
        }
        let is_quiet = self.choices.percent(self.mix.quiet_loop);
        self.frames.push(Frame { header, outside, is_quiet, kind, exit: None });
    }

    pub fn retry_statement(&mut self, room: usize) {
        let is_in_retry = self.frames.iter().any(|frame| matches!(frame.kind, Kind::Retry { .. }));
        let Some(end) = self.allot(room.min(60), 12).filter(|_| !is_in_retry) else { return };
        let outside = self.values.marks();
        let header = self.label(outside, Some(NULLABLE));
        let first = self.draw(NULLABLE);
        let pointer = self.enter(header, Some(first));
        self.push_frame(header, outside, Kind::Retry { pointer });
        self.nested(outside, |builder| {
            let middle = builder.some_of_the_way_to(end - 10);
            builder.statements(middle);
            let room = end.saturating_sub(builder.size()).max(10);
            let inner = if builder.choices.one_in(2) { Statement::Loop } else { Statement::Guard };
            builder.statement(inner, room);
        });
        self.frames.pop();
        self.shapes |= Shapes::RETRY_LOOP;
    }

    pub fn loop_statement(&mut self, room: usize) {
        let Some(end) = self.allot(room, 9).filter(|_| self.frames.len() < DEEPEST_LOOP) else { return };
        self.load_ahead();
        let trips = Operand::Imm(if self.frames.is_empty() { self.choices.among([2, 2, 3]) } else { 2 });
        let Some(trips) = self.cook(Purpose::Number, Ingredients { operand: Some(trips), ..Default::default() }) else {
            return;
        };
        let outside = self.values.marks();
        let header = self.label(outside, Some(WORD));
        let side = self.choices.percent(self.mix.side_entry).then(|| self.label(outside, Some(WORD)));
        if let Some(side) = side {
            self.branch(side, Some(trips), Test::Any);
            self.shapes |= Shapes::IRREDUCIBLE_CYCLE;
        }
        let counter = self.enter(header, Some(trips));
        self.push_frame(header, outside, Kind::AfterCount { counter });
        self.nested(outside, |builder| {
            let counter = match side {
                Some(side) => builder.up_to_side_entry(side, counter, end),
                None => counter,
            };
            builder.loop_body(counter, end - 3);
        });
        if let Some(exit) = self.frames.pop().and_then(|frame| frame.exit) {
            self.bind(exit);
        }
    }

    fn up_to_side_entry(&mut self, side: Label, counter: Value, end: usize) -> Value {
        // Nothing may leave this stretch for the count, which expects the values from the side entry.
        let frame = self.frames.pop();
        let middle = self.some_of_the_way_to(end.min(self.size() + 12));
        self.statements(middle);
        self.frames.extend(frame);
        self.enter(side, Some(counter))
    }

    /// Ends either in the block after the loop, or in none if the loop has an exit label.
    fn loop_body(&mut self, counter: Value, end: usize) {
        let index = self.frames.len() - 1;
        let Frame { header, outside, .. } = self.frames[index];
        self.frames[index].kind = Kind::BeforeCount { inside: self.values.marks(), count: None };
        if self.mix.has(Statement::Guard) && self.choices.one_in(3)
            || self.frames.len() > 1 && self.mix.has(Statement::Retry)
        {
            self.guard_statement(end.saturating_sub(self.size()));
        } else if self.choices.one_in(4) {
            self.fall_into_new_block();
        }
        let is_tested_last = self.choices.percent(65);
        let test_at = if is_tested_last { end } else { self.some_of_the_way_to(end) };
        self.statements(test_at);
        if let Kind::BeforeCount { count: Some(count), .. } = self.frames[index].kind {
            self.enter(count, None);
        }
        if is_tested_last {
            // What the body computes must matter on every trip, and not only on the last.
            let kept = self.choices.one_in(2).then(|| self.values.take_latest(WORD, &outside)).flatten();
            self.observe_some_above(&outside);
            kept.into_iter().for_each(|kept| self.values.push(kept));
        }
        let counter = self.cook_with(Purpose::Decrement, counter, None).unwrap_or(counter);
        self.frames[index].kind = Kind::AfterCount { counter };
        if is_tested_last {
            if self.block == self.labels[header].block {
                self.shapes |= Shapes::SELF_LOOP;
            }
            self.branch(header, Some(counter), Test::Nonzero(counter));
            self.frames[index].exit.into_iter().for_each(|exit| self.jump(exit, None, &outside, true));
        } else {
            let exit = self.frames[index].exit.unwrap_or_else(|| self.label(outside, None));
            self.frames[index].exit = Some(exit);
            self.branch(exit, None, Test::Zero(counter));
            self.statements(end);
            self.jump(header, Some(counter), &outside, false);
        }
    }

    /// Observes what waits above the marks, but for a few values that may go round in the loop's parameters.
    fn observe_some_above(&mut self, marks: &Marks) {
        let spared = [(); 2].map(|()| self.values.take_latest(WORD, marks));
        self.observe_above(marks);
        spared.into_iter().flatten().for_each(|value| self.values.push(value));
    }
}
