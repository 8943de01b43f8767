//! Campaigns against the built-in passes, injected faults, other programs and passes in this process.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use spillcheck_alloc_core::Pass;
use spillcheck_fuzz::finding::{BEFORE, Finding, Kind};
use spillcheck_fuzz::{Campaign, CampaignError, FAULTS, Failure, Report, Settings, Subject, SubjectSource};
use spillcheck_fuzz::{SubjectSpec, Tool};
use spillcheck_mir::{Function, Target};

fn campaign(spec: SubjectSpec, cases: u64, out: &Path) -> Campaign {
    let settings = Settings { size: 20..=80, ..Settings::default() };
    Campaign { cases: Some(cases), jobs: 1, settings, ..Campaign::new(SubjectSource::Spec(spec), out) }
}

fn run(campaign: Campaign) -> Report {
    campaign.run(|_| ControlFlow::Continue(())).unwrap()
}

fn injected(fault: &str) -> SubjectSpec {
    SubjectSpec { inject: Some(fault.into()), ..SubjectSpec::builtin(&[]) }
}

fn llc(baseline: Option<&str>, pass: &str, flags: &[&str]) -> SubjectSpec {
    let flags = flags.iter().map(|&flag| flag.into()).collect();
    let tool = Tool::Llc { path: "llc-22".into(), flags, baseline: baseline.map(Into::into) };
    SubjectSpec { tool, passes: vec![pass.into()], inject: None, timeout_seconds: 60.0 }
}

fn command(line: &str, timeout_seconds: f64) -> SubjectSpec {
    SubjectSpec { tool: Tool::Command { line: line.into() }, passes: Vec::new(), inject: None, timeout_seconds }
}

fn on_mips(campaign: Campaign) -> Campaign {
    Campaign { targets: vec![Target::named("mips").unwrap()], ..campaign }
}

#[test]
fn the_built_in_passes_are_proved_and_run() {
    for passes in [&[Pass::Regalloc][..], &Pass::ALL] {
        let Report { counts, findings, .. } =
            run(campaign(SubjectSpec::builtin(passes), 900, tempfile::tempdir().unwrap().path()));
        assert_eq!(findings, []);
        assert!(counts.proved == 900 && counts.runs >= 4 * 900 && counts.spilling >= 300, "{counts:?}");
    }
}

#[test]
fn each_fault_is_found_on_each_of_its_targets() {
    let out = tempfile::tempdir().unwrap();
    for fault in &FAULTS {
        for target in Target::all().into_iter().filter(|target| fault.applies_to(target)) {
            let wanted = if fault.name == "cse-keeps-nsw" { Kind::Promise } else { Kind::Miscompile };
            let is_found = |report: &Report| report.findings.iter().any(|group| group.kind == wanted);
            let campaign = Campaign { targets: vec![target], ..campaign(injected(fault.name), 20_000, out.path()) };
            let report = campaign
                .run(|report| if is_found(report) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
            assert!(is_found(&report.unwrap()), "{} on {target:?}", fault.name);
        }
    }
}

#[test]
fn threads_change_nothing_and_shards_add_up() {
    let out = tempfile::tempdir().unwrap();
    let with = |jobs, shard| run(Campaign { jobs, shard, ..campaign(injected("cse-keeps-killed"), 700, out.path()) });
    let whole = with(1, (0, 1));
    assert!(!whole.findings.is_empty());
    assert_eq!(with(3, (0, 1)), whole);
    let mut sum = with(1, (0, 2)).counts;
    sum += with(2, (1, 2)).counts;
    assert_eq!(sum, whole.counts);
}

#[test]
fn known_findings_are_reported_apart() {
    let out = tempfile::tempdir().unwrap();
    let first = run(campaign(injected("cse-keeps-killed"), 100, out.path()));
    let known = first.findings.iter().map(|group| group.id.clone()).collect();
    let second = run(Campaign { known, ..campaign(injected("cse-keeps-killed"), 100, out.path()) });
    assert!(second.findings.is_empty() && !second.known.is_empty() && second.known == first.findings);
}

#[test]
fn llvm_22_speculates_a_load_and_its_own_baseline_excuses_it() {
    let out = tempfile::tempdir().unwrap();
    let report = run(on_mips(campaign(llc(None, "licm", &[]), 1000, out.path())));
    let group = report.findings.iter().find(|group| group.kind == Kind::Miscompile).unwrap();
    assert_eq!((&*group.pass, &*group.cause, report.counts.refused), ("licm", "speculation", 0));
    assert_eq!(Finding::load(&group.dir).unwrap().subject, Some(llc(None, "licm", &[])));

    let patched = llc(Some("llc-22"), "licm", &[]);
    let Report { counts, findings, .. } = run(on_mips(campaign(patched, 1000, out.path())));
    assert!(findings.is_empty() && counts.baseline_failed > 0 && counts.patch_changed == 0, "{counts:?}");
}

#[test]
fn a_mistake_in_the_flags_or_the_passes_is_no_finding() {
    let out = tempfile::tempdir().unwrap();
    for spec in
        [llc(None, "licm", &["-no-such-flag"]), llc(None, "no-such-pass", &[]), command("/no/such/tool {in}", 5.0)]
    {
        let result = on_mips(campaign(spec, 10, out.path())).run(|_| ControlFlow::Continue(()));
        assert!(matches!(result, Err(CampaignError::Unavailable(_))), "{result:?}");
    }
}

#[test]
fn a_command_that_fails_on_some_cases_goes_on_with_the_others() {
    let out = tempfile::tempdir().unwrap();
    let picky = command(r#"sh -c '! grep -q JAL "$0" && cp "$0" "$1"' {in} {out}"#, 60.0);
    let Report { counts, findings, .. } = run(on_mips(campaign(picky, 40, out.path())));
    assert_eq!((findings.len(), findings[0].kind, counts.changed), (1, Kind::Crash, 0));
    assert!(counts.proved > 0 && counts.proved + findings[0].count == 40);
    assert!(fs::read_to_string(findings[0].dir.join(BEFORE)).unwrap().contains("JAL"));
}

#[test]
fn a_command_can_hang_or_write_nonsense() {
    let out = tempfile::tempdir().unwrap();
    for (spec, kind) in [(command("sleep 60", 0.1), Kind::Hang), (command("echo nonsense", 60.0), Kind::Invalid)] {
        let findings = run(on_mips(campaign(spec, 2, out.path()))).findings;
        assert_eq!(findings.iter().map(|group| (group.kind, group.count)).collect::<Vec<_>>(), [(kind, 2)]);
    }
}

struct Fragile;

impl Subject for Fragile {
    fn transform(&mut self, function: &mut Function, _: u64) -> Result<(), Failure> {
        assert!(function.layout.len() == 1, "too many blocks");
        Ok(())
    }
}

#[test]
fn a_panic_in_this_process_is_a_crash_of_one_case() {
    let out = tempfile::tempdir().unwrap();
    let subject = SubjectSource::custom("fragile", || Fragile);
    let Report { counts, findings, .. } =
        run(on_mips(Campaign { subject, ..campaign(SubjectSpec::builtin(&[]), 60, out.path()) }));
    assert_eq!((findings.len(), findings[0].kind, &*findings[0].message), (1, Kind::Crash, "too many blocks"));
    assert!(counts.proved > 0 && counts.proved + findings[0].count == 60);
}
