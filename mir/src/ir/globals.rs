//! What the IR declares about globals, arguments and results.

use super::IrModule;
use super::tokens::{alignment, items, words};
use crate::{Function, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Global {
    /// In bytes. `None` for a function, and for a variable whose size another definition may decide.
    pub size: Option<u64>,
    /// As stated, or 1.
    pub alignment: u64,
    pub is_constant: bool,
    pub is_function: bool,
    /// It is `extern_weak`, so its address may be 0.
    pub may_be_null: bool,
    /// It is another name for an address within some other global.
    pub is_alias: bool,
}

/// How the globals of a module without IR are declared when it is printed.
pub(crate) const STUB_GLOBAL: Global = Global { size: Some(4096), alignment: 16, ..UNKNOWN };

const UNKNOWN: Global =
    Global { size: None, alignment: 1, is_constant: false, is_function: false, may_be_null: false, is_alias: false };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    Sign,
    Zero,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Argument {
    pub is_pointer: bool,
    /// It is `noalias` or `byval`: what the function accesses through it, it accesses through nothing else.
    pub is_noalias: bool,
    pub extension: Option<Extension>,
    /// The width of an integer, and 0 for any other type.
    pub bits: u32,
    /// How many bytes can be read through it.
    pub dereferenceable: u64,
    /// The least and the greatest value of an integer, as signed numbers.
    pub range: Option<(i64, i64)>,
}

impl Argument {
    /// From a type and its attributes, in any order.
    pub(super) fn read(text: &str) -> Self {
        let mut argument = Argument::default();
        for word in words(text) {
            match word {
                "signext" => argument.extension = Some(Extension::Sign),
                "zeroext" => argument.extension = Some(Extension::Zero),
                "noalias" | "byval" => argument.is_noalias = true,
                _ if word.starts_with("byval(") => argument.is_noalias = true,
                _ if word.starts_with("range(") => argument.range = range(word),
                _ if word == "ptr" || word.ends_with('*') => argument.is_pointer = true,
                _ => {
                    let bytes =
                        word.strip_prefix("dereferenceable(").and_then(|rest| rest.trim_end_matches(')').parse().ok());
                    argument.dereferenceable = bytes.unwrap_or(argument.dereferenceable);
                    argument.bits = word.strip_prefix('i').and_then(|bits| bits.parse().ok()).unwrap_or(argument.bits);
                }
            }
        }
        argument
    }
}

/// From `range(i32 8, 17)`, unless the range wraps around.
fn range(attribute: &str) -> Option<(i64, i64)> {
    let (start, end) = attribute.strip_suffix(')')?.split_once(' ')?.1.split_once(',')?;
    let (start, end): (i64, i64) = (start.trim().parse().ok()?, end.trim().parse().ok()?);
    (start < end).then(|| (start, end - 1))
}

impl IrModule {
    pub(super) fn global(&self, name: Name, pointer_bits: u8) -> Option<Global> {
        let (entry, text) = self.entry(name)?;
        Some(*entry.facts.get_or_init(|| match self.function(name).filter(|_| entry.is_function) {
            Some(function) => {
                let may_be_null = words(function.result).any(|word| word == "extern_weak");
                Global { is_function: true, may_be_null, ..UNKNOWN }
            }
            None => self.variable(text, pointer_bits),
        }))
    }

    fn variable(&self, text: &str, pointer_bits: u8) -> Global {
        let mut global = UNKNOWN;
        let mut parts = items(text);
        let mut head = words(parts.next().unwrap_or_default());
        let mut is_replaceable = false;
        let kind = head.find(|&word| {
            global.may_be_null |= word == "extern_weak";
            is_replaceable |= ["extern_weak", "weak", "linkonce", "common"].contains(&word);
            ["global", "constant", "alias", "ifunc"].contains(&word)
        });
        global.is_constant = kind == Some("constant");
        global.is_alias = !matches!(kind, Some("global" | "constant"));
        let layout = head.next().filter(|_| !is_replaceable).and_then(|spelled| self.layout(spelled, pointer_bits));
        // C declares an array of unknown length as one of length 0.
        global.size = layout.map(|layout| layout.size).filter(|&size| size > 0);
        global.alignment = parts.find_map(|part| alignment(words(part))).unwrap_or(1);
        global
    }
}

impl Function {
    /// `None` if the IR does not have it. Without IR, every name is a variable of 4096 bytes, as it would be printed.
    pub fn global(&self, name: Name) -> Option<Global> {
        self.facts.ir.as_ref().map_or(Some(STUB_GLOBAL), |ir| ir.global(name, self.target.pointer_bits))
    }

    /// The IR function's argument at this position.
    pub fn argument(&self, index: usize) -> Option<Argument> {
        let function = self.facts.ir.as_ref()?.function(self.facts.name?)?;
        items(function.parameters).nth(index).filter(|&text| text != "...").map(Argument::read)
    }

    /// How a function's declaration says that its result is extended, and from how many bits.
    pub fn result_extension(&self, callee: Name) -> Option<(Extension, u32)> {
        let result = Argument::read(self.facts.ir.as_ref()?.function(callee)?.result);
        Some((result.extension?, result.bits))
    }
}
