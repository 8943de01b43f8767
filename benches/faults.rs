//! How soon each injected fault is found on each of its targets, and how small its findings become.

mod shared;

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use spillcheck_fuzz::finding::Kind;
use spillcheck_fuzz::reduce::{Shrinkage, reduce_finding};
use spillcheck_fuzz::{Campaign, FAULTS, Fault, Group, Report, SubjectSource, SubjectSpec};
use spillcheck_mir::Target;

use shared::timed;

const SEEDS: u64 = 10;
const PATIENCE: Duration = Duration::from_secs(60);

/// The CPU seconds until the fault was shown to be one, and what became of that finding.
fn hunt(fault: &Fault, target: &'static Target, seed: u64) -> Result<(f64, Shrinkage)> {
    let out = tempfile::tempdir()?;
    let subject = SubjectSource::Spec(SubjectSpec { inject: Some(fault.name.into()), ..SubjectSpec::builtin(&[]) });
    let campaign =
        Campaign { targets: vec![target], seed, jobs: 1, time: Some(PATIENCE), ..Campaign::new(subject, out.path()) };
    let is_shown = |group: &Group| group.kind != Kind::Unproved;
    let watch = |report: &Report| match report.findings.iter().any(is_shown) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    let (report, seconds) = timed(|| campaign.run(watch));
    let finding = report?.findings.into_iter().find(is_shown).context("it was not found")?;
    let shrinkage = reduce_finding(&finding.dir, Some(target), None, &AtomicBool::new(false))?;
    Ok((seconds, shrinkage.context("it does not fail again")?))
}

/// The value that this share of them do not exceed.
fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(share * (values.len() - 1) as f64).ceil() as usize]
}

fn main() -> Result<()> {
    let mut reduced = Vec::new();
    println!("\nCPU seconds to find a fault, median of {SEEDS} seeds");
    for fault in &FAULTS {
        print!("  {:28}", fault.name);
        for target in Target::all().into_iter().filter(|target| fault.applies_to(target)) {
            let hunts = (0..SEEDS).map(|seed| hunt(fault, target, seed)).collect::<Result<Vec<_>>>();
            let hunts = hunts.with_context(|| format!("{} on {}", fault.name, target.triple))?;
            print!("{:>10} {:.3}", target.arch.name(), quantile(hunts.iter().map(|hunt| hunt.0), 0.5));
            reduced.extend(hunts.into_iter().map(|hunt| hunt.1));
        }
        println!();
    }
    println!("{} findings, reduced", reduced.len());
    for (name, share) in [("median", 0.5), ("95%", 0.95), ("all", 1.0)] {
        let size = quantile(reduced.iter().map(|each| each.to as f64), share);
        let seconds = quantile(reduced.iter().map(|each| each.seconds), share);
        println!("  {name:8} at most {size} instructions, {seconds:.2} s");
    }
    Ok(())
}
