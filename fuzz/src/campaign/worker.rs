//! One thread of a campaign: makes the cases of a chunk, has them judged, and finds the pass to blame.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use spillcheck_alloc_core::Stats;
use spillcheck_mir::{EntityRef, Function, Target};

use super::plan::{Batch, Plan};
use super::{CampaignError, Counts};
use crate::compare::{is_same_code, spill_count};
use crate::finding::Kind;
use crate::{Checked, Failure, Generator, Judge, Mutator, Problem, SubjectSpec};

/// Stands for no case in [`Worker::current`].
pub(super) const IDLE: u64 = u64::MAX;

/// Each hang in this process keeps a core busy for good, so no new case is tried after this many.
pub(super) const MOST_HANGS: usize = 3;

/// A case that went wrong.
pub(crate) struct Failed {
    pub case: u64,
    pub target: &'static Target,
    pub variant: u64,
    pub problem: Problem,
    pub pass: String,
    /// The subject, as far as the pass to blame.
    pub spec: Option<SubjectSpec>,
    /// The case as the subject reads it.
    pub before: String,
    pub after: Option<Function>,
}

/// All that one chunk of cases gave.
#[derive(Default)]
pub(super) struct Outcome {
    pub counts: Counts,
    pub failed: Vec<Failed>,
    pub refusal: Option<String>,
    pub stats: Option<Stats>,
    /// The target's index and the opcode's, with a count.
    pub opcodes: Vec<(usize, usize, u64)>,
    pub shapes: Vec<u64>,
}

pub(super) struct Worker {
    plan: Arc<Plan>,
    /// The first case of the batch that the subject is at.
    current: Arc<AtomicU64>,
    generators: Vec<Generator>,
    mutator: Mutator,
    judge: Judge,
    baseline: Option<Judge>,
    /// The subjects that stop early, each started when it is first needed.
    prefixes: Vec<(SubjectSpec, Option<Judge>)>,
    /// By target and opcode.
    opcode_counts: Vec<Vec<u32>>,
}

impl Worker {
    pub fn new(plan: Arc<Plan>, current: Arc<AtomicU64>) -> Result<Self, CampaignError> {
        let targets = &plan.campaign.targets;
        let prefixes = plan.campaign.subject.spec().map(SubjectSpec::prefixes).unwrap_or_default();
        Ok(Worker {
            current,
            generators: targets
                .iter()
                .zip(&plan.rejected)
                .map(|(target, left_out)| Generator::without(target, left_out))
                .collect(),
            mutator: Mutator::default(),
            judge: Judge::new(plan.campaign.subject.start()?),
            baseline: plan.baseline.as_ref().map(SubjectSpec::start).transpose()?.map(Judge::new),
            prefixes: prefixes.into_iter().map(|spec| (spec, None)).collect(),
            opcode_counts: targets.iter().map(|target| vec![0; target.opcodes.len()]).collect(),
            plan,
        })
    }

    /// The cases in `hung` have each held up a thread for good, and are not tried again.
    pub fn run_chunk(&mut self, chunk: u64, hung: &[u64]) -> Result<Outcome, CampaignError> {
        let plan = self.plan.clone();
        let mut outcome = Outcome { shapes: vec![0; 64], ..Outcome::default() };
        let mut functions = Vec::new();
        let is_due = |batch: &Batch| hung.len() < MOST_HANGS || hung.contains(&batch.first);
        for batch in plan.batches(chunk).filter(is_due).take_while(|_| !plan.is_stopped()) {
            functions.clear();
            functions.extend(batch.cases().map(|case| self.make(case, &batch, &mut outcome)));
            let mut outputs = if hung.contains(&batch.first) {
                vec![Err(Failure::Hang)]
            } else {
                self.current.store(batch.first, Ordering::Relaxed);
                self.judge.subject_mut().transform_all(&functions, batch.variant)
            };
            self.current.store(IDLE, Ordering::Relaxed);
            if plan.must_take_all() {
                outputs.iter_mut().for_each(treat_refusal_as_crash);
            }
            let checks = self.judge.judge_all(&functions, outputs)?;
            self.record(&batch, &functions, checks, &mut outcome)?;
        }
        for (target, counts) in self.opcode_counts.iter_mut().enumerate() {
            let counted = counts.iter_mut().enumerate().filter(|(_, count)| **count > 0);
            outcome.opcodes.extend(counted.map(|(opcode, count)| (target, opcode, std::mem::take(count).into())));
        }
        Ok(outcome)
    }

    fn make(&mut self, case: u64, batch: &Batch, outcome: &mut Outcome) -> Function {
        let function = if let Some(original) = self.plan.original(case, batch) {
            self.mutator.mutate(original, self.plan.seed_of(case))
        } else {
            let generator = &mut self.generators[batch.target];
            let function = self.plan.generate(generator, case, batch);
            let shapes = generator.shapes().bits();
            outcome.shapes.iter_mut().enumerate().for_each(|(bit, count)| *count += shapes >> bit & 1);
            function
        };
        let counts = &mut self.opcode_counts[batch.target];
        function.code().for_each(|inst| counts[function[inst].opcode.index()] += 1);
        function
    }

