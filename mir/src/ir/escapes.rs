//! Which values may escape: be stored, passed on or turned into an integer, themselves or through a derived pointer.

use fixedbitset::FixedBitSet;

use super::index::IrFunction;
use super::tokens::{around_brackets, items, split_name, words};
use super::values::{Body, Source, Value, derived_from, split_opcode};
use crate::Name;
use crate::text::unescape;

impl<'a> Body<'a> {
    /// By value. Every use escapes but for the few kinds that are known not to.
    pub(super) fn escapes(self) -> FixedBitSet {
        let mut pending = Vec::new();
        for line in self.text.lines().map(str::trim_ascii_start) {
            let instruction = line.strip_prefix('%').and_then(|rest| split_name(rest).1.split_once('='));
            let (opcode, operands) = split_opcode(instruction.map_or(line, |(_, text)| text.trim_ascii_start()));
            match opcode {
                "load" | "icmp" | "ret" | "br" | "getelementptr" | "bitcast" | "phi" | "select" => {}
                _ if opcode.starts_with("#dbg_") => {}
                "store" => self.mentions(items(operands).next().unwrap_or(operands), &mut pending),
                "call" | "invoke" => self.passed(operands, &mut pending),
                _ => self.mentions(operands, &mut pending),
            }
        }
        let mut escapes = FixedBitSet::with_capacity(self.values.count());
        while let Some(value) = pending.pop() {
            if escapes.put(value.0) {
                continue;
            }
            if let Source::Operation {
                opcode: opcode @ ("getelementptr" | "bitcast" | "phi" | "select"),
                operands,
                ..
            } = self.source_of(value)
            {
                let from = derived_from(opcode, operands).unwrap_or_else(|| vec![operands]);
                from.into_iter().for_each(|operand| self.mentions(operand, &mut pending));
            }
        }
        escapes
    }

    fn mentions(self, text: &str, found: &mut Vec<Value>) {
        found.extend(text.match_indices('%').filter_map(|(at, _)| self.values.named(split_name(&text[at + 1..]).0)));
    }

    /// The arguments of a call that the callee may keep.
    fn passed(self, call: &str, found: &mut Vec<Value>) {
        let Some((_, arguments, rest)) = called(call).and_then(|called| around_brackets(&call[called..], b'(')) else {
            return self.mentions(call, found);
        };
        let keeps_nothing =
            |word: &str| word == "nocapture" || word.starts_with("captures(") && !word.contains("provenance");
        let is_borrowed = |text: &str| words(text).any(keeps_nothing);
        let mut declared = items(self.callee(call).map_or("", |callee| callee.parameters));
        for argument in items(arguments) {
            if !declared.next().is_some_and(is_borrowed) && !is_borrowed(argument) && !argument.starts_with("metadata")
            {
                self.mentions(argument, found);
            }
        }
        self.mentions(rest, found);
    }

    pub(super) fn callee(self, call: &str) -> Option<IrFunction<'a>> {
        self.ir.function(Name::new(&unescape(split_name(&call[called(call)? + 1..]).0)?))
    }
}

/// Where the `@` of a direct call's callee is.
fn called(call: &str) -> Option<usize> {
    let word = words(call).find(|word| word.starts_with('@'))?;
    Some(word.as_ptr().addr() - call.as_ptr().addr())
}
