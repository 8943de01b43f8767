//! Where in an IR module each global, function, type, attribute group and metadata node is defined.

use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::Global;
use super::tokens::{around_brackets, split_name, words};
use super::types::Layouts;
use crate::Name;
use crate::text::unescape;

pub(crate) struct IrModule {
    text: String,
    index: OnceLock<Index>,
    pub(super) layouts: Mutex<Layouts>,
}

#[derive(Default)]
struct Index {
    globals: FxHashMap<Name, Entry>,
    types: FxHashMap<String, Range<usize>>,
    attributes: FxHashMap<u32, Range<usize>>,
    metadata: FxHashMap<u32, Range<usize>>,
}

pub(super) struct Entry {
    /// What follows the `=` of a variable or an alias, or a function from its `define` or `declare` to its end.
    range: Range<usize>,
    pub is_function: bool,
    pub facts: OnceLock<Global>,
}

/// The parts of a function's definition or declaration.
#[derive(Clone, Copy)]
pub(super) struct IrFunction<'a> {
    /// Linkage, the attributes of the result, and its type.
    pub result: &'a str,
    pub parameters: &'a str,
    pub attributes: &'a str,
    pub body: &'a str,
}

impl IrModule {
    pub fn new(text: String) -> Self {
        IrModule { text, index: OnceLock::new(), layouts: Mutex::default() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(&self.text))
    }

    pub(super) fn entry(&self, name: Name) -> Option<(&Entry, &str)> {
        self.index().globals.get(&name).map(|entry| (entry, &self.text[entry.range.clone()]))
    }

    pub(super) fn function(&self, name: Name) -> Option<IrFunction<'_>> {
        let (_, text) = self.entry(name).filter(|(entry, _)| entry.is_function)?;
        let (result, rest) = text.split_once('@')?;
        let (_, parameters, rest) = around_brackets(split_name(rest).1, b'(')?;
        let (attributes, body) = rest.split_once('\n').unwrap_or((rest, ""));
        Some(IrFunction { result, parameters, attributes, body })
    }

    /// A function's attributes, with its groups (`#0`) spelled out.
    pub(super) fn attributes<'a>(&'a self, function: IrFunction<'a>) -> impl Iterator<Item = &'a str> + Clone {
        words(function.attributes.split('{').next().unwrap_or_default()).flat_map(|word| {
            let group = word.strip_prefix('#').and_then(|id| self.index().attributes.get(&id.parse().ok()?));
            words(group.map_or(word, |range| self.text[range.clone()].trim().trim_matches(['{', '}'])))
        })
    }

    pub(super) fn type_definition(&self, name: &str) -> Option<&str> {
        self.index().types.get(name).map(|range| self.text[range.clone()].trim())
    }

    pub(super) fn metadata(&self, id: u32) -> Option<&str> {
        self.index().metadata.get(&id).map(|range| &self.text[range.clone()])
    }
}

impl fmt::Debug for IrModule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes of IR", self.text.len())
    }
}

impl Index {
    fn of(text: &str) -> Self {
        let mut index = Index::default();
        // The function whose body the lines are in.
        let mut open: Option<Name> = None;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]) {
            let line = text[start.min(end)..end].trim_ascii_start();
            start = end + 1;
            match open {
                Some(name) if line.starts_with('}') => {
                    index.globals.entry(name).and_modify(|entry| entry.range.end = end);
                    open = None;
                }
                Some(_) if !line.starts_with("define ") && !line.starts_with(['@', '!']) => {}
                _ => open = index.add(line, end),
            }
        }
        index
    }

    /// Notes a line that ends at `end`, and returns the function whose body it opens.
    fn add(&mut self, line: &str, end: usize) -> Option<Name> {
        let range_of = |rest: &str| end - rest.len()..end;
        let entry = |rest, is_function| Entry { range: range_of(rest), is_function, facts: OnceLock::new() };
        if line.starts_with("define ") || line.starts_with("declare ") {
            let name = Name::new(&unescape(split_name(line.split_once('@')?.1).0)?);
            self.globals.insert(name, entry(line, true));
            return (line.starts_with("define ") && !line.trim_end().ends_with('}')).then_some(name);
        }
        let (sigil, rest) = line.strip_prefix("attributes ").unwrap_or(line).split_at_checked(1)?;
        let (name, rest) = split_name(rest);
        let value = rest.trim_start().strip_prefix('=')?;
        match sigil {
            "@" => drop(self.globals.insert(Name::new(&unescape(name)?), entry(value, false))),
            "%" => drop(self.types.insert(name.to_owned(), range_of(value.trim_start().strip_prefix("type ")?))),
            "#" => drop(self.attributes.insert(name.parse().ok()?, range_of(value))),
            "!" => drop(self.metadata.insert(name.parse().ok()?, range_of(value))),
            _ => {}
        }
        None
    }
}
