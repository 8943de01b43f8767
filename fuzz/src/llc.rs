//! Finding an `llc`, and the names that its version gives to the passes of each stage.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::process;

/// The stages in the order in which LLVM runs them.
pub const STAGES: [&str; 7] = ["licm", "cse", "sink", "coalesce", "sched", "regalloc", "postra"];

const OLDEST: u32 = 13;
const NEWEST: u32 = 22;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Llc {
    pub path: PathBuf,
    /// The major version.
    pub version: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum LlcError {
    #[error("found no llc on the PATH; install LLVM, or name one with --llc")]
    NotFound,
    #[error("cannot run `{}`: {cause}", path.display())]
    WouldNotStart { path: PathBuf, cause: io::Error },
    #[error("`{} --version` names no LLVM version", .0.display())]
    NoVersion(PathBuf),
    #[error("`{}` is LLVM {version}, and the oldest that spillcheck drives is {OLDEST}", path.display())]
    TooOld { path: PathBuf, version: u32 },
}

impl Llc {
    /// The given program, or else the first of `llc-22`, `llc`, `llc-21`, ... that is on the `PATH`.
    pub fn find(path: Option<&Path>) -> Result<Self, LlcError> {
        if let Some(path) = path {
            return Self::at(path);
        }
        let older = (OLDEST..NEWEST).rev().map(|version| format!("llc-{version}"));
        let mut names = [format!("llc-{NEWEST}"), "llc".into()].into_iter().chain(older);
        names.find_map(|name| Self::at(Path::new(&name)).ok()).ok_or(LlcError::NotFound)
    }

    fn at(path: &Path) -> Result<Self, LlcError> {
        let finished = process::run(Command::new(path).arg("--version"), b"", Duration::from_secs(60))
            .map_err(|cause| LlcError::WouldNotStart { path: path.into(), cause })?;
        let version = major_version(&String::from_utf8_lossy(&finished.stdout));
        match version.ok_or_else(|| LlcError::NoVersion(path.into()))? {
            version if version < OLDEST => Err(LlcError::TooOld { path: path.into(), version }),
            version => Ok(Llc { path: path.into(), version }),
        }
    }

    /// The first and the last pass of one of the [`STAGES`].
    pub fn stage(&self, name: &str) -> Option<(&'static str, &'static str)> {
        let passes = self.passes(name)?;
        Some((passes.first()?, passes.last()?))
    }

    /// The passes of one of the [`STAGES`] that all targets run.
    pub fn passes(&self, stage: &str) -> Option<&'static [&'static str]> {
        Some(match stage {
            "licm" => &["early-machinelicm"],
            "cse" => &["machine-cse"],
            "sink" => &["machine-sink"],
            "coalesce" if self.version <= 16 => {
                &["phi-node-elimination", "twoaddressinstruction", "simple-register-coalescing"]
            }
            "coalesce" => &["phi-node-elimination", "twoaddressinstruction", "register-coalescer"],
            "sched" => &["machine-scheduler"],
            "regalloc" => &["greedy", "virtregrewriter"],
            "postra" => &["stack-slot-coloring", "machine-cp", "machinelicm", "postra-machine-sink"],
            _ => return None,
        })
    }
}

fn major_version(banner: &str) -> Option<u32> {
    let (_, rest) = banner.split_once("LLVM version ")?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_version_from_each_kind_of_banner() {
        assert_eq!(major_version("Debian LLVM version 13.0.1\n"), Some(13));
        assert_eq!(major_version("LLVM (http://llvm.org/):\n  LLVM version 23.0.0git\n"), Some(23));
        assert_eq!(major_version("true (GNU coreutils) 9.1"), None);
    }

    #[test]
    fn the_coalescer_was_renamed_after_16() {
        let last = |version| Llc { path: "llc".into(), version }.stage("coalesce").map(|stage| stage.1);
        assert_eq!((last(16), last(17)), (Some("simple-register-coalescing"), Some("register-coalescer")));
    }
}
