//! A user's test command as an oracle, as llvm-reduce and C-Vise have it: the candidate's path is its last argument,
//! and it exits with 0 if the candidate is still interesting.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use spillcheck_mir::Module;

use super::Oracle;
use crate::process::{self, CommandLine, Ending, Finished};

/// How often the original is tested, to notice a test that does not always give one answer.
const CONFIRMATIONS: usize = 3;
/// A candidate hangs once it has taken this many times as long as the original, and at least this long.
const PATIENCE: (u32, Duration) = (10, Duration::from_secs(5));

#[derive(Debug, thiserror::Error)]
pub enum TestError {
    #[error("cannot start the test `{program}`: {cause}")]
    CannotStart { program: String, cause: io::Error },
    #[error("the test does not find the input interesting: it {ending}, and must exit with 0{stderr}")]
    NotInteresting { ending: String, stderr: String },
    #[error("the test hangs on the input: it did not end within {0:?}; raise --timeout if it needs longer")]
    Hangs(Duration),
    #[error("the test is flaky: it found {0} interesting, and then the same file not")]
    Flaky(&'static str),
    #[error("cannot write {}: {cause}", path.display())]
    CannotWrite { path: PathBuf, cause: io::Error },
}

pub struct TestCommand<'a> {
    line: CommandLine,
    timeout: Duration,
    jobs: usize,
    stop: &'a AtomicBool,
    /// How often the command has been started.
    pub runs: usize,
}

impl<'a> TestCommand<'a> {
    /// Setting `stop` ends the reduction after the runs that are under way.
    pub fn new(line: CommandLine, timeout: Duration, jobs: usize, stop: &'a AtomicBool) -> Self {
        TestCommand { line, timeout, jobs: jobs.max(1), stop, runs: 0 }
    }

    /// Makes sure that the test finds the original interesting, every time.
    pub fn confirm_input(&mut self, text: &str) -> Result<(), TestError> {
        let start = Instant::now();
        self.runs += 1;
        let first = self.run(text)?;
        let ending = match first.ending {
            _ if first.succeeded() || self.should_stop() => None,
            Ending::TimedOut => return Err(TestError::Hangs(self.timeout)),
            Ending::Exited(status) => Some(format!("exits with {status}")),
            Ending::Signalled(signal) => Some(format!("is killed by signal {signal}")),
        };
        if let Some(ending) = ending {
            let stderr = String::from_utf8_lossy(&first.stderr);
            let stderr = stderr.lines().take(10).flat_map(|line| ["\n  ", line]).collect();
            return Err(TestError::NotInteresting { ending, stderr });
        }
        self.timeout = self.timeout.min((start.elapsed() * PATIENCE.0).max(PATIENCE.1));
        (1..CONFIRMATIONS).try_for_each(|_| self.confirm_again(text, "the input"))
    }

    /// Makes sure that a text which the test has found interesting still is.
    pub fn confirm_again(&mut self, text: &str, what: &'static str) -> Result<(), TestError> {
        let is_confirmed = self.should_stop() || self.is_interesting(text)? || self.should_stop();
        if is_confirmed { Ok(()) } else { Err(TestError::Flaky(what)) }
    }

    pub fn is_interesting(&mut self, text: &str) -> Result<bool, TestError> {
        self.runs += 1;
        Ok(self.run(text)?.succeeded())
    }

    /// Each run has a folder of its own, so that a test may write files next to its argument. One that is
    /// interrupted counts as timed out.
    fn run(&self, text: &str) -> Result<Finished, TestError> {
        let folder = tempfile::Builder::new().prefix("spillcheck-reduce").tempdir();
        let folder = folder.map_err(|cause| TestError::CannotWrite { path: std::env::temp_dir(), cause })?;
        let path = folder.path().join("candidate.mir");
        fs::write(&path, text).map_err(|cause| TestError::CannotWrite { path: path.clone(), cause })?;
        let mut command = self.line.command(&[] as &[(&str, &str)]);
        match process::run(command.arg(&path), &[], self.timeout) {
            Ok(finished) => Ok(finished),
            Err(_) if self.should_stop() => {
                Ok(Finished { ending: Ending::TimedOut, stdout: Vec::new(), stderr: Vec::new() })
            }
            Err(cause) => Err(TestError::CannotStart { program: self.line.program().to_owned(), cause }),
        }
    }
}

impl Oracle for TestCommand<'_> {
    type Error = TestError;

    fn first_failing(&mut self, candidates: &[Module]) -> Result<Option<usize>, TestError> {
        self.runs += candidates.len();
        let this = &*self;
        let finished: Vec<_> = std::thread::scope(|scope| {
            let runs: Vec<_> = candidates.iter().map(|module| scope.spawn(|| this.run(&module.to_string()))).collect();
            runs.into_iter().map(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        Ok(finished.into_iter().collect::<Result<Vec<_>, _>>()?.iter().position(Finished::succeeded))
    }

    fn batch_size(&self) -> usize {
        self.jobs
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
