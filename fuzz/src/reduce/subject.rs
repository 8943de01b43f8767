//! Reduces a case that a subject gets wrong.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use spillcheck_interp::Input;
use spillcheck_mir::{Function, Module};

use super::screen::Screen;
use super::{Oracle, Reduction, reduce};
use crate::finding::{Finding, Kind, LoadError};
use crate::subject::vary_options;
use crate::{Judge, Problem, StartError, SubjectSource, SubjectSpec, Tool, Unavailable};

/// More candidates in one start of a tool would mostly be wasted, since only the first that fails is used.
const LARGEST_BATCH: usize = 24;
/// A result of this many instructions is not worth more effort.
const SMALL: usize = 12;
/// How many of a subject's variants are searched for one that fails, or that has fewer registers.
const VARIANTS: u64 = 48;

#[derive(Debug, thiserror::Error)]
pub enum ReduceError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the subject does nothing wrong with this input, so there is nothing to reduce")]
    DoesNotFail,
    #[error("the subject does not take this input: {0}")]
    Refused(String),
}

/// A subject, and the one failure that candidates must keep.
pub struct SubjectOracle<'a> {
    /// It loses the passes that the failure does not need.
    pub source: SubjectSource,
    pub variant: u64,
    /// What is wrong with the latest function that failed, and what the subject made of it.
    pub problem: Problem,
    pub after: Option<Function>,
    judge: Judge,
    /// A candidate that the compiler without the patch gets wrong too shows another bug.
    baseline: Option<Judge>,
    /// It stands in for the judge during a reduction.
    screen: Option<Screen>,
    stop: &'a AtomicBool,
    pub deadline: Option<Instant>,
}

