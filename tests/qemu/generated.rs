//! Whole generated functions, before and after the built-in passes.
//!
//! The interpreter runs the function as it was generated. QEMU runs that function as llc's fast allocator finishes it,
//! and again as the built-in passes leave it. All three must return the same and leave the same memory.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use spillcheck_alloc_core::{Options, Pass, Pipeline};
use spillcheck_fuzz::{Generator, Settings};
use spillcheck_interp::{DATA, Ending, Input, Machine, Side, Source, Watcher};
use spillcheck_mir::lower::{Bits, Label, Lowered, Lowerer, Program, low_bits};
use spillcheck_mir::target::Arch;
use spillcheck_mir::{Function, Module, Name};

use crate::hardware::{ALLOCATED, Answer, Executable, GLOBALS, Platform, Request};
use crate::words::boundary_words;

const FUNCTIONS: usize = 150;
const INPUTS: usize = 4;
const PASSES: [Pass; 6] = [Pass::Licm, Pass::Cse, Pass::Sink, Pass::Coalesce, Pass::Sched, Pass::Regalloc];

/// The world of `driver.c`: what its callees return.
struct Driver;

impl Watcher for Driver {
    const CHOOSES: bool = true;

    fn choose(&mut self, _op: usize, source: Source) -> Option<u64> {
        match source {
            Source::Memory { address, .. } => panic!("the request has no memory at {address:#x}"),
            Source::Result { call, .. } => Some((u64::from(call) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            Source::Register(_) => None,
        }
    }
}

pub fn check(platform: Platform) {
    let (target, rng) = (platform.target(), &mut SmallRng::seed_from_u64(2));
    let (mut generator, mut pipeline) = (Generator::new(target), Pipeline::new(Options::default()));
    let settings = Settings { opaque: false, ..Settings::default() };
    let generate = |seed: u64| {
        let mut function = generator.from_seed(seed, &settings);
        function.name = format!("f{seed}");
        function
    };
    // MIR does not record how an AArch64 jump table is encoded, and llc cannot always choose again.
    let can_be_compiled = |function: &Function| target.arch != Arch::AArch64 || function.jump_tables.tables.is_empty();
    let before: Vec<_> = (0..).map(generate).filter(can_be_compiled).take(FUNCTIONS).collect();
    let mut after = before.clone();
    after.iter_mut().for_each(|function| _ = pipeline.run(function, &PASSES).unwrap());

    // Generated functions take two pointers, a pointer that may be null, and data.
    let request = |index| {
        let mut arguments: [u64; 8] = rng.random();
        arguments[..3].fill_with(|| DATA + 1024 + 16 * rng.random_range(0..8));
        arguments[2] *= rng.random_range(0..2);
        Request { function: index / INPUTS, arguments, memory: boundary_words(target, GLOBALS[2].1.end, rng) }
    };
    let requests: Vec<_> = (0..FUNCTIONS * INPUTS).map(request).collect();
    let expected: Vec<_> = requests.iter().map(|request| interpret(&before[request.function], request)).collect();
    let returning = expected.iter().flatten().count();
    assert!(returning > requests.len() * 9 / 10, "only {returning} runs return");

    for (start, functions) in [("-start-before=phi-node-elimination", before), (ALLOCATED, after)] {
        let text = Module::new(target, functions.clone()).to_string();
        let answers = Executable::build(platform, &text, ["-O0", start], &functions).run(&requests);
        let runs = requests.iter().zip(&expected).zip(answers);
        let differing = runs
            .filter(|((_, expected), answer)| *expected != answer)
            .map(|((request, _), _)| &functions[request.function]);
        if let Some(smallest) = differing.min_by_key(|function| function.inst_count()) {
            panic!("QEMU disagrees on this function, compiled with {start}:\n{smallest}");
        }
    }
}

/// `None` for a trap.
fn interpret(function: &Function, request: &Request) -> Option<Answer> {
    let (target, mut program, mut machine) = (function.target, Program::default(), Machine::default());
    Lowerer::default().lower(function, &mut program).unwrap();
    let mut session = machine.load(Lowered { function, program: &program });
    let mut addresses: Vec<_> = (DATA..).take(request.memory.len()).collect();
    for (name, range) in GLOBALS {
        let start = session.address_of(Name::new(name)).unwrap_or(addresses[range.start]);
        addresses[range].iter_mut().zip(start..).for_each(|(address, moved)| *address = moved);
    }
    let mask = low_bits(target.pointer_bits);
    let input = Input {
        registers: target
            .conventions
            .arguments
            .iter()
            .copied()
            .zip(request.arguments.map(|value| value & mask))
            .collect(),
        memory: addresses.iter().copied().zip(request.memory.iter().copied()).collect(),
        calls_keep_memory: true,
        ..Input::default()
    };
    match session.watch(Side::Before, &input, &mut Driver).ending {
        Ending::Returned => {}
        Ending::Trapped => return None,
        ending => panic!("this function ends with {ending:?}:\n{function}"),
    }
    let defined = |bits: Option<Bits>| {
        bits.filter(|bits| bits.undefined == 0).unwrap_or_else(|| panic!("{} is undefined", function.name)).value
    };
    let result = Label::Fixed(target[target.conventions.results[0]].shape.lanes[0].cell);
    Some(Answer {
        result: defined(session.exit_values(Side::Before).find(|value| value.0 == result).map(|value| value.1)),
        memory: addresses.iter().map(|&address| defined(session.byte_at(address)) as u8).collect(),
    })
}
