//! Reads input files. Every error names the file, and the line where there is one.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, anyhow, bail, ensure};
use spillcheck_mir::Module;
use spillcheck_mir::text::{MAX_FILE_BYTES, ParseOptions};

use crate::options::TargetOptions;

const LARGEST_FILE: u64 = MAX_FILE_BYTES as u64;

/// The text of an input file.
pub struct Source {
    /// The path as the user gave it.
    pub name: String,
    pub text: String,
    line_breaks: OnceLock<Vec<usize>>,
}

impl Source {
    pub fn new(name: String, text: String) -> Self {
        Source { name, text, line_breaks: OnceLock::new() }
    }

    /// `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "<stdin>".to_owned() } else { path.display().to_string() };
        let bytes = if is_stdin { read_limited(io::stdin(), 0) } else { read_file(path) };
        match String::from_utf8(bytes.with_context(|| format!("cannot read {name}"))?) {
            Ok(text) => Ok(Source::new(name, text)),
            Err(error) => {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                bail!("{name}:{}: not UTF-8 text, so not MIR", valid.split(|&byte| byte == b'\n').count())
            }
        }
    }

    /// The bytes of a line, counted from 1, without its line break.
    pub fn line(&self, number: u32) -> Option<Range<usize>> {
        let breaks = self.line_breaks.get_or_init(|| self.text.match_indices('\n').map(|found| found.0).collect());
        let index = (number as usize).checked_sub(1)?;
        let start = if index == 0 { 0 } else { breaks.get(index - 1)? + 1 };
        Some(start..breaks.get(index).copied().unwrap_or(self.text.len()))
    }

    /// Asking for a function that the file does not have is an error.
    pub fn parse(&self, options: ParseOptions) -> anyhow::Result<Module> {
        let module = Module::parse(&self.text, options).map_err(|error| match error.line {
            0 => anyhow!("{}: {error}", self.name),
            line => anyhow!("{}:{line}:{}: {error}", self.name, error.column),
        })?;
        if let Some(name) = options.function {
            ensure!(
                !module.functions.is_empty() || !module.unread.is_empty(),
                "{} has no function `{name}`",
                self.name
            );
        }
        Ok(module)
    }
}

/// Reads a MIR file, or one function of it.
pub fn load(path: &Path, target: &TargetOptions, function: Option<&str>) -> anyhow::Result<(Source, Module)> {
    let source = Source::read(path)?;
    let options = ParseOptions { target: target.resolve()?, triple: target.triple(), function, ..Default::default() };
    let module = source.parse(options)?;
    Ok((source, module))
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    read_limited(file, size)
}

fn read_limited(reader: impl Read, expected: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if expected <= LARGEST_FILE {
        bytes.reserve(expected as usize + 1);
        reader.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    }
    ensure!(expected.max(bytes.len() as u64) <= LARGEST_FILE, "it is larger than the limit of 1 GiB");
    Ok(bytes)
}
