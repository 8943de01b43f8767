//! A subject as the command line gives it, and as a finding records it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spillcheck_alloc_core::{Pass, PassError, UnknownPass};

use super::Subject;
use super::builtin::Builtin;
use super::command::CommandTool;
use super::external::External;
use super::llc::LlcTool;
use crate::inject::{Fault, UnknownFault};
use crate::llc::{LlcError, STAGES};
use crate::process::CommandLineError;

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

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    UnknownPass(#[from] UnknownPass),
    #[error(transparent)]
    Order(#[from] PassError),
    #[error(transparent)]
    UnknownFault(#[from] UnknownFault),
    #[error(transparent)]
    Llc(#[from] LlcError),
    #[error(transparent)]
    CommandLine(#[from] CommandLineError),
    #[error("{0}")]
    Other(String),
}

impl Tool {
    /// All of the tool's passes, in their usual order.
    pub fn default_passes(&self) -> Vec<String> {
        match self {
            Tool::Builtin => Pass::ALL.iter().map(Pass::to_string).collect(),
            Tool::Llc { .. } => STAGES.map(String::from).into(),
            Tool::Command { .. } => Vec::new(),
        }
    }
}

impl SubjectSpec {
    pub const DEFAULT_TIMEOUT_SECONDS: f64 = 5.0;

    pub fn builtin(passes: &[Pass]) -> Self {
        let passes = passes.iter().map(Pass::to_string).collect();
        SubjectSpec { tool: Tool::Builtin, passes, inject: None, timeout_seconds: Self::DEFAULT_TIMEOUT_SECONDS }
    }

    pub fn timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.timeout_seconds.min(1e6)).unwrap_or_default()
    }

    /// The subject, for any target.
    pub fn start(&self) -> Result<Box<dyn Subject>, StartError> {
        Ok(match &self.tool {
            Tool::Builtin => Box::new(Builtin::new(&self.passes, self.fault()?)?),
            _ if self.inject.is_some() => {
                return Err(StartError::Other("a fault can be injected only into the built-in passes".into()));
            }
            Tool::Llc { path, flags, .. } => {
                Box::new(External(LlcTool::new(path, &self.passes, flags, self.timeout())?))
            }
            Tool::Command { line } => Box::new(External(CommandTool::new(line, &self.passes, self.timeout())?)),
        })
    }

    pub fn fault(&self) -> Result<Option<&'static Fault>, UnknownFault> {
        self.inject.as_deref().map(Fault::named).transpose()
    }

    /// The same passes in the llc without the patch. The flags that only the patch knows are left out.
    pub fn baseline(&self) -> Result<Option<Self>, StartError> {
        let Tool::Llc { flags, baseline: Some(path), .. } = &self.tool else { return Ok(None) };
        let flags = super::llc::known_flags(path, flags)?;
        Ok(Some(SubjectSpec { tool: Tool::Llc { path: path.clone(), flags, baseline: None }, ..self.clone() }))
    }

    /// What to call the pass that is to blame, if the last one is.
    pub fn last_pass(&self) -> String {
        let injected = self.fault().ok().flatten().map(|fault| fault.pass.to_string());
        match self.tool {
            Tool::Command { .. } if self.passes.len() > 1 => self.passes.join(","),
            _ => injected.or_else(|| self.passes.last().cloned()).unwrap_or_else(|| "command".into()),
        }
    }

    /// The subjects that stop after each pass but the last. The first that fails too has the pass to blame.
    pub(crate) fn prefixes(&self) -> Vec<Self> {
        let can_stop = self.inject.is_none() && !matches!(self.tool, Tool::Command { .. });
        let lengths = 1..if can_stop { self.passes.len() } else { 0 };
        lengths.map(|length| SubjectSpec { passes: self.passes[..length].to_vec(), ..self.clone() }).collect()
    }
}
