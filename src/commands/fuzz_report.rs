//! A campaign's progress and summary, for people.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::HumanCount;
use spillcheck_fuzz::{Coverage, Group, Report};

use crate::output;

pub fn progress(report: &Report, elapsed: Duration) -> String {
    let (cases, proved) = (HumanCount(report.counts.cases), HumanCount(report.counts.proved));
    let rate = HumanCount((report.counts.instructions as f64 / elapsed.as_secs_f64().max(0.001)) as u64);
    format!("{cases} cases, {proved} proved, {} findings, {rate} instructions a second", report.findings.len())
}

pub fn note(text: &str) -> io::Result<()> {
    writeln!(io::stderr(), "{text}")
}

/// Says what would otherwise pass for a clean run.
pub fn warn(report: &Report) -> io::Result<()> {
    if let Some(refusal) = &report.refusal {
        let (refused, first) =
            (HumanCount(report.counts.refused), refusal.lines().take(3).collect::<Vec<_>>().join("\n  "));
        note(&format!("warning: the subject refused {refused} cases, the first with: {first}"))?;
    }
    if report.counts.changed == 0 && report.findings.is_empty() {
        note("warning: the subject changed nothing, so nothing was tested")?;
    }
    if report.interrupted { note("interrupted; every finding so far is saved") } else { Ok(()) }
}

pub fn print(report: &Report, elapsed: Duration, has_baseline: bool, lists_coverage: bool) -> io::Result<()> {
    let out = &mut output::stdout();
    report.findings.iter().try_for_each(|group| print_group(out, group))?;
    for group in &report.known {
        writeln!(out, "known: {} ({})", group.id, cases(group.count))?;
    }
    let counts = &report.counts;
    let [instructions, changed, spilling, proved, runs] =
        [counts.instructions, counts.changed, counts.spilling, counts.proved, counts.runs].map(HumanCount);
    writeln!(out, "{} with {instructions} instructions in {:.1} s", cases(counts.cases), elapsed.as_secs_f64())?;
    writeln!(out, "  {changed} changed, {spilling} spilling, {proved} proved")?;
    let reached = 100 * counts.blocks_reached / counts.blocks.max(1);
    writeln!(out, "  {runs} inputs ran on both sides, and reached {reached}% of the blocks")?;
    if has_baseline {
        let (patched, unpatched) = (HumanCount(counts.patch_spills), HumanCount(counts.baseline_spills));
        let change = i128::from(counts.patch_spills) - i128::from(counts.baseline_spills);
        writeln!(
            out,
            "  the patch changed {}; spills and reloads {unpatched} -> {patched} ({change:+})",
            cases(counts.patch_changed)
        )?;
        writeln!(out, "  {} left out, which the baseline fails too", cases(counts.baseline_failed))?;
    }
    print_coverage(out, &report.coverage, lists_coverage)?;
    print_count(out, report)
}

/// The findings without a campaign's figures.
pub fn print_findings(report: &Report) -> io::Result<()> {
    let out = &mut output::stdout();
    report.findings.iter().try_for_each(|group| print_group(out, group))?;
    print_count(out, report)
}

fn print_count(out: &mut impl Write, report: &Report) -> io::Result<()> {
    match report.findings.len() {
        0 if report.known.is_empty() => writeln!(out, "no findings"),
        0 => writeln!(out, "no new findings"),
        1 => writeln!(out, "1 finding"),
        count => writeln!(out, "{count} findings"),
    }
}

fn cases(count: u64) -> String {
    format!("{} case{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

fn print_group(out: &mut impl Write, group: &Group) -> io::Result<()> {
    let Group { kind, pass, target, cause, .. } = group;
    writeln!(out, "{kind} in {pass} on {target}: {cause} ({})", cases(group.count))?;
    for line in group.message.lines() {
        // A tool's own words must not drive the terminal.
        writeln!(out, "  {}", line.replace(char::is_control, " "))?;
    }
    match group.reduced.first() {
        Some(Some(sizes)) => writeln!(out, "  reduced from {} to {} instructions", sizes.from, sizes.to)?,
        Some(None) => writeln!(out, "  not reduced")?,
        None => {}
    }
    writeln!(out, "  id: {}", group.id)?;
    std::iter::once(&group.dir).chain(&group.more).try_for_each(|dir| writeln!(out, "  saved in {}", dir.display()))?;
    writeln!(out)
}

fn print_coverage(out: &mut impl Write, coverage: &Coverage, in_full: bool) -> io::Result<()> {
    let share = |counts: Vec<u64>| format!("{} of {}", counts.iter().filter(|&&count| count > 0).count(), counts.len());
    let opcodes = share(coverage.opcodes.values().flat_map(|counts| counts.values().copied()).collect());
    match coverage.shapes.len() {
        0 => writeln!(
            out,
            "  exercised {} opcodes",
            coverage.opcodes.values().map(|counts| counts.len()).sum::<usize>()
        )?,
        _ => writeln!(
            out,
            "  exercised {opcodes} opcodes and {} shapes",
            share(coverage.shapes.values().copied().collect())
        )?,
    }
    if !in_full {
        return Ok(());
    }
    coverage.shapes.iter().try_for_each(|(name, count)| writeln!(out, "    shape {name} {count}"))?;
    for (target, counts) in &coverage.opcodes {
        counts.iter().try_for_each(|(name, count)| writeln!(out, "    opcode {target} {name} {count}"))?;
    }
    let transforms = serde_json::to_value(&coverage.transforms)?;
    transforms
        .as_object()
        .into_iter()
        .flatten()
        .try_for_each(|(name, count)| writeln!(out, "    transform {name} {count}"))
}
