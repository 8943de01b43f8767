//! `spillcheck run`

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use serde::Serialize;
use spillcheck_interp::{Ending, Input, Machine, Side, Trace, TraceLine};
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::{Function, Module};

use crate::options::TargetOptions;
use crate::{Status, input, output};

const EXAMPLES: &str = "\
Examples:
  spillcheck run f.mir --args 3,0x10 --trace
  spillcheck run after.mir --function f --input 'seed=0 $x0=0x10010000 [0x10010000]=2a000000'

Whatever the input leaves open (other registers, memory, the results of calls) is a function of its seed.
Addresses from 0x10000000 to 0x1fffffff are always mapped.

The status is 1 if the run faults or steers by an undefined value, and 3 if it reaches the step limit.";

/// Where the effects start in a trace.
const CODE_WIDTH: usize = 64;
/// A trace is kept in memory, at about 100 bytes a step.
const LONGEST_TRACE: u64 = 10_000_000;

/// Run one function in the interpreter
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A MIR file, or - for standard input
    file: PathBuf,
    /// The function to run [default: the only one, or `main`]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The integer argument registers, in order
    #[arg(long, value_name = "N,N", value_delimiter = ',', allow_hyphen_values = true, value_parser = number)]
    args: Vec<u64>,
    /// A whole input, as a witness prints it
    #[arg(long, value_name = "TEXT", default_value = "")]
    input: String,
    /// Print each instruction with what it wrote
    #[arg(long)]
    trace: bool,
    /// Stop after this many operations
    #[arg(long, value_name = "N", default_value_t = LONGEST_TRACE)]
    steps: u64,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
}

#[derive(Serialize)]
struct Summary<'a> {
    function: &'a str,
    outcome: String,
    /// The result registers, for those whose bits are all defined.
    results: Vec<Option<u64>>,
    history: Vec<String>,
    steps: u64,
    /// It ran an unmodelled instruction, whose results were made up.
    guessed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    trace: Vec<String>,
}

fn number(text: &str) -> Result<u64, &'static str> {
    Input::parse_number(text.trim()).ok_or("expected a decimal or 0x number of at most 64 bits")
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    ensure!(!args.trace || args.steps <= LONGEST_TRACE, "a trace has at most {LONGEST_TRACE} steps");
    let (source, module) = input::load(&args.file, &args.target, args.function.as_deref())?;
    let function = choose(&module, &source.name)?;
    let conventions = &function.target.conventions;
    ensure!(
        args.args.len() <= conventions.arguments.len(),
        "this target has only {} argument registers",
        conventions.arguments.len()
    );
    let mut input = Input::parse(&args.input, function.target)?;
    input.registers.extend(conventions.arguments.iter().copied().zip(args.args));

    let mut program = Program::default();
    let line_of =
        |inst: Option<_>| inst.map_or(function.header.line(), |inst: spillcheck_mir::Inst| function[inst].line);
    Lowerer::default()
        .lower(function, &mut program)
        .map_err(|error| anyhow!("{}:{}: {error}", source.name, line_of(error.inst)))?;
    let (code, mut machine, mut trace) =
        (Lowered { function, program: &program }, Machine::default(), Trace::default());
    machine.step_limit = args.steps;
    let mut session = machine.load(code);
    let run =
        if args.trace { session.watch(Side::Before, &input, &mut trace) } else { session.run(Side::Before, &input) }
            .clone();
    let summary = Summary {
        function: &function.name,
        outcome: session.outcome(Side::Before),
        results: session.results(Side::Before).map(|bits| (bits.undefined == 0).then_some(bits.value)).collect(),
        history: session.history(Side::Before),
        steps: run.steps,
        guessed: run.has_guessed,
        trace: if args.trace {
            trace.lines(code).iter().map(|line| show(function, line)).collect()
        } else {
            Vec::new()
        },
    };
    let status = match run.ending {
        Ending::Returned | Ending::Trapped | Ending::NeverReturns => Status::Clean,
        Ending::StepLimit => Status::Unproved,
        _ => Status::Finding,
    };
    if args.json {
        output::print_json(&summary)?;
        return Ok(status);
    }
    let mut out = BufWriter::new(output::stdout());
    summary.trace.iter().chain(&summary.history).try_for_each(|line| writeln!(out, "{line}"))?;
    if status == Status::Finding {
        writeln!(out, "  at {}:{}", source.name, line_of(program.origins[run.last_op]))?;
    }
    if run.has_guessed {
        writeln!(out, "note: it ran instructions that are not modelled, whose results were made up")?;
    }
    out.flush()?;
    Ok(status)
}

fn choose<'a>(module: &'a Module, file: &str) -> anyhow::Result<&'a Function> {
    match (&module.functions[..], &module.unread[..]) {
        ([only], []) => Ok(only),
        ([], [unread]) => bail!("{file}:{}: {} is not supported", unread.line, unread.construct),
        ([], []) => bail!("{file} has no machine functions"),
        _ => module.function("main").ok_or_else(|| anyhow!("{file} has several functions; name one with `--function`")),
    }
}

fn show(function: &Function, line: &TraceLine) -> String {
    let code = match line.inst {
        Some(inst) => format!("  {}", function.show_inst(inst)),
        None => format!("{}:", function.show_block(line.block)),
    };
    // Memory operands say nothing that the effects do not.
    let code = code.split(" :: ").next().unwrap_or_default();
    if line.effects.is_empty() { code.to_owned() } else { format!("{code:CODE_WIDTH$} ; {}", line.effects) }
}
