//! Reading and printing MIR text.
//!
//! A file is cut into documents and keys by its indentation alone (`documents`). The few keys that have a meaning here
//! go to a YAML parser (`tables`), the body goes to a byte-level lexer (`body`), and every other key is kept as text.

mod body;
mod cursor;
mod documents;
mod error;
mod header;
mod memory;
mod operands;
mod print;
mod read;
mod renamed;
mod scope;
mod show;
mod stub;
mod tables;
mod yaml;

pub(crate) use cursor::unescape;
pub use documents::find_triple;
pub use error::{ParseError, ParseErrorKind};
pub use header::Header;
pub(crate) use read::Frame;
pub use read::{MAX_FILE_BYTES, ParseOptions};
