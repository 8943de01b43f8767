//! Runs passes in order, and owns their buffers.

use spillcheck_mir::Function;

use crate::coalesce::Coalescer;
use crate::cse::Cse;
use crate::licm::Licm;
use crate::numbering::Numbering;
use crate::pressure::Model;
use crate::regalloc::Allocator;
use crate::sched::Scheduler;
use crate::sink::Sink;
use crate::{Options, Pass, PassError, Stats};

#[derive(Default)]
pub struct Pipeline {
    /// May be changed between runs.
    pub options: Options,
    pressure: Model,
    licm: Licm,
    cse: Cse,
    sink: Sink,
    scheduler: Scheduler,
    coalescer: Coalescer,
    allocator: Allocator,
    /// The last two take turns with it.
    numbering: Numbering,
}

impl Pipeline {
    pub fn new(options: Options) -> Self {
        Pipeline { options, ..Default::default() }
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

    fn run_pass(&mut self, function: &mut Function, pass: Pass, stats: &mut Stats) -> Result<(), PassError> {
        match pass {
            Pass::Licm => self.licm.run(function, &mut self.pressure, &self.options, stats),
            Pass::Cse => self.cse.run(function, &mut self.pressure, &self.options, stats),
            Pass::Sink => self.sink.run(function, &mut self.pressure, &self.options, stats),
            Pass::Sched => self.scheduler.run(function, &mut self.pressure, &self.options, stats),
            Pass::Coalesce | Pass::Regalloc => {
                self.numbering.analyse(function)?;
                if pass == Pass::Coalesce || self.numbering.needs_expansion {
                    self.coalescer.run(function, &mut self.numbering, stats)?;
                }
                if pass == Pass::Regalloc {
                    self.allocator.run(function, &mut self.numbering, &self.options, stats)?;
                }
            }
        }
        Ok(())
    }
}
