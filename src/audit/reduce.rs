//! Reduces a finding: as MIR if the pass goes wrong again when llc restarts from the snapshot, and otherwise as IR.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use spillcheck_fuzz::finding::{BEFORE, Finding};
use spillcheck_fuzz::llc::Llc;
use spillcheck_fuzz::process::{self, quote};
use spillcheck_fuzz::reduce::reduce_finding;
use spillcheck_fuzz::{SubjectSpec, Tool};

use super::compiler::{self, Compile};
use super::finding::Case;
use crate::output;

const REDUCED_IR: &str = "reduced.ll";

/// llvm-reduce is stopped after this long, and its best result so far is kept.
const IR_TIME: Duration = Duration::from_secs(120);

impl Case<'_> {
    /// Returns a sentence on what was done.
    pub(super) fn reduce(&self, dir: &Path, finding: &Finding, function: &str) -> anyhow::Result<String> {
        let compile = self.snapshots.compile;
        let (llc, flags) = llc_for(compile)?;
        let passes: Vec<String> =
            self.snapshots.pipeline.passes[self.passes.clone()].iter().map(|pass| pass.name.clone()).collect();
        // To the subject, `greedy` includes the rewriter.
        let listed = if passes[0] == "greedy" { passes[..1].to_vec() } else { passes };
        let tool = Tool::Llc { path: llc.clone(), flags: flags.clone(), baseline: None };
        let subject =
            SubjectSpec { tool, passes: listed, inject: None, timeout_seconds: compile.timeout.as_secs_f64() };
        let no_files: &[(&str, &str)] = &[];
        Finding { subject: Some(subject), ..finding.clone() }.save(dir, no_files)?;
        if let Ok(Some(shrinkage)) = reduce_finding(dir, self.settings.target, None, self.settings.stop) {
            let file = dir.join(BEFORE);
            return Ok(format!("reduced from {} to {} instructions: {}", shrinkage.from, shrinkage.to, file.display()));
        }
        finding.save(dir, no_files)?;
        let reduced =
            self.reduce_ir(dir, &llc, &flags, function).context("the pass does not go wrong again from MIR")?;
        Ok(format!("the pass does not go wrong again from MIR, so the IR was reduced: {}", reduced.display()))
    }

    fn reduce_ir(&self, dir: &Path, llc: &Path, flags: &[String], function: &str) -> anyhow::Result<PathBuf> {
        let Self { snapshots, settings, .. } = self;
        let (timeout, scratch) = (snapshots.compile.timeout, tempfile::tempdir_in(snapshots.scratch())?);
        let [extracted, best, test] = ["function.ll", "best.ll", "test.sh"].map(|name| scratch.path().join(name));
        let mut extract = Command::new(sibling(llc, "llvm-extract")?);
        extract.arg(format!("--func={function}")).args(["-S", "-o"]).arg(&extracted).arg(&snapshots.ir);
        compiler::run(&mut extract, timeout)?;

        let span =
            snapshots.spans.iter().find(|span| span.passes.contains(&self.passes.start)).context("no such span")?;
        let is_single = snapshots.pipeline.steps(self.passes.clone()).len() == 1;
        let pass = if is_single { &snapshots.pipeline.passes[self.passes.start].name } else { &span.name };
        let llc = llc.to_string_lossy();
        let options =
            ["--llc", &llc, "--passes", pass].into_iter().chain(settings.target_options.iter().map(String::as_str));
        let (options, flags) = (quote(options), quote(flags.iter().map(String::as_str)));
        let [program, out] =
            [std::env::current_exe()?, scratch.path().join("findings")].map(|path| quote([&*path.to_string_lossy()]));
        let script = format!(
            "#!/bin/sh\n{program} audit \"$1\" {options} --jobs 1 --no-reduce --out {out} -- {flags}\ntest $? = 1\n"
        );
        fs::write(&test, script)?;
        let is_refuted = |file: &Path| {
            process::run(Command::new("/bin/sh").arg(&test).arg(file), b"", timeout).map(|run| run.succeeded())
        };
        ensure!(is_refuted(&extracted)?, "nor with llc on the function's IR alone");

        let mut reduce = Command::new(sibling(Path::new(&*llc), "llvm-reduce")?);
        reduce.arg("--test=/bin/sh").arg("--test-arg").arg(&test).arg("-o").arg(&best).arg(&extracted);
        // What a run that is stopped leaves behind goes with the folder.
        process::run(reduce.env("TMPDIR", scratch.path()), b"", IR_TIME)?;
        let result = if best.is_file() && is_refuted(&best)? { best } else { extracted };
        let path = dir.join(REDUCED_IR);
        let command = format!("spillcheck audit %s {options} -- {flags}").replace(char::is_control, " ");
        output::write_file(&path, &format!("; RUN: {command}\n{}", fs::read_to_string(result)?))?;
        Ok(path)
    }
}

/// An llc and the flags with which it generates code as the compile does, as nearly as can be told.
fn llc_for(compile: &Compile) -> anyhow::Result<(PathBuf, Vec<String>)> {
    let options = match &compile.tool {
        compiler::Tool::Llc { flags } => return Ok((compile.program.clone(), flags.clone())),
        compiler::Tool::Clang { options, .. } => options,
    };
    let llc = Llc::find(Some(&sibling(&compile.program, "llc")?))?;
    let level = options.iter().rev().find_map(|option| option.strip_prefix("-O")).unwrap_or("0");
    let level = match level {
        "0" | "1" | "3" => level,
        "g" => "1",
        "fast" | "4" => "3",
        _ => "2",
    };
    let translated = options.windows(2).filter_map(|pair| match &*pair[0] {
        "-mrelocation-model" => Some(format!("-relocation-model={}", pair[1])),
        "-target-abi" => Some(format!("-target-abi={}", pair[1])),
        "-mllvm" => Some(pair[1].clone()),
        _ => None,
    });
    Ok((llc.path, [format!("-O{level}")].into_iter().chain(translated).collect()))
}

/// Another tool of the same LLVM, which is in the folder that the program really is in.
fn sibling(program: &Path, name: &str) -> anyhow::Result<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&search_path).map(|folder| folder.join(program));
    let program =
        if program.components().count() > 1 { Some(program.to_owned()) } else { places.find(|place| place.is_file()) };
    let found = program.and_then(|program| fs::canonicalize(program).ok()).map(|program| program.with_file_name(name));
    found.filter(|tool| tool.is_file()).with_context(|| format!("there is no {name} beside the compiler"))
}
