//! `spillcheck replay`: rechecks saved cases against what each of them expects.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;
use spillcheck_fuzz::finding::{AFTER, BEFORE, Expect, Finding, METADATA, Pair};
use spillcheck_fuzz::{Judge, SubjectSpec, Tool};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Module, Target};
use spillcheck_verify::Verifier;

use crate::input::Source;
use crate::options::TargetOptions;
use crate::{Status, output};

/// Recheck a finding, or every case below a folder, against what it expects
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillcheck replay corpus
  spillcheck replay findings --run-tools")]
pub struct Args {
    /// A finding's folder, or one with such folders anywhere below it
    #[arg(value_name = "DIR")]
    dir: PathBuf,

    /// Also run the llc or the command that a case names. Give it only for cases that you trust
    #[arg(long)]
    run_tools: bool,

    /// Print one JSON object for each check
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: TargetOptions,
}

#[derive(Serialize)]
struct Check<'a> {
    dir: &'a Path,
    /// A pair of files, or the subject.
    check: String,
    expected: String,
    /// `None` for a tool that was not run.
    found: Option<String>,
    ok: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let cases = find_cases(&args.dir)?;
    ensure!(!cases.is_empty(), "there is no {METADATA} in or below {}", args.dir.display());
    let mut verifier = Verifier::new(Default::default());
    let (mut wrong, mut not_run) = (0, 0);
    for dir in &cases {
        let finding = Finding::load(dir)?;
        let target = args.target.resolve()?.map_or_else(|| Target::for_triple(&finding.target), Ok)?;
        let main = finding.expect.map(|expect| Pair { before: BEFORE.into(), after: AFTER.into(), expect });
        let pairs = main.iter().chain(&finding.pairs).map(|pair| check_pair(dir, pair, target, &mut verifier));
        let rerun = finding.subject.as_ref().map(|spec| check_subject(dir, &finding, spec, target, args.run_tools));
        let checks: Vec<Check> = pairs.chain(rerun).collect::<Result<_, _>>()?;
        ensure!(
            !checks.is_empty(),
            "{} expects nothing: it needs `expect`, `pairs` or `subject`",
            dir.join(METADATA).display()
        );
        wrong += usize::from(checks.iter().any(|check| !check.ok));
        not_run += checks.iter().filter(|check| check.found.is_none()).count();
        checks.iter().try_for_each(|check| if args.json { output::print_json(check) } else { print(check) })?;
    }
    if !args.json {
        let tools = if not_run > 0 {
            format!("; the tools of {not_run} were not run, which takes --run-tools")
        } else {
            String::new()
        };
        writeln!(output::stdout(), "{} of {} cases are as expected{tools}", cases.len() - wrong, cases.len())?;
    }
    Ok(if wrong > 0 { Status::Finding } else { Status::Clean })
}

/// In the order of their paths. Links to folders are not followed, so there is no cycle.
fn find_cases(root: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (mut cases, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for entry in std::fs::read_dir(&dir).with_context(|| format!("cannot read the folder {}", dir.display()))? {
            let entry = entry?;
            if entry.file_name() == METADATA {
                cases.push(dir.clone());
            } else if entry.file_type()?.is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
                pending.push(entry.path());
            }
        }
    }
    cases.sort();
    Ok(cases)
}

fn load(path: &Path, target: &'static Target) -> anyhow::Result<Module> {
    let module = Source::read(path)?.parse(ParseOptions { target: Some(target), ..Default::default() })?;
    ensure!(!module.functions.is_empty(), "{} has no function that can be checked", path.display());
    Ok(module)
}

/// The verdict on a pair of files is the worst among their functions.
fn check_pair<'a>(
    dir: &'a Path,
    pair: &Pair,
    target: &'static Target,
    verifier: &mut Verifier,
) -> anyhow::Result<Check<'a>> {
    let (before, after) = (load(&dir.join(&pair.before), target)?, load(&dir.join(&pair.after), target)?);
    let mut verdicts = Vec::new();
    for function in &before.functions {
        let missing = || anyhow!("{} has no function `{}`", dir.join(&pair.after).display(), function.name);
        verdicts.push(Expect::of(&verifier.verify(function, after.function(&function.name).ok_or_else(missing)?)));
    }
    let found = [Expect::Refuted, Expect::Unproved, Expect::Promise].into_iter().find(|worst| verdicts.contains(worst));
    let found = found.unwrap_or(Expect::Proved);
    let name = |expect: Expect| format!("{expect:?}").to_lowercase();
    let check = format!("{} -> {}", pair.before, pair.after);
    Ok(Check {
        dir,
        check,
        expected: name(pair.expect),
        found: Some(name(found)),
        ok: found == pair.expect,
        message: String::new(),
    })
}

/// A fault that was injected, and the bug of another tool, must show again. One of the built-in passes must be fixed.
fn check_subject<'a>(
    dir: &'a Path,
    finding: &Finding,
    spec: &SubjectSpec,
    target: &'static Target,
    runs_tools: bool,
) -> anyhow::Result<Check<'a>> {
    const NOTHING: &str = "nothing wrong";
    let before = load(&dir.join(BEFORE), target)?;
    let is_builtin = spec.tool == Tool::Builtin;
    let expected = if is_builtin && spec.inject.is_none() { NOTHING.to_owned() } else { finding.kind.to_string() };
    let mut check = Check { dir, check: "subject".into(), expected, found: None, ok: true, message: String::new() };
    if is_builtin || runs_tools {
        let mut judge =
            Judge::new(spec.start().with_context(|| format!("cannot start the subject of {}", dir.display()))?);
        let checked = judge.check(&before.functions[0], finding.variant)?;
        let (found, message) = match (checked.problem, checked.refusal) {
            (Some(problem), _) => (problem.kind.to_string(), problem.message),
            (None, Some(refusal)) => ("refused".to_owned(), refusal),
            (None, None) => (NOTHING.to_owned(), String::new()),
        };
        check = Check { ok: found == check.expected, found: Some(found), message, ..check };
    }
    Ok(check)
}

fn print(check: &Check) -> anyhow::Result<()> {
    let outcome = match &check.found {
        None => "not run".to_owned(),
        Some(found) if check.ok => format!("{found}, as expected"),
        Some(found) => format!("{found}, but EXPECTED {}", check.expected),
    };
    let heading = format!("{}: {}: {outcome}", check.dir.display(), check.check);
    let mut lines = std::iter::once(heading).chain(check.message.lines().map(|line| format!("  {line}")));
    Ok(lines.try_for_each(|line| writeln!(output::stdout(), "{}", line.replace(char::is_control, " ")))?)
}
