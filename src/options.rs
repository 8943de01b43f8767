//! Options that several commands share.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::anyhow;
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
