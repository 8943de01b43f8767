//! The commands of a `compile_commands.json`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;

use crate::input::Source;

#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    file: String,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

pub struct Command {
    pub words: Vec<String>,
    pub directory: PathBuf,
    pub file: String,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Command>> {
    let source = Source::read(path)?;
    let entries: Vec<Entry> = serde_json::from_str(source.text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not a compilation database", source.name))?;
    let commands = entries.into_iter().enumerate().map(|(index, entry)| {
        let words = entry.arguments.or_else(|| shlex::split(&entry.command?));
        let words =
            words.with_context(|| format!("{}: entry {} has no command that can be read", source.name, index + 1))?;
        Ok(Command { words, directory: path.parent().unwrap_or(Path::new("")).join(entry.directory), file: entry.file })
    });
    commands.collect()
}
