//! Reduces the folder of a finding in place.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Module, Target};

use super::subject::{ReduceError, SubjectOracle, spec_of};
use crate::finding::{AFTER, BEFORE, Expect, Finding, Kind};
use crate::{Problem, SubjectSource, SubjectSpec, Tool, process};

/// A finding keeps the best that was found in this time.
const FINDING_TIME: Duration = Duration::from_secs(60);

/// The instructions of a finding's `before.mir`, as it was and as it is, and how long that took.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Shrinkage {
    pub from: usize,
    pub to: usize,
    pub seconds: f64,
}

/// Reduces the case in a finding's folder, and rewrites the folder so that it can go into a bug report as it is.
/// A case that does not fail again when it is read back stays as it is, and gives `None`.
///
/// `custom` is the subject, if the finding does not name one.
pub fn reduce_finding(
    dir: &Path,
    target: Option<&'static Target>,
    custom: Option<&SubjectSource>,
    stop: &AtomicBool,
) -> Result<Option<Shrinkage>, ReduceError> {
    let start = Instant::now();
    let mut finding = Finding::load(dir)?;
    let file_error = |cause| ReduceError::File { path: dir.join(BEFORE), cause };
    let text = fs::read_to_string(dir.join(BEFORE)).map_err(file_error)?;
    let Ok(module) = Module::parse(&text, ParseOptions { target, ..Default::default() }) else { return Ok(None) };
    let Some(source) = finding.subject.clone().map(SubjectSource::Spec).or(custom.cloned()) else { return Ok(None) };
    // A hang in this process cannot be stopped.
    if finding.kind == Kind::Hang && spec_of(&source).is_none_or(|spec| spec.tool == Tool::Builtin) {
        return Ok(None);
    }
    let (mut oracle, module) = match SubjectOracle::find(source, &module, Some(finding.variant), stop) {
        Ok((oracle, module)) if oracle.problem.kind == finding.kind => (oracle, module),
        Ok(_) | Err(ReduceError::DoesNotFail | ReduceError::Refused(_)) => return Ok(None),
        Err(error) => return Err(error),
    };
    let from = module.functions[0].inst_count();
    oracle.deadline = Some(start + FINDING_TIME);
    let module = oracle.reduce(module, true, |_, _| Ok::<_, ReduceError>(()))?.module;

    let Problem { kind, cause, message, .. } = oracle.problem.clone();
    (finding.kind, finding.cause, finding.message) = (kind, cause, message);
    (finding.subject, finding.variant) = (spec_of(&oracle.source).cloned(), oracle.variant);
    let before = with_report(&oracle.print(&module), &finding);
    let after = oracle.after.take().map(|after| (AFTER, module.with_functions(vec![after]).to_string()));
    if finding.expect.is_some() {
        finding.expect = after.as_ref().and_then(|after| Expect::of_files(&before, &after.1, module.target));
    }
    finding.save(dir, &[(BEFORE, before)].into_iter().chain(after).collect::<Vec<_>>()).map_err(file_error)?;
    Ok(Some(Shrinkage { from, to: module.functions[0].inst_count(), seconds: start.elapsed().as_secs_f64() }))
}

/// A file with what a bug report needs in comments, between its `RUN` lines and its code.
pub fn with_report(text: &str, finding: &Finding) -> String {
    let (run_lines, code) = text.split_at(text.find("--- |").unwrap_or(0));
    let mut report = format!("\n{} in {} ({}):\n{}\n\n", finding.kind, finding.pass, finding.cause, finding.message);
    if let Some(spec) = finding.subject.as_ref().filter(|spec| spec.tool == Tool::Builtin) {
        let fault = spec.inject.as_ref().map_or(String::new(), |fault| format!(" --inject {fault}"));
        let passes =
            if spec.passes.is_empty() { String::new() } else { format!(" --passes {}", spec.passes.join(",")) };
        report += &format!("Subject:{passes}{fault} --variant {}\n", finding.variant);
    }
    report += concat!("Found by spillcheck ", env!("CARGO_PKG_VERSION"));
    if let Some(SubjectSpec { tool: Tool::Llc { path, .. }, .. }) = &finding.subject {
        let finished = process::run(std::process::Command::new(path).arg("--version"), &[], Duration::from_secs(10));
        let output = String::from_utf8_lossy(&finished.map(|it| it.stdout).unwrap_or_default()).into_owned();
        report.extend(
            output.lines().find(|line| line.contains("LLVM version")).map(|line| format!(" in {}", line.trim())),
        );
    }
    // A tool's message must stay a comment, and must not become a directive of lit or FileCheck.
    let comment = |line: &str| format!("# {}", line.replace(|c: char| c.is_control(), " ").replace("RUN:", "RUN :"));
    let comments =
        report.lines().skip(usize::from(run_lines.is_empty())).map(|line| comment(line).trim_end().to_owned() + "\n");
    format!("{run_lines}{}{code}", comments.collect::<String>())
}
