//! The names of the passes, the forms of code that each takes, and how they fail.

use std::fmt;
use std::str::FromStr;

use spillcheck_mir::{Form, Inst};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pass {
    Licm,
    Cse,
    Sink,
    Coalesce,
    Sched,
    Regalloc,
}

impl Pass {
    /// Every pass, in LLVM's order.
    pub const ALL: [Pass; 6] = [Pass::Licm, Pass::Cse, Pass::Sink, Pass::Coalesce, Pass::Sched, Pass::Regalloc];

    pub fn name(self) -> &'static str {
        match self {
            Pass::Licm => "licm",
            Pass::Cse => "cse",
            Pass::Sink => "sink",
            Pass::Coalesce => "coalesce",
            Pass::Sched => "sched",
            Pass::Regalloc => "regalloc",
        }
    }

    /// The form in which the pass leaves code of the given form, or an error if it does not take such code.
    pub fn form_after(self, form: Form) -> Result<Form, PassError> {
        match (self, form) {
            (Pass::Licm | Pass::Cse | Pass::Sink, Form::Ssa) | (Pass::Sched, Form::Ssa | Form::Coalesced) => Ok(form),
            (Pass::Coalesce, Form::Ssa | Form::Coalesced) => Ok(Form::Coalesced),
            (Pass::Regalloc, Form::Ssa | Form::Coalesced) => Ok(Form::Allocated),
            _ => Err(PassError::WrongForm { pass: self, form }),
        }
    }

    /// The same for a list of passes, which is legal if each takes what the one before it leaves.
    pub fn form_after_all(passes: &[Pass], form: Form) -> Result<Form, PassError> {
        passes.iter().try_fold(form, |form, pass| pass.form_after(form))
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no pass `{0}`; the passes are licm, cse, sink, coalesce, sched and regalloc")]
pub struct UnknownPass(pub String);

impl FromStr for Pass {
    type Err = UnknownPass;

    fn from_str(name: &str) -> Result<Self, UnknownPass> {
        Pass::ALL.into_iter().find(|pass| pass.name() == name).ok_or_else(|| UnknownPass(name.to_owned()))
    }
}

/// Why a pass gave up. The function may be left half changed, but `inst` still indexes it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PassError {
    #[error("`{pass}` cannot run on {}", describe(*form))]
    WrongForm { pass: Pass, form: Form },
    #[error("{construct} is not supported")]
    Unsupported { construct: String, inst: Option<Inst> },
    /// The constraints of one instruction cannot all be met.
    #[error("no register of class `{class}` is left for an operand of `{opcode}`")]
    OutOfRegisters { class: &'static str, opcode: &'static str, inst: Inst },
}

impl PassError {
    /// The instruction that is to blame.
    pub fn inst(&self) -> Option<Inst> {
        match *self {
            PassError::WrongForm { .. } => None,
            PassError::Unsupported { inst, .. } => inst,
            PassError::OutOfRegisters { inst, .. } => Some(inst),
        }
    }
}

fn describe(form: Form) -> &'static str {
    match form {
        Form::Ssa => "code in SSA form",
        Form::Coalesced => "code that has left SSA form",
        Form::Allocated => "code whose registers are allocated",
    }
}
