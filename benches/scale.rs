//! How time and memory grow: every command and every entry point of the libraries, on inputs of extreme shapes, at one
//! size and at ten times that size. An argument keeps only the shapes whose name contains it.

mod shared;

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use spillcheck_alloc_core::{Pass, Pipeline};
use spillcheck_interp::{DATA, Input, Machine, Side};
use spillcheck_mir::check::Checker;
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::{Module, text::ParseOptions};
use spillcheck_verify::{Verdict, Verifier};

use shared::timed;

/// More values than MIPS has registers are live throughout.
const LIVE: usize = 32;

type Shape = fn(&mut Code, usize);

const SHAPES: [(&str, usize, Shape); 5] = [
    ("tiny", 1, |code, size| code.function(|code| code.straight(size))),
    ("one block", 10_000, |code, size| code.function(|code| code.straight(size))),
    ("many blocks", 1000, |code, size| code.function(|code| (0..size).for_each(|_| code.triangle()))),
    ("deep loops", 100, |code, size| code.function(|code| code.nest(size))),
    ("many functions", 500, |code, size| (0..size).for_each(|_| code.function(|code| code.nest(1)))),
];

/// Writes MIPS functions in SSA form.
struct Code {
    text: String,
    rng: SmallRng,
    live: Vec<usize>,
    registers: usize,
    block: usize,
    functions: usize,
}

impl Code {
    fn line(&mut self, line: &str) {
        let _ = writeln!(self.text, "    {line}");
    }

    fn define(&mut self, value: &str) -> usize {
        self.registers += 1;
        self.line(&format!("%{}:gpr32 = {value}", self.registers));
        self.registers
    }

    fn next_block(&mut self) {
        self.block += 1;
        let _ = writeln!(self.text, "  bb.{}:", self.block);
    }

    fn function(&mut self, body: impl FnOnce(&mut Self)) {
        (self.registers, self.block, self.functions) = (0, 0, self.functions + 1);
        let _ = writeln!(self.text, "---\nname: f{}\ntracksRegLiveness: true\nbody: |\n  bb.0:", self.functions);
        self.line("liveins: $a0");
        self.line("%0:gpr32 = COPY $a0");
        self.live = (0..LIVE).map(|at| self.define(&format!("LW %0, {} :: (load (s32))", 4 * at))).collect();
        body(self);
        for at in 0..LIVE {
            self.line(&format!("SW %{}, %0, {} :: (store (s32))", self.live[at], 4 * at));
        }
        self.line("RetRA");
        self.text += "...\n";
    }

    /// Replaces one live value by a new one, and returns its place.
    fn step(&mut self) -> usize {
        let [at, other, offset] = [LIVE, LIVE, 1000].map(|limit| self.rng.random_range(0..limit));
        let operand = match self.rng.random_range(0..8) {
            0 => self.define(&format!("LW %0, {} :: (load (s32))", 4 * offset)),
            1 => self.define(&format!("LUi {offset}")),
            2 => {
                self.line(&format!("SW %{}, %0, {} :: (store (s32))", self.live[at], 4 * offset));
                self.live[other]
            }
            _ => self.live[other],
        };
        self.live[at] = self.define(&format!("{} %{}, %{operand}", ["ADDu", "XOR", "SUBu"][offset % 3], self.live[at]));
        at
    }

    fn straight(&mut self, steps: usize) {
        (0..steps).for_each(|_| _ = self.step());
    }

    fn triangle(&mut self) {
        self.straight(3);
        let (top, old) = (self.block, self.live.clone());
        self.line(&format!("BLTZ %{}, %bb.{}, implicit-def dead $at", old[top % LIVE], top + 2));
        self.next_block();
        let at = self.step();
        self.next_block();
        self.live[at] = self.define(&format!("PHI %{}, %bb.{top}, %{}, %bb.{}", old[at], self.live[at], top + 1));
    }

    /// Loops that each carry a value round, and repeat only while that is zero.
    fn nest(&mut self, depth: usize) {
        let mut open = Vec::new();
        for level in 0..depth {
            self.next_block();
            self.registers += 1;
            let (carried, latch) = (self.registers, self.block + 2 * (depth - level) - 1);
            let phi = format!("PHI %{}, %bb.{}, %{carried}, %bb.{latch}", self.live[level % LIVE], self.block - 1);
            self.live[level % LIVE] = self.define(&phi);
            self.straight(4);
            open.push((self.block, carried, level % LIVE));
        }
        while let Some((header, carried, at)) = open.pop() {
            self.next_block();
            self.straight(4);
            self.line(&format!("%{carried}:gpr32 = ADDiu %{}, 1", self.live[at]));
            self.line(&format!("BEQ %{carried}, $zero, %bb.{header}, implicit-def dead $at"));
        }
        self.next_block();
    }
}