impl<'a> SubjectOracle<'a> {
    /// Finds the first function of a module that the subject gets wrong. Without a variant, the defaults are tried
    /// first and then, for the built-in passes, other settings.
    pub fn find(
        source: SubjectSource,
        module: &Module,
        variant: Option<u64>,
        stop: &'a AtomicBool,
    ) -> Result<(Self, Module), ReduceError> {
        let (mut judge, baseline) = start(&source)?;
        let variants = variant.map_or(0..=if is_builtin(&source) { VARIANTS } else { 0 }, |only| only..=only);
        let (mut doubted, mut refusal) = (None, None);
        'search: for variant in variants {
            for function in module.functions.iter().take_while(|_| !stop.load(Ordering::Relaxed)) {
                let checked = judge.check(function, variant)?;
                refusal = refusal.or(checked.refusal);
                let Some(problem) = checked.problem else { continue };
                let is_certain = problem.kind != Kind::Unproved;
                if is_certain || doubted.is_none() {
                    doubted = Some((function, variant, problem, checked.after));
                }
                if is_certain {
                    break 'search;
                }
            }
        }
        let (function, variant, problem, after) =
            doubted.ok_or_else(|| refusal.map_or(ReduceError::DoesNotFail, ReduceError::Refused))?;
        let oracle =
            SubjectOracle { source, variant, problem, after, judge, baseline, screen: None, stop, deadline: None };
        Ok((oracle, super::ir::pruned(module.with_functions(vec![function.clone()]))))
    }

    /// The module as a file for the subject, with its `RUN` line where it has one.
    pub fn print(&self, module: &Module) -> String {
        let own = self.judge.subject().print(&module.functions[0], self.variant);
        let run_lines = own.lines().take_while(|line| line.starts_with("# RUN:"));
        let mut module = module.clone();
        module.functions[0].header.omits_form = !own.contains("\nisSSA:");
        run_lines.flat_map(|line| [line, "\n"]).collect::<String>() + &module.to_string()
    }

    /// What is wrong with the latest module that failed.
    pub fn finding(&self, module: &Module) -> Finding {
        let subject = spec_of(&self.source).cloned();
        let pass = subject.as_ref().map(SubjectSpec::last_pass).unwrap_or_default();
        let Problem { kind, cause, message, .. } = self.problem.clone();
        Finding { message, subject, variant: self.variant, ..Finding::new(kind, pass, &module.triple, cause) }
    }

    /// Reduces the module that [`find`](Self::find) gave, and the list of passes. If `varies`, the subject's variant
    /// may change too.
    ///
    /// Candidates get a quick test first. Only if the judge then disagrees about the result is it asked about each.
    pub fn reduce<E: From<ReduceError>>(
        &mut self,
        module: Module,
        varies: bool,
        mut improved: impl FnMut(&Self, &Module) -> Result<(), E>,
    ) -> Result<Reduction, E> {
        let original = (self.source.clone(), self.variant, self.problem.clone(), self.after.clone());
        if Screen::knows(&self.problem) {
            self.screen = Some(Screen::new());
            let reduction = self.reduce_all(module.clone(), varies, &mut improved)?;
            self.screen = None;
            if self.confirm(&reduction.module)? || self.should_stop() {
                return Ok(reduction);
            }
            (self.source, self.variant, self.problem, self.after) = original;
            (self.judge, self.baseline) = start(&self.source)?;
        }
        self.reduce_all(module, varies, &mut improved)
    }

    fn reduce_all<E: From<ReduceError>>(
        &mut self,
        module: Module,
        varies: bool,
        mut improved: impl FnMut(&Self, &Module) -> Result<(), E>,
    ) -> Result<Reduction, E> {
        if let (Some(screen), Some(after)) = (&mut self.screen, &self.after) {
            screen.shows(&mut self.problem, &module.functions[0], after);
        }
        self.drop_passes(&module)?;
        if varies {
            self.try_fewer_registers(&module)?;
        }
        let mut reduction = reduce(module, self, &mut improved)?;
        if varies && !self.try_variants(&reduction.module, [0])? && self.try_fewer_registers(&reduction.module)? {
            let further = reduce(reduction.module, self, &mut improved)?;
            reduction = Reduction { tests: reduction.tests + further.tests, ..further };
        }
        if varies && self.variant != 0 && reduction.module.functions[0].inst_count() > SMALL {
            reduction = self.retry_with_defaults(reduction, &mut improved)?;
        }
        self.drop_passes(&reduction.module)?;
        Ok(reduction)
    }

    /// Under a limit on registers, a failure may need many values that only take up registers. With the default options
    /// the best so far does not fail, but a part of it may.
    fn retry_with_defaults<E: From<ReduceError>>(
        &mut self,
        best: Reduction,
        mut improved: impl FnMut(&Self, &Module) -> Result<(), E>,
    ) -> Result<Reduction, E> {
        let (old, mut is_improved) = (std::mem::take(&mut self.variant), false);
        let further = reduce(best.module, self, |oracle, module| {
            is_improved = true;
            improved(oracle, module)
        })?;
        if !is_improved {
            self.variant = old;
        }
        Ok(Reduction { tests: best.tests + further.tests, ..further })
    }

    /// Has the judge describe the result. A small case may give it the witness that it could not find in the large one.
    fn confirm(&mut self, module: &Module) -> Result<bool, ReduceError> {
        let checked = self.judge.check(&module.functions[0], self.variant)?;
        let kinds = |it: &Problem| (self.problem.kind, it.kind);
        let is_same = |it: &Problem| it.kind == self.problem.kind || kinds(it) == (Kind::Unproved, Kind::Miscompile);
        let confirmed = checked.problem.filter(is_same).map(|it| (self.problem, self.after) = (it, checked.after));
        Ok(confirmed.is_some())
    }

    /// Takes out each pass without which the function still fails.
    fn drop_passes(&mut self, module: &Module) -> Result<(), ReduceError> {
        let Some(mut spec) = spec_of(&self.source).cloned() else { return Ok(()) };
        let can_drop = |spec: &SubjectSpec| {
            !matches!(spec.tool, Tool::Command { .. }) && spec.passes.len() > usize::from(spec.inject.is_none())
        };
        for at in (0..spec.passes.len()).rev() {
            let mut shorter = spec.clone();
            shorter.passes.remove(at);
            // An order that the passes do not allow does not start.
            let started =
                (can_drop(&spec) && !self.should_stop()).then(|| start(&SubjectSource::Spec(shorter.clone())));
            let Some(Ok((judge, baseline))) = started else { continue };
            let old = (std::mem::replace(&mut self.judge, judge), std::mem::replace(&mut self.baseline, baseline));
            if self.first_failing(std::slice::from_ref(module))?.is_some() {
                spec = shorter;
            } else {
                (self.judge, self.baseline) = old;
            }
        }
        self.source = SubjectSource::Spec(spec);
        Ok(())
    }

    /// Changes to the first of these variants with which the function still fails, and says whether there was one.
    fn try_variants(&mut self, module: &Module, variants: impl IntoIterator<Item = u64>) -> Result<bool, ReduceError> {
        let old = self.variant;
        for variant in variants {
            self.variant = variant;
            if self.first_failing(std::slice::from_ref(module))?.is_some() {
                return Ok(true);
            }
        }
        self.variant = old;
        Ok(false)
    }

    /// The built-in allocator needs fewer values to spill if it has fewer registers.
    fn try_fewer_registers(&mut self, module: &Module) -> Result<bool, ReduceError> {
        let registers = |variant: u64| vary_options(variant).register_limit.unwrap_or(usize::MAX);
        let mut variants: Vec<u64> = (1..=VARIANTS).filter(|&it| registers(it) < registers(self.variant)).collect();
        variants.sort_by_key(|&variant| registers(variant));
        Ok(is_builtin(&self.source) && self.try_variants(module, variants)?)
    }
}

