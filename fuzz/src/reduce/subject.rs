//! Reduces a case that a subject gets wrong, and the folder of a finding in place.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use spillcheck_interp::Input;
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, Module, Target};

use super::{Oracle, reduce};
use crate::finding::{AFTER, BEFORE, Finding, Kind, LoadError};
use crate::subject::vary_options;
use crate::{Judge, Problem, StartError, SubjectSource, SubjectSpec, Tool, Unavailable, process};

/// More candidates in one start of a tool would mostly be wasted, since only the first that fails is used.
const LARGEST_BATCH: usize = 24;
/// How many of a subject's variants are searched for one that fails, or that has fewer registers.
const VARIANTS: u64 = 48;
/// A finding keeps the best that was found in this time.
const FINDING_TIME: Duration = Duration::from_secs(60);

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
    stop: &'a AtomicBool,
    deadline: Option<Instant>,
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
        let mut judge = Judge::new(source.start()?);
        let baseline = spec_of(&source).map(SubjectSpec::baseline).transpose()?.flatten();
        let baseline = baseline.map(|spec| spec.start()).transpose()?.map(Judge::new);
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
        let oracle = SubjectOracle { source, variant, problem, after, judge, baseline, stop, deadline: None };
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

    /// Takes out each pass without which the function still fails.
    pub fn drop_passes(&mut self, module: &Module) -> Result<(), ReduceError> {
        let Some(mut spec) = spec_of(&self.source).cloned() else { return Ok(()) };
        let can_drop = |spec: &SubjectSpec| {
            !matches!(spec.tool, Tool::Command { .. }) && spec.passes.len() > usize::from(spec.inject.is_none())
        };
        for at in (0..spec.passes.len()).rev() {
            let mut shorter = spec.clone();
            shorter.passes.remove(at);
            let Some(subject) = shorter.start().ok().filter(|_| can_drop(&spec) && !self.should_stop()) else {
                continue;
            };
            let baseline = shorter.baseline()?.map(|spec| spec.start()).transpose()?.map(Judge::new);
            let old = (
                std::mem::replace(&mut self.judge, Judge::new(subject)),
                std::mem::replace(&mut self.baseline, baseline),
            );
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

fn spec_of(source: &SubjectSource) -> Option<&SubjectSpec> {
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
            let checked = self.judge.judge(function, output)?;
            let is_same = |problem: &Problem| problem.kind == self.problem.kind && problem.cause == self.problem.cause;
            let Some(problem) = checked.problem.filter(is_same) else { continue };
            let unpatched = self.baseline.as_mut().map(|judge| judge.check(function, self.variant)).transpose()?;
            if unpatched.and_then(|checked| checked.problem).is_none_or(|theirs| theirs.kind != problem.kind) {
                (self.problem, self.after) = (problem, checked.after);
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn batch_size(&self) -> usize {
        // Each candidate that hangs waits out the timeout.
        if self.problem.kind == Kind::Hang { 1 } else { self.judge.subject().batch_size().min(LARGEST_BATCH) }
    }

    fn witness(&self) -> Option<Input> {
        self.problem.witness.clone()
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}

/// The instructions of a finding's `before.mir`, as it was and as it is, and how long that took.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Shrinkage {
    pub from: usize,
    pub to: usize,
    pub seconds: f64,
}

/// Reduces the case in a finding's folder, and rewrites the folder so that it can go into a bug report as it is.
/// A case that does not fail again when it is read back stays as it is, and gives `None`.
///
/// `custom` is the subject, if the finding does not name one.
pub fn reduce_finding(
    dir: &Path,
    target: Option<&'static Target>,
    custom: Option<&SubjectSource>,
    stop: &AtomicBool,
) -> Result<Option<Shrinkage>, ReduceError> {
    let start = Instant::now();
    let mut finding = Finding::load(dir)?;
    let file_error = |cause| ReduceError::File { path: dir.join(BEFORE), cause };
    let text = fs::read_to_string(dir.join(BEFORE)).map_err(file_error)?;
    let Ok(module) = Module::parse(&text, ParseOptions { target, ..Default::default() }) else { return Ok(None) };
    let Some(source) = finding.subject.clone().map(SubjectSource::Spec).or(custom.cloned()) else { return Ok(None) };
    // A hang in this process cannot be stopped.
    if finding.kind == Kind::Hang && spec_of(&source).is_none_or(|spec| spec.tool == Tool::Builtin) {
        return Ok(None);
    }
    let (mut oracle, mut module) = match SubjectOracle::find(source, &module, Some(finding.variant), stop) {
        Ok((oracle, module)) if oracle.problem.kind == finding.kind => (oracle, module),
        Ok(_) | Err(ReduceError::DoesNotFail | ReduceError::Refused(_)) => return Ok(None),
        Err(error) => return Err(error),
    };
    let from = module.functions[0].inst_count();
    oracle.deadline = Some(start + FINDING_TIME);
    oracle.drop_passes(&module)?;
    oracle.try_fewer_registers(&module)?;
    module = reduce(module, &mut oracle, |_, _| Ok::<_, ReduceError>(()))?.module;
    if !oracle.try_variants(&module, [0])? && oracle.try_fewer_registers(&module)? {
        module = reduce(module, &mut oracle, |_, _| Ok::<_, ReduceError>(()))?.module;
    }
    oracle.drop_passes(&module)?;

    finding.message.clone_from(&oracle.problem.message);
    (finding.subject, finding.variant) = (spec_of(&oracle.source).cloned(), oracle.variant);
    let before = with_report(&oracle.print(&module), &finding);
    let after = oracle.after.take().map(|after| (AFTER, module.with_functions(vec![after]).to_string()));
    finding.save(dir, &[(BEFORE, before)].into_iter().chain(after).collect::<Vec<_>>()).map_err(file_error)?;
    Ok(Some(Shrinkage { from, to: module.functions[0].inst_count(), seconds: start.elapsed().as_secs_f64() }))
}

/// A file with what a bug report needs in comments, between its `RUN` lines and its code.
pub fn with_report(text: &str, finding: &Finding) -> String {
    let (run_lines, code) = text.split_at(text.find("--- |").unwrap_or(0));
    let mut report = format!("\n{} in {} ({}):\n{}\n\n", finding.kind, finding.pass, finding.cause, finding.message);
    if let Some(spec) = finding.subject.as_ref().filter(|spec| spec.tool == Tool::Builtin) {
        let fault = spec.inject.as_ref().map_or(String::new(), |fault| format!(" --inject {fault}"));
        report += &format!("Subject: --passes '{}'{fault} --variant {}\n", spec.passes.join(","), finding.variant);
    }
    report += concat!("Found by spillcheck ", env!("CARGO_PKG_VERSION"));
    if let Some(SubjectSpec { tool: Tool::Llc { path, .. }, .. }) = &finding.subject {
        let finished = process::run(std::process::Command::new(path).arg("--version"), &[], Duration::from_secs(10));
        let output = String::from_utf8_lossy(&finished.map(|it| it.stdout).unwrap_or_default()).into_owned();
        report.extend(
            output.lines().find(|line| line.contains("LLVM version")).map(|line| format!(" in {}", line.trim())),
        );
    }
    // A tool's message must stay a comment, and must not become a directive of lit or FileCheck.
    let comment = |line: &str| format!("# {}", line.replace(|c: char| c.is_control(), " ").replace("RUN:", "RUN :"));
    let comments =
        report.lines().skip(usize::from(run_lines.is_empty())).map(|line| comment(line).trim_end().to_owned() + "\n");
    format!("{run_lines}{}{code}", comments.collect::<String>())
}
