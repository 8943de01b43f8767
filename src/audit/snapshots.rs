//! A compile's MIR at the points between its passes. Each snapshot is made when it is first needed, and only once.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, anyhow, bail};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Module, Target};
use tempfile::TempDir;

use super::Settings;
use super::compiler::Compile;
use super::pipeline::{Pipeline, Span};
use crate::input::Source;

pub struct Snapshots<'a> {
    pub compile: &'a Compile,
    pub pipeline: Pipeline,
    pub spans: Vec<Span>,
    /// What the code generator starts from.
    pub ir: PathBuf,
    target: Option<&'static Target>,
    scratch: TempDir,
    /// By the number of passes that have run.
    files: Vec<OnceLock<Result<PathBuf, String>>>,
}

impl<'a> Snapshots<'a> {
    pub fn new(compile: &'a Compile, settings: &Settings) -> anyhow::Result<Self> {
        let scratch =
            tempfile::Builder::new().prefix("spillcheck-audit").tempdir().context("cannot make a temporary folder")?;
        let ir = compile.prepare(scratch.path())?;
        let log = compile.generate(&ir, None, &scratch.path().join("output"))?;
        let pipeline =
            Pipeline::read(&log).context("the compiler lists no machine passes under -debug-pass=Arguments")?;
        let spans = pipeline.selected(settings.passes, compile.version)?;
        let files = (0..=pipeline.passes.len()).map(|_| OnceLock::new()).collect();
        Ok(Snapshots { compile, pipeline, spans, ir, target: settings.target, scratch, files })
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn has(&self, point: usize) -> bool {
        self.file(point).is_ok()
    }

    fn file(&self, point: usize) -> anyhow::Result<&Path> {
        let file = self.files[point].get_or_init(|| self.take(point).map_err(|error| format!("{error:#}")));
        file.as_deref().map_err(|error| anyhow!("{error}"))
    }

    /// A compiler that is asked to stop at a pass which it does not add itself runs to the end without a word, so
    /// the passes that did run are compared with those that should have.
    fn take(&self, point: usize) -> anyhow::Result<PathBuf> {
        let (done, rest) = self.pipeline.passes.split_at(point);
        let mut stops = [
            rest.first().map(|next| format!("-stop-before={next}")),
            done.last().map(|last| format!("-stop-after={last}")),
        ];
        // Passes without a name are not listed, and must not count as part of a stage.
        if self.spans.iter().any(|span| !span.is_between && !span.passes.is_empty() && span.passes.end == point) {
            stops.reverse();
        }
        let file = self.scratch.path().join(format!("{point}.mir"));
        for stop in stops.iter().flatten() {
            let ran = Pipeline::read(&self.compile.generate(&self.ir, Some(stop), &file)?);
            if ran.is_some_and(|ran| {
                ran.passes.starts_with(done) && (rest.is_empty() || ran.passes.get(point) != rest.first())
            }) {
                return Ok(file);
            }
        }
        bail!("the compiler does not stop at {}", stops.into_iter().flatten().collect::<Vec<_>>().join(" or "))
    }

    fn read(&self, point: usize, function: Option<&str>, like: Option<&Module>) -> anyhow::Result<Module> {
        let source = Source::read(self.file(point)?)?;
        Module::parse(&source.text, ParseOptions { target: self.target, function, like, ..Default::default() }).map_err(
            |error| {
                let next = self.pipeline.passes.get(point).map_or("the end".to_owned(), ToString::to_string);
                anyhow!("line {} of the MIR before {next}: {error}", error.line)
            },
        )
    }

    /// The input and the output of some passes.
    pub fn pair(&self, passes: &Range<usize>, function: Option<&str>) -> anyhow::Result<[Module; 2]> {
        // Making the later one first keeps a neighbouring span from waiting for it.
        let after = self.read(passes.end, function, None)?;
        Ok([self.read(passes.start, function, Some(&after))?, after])
    }

    pub fn function_names(&self, only: Option<&str>) -> anyhow::Result<Vec<String>> {
        let module = self.read(self.spans.first().map_or(0, |span| span.passes.start), only, None)?;
        let read = module.functions.into_iter().map(|function| function.name);
        Ok(read.chain(module.unread.into_iter().map(|unread| unread.name)).collect())
    }
}
