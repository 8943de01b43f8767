//! A subject in another process: sends it functions in batches, and finds the ones that make a batch fail.

use std::io;
use std::ops::Range;

use spillcheck_mir::text::{ParseErrorKind, ParseOptions};
use spillcheck_mir::{Form, Function, Module, Opcode, Target};

use super::{Failure, Subject};
use crate::Settings;
use crate::process::{Ending, Finished};

/// How many lines of a tool's complaint go into a finding.
const COMPLAINT_LINES: usize = 12;

/// A program that maps one MIR file to another.
pub(super) trait Program {
    const BATCH_SIZE: usize;

    /// `module` is what `text` says. A failure may name the function that caused it.
    fn run(&self, text: &str, module: &Module, variant: u64) -> Result<String, Failure>;

    fn forms(&self) -> &[Form];

    /// Whether it reads the keys that say which form a function has.
    fn reads_form(&self) -> bool {
        true
    }

    /// Whether it may print registers and opcodes that this project's tables do not have, by no fault of its own.
    fn has_other_names(&self) -> bool {
        false
    }

    /// The command that maps `%s` to standard output, where there is one.
    fn run_line(&self, _function: &Function, _variant: u64) -> Option<String> {
        None
    }

    fn adjust(&self, _settings: &mut Settings) {}

    fn rejected_opcodes(&self, _target: &'static Target) -> Result<Vec<Opcode>, String> {
        Ok(Vec::new())
    }
}

pub(super) struct External<P>(pub P);

/// One file of these functions, which are named after their places in the batch.
pub(super) fn batch_module(functions: &[Function], first: usize, reads_form: bool) -> Option<Module> {
    let renamed = functions.iter().zip(first..).map(|(function, index)| {
        let mut function = function.clone();
        function.name = format!("{CASE_PREFIX}{index}");
        function.header.omits_form = !reads_form;
        function
    });
    Some(Module::new(functions.first()?.target, renamed.collect()))
}

const CASE_PREFIX: &str = "case_";

/// Whether a function was read with more IR than the stubs that a batch would give it.
fn has_own_ir(function: &Function) -> bool {
    function.header.line() != 0 && function.to_mir() != Module::new(function.target, vec![function.clone()]).to_string()
}

impl<P: Program> External<P> {
    fn run_batch(&self, functions: &[Function], first: usize, variant: u64) -> Result<Vec<Function>, Failure> {
        let Some(module) = batch_module(functions, first, self.0.reads_form()) else { return Ok(Vec::new()) };
        let output = self.0.run(&module.to_string(), &module, variant)?;
        read_output(&output, &module.functions, functions, self.0.has_other_names())
    }

    /// A function that was read from a file goes alone, under its own name and with its own IR.
    fn run_alone(&self, function: &Function, variant: u64) -> Result<Function, Failure> {
        let module = Module::new(function.target, vec![self.as_sent(function)]);
        let output = self.0.run(&module.functions[0].to_mir(), &module, variant)?;
        Ok(read_output(&output, &module.functions, &module.functions, self.0.has_other_names())?.remove(0))
    }

    fn as_sent(&self, function: &Function) -> Function {
        let mut function = function.clone();
        function.header.omits_form |= !self.0.reads_form();
        function
    }
}

fn read_output(
    output: &str,
    sent: &[Function],
    originals: &[Function],
    has_other_names: bool,
) -> Result<Vec<Function>, Failure> {
    let options = ParseOptions { target: sent.first().map(|function| function.target), ..Default::default() };
    let module = Module::parse(output, options).map_err(|error| match error.kind {
        ParseErrorKind::Unknown { .. } if has_other_names => Failure::Refused(format!("its output has an {error}")),
        _ => Failure::Invalid(format!("unreadable output\nline {}: {error}", error.line)),
    })?;
    let mut received: rustc_hash::FxHashMap<String, Function> =
        module.functions.into_iter().map(|function| (function.name.clone(), function)).collect();
    let pair = |(sent, original): (&Function, &Function)| match received.remove(&sent.name) {
        Some(mut after) => {
            if sent.name != original.name {
                // The stubs of the whole batch would be printed with it.
                after.name.clone_from(&original.name);
                after.facts = original.facts.clone();
            }
            Ok(after)
        }
        None => Err(match module.unread.iter().find(|unread| unread.name == sent.name) {
            Some(unread) => Failure::Invalid(format!("unreadable output\nit has {}", unread.construct)),
            None => Failure::Invalid(format!("missing function\nthe output has no function `{}`", sent.name)),
        }),
    };
    sent.iter().zip(originals).map(pair).collect()
}

