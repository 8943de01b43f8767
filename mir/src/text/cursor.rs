//! The lexer: a position in a file, and the tokens that can be taken there. It allocates nothing.
//!
//! Every method that takes a token also takes the spaces and comments after it, but never the end of the line.

use std::borrow::Cow;

use super::error::{Parsed, construct, excerpt, syntax};

const WORD: u8 = 1;
const REGISTER: u8 = 2;

/// A register's name is a word without dots, since a dot starts a sub-register index.
static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 128 {
        if (byte as u8).is_ascii_alphanumeric() || matches!(byte as u8, b'_' | b'-' | b'$') {
            classes[byte] = WORD | REGISTER;
        }
        byte += 1;
    }
    classes[b'.' as usize] = WORD;
    classes
};

pub(super) fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| CLASSES[usize::from(byte)] & WORD != 0)
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    /// The file, up to the end of what is being read.
    text: &'a str,
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, at: usize) -> Self {
        Cursor { text, at }
    }

    /// The end of the text reads as the end of a line.
    #[inline]
    pub fn peek(&self) -> u8 {
        self.peek_at(0)
    }

    #[inline]
    pub fn peek_at(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(b'\n')
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.at >= self.text.len()
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// Inlined, the comparison with a literal is a few instructions and not a call of `memcmp`.
    #[inline(always)]
    pub fn looks_at(&self, prefix: &str) -> bool {
        self.text.as_bytes().get(self.at..self.at + prefix.len()) == Some(prefix.as_bytes())
    }

    /// The text from `start` up to here.
    #[inline]
    pub fn since(&self, start: usize) -> &'a str {
        self.text.get(start..self.at).unwrap_or_default()
    }

    #[inline]
    pub fn skip_spaces(&mut self) {
        loop {
            match self.peek() {
                b' ' => self.at += 1,
                b'\t' | b';' | b'/' if self.skip_rare_space() => {}
                _ => return,
            }
        }
    }

    #[inline(never)]
    fn skip_rare_space(&mut self) -> bool {
        match self.peek() {
            b'\t' => self.at += 1,
            b';' => self.skip_line(),
            _ if self.looks_at("/*") => {
                while self.peek() != b'\n' && !self.take("*/") {
                    self.at += 1;
                }
            }
            _ => return false,
        }
        true
    }

    pub fn skip_line(&mut self) {
        self.at += memchr::memchr(b'\n', self.rest()).unwrap_or(self.rest().len());
    }

    /// Takes a prefix of a token, and so no spaces.
    #[inline(always)]
    pub fn take(&mut self, prefix: &str) -> bool {
        let found = self.looks_at(prefix);
        if found {
            self.at += prefix.len();
        }
        found
    }

    #[inline(always)]
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.take(token);
        if found {
            self.skip_spaces();
        }
        found
    }

    #[inline(always)]
    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    #[cold]
    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        let mut end = *self;
        end.skip_line();
        match end.since(self.at).split_whitespace().next() {
            Some(found) => syntax(self.at, format!("expected {what}, found `{}`", excerpt(found))),
            None => syntax(self.at, format!("expected {what} before the end of the line")),
        }
    }

    #[inline]
    fn take_class(&mut self, class: u8) -> &'a str {
        let start = self.at;
        while CLASSES[usize::from(self.peek())] & class != 0 {
            self.at += 1;
        }
        self.since(start)
    }

    /// Takes no spaces, since a sub-register index or a class may follow.
    #[inline]
    pub fn take_register_name(&mut self) -> &'a str {
        self.take_class(REGISTER)
    }

    /// Empty if there is none.
    #[inline]
    pub fn word(&mut self) -> &'a str {
        let word = self.take_class(WORD);
        self.skip_spaces();
        word
    }

    #[inline]
    pub fn take_digits(&mut self) -> Parsed<u64> {
        let start = self.at;
        let mut value = 0u64;
        while let digit @ b'0'..=b'9' = self.peek() {
            match value.checked_mul(10).and_then(|tens| tens.checked_add(u64::from(digit - b'0'))) {
                Some(next) => value = next,
                None => return syntax(start, "this number does not fit in 64 bits"),
            }
            self.at += 1;
        }
        if self.at == start { self.expected("a number") } else { Ok(value) }
    }

    /// The number of a register, a block, a stack object or the like.
    #[inline]
    pub fn take_id(&mut self) -> Parsed<u32> {
        let start = self.at;
        match u32::try_from(self.take_digits()?) {
            Ok(id) if id < u32::MAX => Ok(id),
            _ => syntax(start, "this number does not fit in 32 bits"),
        }
    }

    /// An id, with the IR name that may follow it after a dot.
    #[inline]
    pub fn named_id(&mut self) -> Parsed<(u32, Option<&'a str>)> {
        let id = self.take_id()?;
        let name = if self.take(".") { Some(self.spelled_name()?) } else { None };
        self.skip_spaces();
        Ok((id, name))
    }

    /// As in LLVM, a number from 2^63 up stands for the negative one with the same bits.
    #[inline]
    pub fn integer(&mut self) -> Parsed<i64> {
        let start = self.at;
        let is_negative = self.take("-");
        let magnitude = self.take_digits()?;
        if is_negative && magnitude > 1 << 63 {
            return syntax(start, "this number does not fit in 64 bits");
        }
        self.skip_spaces();
        Ok(if is_negative { magnitude.wrapping_neg() } else { magnitude } as i64)
    }

    /// The `+ 8` or `- 8` after a symbol, or 0.
    #[inline]
    pub fn offset(&mut self) -> Parsed<i64> {
        match self.peek() {
            b'+' if self.eat("+") => self.integer(),
            b'-' if self.eat("-") => Ok(self.integer()?.wrapping_neg()),
            _ => Ok(0),
        }
    }

    /// A word or a quoted string, with its quotes and escapes.
    pub fn spelled_name(&mut self) -> Parsed<&'a str> {
        let name = if self.peek() == b'"' { self.take_quoted()? } else { self.take_class(WORD) };
        if name.is_empty() {
            return self.expected("a name");
        }
        self.skip_spaces();
        Ok(name)
    }

    /// A word, or what a quoted string stands for.
    pub fn name(&mut self) -> Parsed<Cow<'a, str>> {
        let start = self.at;
        unescape(self.spelled_name()?).map_or_else(|| construct(start, "a name that is not UTF-8"), Ok)
    }

    /// From the quote here to the next one of its kind, both included.
    pub fn take_quoted(&mut self) -> Parsed<&'a str> {
        let (start, quote) = (self.at, self.peek());
        self.at += 1;
        self.at += memchr::memchr2(quote, b'\n', self.rest()).unwrap_or(self.rest().len());
        if self.peek() != quote {
            return syntax(start, "this quote is never closed");
        }
        self.at += 1;
        Ok(self.since(start))
    }

    /// Everything up to the end of an operand: a comma or closing bracket that is not nested, `::`, or the line's end.
    pub fn balanced(&mut self) -> Parsed<&'a str> {
        let start = self.at;
        let mut depth = 0usize;
        loop {
            match self.peek() {
                b'"' | b'`' => {
                    self.take_quoted()?;
                    continue;
                }
                b'\n' | b';' if depth > 0 => return syntax(start, "a bracket is never closed"),
                b'\n' | b';' => break,
                b',' | b')' | b'>' | b'}' if depth == 0 => break,
                b':' if depth == 0 && self.looks_at("::") => break,
                b'{' if depth == 0 && !self.since(start).ends_with('!') => break,
                b'(' | b'<' | b'{' => depth += 1,
                b')' | b'>' | b'}' => depth -= 1,
                _ => {}
            }
            self.at += 1;
        }
        let text = self.since(start).trim_end();
        self.skip_spaces();
        Ok(text)
    }

    /// What stands in the parentheses that open here.
    pub fn parenthesized(&mut self) -> Parsed<&'a str> {
        self.expect("(")?;
        let start = self.at;
        self.balanced()?;
        while self.eat(",") {
            self.balanced()?;
        }
        let text = self.since(start).trim_end();
        self.expect(")")?;
        Ok(text)
    }
}

/// What a name stands for, with or without quotes. `None` if its `\XX` escapes do not spell UTF-8.
pub(crate) fn unescape(spelled: &str) -> Option<Cow<'_, str>> {
    let inner = spelled.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let Some(inner) = inner.filter(|inner| inner.contains('\\')) else { return Some(inner.unwrap_or(spelled).into()) };
    let mut bytes = Vec::with_capacity(inner.len());
    let mut at = 0;
    while let Some(&byte) = inner.as_bytes().get(at) {
        let escaped = inner.get(at + 1..at + 3).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        let (byte, length) = match (byte, escaped) {
            (b'\\', _) if inner.as_bytes().get(at + 1) == Some(&b'\\') => (byte, 2),
            (b'\\', Some(escaped)) => (escaped, 3),
            _ => (byte, 1),
        };
        bytes.push(byte);
        at += length;
    }
    String::from_utf8(bytes).ok().map(Cow::Owned)
}
