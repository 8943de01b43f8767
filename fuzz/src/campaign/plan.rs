//! Which case is which. A case depends on the seed and on its number alone, whatever thread or shard runs it.
//!
//! Case `n` is for target `n % targets`. A *batch* is a run of one target's cases that goes to the subject at once,
//! with one form and one variant. A *round* is one batch for each target. Shards take turns at the rounds, and a
//! thread takes a *chunk* of its shard's rounds at a time.

use std::sync::atomic::{AtomicBool, Ordering};

use spillcheck_mir::{Form, Function, Opcode};

use super::{Campaign, CampaignError};
use crate::generate::Choices;
use crate::{Generator, Settings, SubjectSpec, Tool, case_seed};

/// A chunk has about this many instructions for each target, or one batch, so that threads seldom meet.
const CHUNK_INSTRUCTIONS: u64 = 12_000;

pub(super) struct Plan {
    pub campaign: Campaign,
    pub baseline: Option<SubjectSpec>,
    /// By target.
    pub rejected: Vec<Vec<Opcode>>,
    pub batch_size: u64,
    rounds_in_chunk: u64,
    /// By target: each form that there is to test, with the indices of the functions to mutate, if any.
    forms: Vec<Vec<(Form, Vec<usize>)>>,
    pub stop: AtomicBool,
}

pub(super) struct Batch {
    pub first: u64,
    end: u64,
    step: usize,
    pub target: usize,
    /// An index into the target's forms.
    form: usize,
    pub variant: u64,
}

impl Batch {
    pub fn cases(&self) -> impl Iterator<Item = u64> + use<> {
        (self.first..self.end).step_by(self.step)
    }
}

impl Plan {
    pub fn new(mut campaign: Campaign) -> Result<Self, CampaignError> {
        let mut subject = campaign.subject.start()?;
        subject.adjust(&mut campaign.settings);
        let baseline = campaign.subject.spec().map(SubjectSpec::baseline).transpose()?.flatten();
        let mut unpatched = baseline.as_ref().map(SubjectSpec::start).transpose()?;
        unpatched.iter().for_each(|unpatched| unpatched.adjust(&mut campaign.settings));
        let (mut targets, mut rejected, mut forms) = (Vec::new(), Vec::new(), Vec::new());
        for &target in &campaign.targets {
            let with_originals = |&form: &Form| {
                let suiting = campaign
                    .originals
                    .iter()
                    .enumerate()
                    .filter(|(_, f)| std::ptr::eq(f.target, target) && f.form == form);
                let indices: Vec<usize> = suiting.map(|(index, _)| index).collect();
                (campaign.originals.is_empty() || !indices.is_empty()).then_some((form, indices))
            };
            let usable: Vec<_> = subject.forms().iter().filter_map(with_originals).collect();
            if !usable.is_empty() {
                let mut opcodes = subject.rejected_opcodes(target).map_err(CampaignError::Unavailable)?;
                if let Some(unpatched) = &mut unpatched {
                    opcodes.extend(unpatched.rejected_opcodes(target).map_err(CampaignError::Unavailable)?);
                }
                targets.push(target);
                rejected.push(opcodes);
                forms.push(usable);
            }
        }
        if targets.is_empty() {
            return Err(CampaignError::NothingToTest);
        }
        campaign.targets = targets;
        let largest = (*campaign.settings.size.end()).max(Settings::default().size.into_inner().1) as u64;
        // Large functions go in smaller batches. A batch of one means a subject in this process.
        let asked = subject.batch_size().max(1) as u64;
        let batch_size = (asked * 200 / largest).clamp(asked.min(2), asked);
        let rounds_in_chunk = if batch_size == 1 { CHUNK_INSTRUCTIONS.div_ceil(largest) } else { 1 };
        Ok(Plan { campaign, baseline, rejected, batch_size, rounds_in_chunk, forms, stop: AtomicBool::new(false) })
    }

    /// Whether the built-in passes get generated code, none of which they may refuse.
    pub fn must_take_all(&self) -> bool {
        self.campaign.originals.is_empty()
            && self.campaign.subject.spec().is_some_and(|spec| spec.tool == Tool::Builtin)
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// The batches of a chunk. There are none past the last case.
    pub fn batches(&self, chunk: u64) -> impl Iterator<Item = Batch> {
        let ((shard, shards), turns) = (self.campaign.shard, self.rounds_in_chunk);
        let rounds =
            (chunk * turns..(chunk + 1) * turns).map(move |turn| turn.saturating_mul(shards).saturating_add(shard));
        let batches = rounds.flat_map(move |round| (0..self.forms.len()).map(move |target| self.batch(round, target)));
        batches.filter(|batch| batch.first < batch.end)
    }

    fn batch(&self, round: u64, target: usize) -> Batch {
        let cases_in_round = self.batch_size * self.forms.len() as u64;
        let start = round.saturating_mul(cases_in_round);
        let first = start.saturating_add(target as u64);
        Batch {
            first,
            end: start.saturating_add(cases_in_round).min(self.campaign.cases.unwrap_or(u64::MAX)),
            step: self.forms.len(),
            target,
            // Not in turn, or a shard might get one form only.
            form: if round == 0 { 0 } else { Choices::from_seed(round).below(self.forms[target].len()) },
            variant: Choices::from_seed(!self.seed_of(first)).word() >> 32,
        }
    }

    pub fn seed_of(&self, case: u64) -> u64 {
        case_seed(self.campaign.seed, case)
    }

    /// The real function that a case is made from, if the campaign has any.
    pub fn original(&self, case: u64, batch: &Batch) -> Option<&Function> {
        let indices = &self.forms[batch.target][batch.form].1;
        let chosen = Choices::from_seed(self.seed_of(case)).word().checked_rem(indices.len() as u64)?;
        Some(&self.campaign.originals[indices[chosen as usize]])
    }

    pub fn generate(&self, generator: &mut Generator, case: u64, batch: &Batch) -> Function {
        let settings = Settings { form: self.forms[batch.target][batch.form].0, ..self.campaign.settings.clone() };
        generator.from_seed(self.seed_of(case), &settings)
    }
}
