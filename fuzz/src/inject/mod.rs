//! Wrong transforms, each a mistake that a real pass has made. They measure how soon the fuzzer sees such a mistake.

mod analysis;
mod motion;
mod registers;

use spillcheck_alloc_core::Pass;
use spillcheck_mir::target::Arch;
use spillcheck_mir::{Form, Function, Target};

pub struct Fault {
    pub name: &'static str,
    /// The pass that makes such a mistake.
    pub pass: Pass,
    pub description: &'static str,
    /// The architectures that have what it takes. Empty for all.
    only: &'static [Arch],
    /// It is applied to code of this form.
    pub(crate) form: Form,
    pub(crate) apply: fn(&mut Function),
    /// Hides something from the allocator, which `apply` puts back.
    pub(crate) mislead_allocator: Option<fn(&mut Function)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no fault `{0}`; the faults are {all}", all = FAULTS.iter().map(|fault| fault.name).collect::<Vec<_>>().join(", "))]
pub struct UnknownFault(String);

impl Fault {
    pub fn named(name: &str) -> Result<&'static Fault, UnknownFault> {
        FAULTS.iter().find(|fault| fault.name == name).ok_or_else(|| UnknownFault(name.into()))
    }

    pub fn applies_to(&self, target: &Target) -> bool {
        self.only.is_empty() || self.only.contains(&target.arch)
    }

    const fn new(
        name: &'static str,
        pass: Pass,
        form: Form,
        apply: fn(&mut Function),
        description: &'static str,
    ) -> Self {
        Fault { name, pass, description, only: &[], form, apply, mislead_allocator: None }
    }

    /// MIPS has no flags, no sub-registers of an integer and no early clobbers.
    const fn not_on_mips(self) -> Self {
        Fault { only: &[Arch::AArch64, Arch::Ppc64], ..self }
    }
}

#[rustfmt::skip]
pub static FAULTS: [Fault; 19] = {
    use Form::{Allocated, Coalesced, Ssa};
    use Pass::{Coalesce, Cse, Licm, Regalloc, Sched, Sink};
    [
        Fault::new("licm-clobbers-flags", Licm, Ssa, motion::hoist_over_flags,
            "Hoists an instruction whose flags are dead to where other flags are live").not_on_mips(),
        Fault::new("licm-speculates-load", Licm, Ssa, motion::hoist_guarded_loads,
            "Hoists a load above the test that guards it"),
        Fault::new("licm-misses-store", Licm, Ssa, motion::hoist_past_stores,
            "Hoists a load after looking for stores only in the loop's header"),
        Fault::new("cse-ignores-flags", Cse, Ssa, motion::merge_across_flags,
            "Merges two instructions that read different flags").not_on_mips(),
        Fault::new("cse-ignores-stores", Cse, Ssa, motion::merge_across_stores,
            "Merges two loads with a store or a call between them"),
        Fault::new("cse-keeps-nsw", Cse, Ssa, motion::merge_keeping_promises,
            "Keeps a promise that only one of two merged instructions made"),
        Fault::new("cse-keeps-killed", Cse, Ssa, motion::merge_keeping_kills,
            "Lengthens a value's life past a use that is marked `killed`"),
        Fault::new("sink-load-past-store", Sink, Ssa, motion::sink_past_stores,
            "Sinks a load without looking at the blocks on the way"),
        Fault::new("sched-ignores-width", Sched, Ssa, motion::reorder_near_accesses,
            "Takes two accesses at different offsets from one base to be apart"),
        Fault::new("sched-ignores-dead-defs", Sched, Allocated, registers::reorder_dead_defs,
            "Moves a dead def between another def of its register and the use"),
        Fault::new("coalesce-extension-as-copy", Coalesce, Ssa, registers::drop_extensions,
            "Takes an extension for a copy"),
        Fault::new("coalesce-phis-in-order", Coalesce, Ssa, registers::serialize_phis,
            "Makes the copies for a block's PHIs one after another, not all at once"),
        Fault::new("coalesce-spreads-undef", Coalesce, Ssa, registers::spread_undefined,
            "Takes a result for undefined when one of its operands is"),
        Fault::new("coalesce-partial-def", Coalesce, Coalesced, registers::widen_partial_defs,
            "Takes a write of one part of a register for a write of all of it").not_on_mips(),
        Fault::new("remat-stale-operand", Regalloc, Coalesced, registers::recompute_at_uses,
            "Recomputes a value after one of its operands has changed"),
        Fault {
            mislead_allocator: Some(registers::hide_call_clobbers),
            ..Fault::new("regalloc-ignores-call-mask", Regalloc, Allocated, registers::restore_call_clobbers,
                "Keeps a value in a register that a call clobbers")
        },
        Fault::new("regalloc-breaks-tie", Regalloc, Allocated, registers::forward_into_tied_uses,
            "Forwards a copy into an operand that is tied to the result"),
        Fault::new("spill-slot-shared", Regalloc, Allocated, registers::share_slots,
            "Shares a slot between two values whose lives overlap only around a loop"),
        Fault::new("spill-dropped", Regalloc, Allocated, registers::drop_later_spills,
            "Drops a spill because an earlier one wrote the same slot"),
    ]
};
