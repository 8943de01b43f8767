//! A campaign: many cases through one subject, on several threads.
//!
//! Threads take chunks of cases in turn, and the calling thread records the outcomes in the order of the chunks. So
//! the findings depend on the seed and on how far the campaign gets, and not on the number of threads.

mod ledger;
mod plan;
mod report;
mod threads;
mod worker;

use std::collections::BTreeSet;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use spillcheck_mir::{Function, Target};

pub(crate) use ledger::save_group;
pub use report::{Counts, Coverage, Group, Report};
pub(crate) use worker::Failed;

use crate::{Settings, StartError, Subject, SubjectSpec, Unavailable};

/// Where each thread gets a subject of its own.
#[derive(Clone)]
pub enum SubjectSource {
    Spec(SubjectSpec),
    /// A pass in this process, with its name.
    Custom(String, Arc<dyn Fn() -> Box<dyn Subject> + Send + Sync>),
}

impl SubjectSource {
    pub fn custom<S: Subject + 'static>(name: &str, make: impl Fn() -> S + Send + Sync + 'static) -> Self {
        SubjectSource::Custom(name.into(), Arc::new(move || Box::new(make())))
    }

    pub fn start(&self) -> Result<Box<dyn Subject>, StartError> {
        match self {
            SubjectSource::Spec(spec) => spec.start(),
            SubjectSource::Custom(_, make) => Ok(make()),
        }
    }

    fn spec(&self) -> Option<&SubjectSpec> {
        if let SubjectSource::Spec(spec) = self { Some(spec) } else { None }
    }

    fn last_pass(&self) -> String {
        match self {
            SubjectSource::Spec(spec) => spec.last_pass(),
            SubjectSource::Custom(name, _) => name.clone(),
        }
    }

    fn timeout(&self) -> Duration {
        self.spec().map_or(Duration::from_secs_f64(SubjectSpec::DEFAULT_TIMEOUT_SECONDS), SubjectSpec::timeout)
    }
}

/// What to test, for how long, and where the findings go.
///
/// ```
/// use spillcheck_alloc_core::Pass;
/// use spillcheck_fuzz::{Campaign, SubjectSource, SubjectSpec};
///
/// let out = tempfile::tempdir()?;
/// let subject = SubjectSource::Spec(SubjectSpec::builtin(&[Pass::Regalloc]));
/// let campaign = Campaign { cases: Some(30), ..Campaign::new(subject, out.path()) };
/// let report = campaign.run(|_| std::ops::ControlFlow::Continue(()))?;
/// assert_eq!((report.counts.proved, report.findings.len()), (30, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Campaign {
    pub subject: SubjectSource,
    pub targets: Vec<&'static Target>,
    /// The subject decides the form.
    pub settings: Settings,
    /// Functions from [`seed_from`](crate::seed_from). If there are any, cases are made from them.
    pub originals: Vec<Function>,
    pub seed: u64,
    /// The campaign ends at whichever limit comes first. The cases are those of all shards together.
    pub cases: Option<u64>,
    pub time: Option<Duration>,
    pub jobs: usize,
    /// Which shard this is, from 0, and of how many.
    pub shard: (u64, u64),
    /// The folder that gets a folder for each finding.
    pub out: PathBuf,
    /// How many cases of each group are saved.
    pub keep: usize,
    /// The [ids](Group::id) of findings that are reported apart.
    pub known: BTreeSet<String>,
    /// What a finding's command needs besides its folder.
    pub replay_flags: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CampaignError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    Unavailable(String),
    #[error("no function has a target and a form that these passes take")]
    NothingToTest,
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("this is a bug in spillcheck: {0}")]
    Bug(String),
}

impl From<Unavailable> for CampaignError {
    fn from(error: Unavailable) -> Self {
        CampaignError::Unavailable(error.0)
    }
}

impl Campaign {
    /// A campaign without end on all targets and all cores.
    pub fn new(subject: SubjectSource, out: impl Into<PathBuf>) -> Self {
        Campaign {
            subject,
            targets: Target::all().into_iter().collect(),
            settings: Settings::default(),
            originals: Vec::new(),
            seed: 0,
            cases: None,
            time: None,
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            shard: (0, 1),
            out: out.into(),
            keep: 1,
            known: BTreeSet::new(),
            replay_flags: Vec::new(),
        }
    }

    /// `watch` sees the report so far many times a second, and can stop the campaign. Every finding in a report is
    /// already on disk.
    pub fn run(self, watch: impl FnMut(&Report) -> ControlFlow<()>) -> Result<Report, CampaignError> {
        threads::run(&Arc::new(plan::Plan::new(self)?), watch)
    }
}
