//! What a campaign counted and found.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::path::PathBuf;

use serde::Serialize;
use spillcheck_alloc_core::Stats;

use crate::finding::Kind;
use crate::reduce::Shrinkage;

macro_rules! counts {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct Counts { $($(#[$doc])* pub $field: u64,)* }

        impl AddAssign for Counts {
            fn add_assign(&mut self, other: Counts) { $(self.$field += other.$field;)* }
        }
    };
}

counts! {
    cases,
    /// In the generated functions.
    instructions,
    /// Cases that the subject changed.
    changed,
    proved,
    /// Inputs that ran on both sides.
    runs,
    /// Cases with a new spill or a recomputed value.
    spilling,
    /// Cases that the subject would not take.
    refused,
    /// In the generated functions that ran.
    blocks,
    /// Those of them that some input reached.
    blocks_reached,
    /// Cases in which the subject's output differs from the baseline's.
    patch_changed,
    /// Spills and reloads with the patch, in the cases that both compilers take.
    patch_spills,
    baseline_spills,
    /// Failing cases that the baseline fails too.
    baseline_failed,
}

/// Failing cases of one kind, pass, target and cause.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    pub kind: Kind,
    pub pass: String,
    pub target: String,
    pub cause: String,
    /// All of the above in one word, for a list of known findings.
    pub id: String,
    /// The folder of the first case.
    pub dir: PathBuf,
    /// The folders of further cases, if more than one is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub more: Vec<PathBuf>,
    /// What is wrong with the first case.
    pub message: String,
    pub count: u64,
    /// For each folder, how far its case has been reduced. `None` is a case that does not fail when it is read back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reduced: Vec<Option<Shrinkage>>,
}

/// What the cases exercised.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Coverage {
    /// By target, how often each opcode that can be generated was.
    pub opcodes: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
    /// How many cases had each shape.
    pub shapes: BTreeMap<String, u64>,
    /// What the subject says that it did, if it keeps count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transforms: Option<Stats>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub counts: Counts,
    pub findings: Vec<Group>,
    /// The findings that were listed as known.
    pub known: Vec<Group>,
    pub coverage: Coverage,
    /// Why the subject refused the first case that it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    pub interrupted: bool,
}