/// A name, CPU seconds, and for a command its peak memory in MiB.
type Row = (String, f64, Option<i64>);

fn library(text: &str, rows: &mut Vec<Row>) -> Result<()> {
    let mut note = |name: &str, seconds| rows.push((name.to_owned(), seconds, None));
    let (module, seconds) = timed(|| Module::parse(text, ParseOptions::default()));
    note("Module::parse", seconds);
    let mut module = module?;
    note("Module::to_string", timed(|| module.to_string()).1);
    let mut checker = Checker::default();
    let (is_well_formed, seconds) = timed(|| module.functions.iter().all(|function| checker.check(function).is_ok()));
    ensure!(is_well_formed, "the input is not well formed");
    note("Checker::check", seconds);

    let (mut lowerer, mut program, mut machine) = (Lowerer::default(), Program::default(), Machine::default());
    machine.step_limit = u64::MAX;
    let input = Input { registers: vec![(module.target.conventions.arguments[0], DATA)], ..Input::default() };
    let (lowered, seconds) = timed(|| {
        module.functions.iter().try_for_each(|function| {
            lowerer
                .lower(function, &mut program)
                .map(|()| _ = machine.load(Lowered { function, program: &program }).run(Side::Before, &input))
        })
    });
    lowered?;
    note("lower and run", seconds);

    let (mut pipeline, mut verifier) = (Pipeline::new(Default::default()), Verifier::new(Default::default()));
    for pass in Pass::ALL {
        let before = module.functions.clone();
        let (result, seconds) =
            timed(|| module.functions.iter_mut().try_for_each(|function| pipeline.run(function, &[pass]).map(drop)));
        result?;
        note(&format!("pass {pass}"), seconds);
        let (is_proved, seconds) = timed(|| {
            before
                .iter()
                .zip(&module.functions)
                .all(|(old, new)| matches!(verifier.verify(old, new), Verdict::Proved(_)))
        });
        note(&format!("verify {pass}{}", if is_proved { "" } else { " (not proved)" }), seconds);
    }
    Ok(())
}

fn command(folder: &Path, line: &str) -> Result<Row> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spillcheck"));
    let child = command
        .args(shlex::split(line).context("bad command")?)
        .current_dir(folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let mut status = 0;
    // SAFETY: all zeros are a valid `rusage`, and the call only writes to that and to `status`.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    let seconds =
        [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6).sum();
    let name = line.split(' ').next().unwrap_or_default();
    let note = if status == 0 { String::new() } else { format!(" (status {})", libc::WEXITSTATUS(status)) };
    Ok((format!("spillcheck {name}{note}"), seconds, Some(usage.ru_maxrss / 1024)))
}

fn measure(shape: Shape, size: usize) -> Result<(usize, String, Vec<Row>)> {
    let text = "# RUN: llc -mtriple=mips-linux-gnu\n".to_owned();
    let mut code = Code {
        text,
        rng: SmallRng::seed_from_u64(size as u64),
        live: Vec::new(),
        registers: 0,
        block: 0,
        functions: 0,
    };
    shape(&mut code, size);
    let (folder, count) = (tempfile::tempdir()?, code.text.lines().filter(|line| line.starts_with("    ")).count());
    std::fs::write(folder.path().join("in.mir"), &code.text)?;
    let lines = [
        "opt in.mir --passes licm,cse,sink,coalesce,sched,regalloc -o out.mir",
        "verify in.mir out.mir",
        "run out.mir --function f1 --args 0x10000000",
        "pressure in.mir",
        &format!(
            "gen --target mips --count {} --size {1}..{1} -o gen.mir",
            code.functions,
            (count / code.functions).min(spillcheck_fuzz::LARGEST_SIZE)
        ),
    ];
    let rows = lines.iter().map(|line| command(folder.path(), line)).collect::<Result<_>>()?;
    Ok((count, code.text, rows))
}

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let mut results = Vec::new();
    for (name, size, shape) in SHAPES.into_iter().filter(|shape| shape.0.contains(&filter)) {
        results.push((name, [measure(shape, size)?, measure(shape, 10 * size)?]));
    }
    // A child's peak memory starts from ours, so the commands all ran before this process grew.
    for (name, mut sizes) in results {
        sizes.iter_mut().try_for_each(|(_, text, rows)| library(text, rows))?;
        let [(small_count, _, small), (large_count, _, large)] = sizes;
        println!("\n{name}: {small_count} and {large_count} instructions");
        for ((_, less, less_memory), (name, more, more_memory)) in small.into_iter().zip(large) {
            let memory =
                less_memory.zip(more_memory).map_or(String::new(), |(less, more)| format!("{less:6} MiB {more:6} MiB"));
            println!("  {name:32}{:9.1} ms {:9.1} ms {:6.1}x {memory}", 1e3 * less, 1e3 * more, more / less);
        }
    }
    Ok(())
}
