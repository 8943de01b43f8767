//! Hands out chunks, takes their outcomes in order, and watches the clock.
//!
//! A subject in this process cannot be killed. When one hangs, its thread is left behind, and a new thread does the
//! chunk again without that case.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::plan::Plan;
use super::worker::{IDLE, MOST_HANGS, Outcome, Worker};
use super::{CampaignError, Report};
use crate::{panics, process};

const TICK: Duration = Duration::from_millis(50);

/// How many short chunks a thread is given ahead, so that it never waits for the next.
const QUEUED: usize = 2;

/// How many finished chunks may wait for an earlier one, for each thread.
const MOST_WAITING: usize = 64;

/// A chunk, with the cases that are known to hang.
type Task = (u64, Vec<u64>);
type Done = (u64, Result<Outcome, CampaignError>);

struct Thread {
    id: ThreadId,
    tasks: Sender<Task>,
    /// The chunks that it has been given and has not finished.
    owed: Vec<u64>,
    current: Arc<AtomicU64>,
    /// The case that it was last seen at, and since when.
    seen: (u64, Instant),
}

impl Thread {
    fn start(plan: &Arc<Plan>, results: &Sender<Done>) -> Result<Self, CampaignError> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let current = Arc::new(AtomicU64::new(IDLE));
        let (plan, results, shared) = (plan.clone(), results.clone(), current.clone());
        let work = move || {
            let mut worker = None;
            for (chunk, hung) in queue {
                let outcome = panics::catch(|| match &mut worker {
                    Some(worker) => Worker::run_chunk(worker, chunk, &hung),
                    None => worker.insert(Worker::new(plan.clone(), shared.clone())?).run_chunk(chunk, &hung),
                });
                if results.send((chunk, outcome.unwrap_or_else(|panic| Err(CampaignError::Bug(panic))))).is_err() {
                    break;
                }
            }
        };
        let id = thread::Builder::new().spawn(work).map_err(CampaignError::Thread)?.thread().id();
        Ok(Thread { id, tasks, owed: Vec::new(), current, seen: (IDLE, Instant::now()) })
    }

    fn give(&mut self, chunk: u64, hung: &[u64]) {
        if self.tasks.send((chunk, hung.to_vec())).is_ok() {
            self.owed.push(chunk);
        }
    }

    /// The case that it has been at for longer than this.
    fn stuck_case(&mut self, limit: Duration) -> Option<u64> {
        let case = self.current.load(Ordering::Relaxed);
        if case != self.seen.0 {
            self.seen = (case, Instant::now());
        }
        (case != IDLE && self.seen.1.elapsed() > limit).then_some(case)
    }
}

pub(super) fn run(
    plan: &Arc<Plan>,
    mut watch: impl FnMut(&Report) -> ControlFlow<()>,
) -> Result<Report, CampaignError> {
    let mut threads = Vec::new();
    supervise(plan, &mut threads, &mut watch).inspect_err(|_| stop(plan, &threads))
}

fn stop(plan: &Plan, threads: &[Thread]) {
    plan.stop.store(true, Ordering::Relaxed);
    threads.iter().for_each(|thread| process::kill_child_of(thread.id));
}

fn supervise(
    plan: &Arc<Plan>,
    threads: &mut Vec<Thread>,
    watch: &mut impl FnMut(&Report) -> ControlFlow<()>,
) -> Result<Report, CampaignError> {
    let (campaign, started) = (&plan.campaign, Instant::now());
    let (timeout, is_in_process) = (campaign.subject.timeout(), plan.batch_size == 1);
    let (results, finished) = mpsc::channel();
    *threads = (0..campaign.jobs.max(1)).map(|_| Thread::start(plan, &results)).collect::<Result<Vec<_>, _>>()?;
    let mut ledger = Ledger::new(campaign);
    let (mut waiting, mut hung) = (BTreeMap::new(), Vec::new());
    let (mut given, mut recorded) = (0, 0);
    loop {
        let overtime = campaign.time.and_then(|time| started.elapsed().checked_sub(time)).filter(|_| given > 0);
        ledger.report.interrupted |= watch(&ledger.report).is_break();
        // A batch that is under way gets long enough to show that it hangs.
        if ledger.report.interrupted || overtime.is_some_and(|overtime| overtime > 3 * timeout) {
            stop(plan, threads);
        }
        let has_room = waiting.len() < MOST_WAITING * threads.len();
        let is_open = overtime.is_none() && !plan.is_stopped() && has_room && hung.len() < MOST_HANGS;
        for ahead in 0..if is_in_process { QUEUED } else { 1 } {
            for thread in threads.iter_mut().filter(|thread| is_open && thread.owed.len() <= ahead) {
                if plan.batches(given).next().is_some() {
                    thread.give(given, &hung);
                    given += 1;
                }
            }
        }
        if threads.iter().all(|thread| thread.owed.is_empty()) {
            return Ok(ledger.finish(plan));
        }

        if let Ok((chunk, outcome)) = finished.recv_timeout(TICK) {
            threads.iter_mut().for_each(|thread| thread.owed.retain(|&owed| owed != chunk));
            // A thread that was left behind may finish after all.
            if chunk >= recorded {
                waiting.insert(chunk, outcome?);
            }
        }
        while let Some(outcome) = waiting.remove(&recorded) {
            ledger.add(outcome)?;
            recorded += 1;
        }

        for thread in threads.iter_mut().filter(|_| is_in_process) {
            if let Some(case) = thread.stuck_case(timeout) {
                hung.push(case);
                let old = std::mem::replace(thread, Thread::start(plan, &results)?);
                old.owed.iter().for_each(|&chunk| thread.give(chunk, &hung));
            }
        }
    }
}
