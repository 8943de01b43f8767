//! The values of one IR function, by name.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::index::IrFunction;
use super::tokens::{around_brackets, items, split_name, words};
use super::{Argument, IrModule};

/// An argument or an instruction. Arguments come first, and instructions are in the order of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Value(pub usize);

#[derive(Debug, Default)]
pub(super) struct Values {
    by_name: FxHashMap<Box<str>, Value>,
    arguments: Vec<Argument>,
    /// In the body: what follows each instruction's `=`.
    instructions: Vec<Range<usize>>,
    /// Where in the body the entry block ends.
    entry_end: usize,
}

/// What an operand stands for.
pub(super) enum Source<'a> {
    Argument(Value, Argument),
    /// An instruction, or without a value, a constant expression.
    Operation {
        value: Option<Value>,
        opcode: &'a str,
        operands: &'a str,
    },
    Global(&'a str),
    Integer(i64),
    /// `null`, `undef` or `poison`.
    Nothing,
    Unknown,
}

impl Values {
    pub fn of(function: IrFunction) -> Self {
        let mut values = Values { entry_end: function.body.len(), ..Values::default() };
        let mut next_number = 0u32;
        for parameter in items(function.parameters).filter(|&text| text != "...") {
            let name = words(parameter).skip(1).last().and_then(|word| word.strip_prefix('%'));
            let name = name.map_or_else(|| next_number.to_string(), str::to_owned);
            next_number = name.parse().map_or(next_number, |number: u32| number.saturating_add(1));
            values.by_name.insert(name.into(), Value(values.arguments.len()));
            values.arguments.push(Argument::read(parameter));
        }
        let (mut start, mut has_code) = (0, false);
        for end in memchr::memchr_iter(b'\n', function.body.as_bytes()) {
            let line = function.body[start..end].trim_ascii_start();
            if let Some((name, rest)) = line.strip_prefix('%').map(split_name) {
                let text = rest.trim_ascii_start().strip_prefix('=').unwrap_or(rest).trim_ascii_start();
                values.by_name.insert(name.into(), Value(values.count()));
                values.instructions.push(end - text.len()..end);
            } else if split_name(line).1.starts_with(':') {
                values.entry_end = if has_code { values.entry_end.min(start) } else { values.entry_end };
            }
            has_code |= !line.is_empty() && !line.starts_with(';');
            start = end + 1;
        }
        values
    }

    pub fn count(&self) -> usize {
        self.arguments.len() + self.instructions.len()
    }

    pub fn named(&self, name: &str) -> Option<Value> {
        self.by_name.get(name).copied()
    }

    /// A place in the text such that nothing after it runs before the value is computed. It is the end of the text
    /// for a value outside the entry block.
    pub fn computed_by(&self, value: Value) -> usize {
        let place = value.0.checked_sub(self.arguments.len()).map_or(0, |index| self.instructions[index].start);
        if place < self.entry_end { place } else { usize::MAX }
    }

    /// Whether it is computed once for each call of the function.
    pub fn is_fixed(&self, value: Value) -> bool {
        self.computed_by(value) != usize::MAX
    }
}

/// One IR function, ready to be asked about.
#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    pub ir: &'a IrModule,
    pub text: &'a str,
    pub values: &'a Values,
    pub pointer_bits: u8,
}

impl<'a> Body<'a> {
    /// The text after the entry block.
    pub fn after_entry(self) -> &'a str {
        &self.text[self.values.entry_end..]
    }

    /// An operand with or without its type, such as `ptr %p`, `@g` or `ptr getelementptr (i8, ptr @g, i64 4)`.
    pub fn source<'b>(self, operand: &'b str) -> Source<'b>
    where
        'a: 'b,
    {
        let last = words(operand).last().unwrap_or_default();
        match last.split_at_checked(1) {
            Some(("%", name)) => self.values.named(name).map_or(Source::Unknown, |value| self.source_of(value)),
            Some(("@", name)) => Source::Global(name),
            Some(("(", _)) => {
                let opcode = words(operand).find(|word| ["getelementptr", "bitcast"].contains(word));
                let operands = around_brackets(last, b'(').map(|parts| parts.1);
                opcode.zip(operands).map_or(Source::Unknown, |(opcode, operands)| Source::Operation {
                    value: None,
                    opcode,
                    operands,
                })
            }
            _ if ["null", "undef", "poison"].contains(&last) => Source::Nothing,
            _ => last.parse().map_or(Source::Unknown, Source::Integer),
        }
    }

    pub fn source_of(self, value: Value) -> Source<'a> {
        let Some(index) = value.0.checked_sub(self.values.arguments.len()) else {
            return Source::Argument(value, self.values.arguments[value.0]);
        };
        let (opcode, operands) = split_opcode(&self.text[self.values.instructions[index].clone()]);
        Source::Operation { value: Some(value), opcode, operands }
    }
}

pub(super) fn split_opcode(instruction: &str) -> (&str, &str) {
    match instruction.split_once(' ').unwrap_or((instruction, "")) {
        ("tail" | "musttail" | "notail", call) => call.split_once(' ').unwrap_or((call, "")),
        parts => parts,
    }
}

/// The operand of a cast, from `i32 %x to i64`.
pub(super) fn cast_operand(operands: &str) -> &str {
    operands.rsplit_once(" to ").map_or(operands, |(operand, _)| operand)
}

/// The operands that a pointer is derived from, or `None` for an opcode that derives none.
pub(super) fn derived_from<'a>(opcode: &str, operands: &'a str) -> Option<Vec<&'a str>> {
    let incoming = |item: &'a str| items(around_brackets(words(item).last()?, b'[')?.1).next();
    match opcode {
        "getelementptr" => Some(vec![items(operands).nth(1)?]),
        "bitcast" => Some(vec![cast_operand(operands)]),
        "call" if ["@llvm.ptrmask", "@llvm.threadlocal.address"].iter().any(|name| operands.contains(name)) => {
            Some(vec![items(around_brackets(operands.split_once('@')?.1, b'(')?.1).next()?])
        }
        "select" => Some(items(operands).skip(1).take(2).collect()),
        "phi" => items(operands).take_while(|item| !item.starts_with('!')).map(incoming).collect(),
        _ => None,
    }
}
