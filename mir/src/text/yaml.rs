//! The value of one key as a tree, and the quoting of scalars.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::str::FromStr;

use saphyr_parser::{Event, Parser, ScanError, Span};

use super::documents::Key;
use super::error::{ParseErrorKind, Parsed, excerpt, mistake, syntax};

/// llc's own tables nest four deep.
const MAX_DEPTH: usize = 16;

pub(super) struct Node<'a> {
    /// Empty for a list or a mapping.
    pub text: Cow<'a, str>,
    /// A list's items, or a mapping's keys and values in turn.
    pub items: Vec<Node<'a>>,
    pub offset: usize,
}

impl<'a> Node<'a> {
    pub fn parse(key: Key<'a>) -> Parsed<Self> {
        let value = key.value().trim();
        if value == "[]" || value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)) {
            let text = if value == "[]" { "" } else { value };
            return Ok(Node { text: text.into(), items: Vec::new(), offset: key.offset });
        }
        Self::build(Parser::new_from_str(key.text), key.offset).or_else(|error| {
            // llc ignores the indentation within brackets, which YAML does not. On one line there is none.
            let mut depth = 0usize;
            let joined = key.text.chars().map(move |c| {
                depth = (depth + usize::from("[{".contains(c))).saturating_sub(usize::from("]}".contains(c)));
                if c == '\n' && depth > 0 { ' ' } else { c }
            });
            Self::build(Parser::new_from_iter(joined), key.offset).map_err(|_| error)
        })
    }

    fn build(events: impl Iterator<Item = Result<(Event<'a>, Span), ScanError>>, start: usize) -> Parsed<Self> {
        let mut open = vec![Node { text: "".into(), items: Vec::new(), offset: start }];
        for event in events {
            let (event, span) = match event {
                Ok(event) => event,
                Err(error) => return syntax(start + error.marker().index(), format!("bad YAML: {}", error.info())),
            };
            let offset = start + span.start.index();
            let done = match event {
                Event::Scalar(text, ..) => Some(Node { text, items: Vec::new(), offset }),
                Event::SequenceStart(..) | Event::MappingStart(..) if open.len() > MAX_DEPTH => {
                    return mistake(offset, ParseErrorKind::Limit(format!("YAML is nested over {MAX_DEPTH} deep")));
                }
                Event::SequenceStart(..) | Event::MappingStart(..) => {
                    open.push(Node { text: "".into(), items: Vec::new(), offset });
                    None
                }
                Event::SequenceEnd | Event::MappingEnd => open.pop(),
                Event::Alias(_) => return syntax(offset, "MIR has no YAML aliases"),
                _ => None,
            };
            if let (Some(done), Some(parent)) = (done, open.last_mut()) {
                parent.items.push(done);
            }
        }
        let value = open.pop().and_then(|mut file| file.items.pop()).and_then(|mut entry| entry.items.pop());
        value.map_or_else(|| syntax(start, "expected a key and its value"), Ok)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Node<'a>)> {
        self.items.chunks_exact(2).map(|pair| (&*pair[0].text, &pair[1]))
    }

    /// The value of a key, unless it is missing or empty.
    pub fn get(&self, name: &str) -> Option<&Node<'a>> {
        let value = self.entries().find(|entry| entry.0 == name)?.1;
        (!matches!(&*value.text, "" | "~") || !value.items.is_empty()).then_some(value)
    }

    pub fn require(&self, name: &str) -> Parsed<&Node<'a>> {
        self.get(name).map_or_else(|| syntax(self.offset, format!("this entry has no `{name}`")), Ok)
    }

    pub fn number<T: FromStr + TryFrom<u64>>(&self) -> Parsed<T> {
        let hex = self.text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()?.try_into().ok());
        let value = hex.or_else(|| self.text.parse().ok());
        value.map_or_else(|| syntax(self.offset, format!("`{}` is not a number in range", excerpt(&self.text))), Ok)
    }

    pub fn number_or<T: FromStr + TryFrom<u64>>(&self, name: &str, default: T) -> Parsed<T> {
        self.get(name).map_or(Ok(default), Node::number)
    }

    pub fn is_true(&self) -> bool {
        ["true", "yes", "on", "y"].iter().any(|word| self.text.eq_ignore_ascii_case(word))
    }
}

/// Displays text as a YAML scalar, in quotes if it needs them.
pub(super) struct Scalar<'a>(pub &'a str);

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0;
        if !text.is_empty() && text != "-" && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
            return out.write_str(text);
        }
        if text.chars().all(|c| c.is_ascii() && !c.is_control()) {
            return write!(out, "'{}'", text.replace('\'', "''"));
        }
        out.write_char('"')?;
        for c in text.chars() {
            match c {
                '"' | '\\' => write!(out, "\\{c}")?,
                _ if c.is_control() => write!(out, "\\x{:02X}", u32::from(c))?,
                _ => out.write_char(c)?,
            }
        }
        out.write_char('"')
    }
}
