//! A finding on disk: a folder of MIR files, and `finding.json`, which says what is wrong and how to see it again.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Module, Target};
use spillcheck_verify::{Options, Verdict, Verifier};

use crate::SubjectSpec;

/// The version of the format that is written, and the highest that is read.
pub const FORMAT: u32 = 1;

pub const METADATA: &str = "finding.json";
pub const BEFORE: &str = "before.mir";
pub const AFTER: &str = "after.mir";
pub const UNREDUCED: &str = "unreduced.mir";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An input shows a difference, or a machine constraint is broken.
    Miscompile,
    Unproved,
    Crash,
    Hang,
    /// The output is not well-formed.
    Invalid,
    /// A value has gained a flag such as `nsw`.
    Promise,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Kind::Miscompile => "miscompile",
            Kind::Unproved => "unproved",
            Kind::Crash => "crash",
            Kind::Hang => "hang",
            Kind::Invalid => "invalid",
            Kind::Promise => "promise",
        })
    }
}

/// What `verify` says of `before.mir` and `after.mir`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Expect {
    Refuted,
    Unproved,
    Proved,
    /// Proved, with a warning about a flag.
    Promise,
}

impl Expect {
    /// What `verify` says of the first function of two files, which may be more than a campaign had time to show.
    pub fn of_files(before: &str, after: &str, target: &'static Target) -> Option<Self> {
        let options = ParseOptions { target: Some(target), ..Default::default() };
        let (before, after) = (Module::parse(before, options).ok()?, Module::parse(after, options).ok()?);
        Some(Self::of(&Verifier::new(Options::default()).verify(before.functions.first()?, after.functions.first()?)))
    }

    pub fn of(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Proved(proof) if proof.promises.is_empty() => Expect::Proved,
            Verdict::Proved(_) => Expect::Promise,
            Verdict::Refuted(_) => Expect::Refuted,
            Verdict::Unproved(_) => Expect::Unproved,
        }
    }
}

/// Two files by their names, and what `verify` says of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub before: String,
    pub after: String,
    pub expect: Expect,
}

/// The campaign's seed, and the number of the case within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub seed: u64,
    pub case: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub format: u32,
    pub kind: Kind,
    pub pass: String,
    /// The triple.
    pub target: String,
    /// A few words that duplicates have in common.
    pub cause: String,
    #[serde(default)]
    pub message: String,
    /// `None` where there is no `after.mir` to verify.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
    /// Further files of the folder to verify, such as a correct output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pairs: Vec<Pair>,
    /// What makes `after.mir` from `before.mir`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<SubjectSpec>,
    /// The seed of the subject's own options.
    #[serde(default)]
    pub variant: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The command that shows the finding again, quoted for a shell. Nothing runs it but a person.
    #[serde(default)]
    pub replay: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Malformed { path: PathBuf, cause: serde_json::Error },
    #[error("{}: format {format} is newer than format {FORMAT}, which this spillcheck reads", path.display())]
    TooNew { path: PathBuf, format: u32 },
}

impl Finding {
    pub fn new(kind: Kind, pass: impl Into<String>, target: impl Into<String>, cause: impl Into<String>) -> Self {
        let expect = match kind {
            Kind::Miscompile => Some(Expect::Refuted),
            Kind::Unproved => Some(Expect::Unproved),
            Kind::Promise => Some(Expect::Promise),
            Kind::Crash | Kind::Hang | Kind::Invalid => None,
        };
        Finding {
            format: FORMAT,
            kind,
            pass: pass.into(),
            target: target.into(),
            cause: cause.into(),
            message: String::new(),
            expect,
            pairs: Vec::new(),
            subject: None,
            variant: 0,
            origin: None,
            replay: String::new(),
            note: None,
        }
    }

    pub fn load(dir: &Path) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = dir.join(METADATA);
        let text = fs::read_to_string(&path).map_err(|cause| LoadError::Unreadable { path: path.clone(), cause })?;
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str(text) {
            Ok(Versioned { format }) if format > FORMAT => Err(LoadError::TooNew { path, format }),
            _ => serde_json::from_str(text).map_err(|cause| LoadError::Malformed { path, cause }),
        }
    }

    /// Writes the folder with these files in it. A new folder appears whole or not at all. In one that exists, each
    /// file is replaced whole, and other files stay.
    pub fn save(&self, dir: &Path, files: &[(&str, impl AsRef<str>)]) -> io::Result<()> {
        let parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(parent)?;
        let staging = tempfile::Builder::new().prefix(".partial").tempdir_in(parent)?;
        let staged = staging.path().join("finding");
        fs::create_dir(&staged)?;
        let metadata = serde_json::to_string_pretty(self)? + "\n";
        let files = files.iter().map(|(name, text)| (*name, text.as_ref())).chain([(METADATA, metadata.as_str())]);
        files.clone().try_for_each(|(name, text)| fs::write(staged.join(name), text))?;
        if !dir.exists() {
            return fs::rename(staged, dir);
        }
        files.into_iter().try_for_each(|(name, _)| fs::rename(staged.join(name), dir.join(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_finding_is_loaded_and_can_be_replaced() {
        let out = tempfile::tempdir().unwrap();
        let dir = out.path().join("new/finding");
        let mut finding = Finding::new(Kind::Miscompile, "licm", "mips-linux-gnu", "fault");
        finding.save(&dir, &[(BEFORE, "large"), (UNREDUCED, "large")]).unwrap();
        finding.variant = u64::MAX;
        finding.save(&dir, &[(BEFORE, "small")]).unwrap();
        assert_eq!(Finding::load(&dir).unwrap(), finding);
        assert_eq!([BEFORE, UNREDUCED].map(|name| fs::read_to_string(dir.join(name)).unwrap()), ["small", "large"]);
        assert_eq!(fs::read_dir(out.path().join("new")).unwrap().count(), 1);
    }

    #[test]
    fn a_newer_format_is_refused_by_its_number() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(METADATA), r#"{"format": 2, "kind": "novel"}"#).unwrap();
        assert!(matches!(Finding::load(dir.path()), Err(LoadError::TooNew { format: 2, .. })));
    }
}
