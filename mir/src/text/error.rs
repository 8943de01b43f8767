//! Why a file, or one function in it, cannot be read.

use crate::target::UnsupportedTarget;

/// A mistake in a file. It displays as its cause alone, since only the caller knows the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}")]
pub struct ParseError {
    /// Counted from 1. It is 0 for a mistake that has no one place.
    pub line: u32,
    /// In characters, counted from 1.
    pub column: u32,
    pub kind: ParseErrorKind,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseErrorKind {
    #[error("not a MIR file: expected YAML documents with `name:` and `body:`, as `llc -stop-after=PASS` prints them")]
    NotMir,
    #[error("the file names no target: give it a `target triple` or a `# RUN:` line, or pass --target")]
    NoTarget,
    #[error(transparent)]
    UnsupportedTarget(UnsupportedTarget),
    #[error("{0}")]
    Syntax(String),
    #[error("unknown {what} `{name}`")]
    Unknown { what: &'static str, name: String },
    #[error("{what} `{name}` is defined twice")]
    Duplicate { what: &'static str, name: String },
    #[error("{0}")]
    Limit(String),
}

impl ParseError {
    pub(super) fn in_file(kind: ParseErrorKind) -> Self {
        ParseError { line: 0, column: 0, kind }
    }

    pub(super) fn at(text: &str, offset: usize, kind: ParseErrorKind) -> Self {
        let before = &text.as_bytes()[..offset.min(text.len())];
        let start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        let column = String::from_utf8_lossy(&before[start..]).chars().count() as u32 + 1;
        ParseError { line: count_lines(before) + 1, column, kind }
    }
}

pub(super) fn count_lines(text: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', text).count() as u32
}

/// What ends the reading of a function. It is boxed to keep the lexer's results small.
pub(super) type Parsed<T> = Result<T, Box<Stop>>;

pub(super) struct Stop {
    /// In bytes from the start of the file.
    pub offset: usize,
    pub cause: Cause,
}

pub(super) enum Cause {
    Mistake(ParseErrorKind),
    /// Valid MIR that a [`Function`](crate::Function) cannot hold.
    Construct(String),
}

#[cold]
pub(super) fn mistake<T>(offset: usize, kind: ParseErrorKind) -> Parsed<T> {
    Err(Box::new(Stop { offset, cause: Cause::Mistake(kind) }))
}

#[cold]
pub(super) fn syntax<T>(offset: usize, message: impl Into<String>) -> Parsed<T> {
    mistake(offset, ParseErrorKind::Syntax(message.into()))
}

#[cold]
pub(super) fn unknown<T>(offset: usize, what: &'static str, name: impl ToString) -> Parsed<T> {
    mistake(offset, ParseErrorKind::Unknown { what, name: excerpt(&name.to_string()) })
}

#[cold]
pub(super) fn duplicate<T>(offset: usize, what: &'static str, name: impl ToString) -> Parsed<T> {
    mistake(offset, ParseErrorKind::Duplicate { what, name: excerpt(&name.to_string()) })
}

#[cold]
pub(super) fn construct<T>(offset: usize, name: impl Into<String>) -> Parsed<T> {
    Err(Box::new(Stop { offset, cause: Cause::Construct(name.into()) }))
}

/// As much of the input as a message can carry, without control characters.
pub(super) fn excerpt(text: &str) -> String {
    text.chars().take(80).map(|c| if c.is_control() { '?' } else { c }).collect()
}