    fn record(
        &mut self,
        batch: &Batch,
        functions: &[Function],
        mut checks: Vec<Checked>,
        outcome: &mut Outcome,
    ) -> Result<(), CampaignError> {
        if let Some(baseline) = &mut self.baseline {
            compare_with_baseline(baseline, functions, batch.variant, &mut checks, &mut outcome.counts)?;
        }
        let mut failed = Vec::new();
        for ((case, before), checked) in
            batch.cases().zip(functions).zip(checks).filter(|(_, checked)| !checked.is_interrupted)
        {
            let stats = self.judge.subject().stats().filter(|_| checked.after.is_some());
            outcome.counts += count(before, &checked, stats);
            if let Some(stats) = stats {
                *outcome.stats.get_or_insert_default() += stats;
            }
            outcome.refusal = outcome.refusal.take().or(checked.refusal);
            if let Some(problem) = checked.problem {
                let (subject, variant) = (&self.plan.campaign.subject, batch.variant);
                let (pass, spec, text) =
                    (subject.last_pass(), subject.spec().cloned(), self.judge.subject().print(before, variant));
                failed.push((
                    before,
                    Failed {
                        case,
                        target: before.target,
                        variant,
                        problem,
                        pass,
                        spec,
                        before: text,
                        after: checked.after,
                    },
                ));
            }
        }
        let first = outcome.failed.len();
        self.blame(failed, batch.variant, &mut outcome.failed)?;
        outcome.failed[first..].sort_by_key(|failed| failed.case);
        Ok(())
    }

    /// Gives each failure to the shortest list of passes that fails in the same way.
    fn blame(
        &mut self,
        mut open: Vec<(&Function, Failed)>,
        variant: u64,
        settled: &mut Vec<Failed>,
    ) -> Result<(), CampaignError> {
        // Trying a hang again in this process would hold up the thread.
        let can_retry = |failed: &Failed| failed.problem.kind != Kind::Hang || self.plan.batch_size > 1;
        settled.extend(open.extract_if(.., |(_, failed)| !can_retry(failed)).map(|(_, failed)| failed));
        for (spec, judge) in &mut self.prefixes {
            if open.is_empty() || self.plan.is_stopped() {
                break;
            }
            let judge = match judge {
                Some(judge) => judge,
                None => judge.insert(Judge::new(spec.start()?)),
            };
            let functions: Vec<Function> = open.iter().map(|(before, _)| (*before).clone()).collect();
            for ((before, failed), checked) in
                std::mem::take(&mut open).into_iter().zip(judge.check_all(&functions, variant)?)
            {
                match checked.problem.filter(|problem| problem.kind == failed.problem.kind) {
                    Some(problem) => {
                        let (pass, spec, before) =
                            (spec.last_pass(), Some(spec.clone()), judge.subject().print(before, variant));
                        settled.push(Failed { problem, pass, spec, before, after: checked.after, ..failed });
                    }
                    None => open.push((before, failed)),
                }
            }
        }
        settled.extend(open.into_iter().map(|(_, failed)| failed));
        Ok(())
    }
}

fn treat_refusal_as_crash(output: &mut Result<Function, Failure>) {
    if let Err(Failure::Refused(why)) = output {
        *output = Err(Failure::Crash(format!("refused\n{why}")));
    }
}

fn count(before: &Function, checked: &Checked, stats: Option<&Stats>) -> Counts {
    let has_new_spills = || checked.after.as_ref().is_some_and(|after| spill_count(after) > spill_count(before));
    Counts {
        cases: 1,
        instructions: before.inst_count() as u64,
        changed: checked.after.as_ref().is_some_and(|after| !is_same_code(before, after)).into(),
        proved: checked.is_proved.into(),
        runs: checked.runs.into(),
        spilling: stats.map_or_else(has_new_spills, Stats::is_spilling).into(),
        refused: checked.refusal.is_some().into(),
        blocks: if checked.runs > 0 { before.layout.len() as u64 } else { 0 },
        blocks_reached: checked.blocks_reached.into(),
        ..Counts::default()
    }
}

/// Counts what the patch changed, and drops each problem that the baseline has too.
fn compare_with_baseline(
    baseline: &mut Judge,
    functions: &[Function],
    variant: u64,
    checks: &mut [Checked],
    counts: &mut Counts,
) -> Result<(), CampaignError> {
    let outputs = baseline.subject_mut().transform_all(functions, variant);
    for ((before, checked), output) in functions.iter().zip(checks).zip(outputs) {
        checked.is_interrupted |= matches!(output, Err(Failure::Interrupted));
        match (&checked.after, &output) {
            _ if checked.is_interrupted => continue,
            (Some(patched), Ok(unpatched)) => {
                counts.patch_changed += u64::from(!is_same_code(patched, unpatched));
                counts.patch_spills += spill_count(patched);
                counts.baseline_spills += spill_count(unpatched);
            }
            (patched, unpatched) => counts.patch_changed += u64::from(patched.is_some() != unpatched.is_ok()),
        }
        if let Some(problem) = &checked.problem {
            // A mere doubt about the baseline does not excuse a miscompile or a crash.
            let excuses =
                |theirs: Problem| theirs.kind == problem.kind || !matches!(theirs.kind, Kind::Unproved | Kind::Promise);
            if baseline.judge(before, output)?.problem.is_some_and(excuses) {
                counts.baseline_failed += 1;
                checked.problem = None;
            }
        }
    }
    Ok(())
}
