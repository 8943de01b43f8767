//! Where `licm`, `cse`, `sink` and `sched` put the instructions of small functions, and what the pressure model says.

mod cse;
mod licm;
mod pressure;
mod sched;
mod sink;

use std::ops::Range;

use spillcheck_alloc_core::{Options, Pass, Pipeline};
use spillcheck_mir::check::Checker;
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, Module, Target};

/// A well-formed function with this body, which need not be indented.
fn parse(target: &str, body: &str) -> Function {
    let body: String = body.lines().map(|line| format!("  {}\n", line.trim())).collect();
    let text = format!("---\nname: f\ntracksRegLiveness: true\nbody: |\n{body}...\n");
    let options = ParseOptions { target: Some(Target::named(target).unwrap()), ..Default::default() };
    let function =
        Module::parse(&text, options).unwrap_or_else(|error| panic!("{error:?}\n{text}")).functions.remove(0);
    check(&function);
    function
}

fn check(function: &Function) {
    if let Err(violation) = Checker::default().check(function) {
        panic!("{}\n{function}", violation.describe(function));
    }
}

fn run(pass: Pass, target: &str, body: &str) -> Function {
    run_with(Options::default(), pass, target, body)
}

fn run_with(options: Options, pass: Pass, target: &str, body: &str) -> Function {
    let mut function = parse(target, body);
    Pipeline::new(options).run(&mut function, &[pass]).unwrap();
    check(&function);
    function
}

/// The numbers of the blocks of all instructions that have this text.
fn blocks_of(function: &Function, text: &str) -> Vec<u32> {
    let number = |block| function.show_block(block).to_string()["%bb.".len()..].parse().unwrap();
    let code = function.layout.iter().flat_map(|&block| function[block].insts.iter().map(move |&inst| (block, inst)));
    code.filter(|it| function.show_inst(it.1).to_string().contains(text)).map(|it| number(it.0)).collect()
}

/// The place in the code of the first instruction that has this text.
fn place_of(function: &Function, text: &str) -> usize {
    function.code().position(|inst| function.show_inst(inst).to_string().contains(text)).unwrap()
}

/// One copy of a line for each number, which takes the place of `N`.
fn repeated(numbers: Range<usize>, line: &str) -> String {
    numbers.map(|number| line.replace("%N", &format!("%{number}")) + "\n").collect()
}

/// MIPS code that loads some values through `%0`, and code that stores them again.
fn ballast(count: usize) -> (String, String) {
    let numbers = 100..100 + count;
    let loads = repeated(numbers.clone(), "%N:gpr32 = LW %0, 0 :: (volatile load (s32))");
    (loads, repeated(numbers, "SW %N, %0, 0 :: (volatile store (s32))"))
}

const MIPS_CALL: &str = "JAL &g, csr_o32, implicit-def dead $ra, implicit-def $sp";