/// The judges of a subject and of its baseline.
fn start(source: &SubjectSource) -> Result<(Judge, Option<Judge>), ReduceError> {
    let baseline = spec_of(source).map(SubjectSpec::baseline).transpose()?.flatten();
    Ok((Judge::new(source.start()?), baseline.map(|spec| spec.start()).transpose()?.map(Judge::new)))
}

pub(super) fn spec_of(source: &SubjectSource) -> Option<&SubjectSpec> {
    if let SubjectSource::Spec(spec) = source { Some(spec) } else { None }
}

fn is_builtin(source: &SubjectSource) -> bool {
    spec_of(source).is_some_and(|spec| spec.tool == Tool::Builtin)
}

impl Oracle for SubjectOracle<'_> {
    type Error = ReduceError;

    fn first_failing(&mut self, candidates: &[Module]) -> Result<Option<usize>, ReduceError> {
        let functions: Vec<Function> = candidates.iter().map(|module| module.functions[0].clone()).collect();
        let outputs = self.judge.subject_mut().transform_all(&functions, self.variant);
        for (at, (function, output)) in functions.iter().zip(outputs).enumerate() {
            let (problem, after) = match (&mut self.screen, output) {
                (Some(screen), Ok(after)) => {
                    let mut problem = self.problem.clone();
                    (screen.shows(&mut problem, function, &after).then_some(problem), Some(after))
                }
                (_, output) => {
                    let checked = self.judge.judge(function, output)?;
                    let is_same = |it: &Problem| it.kind == self.problem.kind && it.cause == self.problem.cause;
                    (checked.problem.filter(is_same), checked.after)
                }
            };
            let Some(problem) = problem else { continue };
            let unpatched = self.baseline.as_mut().map(|judge| judge.check(function, self.variant)).transpose()?;
            if unpatched.and_then(|checked| checked.problem).is_none_or(|theirs| theirs.kind != problem.kind) {
                (self.problem, self.after) = (problem, after);
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn batch_size(&self) -> usize {
        // Each candidate that hangs waits out the timeout, and each that crashes has the tool started again.
        let most = match self.problem.kind {
            Kind::Hang => 1,
            Kind::Crash => LARGEST_BATCH / 6,
            _ => LARGEST_BATCH,
        };
        self.judge.subject().batch_size().min(most)
    }

    fn witness(&self) -> Option<Input> {
        self.problem.witness.as_deref().cloned()
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}
