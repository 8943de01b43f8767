//! Runs passes in order, and owns their buffers.

use spillcheck_mir::Function;

use crate::{Options, Pass, PassError, Stats};

#[derive(Default)]
pub struct Pipeline {
    /// May be changed between runs.
    pub options: Options,
}

impl Pipeline {
    pub fn new(options: Options) -> Self {
        Pipeline { options }
    }

    /// Runs the passes on a well-formed function. An order that its form does not allow is refused before any runs.
    pub fn run(&mut self, function: &mut Function, passes: &[Pass]) -> Result<Stats, PassError> {
        Pass::form_after_all(passes, function.form)?;
        let mut stats = Stats::default();
        for &pass in passes {
            self.run_pass(function, pass, &mut stats)?;
        }
        Ok(stats)
    }

    fn run_pass(&mut self, _function: &mut Function, pass: Pass, _stats: &mut Stats) -> Result<(), PassError> {
        Err(PassError::Unsupported { construct: format!("the pass `{pass}`"), inst: None })
    }
}