/// The case that a complaint names last.
fn culprit(failure: &Failure, batch: &Range<usize>) -> Option<usize> {
    let (Failure::Crash(text) | Failure::Refused(text) | Failure::Invalid(text)) = failure else { return None };
    let digits = text.rsplit_once(CASE_PREFIX)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?;
    digits.parse().ok().filter(|index| batch.contains(index))
}

impl<P: Program> Subject for External<P> {
    fn transform(&mut self, function: &mut Function, variant: u64) -> Result<(), Failure> {
        self.run_alone(function, variant).map(|after| *function = after)
    }

    fn transform_all(&mut self, functions: &[Function], variant: u64) -> Vec<Result<Function, Failure>> {
        let mut results = vec![Err(Failure::Interrupted); functions.len()];
        let all = 0..functions.len();
        let singly = |batch: Range<usize>| batch.rev().map(|index| index..index + 1);
        let go_alone = functions.iter().any(has_own_ir);
        let mut pending: Vec<Range<usize>> = if go_alone { singly(all).collect() } else { vec![all] };
        while let Some(batch) = pending.pop() {
            let result = match &functions[batch.clone()] {
                [function] => self.run_alone(function, variant).map(|after| vec![after]),
                several => self.run_batch(several, batch.start, variant),
            };
            match result {
                Ok(afters) => results[batch].iter_mut().zip(afters).for_each(|(result, after)| *result = Ok(after)),
                Err(Failure::Interrupted) => break,
                Err(failure @ Failure::Unavailable(_)) => return vec![Err(failure); functions.len()],
                Err(failure) if batch.len() == 1 => results[batch.start] = Err(failure),
                // Each halving would wait out the timeout again.
                Err(Failure::Hang) => pending.extend(singly(batch)),
                Err(failure) => {
                    let middle = batch.start + batch.len() / 2;
                    let (start, end) = culprit(&failure, &batch).map_or((middle, middle), |index| (index, index + 1));
                    pending.extend(
                        [end..batch.end, start..end, batch.start..start].into_iter().filter(|part| !part.is_empty()),
                    );
                }
            }
        }
        results
    }

    fn batch_size(&self) -> usize {
        P::BATCH_SIZE
    }

    fn forms(&self) -> &[Form] {
        self.0.forms()
    }

    fn adjust(&self, settings: &mut Settings) {
        self.0.adjust(settings);
    }

    fn rejected_opcodes(&mut self, target: &'static Target) -> Result<Vec<Opcode>, String> {
        self.0.rejected_opcodes(target)
    }

    fn print(&self, function: &Function, variant: u64) -> String {
        let line =
            self.0.run_line(function, variant).map(|line| format!("# RUN: {}\n", line.replace(['\n', '\r'], " ")));
        line.unwrap_or_default() + &self.as_sent(function).to_mir()
    }
}

/// What a tool printed, if it succeeded. `summarize` finds the cause of a crash in what it complained of.
pub(super) fn output_of(
    program: &str,
    finished: io::Result<Finished>,
    summarize: impl Fn(&str) -> Option<String>,
) -> Result<String, Failure> {
    let finished = finished.map_err(|error| match error.kind() {
        io::ErrorKind::Interrupted => Failure::Interrupted,
        _ => Failure::Unavailable(format!("cannot run `{program}`: {error}")),
    })?;
    match finished.ending {
        Ending::Exited(0) => String::from_utf8(finished.stdout).map_err(|_| not_text()),
        Ending::TimedOut => Err(Failure::Hang),
        ending => {
            let complaint = String::from_utf8_lossy(&finished.stderr);
            let cause = summarize(&complaint).unwrap_or_else(|| ending.to_string());
            // A verifier prints the whole function first, and a stack trace has addresses that change.
            let complaint = complaint.find("*** Bad machine code").map_or(&*complaint, |at| &complaint[at..]);
            let lines =
                complaint.lines().take_while(|line| !line.contains("#0 0x") && !line.contains("Stack dump without"));
            let lines = lines.filter(|line| !line.starts_with("PLEASE submit")).take(COMPLAINT_LINES);
            let lines =
                lines.map(|line| line.split(" (0x").next().unwrap_or(line).chars().take(300).collect::<String>());
            Err(Failure::Crash(std::iter::once(cause).chain(lines).collect::<Vec<_>>().join("\n")))
        }
    }
}

pub(super) fn not_text() -> Failure {
    Failure::Invalid("unreadable output\nit is not UTF-8 text".into())
}
