//! Options that several commands share.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::OnceLock;

use anyhow::anyhow;
use spillcheck_fuzz::{LARGEST_SIZE, SMALLEST_SIZE};
use spillcheck_mir::Target;

use crate::input::Source;

#[derive(clap::Args, Clone, Default)]
pub struct TargetOptions {
    /// mips, aarch64, ppc64 or a full triple [default: the one that the input names]
    #[arg(long, value_name = "TARGET")]
    pub target: Option<String>,

    /// A TOML file that describes a private target as an extension of a built-in one
    #[arg(long, value_name = "FILE", conflicts_with = "target")]
    pub target_file: Option<PathBuf>,

    /// The file is read once, so that all functions have the same target.
    #[arg(skip)]
    described: OnceLock<&'static Target>,
}

impl TargetOptions {
    /// The target that the user asked for, if any.
    pub fn resolve(&self) -> anyhow::Result<Option<&'static Target>> {
        let Some(path) = &self.target_file else { return Ok(self.target.as_deref().map(Target::named).transpose()?) };
        if self.described.get().is_none() {
            let target = Target::from_toml(&Source::read(path)?.text);
            let target = target.map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line))?;
            self.described.get_or_init(|| target);
        }
        Ok(self.described.get().copied())
    }

    /// The triple that the user spelled out, if any.
    pub fn triple(&self) -> Option<&str> {
        self.target.as_deref().filter(|target| target.contains('-'))
    }
}

/// A range of numbers of instructions, with both ends in it.
#[derive(Clone, Debug)]
pub struct Size(pub RangeInclusive<usize>);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        let (Ok(least), Ok(most)) = (least.parse(), most.trim_start_matches('=').parse()) else {
            return Err("expected a range such as 50..200".into());
        };
        if least > most {
            return Err("the range is empty".into());
        }
        if !(SMALLEST_SIZE..=LARGEST_SIZE).contains(&most) {
            return Err(format!("a function has from {SMALLEST_SIZE} to {LARGEST_SIZE} instructions"));
        }
        Ok(Size(least..=most))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}..{}", self.0.start(), self.0.end())
    }
}
