//! This project's own passes, perhaps with an injected fault.

use spillcheck_alloc_core::{Options, Pass, PassError, Pipeline, PressureCost, Stats};
use spillcheck_mir::{Form, Function};

use super::{Failure, StartError, Subject};
use crate::Settings;
use crate::generate::Choices;
use crate::inject::Fault;

pub(super) struct Builtin {
    passes: Vec<Pass>,
    fault: Option<&'static Fault>,
    forms: Vec<Form>,
    pipeline: Pipeline,
    stats: Stats,
}

/// Options of the built-in passes for a variant. Most variants have few registers, so that small functions spill.
pub(crate) fn vary_options(variant: u64) -> Options {
    let mut options = Options::default();
    if variant == 0 {
        return options;
    }
    let mut choices = Choices::from_seed(variant);
    options.register_limit = choices.among([None, None, Some(4), Some(6), Some(8), Some(10), Some(12), Some(16)]);
    if choices.one_in(4) {
        options.remat_depth = choices.among([0, 1, 2, options.remat_depth]);
        options.remat_after_split = choices.one_in(2);
        options.hoist_spills = choices.one_in(2);
        options.sched_budget = choices.among([0, 100, options.sched_budget]);
        options.sched_cost = choices.among([PressureCost::PeakExcess, PressureCost::LiveRangeSum]);
        options.sched_hot = choices.among([0.0, options.sched_hot]);
    }
    options
}

impl Builtin {
    pub fn new(names: &[String], fault: Option<&'static Fault>) -> Result<Self, StartError> {
        let mut passes: Vec<Pass> = names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
        if fault.is_some_and(|fault| fault.form == Form::Allocated) && !passes.contains(&Pass::Regalloc) {
            passes.push(Pass::Regalloc);
        }
        Pass::form_after_all(&passes, Form::Ssa)?;
        let suits_fault = |form: Form| match fault.map(|fault| fault.form) {
            Some(Form::Coalesced) => form == Form::Coalesced || Pass::form_after_all(&passes, Form::Coalesced).is_err(),
            Some(Form::Ssa) => form == Form::Ssa,
            _ => true,
        };
        let is_taken = |&form: &Form| Pass::form_after_all(&passes, form).is_ok() && suits_fault(form);
        let forms = [Form::Ssa, Form::Coalesced].into_iter().filter(is_taken).collect();
        Ok(Builtin { passes, fault, forms, pipeline: Pipeline::default(), stats: Stats::default() })
    }

    /// Applies the fault as soon as the function has its form.
    fn run_with(&mut self, fault: &Fault, function: &mut Function) -> Result<(), PassError> {
        self.stats = Stats::default();
        let (mut passes, mut is_applied) = (self.passes.iter().copied().peekable(), false);
        loop {
            let is_last_chance = passes.peek().is_none_or(|&pass| pass == Pass::Regalloc);
            if is_last_chance && fault.form == Form::Coalesced && function.form == Form::Ssa {
                self.stats += &self.pipeline.run(function, &[Pass::Coalesce])?;
            }
            if !is_applied && function.form == fault.form {
                (fault.apply)(function);
                is_applied = true;
            }
            let Some(pass) = passes.next() else { return Ok(()) };
            fault.mislead_allocator.filter(|_| pass == Pass::Regalloc).inspect(|mislead| mislead(function));
            self.stats += &self.pipeline.run(function, &[pass])?;
        }
    }
}

impl Subject for Builtin {
    fn transform(&mut self, function: &mut Function, variant: u64) -> Result<(), Failure> {
        self.pipeline.options = vary_options(variant);
        let result = crate::panics::catch(|| match self.fault {
            Some(fault) => self.run_with(fault, function),
            None => self.pipeline.run(function, &self.passes).map(|stats| self.stats = stats),
        });
        match result {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error @ (PassError::WrongForm { .. } | PassError::Unsupported { .. }))) => {
                Err(Failure::Refused(error.to_string()))
            }
            Ok(Err(error)) => Err(Failure::Crash(format!("gave up\n{error}"))),
            Err(panic) => {
                // Its buffers may be in any state.
                self.pipeline = Pipeline::default();
                Err(Failure::Crash(panic))
            }
        }
    }

    fn forms(&self) -> &[Form] {
        &self.forms
    }

    fn adjust(&self, settings: &mut Settings) {
        settings.unspillable = !self.passes.contains(&Pass::Regalloc);
    }

    fn stats(&self) -> Option<&Stats> {
        Some(&self.stats)
    }
}
