//! A compiler's machine passes, cut into the spans that are compared.

use std::fmt;
use std::ops::Range;

use anyhow::{bail, ensure};
use spillcheck_fuzz::llc::{Llc, STAGES};

/// Passes that change no code. The pass manager adds most of them by itself, so the compiler cannot stop at them.
const ANALYSES: [&str; 24] = [
    "domtree",
    "edge-bundles",
    "gc-analysis",
    "lazy-machine-block-freq",
    "livedebugvars",
    "liveintervals",
    "liveregmatrix",
    "livestacks",
    "livevars",
    "loops",
    "machine-block-freq",
    "machine-branch-prob",
    "machine-cycles",
    "machine-loops",
    "machine-opt-remark-emitter",
    "machine-trace-metrics",
    "machinedomtree",
    "machinepostdomtree",
    "machineverifier",
    "regallocscoringpass",
    "slotindexes",
    "spill-code-placement",
    "stack-frame-layout",
    "virtregmap",
];

const ALLOCATORS: [&str; 4] = ["greedy", "regallocbasic", "regallocpbqp", "regallocfast"];
const REWRITER: &str = "virtregrewriter";

/// The passes up to this one merge and place stack objects, so the two sides' objects would not pair up.
const LAST_FRAME_PASS: &str = "localstackalloc";

/// From these on, the frame is laid out.
const PROLOGUE_PASSES: [&str; 2] = ["shrink-wrap", "prologepilog"];

/// One run of a pass. It displays as `-stop-before` and `-stop-after` take it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    pub name: String,
    /// How often the pass has run before.
    pub instance: usize,
}

impl fmt::Display for Pass {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.instance {
            0 => out.write_str(&self.name),
            instance => write!(out, "{},{instance}", self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub name: String,
    /// Indices into the pipeline. It is empty for a stage that the compiler does not run.
    pub passes: Range<usize>,
    /// It lies between two stages, where no proof is expected.
    pub is_between: bool,
}

/// The passes that follow instruction selection, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pipeline {
    pub passes: Vec<Pass>,
}

impl Pipeline {
    /// From what `-debug-pass=Arguments` prints. `None` if that has no code generator.
    pub fn read(log: &str) -> Option<Self> {
        let listings = log.lines().filter_map(|line| line.strip_prefix("Pass Arguments:"));
        let (selection, rest) = listings.filter_map(|listing| listing.split_once(" -finalize-isel")).next()?;
        let names = |text| str::split_whitespace(text).map(|word| word.trim_start_matches('-'));
        let mut seen: Vec<&str> = names(selection).collect();
        let mut passes = Vec::new();
        for name in names(rest).filter(|name| !ANALYSES.contains(name)) {
            passes.push(Pass {
                name: name.to_owned(),
                instance: seen.iter().filter(|&&earlier| earlier == name).count(),
            });
            seen.push(name);
        }
        Some(Pipeline { passes })
    }

    fn find(&self, names: &[&str], within: Range<usize>) -> Option<usize> {
        within.into_iter().find(|&index| names.contains(&&*self.passes[index].name))
    }

    /// The passes whose two sides can be compared.
    fn checkable(&self) -> Range<usize> {
        let end = self.find(&PROLOGUE_PASSES, 0..self.passes.len()).unwrap_or(self.passes.len());
        self.find(&[LAST_FRAME_PASS], 0..end).map_or(0, |index| index + 1)..end
    }

    /// Every stage, and before each one that runs, the passes since the last.
    pub fn spans(&self, version: u32) -> Vec<Span> {
        let mut rest = self.checkable();
        let mut spans = Vec::new();
        for stage in STAGES {
            let passes = self.stage(stage, version, rest.clone()).unwrap_or(rest.start..rest.start);
            if rest.start < passes.start {
                spans.push(Span {
                    name: format!("before-{stage}"),
                    passes: rest.start..passes.start,
                    is_between: true,
                });
            }
            rest.start = passes.end;
            spans.push(Span { name: stage.to_owned(), passes, is_between: false });
        }
        spans
    }

    fn stage(&self, stage: &str, version: u32, within: Range<usize>) -> Option<Range<usize>> {
        if stage == "regalloc" {
            let first = self.find(&ALLOCATORS, within)?;
            return Some(first..self.step_end(first));
        }
        let names = Llc { path: "llc".into(), version }.passes(stage)?;
        let mut found: Option<Range<usize>> = None;
        for (position, name) in names.iter().enumerate() {
            match self.find(&[name], found.as_ref().map_or(within.start, |found| found.end)..within.end) {
                Some(index) => found = Some(found.map_or(index, |found| found.start)..index + 1),
                // Leaving SSA form is not yet coalescing.
                None if stage == "coalesce" && position + 1 == names.len() => return None,
                None => {}
            }
        }
        found
    }

