//! Adds up the outcomes of chunks, groups the failing cases by cause, and saves the first of each group at once.

use std::hash::BuildHasher;
use std::path::Path;

use rustc_hash::FxBuildHasher;
use spillcheck_mir::{EntityRef, Opcode};

use super::plan::Plan;
use super::worker::{Failed, Outcome};
use super::{Campaign, CampaignError, Group, Report};
use crate::finding::{AFTER, BEFORE, Expect, Finding, Origin, UNREDUCED};
use crate::{Generator, Shapes, SubjectSpec, Tool, process};

/// Causes come from a subject's own messages, which could differ in every case. Further ones share one group.
const MOST_GROUPS: usize = 200;
const LONGEST_CAUSE_IN_ID: usize = 48;

pub(super) struct Ledger<'a> {
    campaign: &'a Campaign,
    pub report: Report,
    /// By target and opcode.
    opcodes: Vec<Vec<u64>>,
    shapes: Vec<u64>,
}

impl<'a> Ledger<'a> {
    pub fn new(campaign: &'a Campaign) -> Self {
        let opcodes = campaign.targets.iter().map(|target| vec![0; target.opcodes.len()]).collect();
        Ledger { campaign, report: Report::default(), opcodes, shapes: vec![0; 64] }
    }

    pub fn add(&mut self, outcome: Outcome) -> Result<(), CampaignError> {
        let report = &mut self.report;
        report.counts += outcome.counts;
        report.refusal = report.refusal.take().or(outcome.refusal);
        if let Some(stats) = &outcome.stats {
            *report.coverage.transforms.get_or_insert_default() += stats;
        }
        outcome.opcodes.into_iter().for_each(|(target, opcode, count)| self.opcodes[target][opcode] += count);
        self.shapes.iter_mut().zip(outcome.shapes).for_each(|(sum, count)| *sum += count);
        outcome.failed.into_iter().try_for_each(|failed| self.add_failure(failed))
    }

    fn add_failure(&mut self, mut failed: Failed) -> Result<(), CampaignError> {
        let Report { findings, known, .. } = &mut self.report;
        let Campaign { out, seed, replay_flags, .. } = self.campaign;
        let mut id = group_id(&failed);
        if findings.len() >= MOST_GROUPS && !findings.iter().chain(&*known).any(|group| group.id == id) {
            failed.problem.cause = "other".into();
            id = group_id(&failed);
        }
        let groups = if self.campaign.known.contains(&id) { known } else { findings };
        if let Some(group) = groups.iter_mut().find(|group| group.id == id) {
            group.count += 1;
            if group.more.len() + 1 < self.campaign.keep {
                group.more.push(save_group(failed, out, Some(*seed), replay_flags)?.dir);
            }
            return Ok(());
        }
        groups.push(save_group(failed, out, Some(*seed), replay_flags)?);
        Ok(())
    }

    pub fn finish(mut self, plan: &Plan) -> Report {
        let coverage = &mut self.report.coverage;
        for ((target, counts), rejected) in self.campaign.targets.iter().zip(&self.opcodes).zip(&plan.rejected) {
            let possible = if self.campaign.originals.is_empty() {
                Generator::without(target, rejected).opcodes()
            } else {
                Vec::new()
            };
            let seen = (0..counts.len()).filter(|&index| counts[index] > 0).map(Opcode::new);
            let named = seen.chain(possible).map(|opcode| (target[opcode].name, counts[opcode.index()]));
            coverage.opcodes.insert(target.triple, named.collect());
        }
        for shape in Shapes::all().iter().filter(|_| self.campaign.originals.is_empty()) {
            coverage
                .shapes
                .extend(shape.names().map(|name| (name, self.shapes[shape.bits().trailing_zeros() as usize])));
        }
        self.report
    }
}

fn group_id(failed: &Failed) -> String {
    let architecture = failed.target.triple.split('-').next().unwrap_or_default();
    let cause: String = failed.problem.cause.chars().take(LONGEST_CAUSE_IN_ID).collect();
    let text = format!("{} {} {architecture} {cause}", failed.problem.kind, failed.pass).to_ascii_lowercase();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-")
}

/// Saves a case in a new folder in `out`, and returns the group that has only it.
pub(crate) fn save_group(
    failed: Failed,
    out: &Path,
    seed: Option<u64>,
    replay_flags: &[String],
) -> Result<Group, CampaignError> {
    let id = group_id(&failed);
    // Another case never replaces a finding from an earlier campaign.
    let hash = FxBuildHasher.hash_one((&failed.before, failed.variant, format!("{:?}", failed.spec)));
    let dir = out.join(format!("{id}-{:08x}", hash as u32));
    let mut finding = Finding {
        message: failed.problem.message.clone(),
        subject: failed.spec.clone(),
        variant: failed.variant,
        origin: seed.map(|seed| Origin { seed, case: failed.case }),
        replay: replay_command(&dir, failed.spec.as_ref(), replay_flags),
        ..Finding::new(failed.problem.kind, &failed.pass, failed.target.triple, &failed.problem.cause)
    };
    let after = failed.after.as_ref().map(|after| after.to_mir());
    if finding.expect.is_some() {
        finding.expect = after.as_ref().and_then(|after| Expect::of_files(&failed.before, after, failed.target));
    }
    let files = [(BEFORE, Some(&failed.before)), (UNREDUCED, Some(&failed.before)), (AFTER, after.as_ref())];
    let files: Vec<_> = files.into_iter().filter_map(|(name, text)| Some((name, text?))).collect();
    finding.save(&dir, &files).map_err(|cause| CampaignError::Unwritable { path: dir.clone(), cause })?;
    let Finding { kind, pass, target, cause, message, .. } = finding;
    Ok(Group { kind, pass, target, cause, id, dir, more: Vec::new(), message, count: 1, reduced: Vec::new() })
}

fn replay_command(dir: &Path, subject: Option<&SubjectSpec>, flags: &[String]) -> String {
    let tools = subject.is_some_and(|spec| spec.tool != Tool::Builtin).then_some("--run-tools");
    process::quote(
        ["spillcheck", "replay", &dir.to_string_lossy()]
            .into_iter()
            .chain(tools)
            .chain(flags.iter().map(String::as_str)),
    )
}
