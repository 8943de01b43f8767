//! The bodies of the coverage-guided targets. `cargo fuzz`, the property tests and `spillcheck fuzz --artifact` all
//! run these, so a string of bytes means the same to each.

use std::cell::RefCell;
use std::path::Path;

use arbitrary::Unstructured;
use spillcheck_alloc_core::Pass;
use spillcheck_mir::check::Checker;
use spillcheck_mir::lower::{Lowerer, Program};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, Module, Target};

use crate::campaign::{Failed, save_group};
use crate::finding::Kind;
use crate::judge::PROVER_DISAGREES;
use crate::{CampaignError, FAULTS, Generator, Group, Judge, Mutator, Problem, Settings, SubjectSpec, panics};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FuzzTarget {
    /// The allocator's output is proved and runs the same.
    Allocator,
    /// So does that of any list of passes.
    Pipeline,
    /// Nothing that runs differently is proved.
    Prover,
    /// Any text is read or refused, and what is read can be printed and read again.
    Reader,
}

/// What is too slow to make again for each input.
struct Tools {
    generators: Vec<(&'static Target, Generator)>,
    judges: Vec<(SubjectSpec, Judge)>,
}

thread_local! {
    static TOOLS: RefCell<Tools> = RefCell::new(Tools {
        generators: Target::all().into_iter().map(|target| (target, Generator::new(target))).collect(),
        judges: Vec::new(),
    });
}

impl FuzzTarget {
    pub const ALL: [FuzzTarget; 4] = [Self::Allocator, Self::Pipeline, Self::Prover, Self::Reader];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allocator => "allocator",
            Self::Pipeline => "pipeline",
            Self::Prover => "prover",
            Self::Reader => "reader",
        }
    }

    /// # Panics
    ///
    /// If the bytes show a problem.
    pub fn assert_holds(self, bytes: &[u8]) {
        if let Some(Failed { problem, before, .. }) = self.check(bytes) {
            panic!("{} ({}): {}\n{before}", problem.kind, problem.cause, problem.message);
        }
    }

    /// Saves the problem that the bytes show, if they do, as a campaign would.
    pub fn save_finding(self, bytes: &[u8], out: &Path) -> Result<Option<Group>, CampaignError> {
        self.check(bytes).map(|failed| save_group(failed, out, None, &[])).transpose()
    }

    fn check(self, bytes: &[u8]) -> Option<Failed> {
        if self == Self::Reader {
            return check_reader(bytes);
        }
        let mut bytes = Unstructured::new(bytes);
        let [target, subject, form, variant]: [u8; 4] = bytes.arbitrary().unwrap_or_default();
        let spec = self.spec(subject);
        TOOLS.with_borrow_mut(|Tools { generators, judges }| {
            if !judges.iter().any(|(known, _)| *known == spec) {
                judges.push((spec.clone(), Judge::new(spec.start().ok()?)));
            }
            let judge = &mut judges.iter_mut().find(|(known, _)| *known == spec)?.1;
            judge.distrusts_solver = self == Self::Prover;
            let count = generators.len();
            let (target, generator) = &mut generators[usize::from(target) % count];
            let forms = judge.subject().forms();
            let settings =
                Settings { form: forms[usize::from(form) % forms.len()], size: 8..=120, ..Settings::default() };
            let before = generator.from_bytes(&mut bytes, &settings);
            let is_edited = self == Self::Prover && spec.inject.is_none();
            let checked = if is_edited {
                judge.judge(&before, Ok(Mutator::default().mutate(&before, variant.into())))
            } else {
                judge.check(&before, variant.into())
            };
            let checked = checked.ok()?;
            let problem =
                checked.problem.filter(|problem| self != Self::Prover || problem.cause == PROVER_DISAGREES)?;
            let pass = if self == Self::Prover { self.name().into() } else { spec.last_pass() };
            let (variant, spec) = (variant.into(), Some(spec).filter(|_| !is_edited));
            Some(Failed {
                case: 0,
                target,
                variant,
                problem,
                pass,
                spec,
                before: before.to_mir(),
                after: checked.after,
            })
        })
    }

    fn spec(self, choice: u8) -> SubjectSpec {
        match self {
            Self::Pipeline => {
                let left_out = choice % ((1 << Pass::ALL.len()) - 1);
                let kept = Pass::ALL.into_iter().enumerate().filter(|(index, _)| left_out >> index & 1 == 0);
                SubjectSpec::builtin(&kept.map(|(_, pass)| pass).collect::<Vec<_>>())
            }
            // A known fault, or else random edits.
            Self::Prover => {
                let inject = FAULTS.get(usize::from(choice) % (2 * FAULTS.len())).map(|fault| fault.name.into());
                SubjectSpec { inject, ..SubjectSpec::builtin(&[]) }
            }
            Self::Allocator | Self::Reader => SubjectSpec::builtin(&[Pass::Regalloc]),
        }
    }
}

fn check_reader(bytes: &[u8]) -> Option<Failed> {
    let (text, target) = (String::from_utf8_lossy(bytes), Target::all().into_iter().next()?);
    let problem = match panics::catch(|| read_and_print(&text, target)) {
        Ok(result) => Problem::from_text(Kind::Invalid, &result.err()?),
        Err(panic) => Problem::from_text(Kind::Crash, &panic),
    };
    let pass = FuzzTarget::Reader.name().into();
    Some(Failed { case: 0, target, variant: 0, problem, pass, spec: None, before: text.into_owned(), after: None })
}

fn read_and_print(text: &str, fallback: &'static Target) -> Result<(), String> {
    let Ok(module) = Module::parse(text, ParseOptions { fallback: Some(fallback), ..Default::default() }) else {
        return Ok(());
    };
    let mut checker = Checker::default();
    let mut is_usable = |function: &Function| {
        checker.constraints(function);
        checker.well_formed(function).is_ok() && Lowerer::default().lower(function, &mut Program::default()).is_ok()
    };
    let usable = module.functions.iter().filter(|function| is_usable(function)).count();
    let printed = module.to_string();
    if usable < module.functions.len() || !module.unread.is_empty() {
        return Ok(());
    }
    let again = Module::parse(&printed, ParseOptions { target: Some(module.target), ..Default::default() });
    let again = again.map_err(|error| format!("printed text is unreadable\nline {}: {error}", error.line))?;
    let is_same = |(a, b): (&Function, &Function)| a.name == b.name && a.inst_count() == b.inst_count();
    if again.functions.len() == module.functions.len() && module.functions.iter().zip(&again.functions).all(is_same) {
        Ok(())
    } else {
        Err("printed text is another function".into())
    }
}
