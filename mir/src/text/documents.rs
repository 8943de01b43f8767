//! Cuts a file into its IR module and the top-level keys of each function, by indentation alone.
//!
//! A YAML parser would copy every body before the lexer saw it, and rejects the `callSites:` that llc prints.

use std::ops::Range;

use super::error::{ParseErrorKind, Parsed, mistake, syntax};

/// How many `# RUN:` lines are searched for an option.
const MAX_RUN_LINES: usize = 256;

#[derive(Default)]
pub(super) struct Documents<'a> {
    /// Still indented.
    pub ir: Option<&'a str>,
    pub functions: Vec<Document<'a>>,
}

pub(super) struct Document<'a> {
    /// Never empty.
    pub keys: Vec<Key<'a>>,
    pub indent: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub name: &'a str,
    /// From the start of its line to the start of the next key's.
    pub text: &'a str,
    pub offset: usize,
    pub line: u32,
}

impl<'a> Key<'a> {
    /// What follows the colon.
    pub fn value(&self) -> &'a str {
        self.text.split_once(':').map_or("", |(_, value)| value)
    }

    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }
}

impl<'a> Document<'a> {
    pub fn get(&self, name: &str) -> Option<Key<'a>> {
        self.keys.iter().find(|key| key.name == name).copied()
    }

    pub fn range(&self) -> Range<usize> {
        self.keys[0].offset..self.keys[self.keys.len() - 1].end()
    }
}

struct Lines<'a> {
    text: &'a str,
    at: usize,
    number: u32,
}

impl<'a> Lines<'a> {
    fn peek(&self) -> Option<&'a str> {
        let rest = &self.text[self.at..];
        (!rest.is_empty()).then(|| &rest[..memchr::memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len())])
    }

    /// Moves past this line and on to the next one that has more than a comment in its first `indent + 1` columns.
    fn skip_entry(&mut self, indent: usize) {
        let rest = &self.text.as_bytes()[self.at..];
        for end in memchr::memchr_iter(b'\n', rest) {
            self.number += 1;
            let first = rest[end + 1..].iter().take(indent + 1).find(|byte| !matches!(byte, b' ' | b'\t'));
            if first.is_some_and(|byte| !matches!(byte, b'\n' | b'#')) {
                self.at += end + 1;
                return;
            }
        }
        self.at = self.text.len();
    }

    fn skip_line(&mut self, line: &str) {
        self.at = (self.at + line.len() + 1).min(self.text.len());
        self.number += 1;
    }
}

/// What follows `---` or `...`, if the line starts with one.
fn after_marker(line: &str) -> Option<&str> {
    let rest = line.strip_prefix("---").or_else(|| line.strip_prefix("..."))?;
    (rest.is_empty() || rest.starts_with([' ', '\t'])).then(|| rest.trim())
}

fn key_name(line: &str) -> Option<&str> {
    let (name, value) = line.split_once(':')?;
    let name = name.trim().trim_matches(['"', '\'']);
    // A line that starts with a dash is an item of a list.
    let is_word = !name.is_empty()
        && !name.starts_with('-')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    (is_word && (value.is_empty() || value.starts_with([' ', '\t']))).then_some(name)
}

pub(super) fn split(text: &str) -> Parsed<Documents<'_>> {
    let mut found = Documents::default();
    let mut lines = Lines { text, at: 0, number: 1 };
    while let Some(line) = lines.peek() {
        let content = after_marker(line).unwrap_or(line.trim());
        let is_first = found.ir.is_none() && found.functions.is_empty();
        if content.is_empty() || content.starts_with('#') || line.starts_with("%YAML") {
            lines.skip_line(line);
        } else if content.starts_with('|') && is_first {
            let start = (lines.at + line.len() + 1).min(text.len());
            lines.skip_entry(0);
            found.ir = Some(&text[start.min(lines.at)..lines.at]);
        } else if key_name(line).is_some() {
            found.functions.push(document(&mut lines, line.len() - line.trim_start_matches(' ').len())?);
        } else if is_first {
            return mistake(lines.at, ParseErrorKind::NotMir);
        } else {
            return syntax(lines.at, "expected a function's document, with keys such as `name:` and `body:`");
        }
    }
    Ok(found)
}

fn document<'a>(lines: &mut Lines<'a>, indent: usize) -> Parsed<Document<'a>> {
    let mut keys = Vec::with_capacity(40);
    while let Some(line) = lines.peek().filter(|line| after_marker(line).is_none()) {
        let (offset, number) = (lines.at, lines.number);
        let Some(name) = key_name(line) else {
            return syntax(offset, "expected a key such as `body:`; what belongs to a key must be indented");
        };
        lines.skip_entry(indent);
        // The items of a list, and the bracket that closes one, may stand in the key's own column.
        let continues = |line: &str| after_marker(line).is_none() && line.trim_start().starts_with(['-', ']', '}']);
        while lines.peek().is_some_and(continues) {
            lines.skip_entry(indent);
        }
        keys.push(Key { name, text: &lines.text[offset..lines.at], offset, line: number });
    }
    if keys.is_empty() {
        return syntax(lines.at, "expected a key on a line of its own");
    }
    Ok(Document { keys, indent })
}

/// The contents of a block scalar.
pub(super) fn unindent(block: &str) -> String {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    let indent = block.lines().find(is_content).map_or(0, |line| line.len() - line.trim_start_matches(' ').len());
    let mut plain = String::with_capacity(block.len());
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', block.as_bytes()).chain([block.len()]) {
        let line = &block[start.min(end)..end];
        let margin = line.bytes().take(indent).take_while(|&byte| byte == b' ').count();
        if margin == indent || !line[margin..].starts_with('#') {
            plain.push_str(&line[margin..]);
            plain.push('\n');
        }
        start = end + 1;
    }
    plain.truncate(plain.trim_end().len());
    plain.push('\n');
    plain
}

/// The triple that a file names: in its IR module, or else on a `# RUN:` line.
pub fn find_triple(text: &str) -> Option<&str> {
    ir_triple(text).or_else(|| run_option(text, "mtriple")).or_else(|| run_option(text, "march"))
}

pub(super) fn ir_triple(text: &str) -> Option<&str> {
    let triples = memchr::memmem::find_iter(text.as_bytes(), "target triple").filter_map(|at| {
        let starts_line = text[..at].trim_end_matches([' ', '\t']).bytes().last().is_none_or(|byte| byte == b'\n');
        let value =
            text[at + "target triple".len()..].trim_start().strip_prefix('=')?.trim_start().strip_prefix('"')?;
        value.split(['"', '\n']).next().filter(|triple| starts_line && !triple.is_empty())
    });
    triples.into_iter().next()
}

/// The value of `-name=value` or `-name value` on the first `# RUN:` line that has it.
pub(super) fn run_option<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let commands = memchr::memmem::find_iter(text.as_bytes(), "RUN:")
        .filter(|&at| text[..at].trim_end_matches([' ', '\t']).ends_with('#'));
    let mut words = commands
        .take(MAX_RUN_LINES)
        .flat_map(|at| text[at + "RUN:".len()..].lines().next().unwrap_or_default().split_whitespace());
    let rest = words.find_map(|word| word.strip_prefix('-')?.trim_start_matches('-').strip_prefix(name))?;
    let value = rest.strip_prefix('=').or_else(|| words.find(|&word| word != "\\"))?;
    Some(value.trim_matches(['"', '\'']))
}
