//! What is under test: anything that maps a function to a function that should do the same.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A subject as the command line gives it, and as a finding records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubjectSpec {
    #[serde(flatten)]
    pub tool: Tool,
    #[serde(default)]
    pub passes: Vec<String>,
    /// The name of a fault to add.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inject: Option<String>,
    /// After this long on one function, the subject hangs.
    pub timeout_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "tool", rename_all = "lowercase")]
pub enum Tool {
    Builtin,
    Llc {
        path: PathBuf,
        #[serde(default)]
        flags: Vec<String>,
        /// An llc without the patch. What it gets wrong too is not reported.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        baseline: Option<PathBuf>,
    },
    Command {
        line: String,
    },
}
pub(crate) fn vary_options(_: u64) -> spillcheck_alloc_core::Options {
    Default::default()
}
