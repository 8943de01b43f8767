//! Interned text. Equal text has one `Name` in the whole process, so two functions from two files can compare their
//! symbols without touching a string.

use std::fmt;

use symbol_table::GlobalSymbol;

/// A piece of text that is compared and hashed as an integer.
///
/// The integer depends on which thread saw the text first, so nothing that is printed may depend on the order of a
/// hash table of names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(GlobalSymbol);

impl Name {
    pub fn new(text: &str) -> Self {
        Self(GlobalSymbol::from(text))
    }

    pub fn as_str(self) -> &'static str {
        self.0.as_str()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(out)
    }
}
