//! Which values may escape: be stored, passed on or turned into an integer, themselves or through a derived pointer.

use super::index::IrFunction;
use super::tokens::{around_brackets, items, split_name, words};
use super::values::{Body, Source, Value, derived_from, split_opcode};
use crate::Name;
use crate::text::unescape;

/// Their operands escape only if their result does.
const DERIVING: [&str; 4] = ["getelementptr", "bitcast", "phi", "select"];

impl<'a> Body<'a> {
    /// By value: where the first line that lets it escape starts. Every use does, but for a few kinds.
    pub(super) fn escapes(self) -> Vec<Option<usize>> {
        let mut escapes = vec![None; self.values.count()];
        let (mut pending, mut place) = (Vec::new(), 0);
        for line in self.text.split_inclusive('\n') {
            self.escaping(line.trim_ascii(), &mut pending);
            while let Some(value) = pending.pop() {
                if escapes[value.0].is_some() {
                    continue;
                }
                escapes[value.0] = Some(place);
                if let Source::Operation { opcode, operands, .. } = self.source_of(value)
                    && DERIVING.contains(&opcode)
                {
                    let from = derived_from(opcode, operands).unwrap_or_else(|| vec![operands]);
                    from.into_iter().for_each(|operand| self.mentions(operand, &mut pending));
                }
            }
            place += line.len();
        }
        escapes
    }

    fn escaping(self, line: &str, found: &mut Vec<Value>) {
        let instruction = line.strip_prefix('%').and_then(|rest| split_name(rest).1.split_once('='));
        let (opcode, operands) = split_opcode(instruction.map_or(line, |(_, text)| text.trim_ascii_start()));
        match opcode {
            "load" | "icmp" | "ret" | "br" => {}
            _ if DERIVING.contains(&opcode) || opcode.starts_with("#dbg_") => {}
            "store" => self.mentions(items(operands).next().unwrap_or(operands), found),
            "call" | "invoke" => self.passed(operands, found),
            _ => self.mentions(operands, found),
        }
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