    /// The end of the smallest span that starts here. An allocator's choices show only after the rewriter.
    fn step_end(&self, first: usize) -> usize {
        let is_allocator = ALLOCATORS.contains(&&*self.passes[first].name);
        self.find(&[REWRITER], first..self.passes.len()).filter(|_| is_allocator).unwrap_or(first) + 1
    }

    /// The smallest spans that a span is made of.
    pub fn steps(&self, passes: Range<usize>) -> Vec<Range<usize>> {
        let step = |first: usize| (first < passes.end).then(|| first..self.step_end(first).min(passes.end));
        std::iter::successors(step(passes.start), |previous| step(previous.end)).collect()
    }

    /// The spans for `--passes`: stages by their names, and every run of one of LLVM's passes by its name.
    pub fn selected(&self, wanted: &[String], version: u32) -> anyhow::Result<Vec<Span>> {
        let all = self.spans(version);
        if wanted.is_empty() {
            return Ok(all);
        }
        let mut spans: Vec<Span> = all.into_iter().filter(|span| wanted.contains(&span.name)).collect();
        for name in wanted {
            if spans.iter().any(|span| span.name == *name) {
                continue;
            }
            let runs = (0..self.passes.len()).filter(|&index| self.passes[index].name == *name);
            if runs.clone().next().is_none() {
                bail!(
                    "the compiler runs no pass `{name}`; --passes takes LLVM's machine passes and {}",
                    STAGES.join(", ")
                );
            }
            let runs: Vec<usize> = runs.filter(|index| self.checkable().contains(index)).collect();
            ensure!(
                !runs.is_empty(),
                "`{name}` runs before the stack objects are final or after the frame is laid out, so it cannot be checked"
            );
            spans.extend(runs.into_iter().map(|first| Span {
                name: self.passes[first].to_string(),
                passes: first..self.step_end(first),
                is_between: false,
            }));
        }
        spans.sort_by_key(|span| span.passes.start);
        Ok(spans)
    }

    pub fn unchecked<'a>(&'a self, spans: &'a [Span]) -> impl Iterator<Item = &'a Pass> {
        let is_checked = |index: &usize| spans.iter().any(|span| span.passes.contains(index));
        self.passes.iter().enumerate().filter(move |(index, _)| !is_checked(index)).map(|(_, pass)| pass)
    }

    /// `first` or `first..last`. An allocator with its rewriter goes by the allocator's name.
    pub fn name_of(&self, passes: &Range<usize>) -> String {
        match &self.passes[passes.clone()] {
            [] => String::new(),
            [first, .., last] if self.step_end(passes.start) < passes.end => format!("{first}..{last}"),
            [first, ..] => first.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(passes: &str, version: u32, wanted: &[&str]) -> Vec<String> {
        let log = format!("Pass Arguments:  -domtree\nPass Arguments:  -dead-mi-elimination -finalize-isel {passes}\n");
        let pipeline = Pipeline::read(&log).unwrap();
        let wanted: Vec<String> = wanted.iter().map(|&name| name.into()).collect();
        let spans = pipeline.selected(&wanted, version).unwrap();
        spans.iter().map(|span| format!("{}={}", span.name, pipeline.name_of(&span.passes))).collect()
    }

    const OPTIMIZING: &str = "-stack-coloring -localstackalloc -dead-mi-elimination -machine-loops -early-machinelicm \
        -machine-sink -peephole-opt -dead-mi-elimination -livevars -phi-node-elimination -twoaddressinstruction \
        -simple-register-coalescing -regallocbasic -virtregrewriter -stack-slot-coloring -machine-cp -aarch64-copyelim \
        -postra-machine-sink -prologepilog -machine-cp";

    #[test]
    fn stages_and_the_passes_between_them_are_found() {
        let expected = [
            "before-licm=dead-mi-elimination,1",
            "licm=early-machinelicm",
            "cse=",
            "sink=machine-sink",
            "before-coalesce=peephole-opt..dead-mi-elimination,2",
            "coalesce=phi-node-elimination..simple-register-coalescing",
            "sched=",
            "regalloc=regallocbasic",
            "postra=stack-slot-coloring..postra-machine-sink",
        ];
        assert_eq!(spans(OPTIMIZING, 16, &[]), expected);
    }

    #[test]
    fn without_optimization_only_the_fast_allocator_runs() {
        let passes = "-localstackalloc -phi-node-elimination -twoaddressinstruction -regallocfast -prologepilog";
        let run: Vec<String> = spans(passes, 22, &[]).into_iter().filter(|span| !span.ends_with('=')).collect();
        assert_eq!(run, ["before-regalloc=phi-node-elimination..twoaddressinstruction", "regalloc=regallocfast"]);
    }

    #[test]
    fn passes_are_selected_by_either_name() {
        assert_eq!(spans(OPTIMIZING, 16, &["machine-cp", "sink"]), ["sink=machine-sink", "machine-cp=machine-cp"]);
    }
}
