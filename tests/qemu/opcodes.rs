//! Every modelled opcode, on boundary and random operands.
//!
//! Most opcodes get a [`Case`] that is built from their table row. Those that need a context, such as a symbol or a
//! jump table, have a function in the target's `.mir` file here. Either way the two final buffers must agree on every
//! bit that the interpreter defines, and it must define every bit unless the case knows a reason.

use std::collections::BTreeSet;
use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use spillcheck_interp::{DATA, Ending, Input, Machine, Session, Side};
use spillcheck_mir::lower::{EventKind, Lowered, Lowerer, Program};
use spillcheck_mir::semantics::{Caveats, Role};
use spillcheck_mir::target::{Arch, OpcodeData};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, Module, Target};

use crate::case::Case;
use crate::hardware::{ALLOCATED, Answer, Executable, MIPS, Platform, Request};
use crate::words::boundary_words;

const INPUTS: usize = 24;

pub fn check(platform: Platform) {
    let (target, rng) = (platform.target(), &mut SmallRng::seed_from_u64(1));
    let in_context = match target.arch {
        Arch::Mips => include_str!("mips.mir"),
        Arch::AArch64 => include_str!("aarch64.mir"),
        Arch::Ppc64 => include_str!("ppc64.mir"),
    };
    let mut agreed = check_in_context(platform, in_context, rng);

    let modelled: Vec<_> = target.opcodes.values().filter(|opcode| opcode.model.is_some()).collect();
    let can_stand_alone = |opcode: &&OpcodeData| {
        opcode.model.is_some_and(|model| match model.role {
            Role::Address | Role::IndirectJump | Role::Marker => false,
            _ => !(model.caveats.contains(Caveats::SPECIAL) && agreed.contains(opcode.name)),
        })
    };
    let is_extension =
        |opcode: &&OpcodeData| opcode.model.is_some_and(|model| model.caveats.contains(Caveats::EXTENSION));
    let (apart, usual): (Vec<_>, Vec<_>) = (modelled.iter().copied().filter(can_stand_alone))
        .partition(|opcode| is_extension(opcode) && platform.with_wide_floats().is_some());
    agreed.extend(check_cases(platform, target, &usual, rng));
    if let Some(platform) = platform.with_wide_floats() {
        agreed.extend(check_cases(platform, target, &apart, rng));
    }

    let missed: Vec<_> = modelled.iter().map(|opcode| opcode.name).filter(|name| !agreed.contains(name)).collect();
    assert!(missed.is_empty(), "these opcodes were never exercised: {missed:?}");
}

/// The comparison has teeth: a row with a wrong sign or a missing mask fails it.
#[test]
fn wrong_meanings_are_caught() {
    for (name, meaning) in [("SLTu", "binary slt 32"), ("SLLV", "binary shl 32")] {
        let target =
            Target::from_toml(&format!("extends = 'mips'\nopcode = [{{ name = '{name}', meaning = '{meaning}' }}]"))
                .unwrap();
        let opcode = &target[target.opcode(name).unwrap()];
        let outcome =
            std::panic::catch_unwind(|| check_cases(MIPS, target, &[opcode], &mut SmallRng::seed_from_u64(1)));
        let message = outcome.expect_err(name).downcast::<String>().unwrap();
        assert!(message.contains("under QEMU and"), "{message}");
    }
}

/// Returns the opcodes that it exercised.
fn check_in_context(platform: Platform, text: &str, rng: &mut SmallRng) -> BTreeSet<&'static str> {
    let target = platform.target();
    let functions = parse(text, target);
    let mut exercised = BTreeSet::new();
    for function in &functions {
        for name in function.name.split("__") {
            let found = function.code().map(|inst| function.opcode(inst).name).find(|&opcode| opcode == name);
            exercised.insert(found.unwrap_or_else(|| panic!("{} has no {name}", function.name)));
        }
    }
    // Only an optimizing llc chooses an encoding for AArch64's jump tables.
    let stage = [if target.arch == Arch::AArch64 { "-O1" } else { "-O0" }, ALLOCATED];
    let requests = requests(functions.len(), rng, |_, rng| boundary_words(target, 64, rng));
    compare(&Executable::build(platform, text, stage, &functions), &functions, &requests, |_, _| false);
    exercised
}

/// Returns the opcodes that it exercised.
fn check_cases(
    platform: Platform,
    target: &'static Target,
    opcodes: &[&'static OpcodeData],
    rng: &mut SmallRng,
) -> Vec<&'static str> {
    let cases: Vec<_> = opcodes.iter().map(|opcode| Case::new(target, opcode, rng)).collect();
    let mut text = String::new();
    for Case { opcode, body, .. } in &cases {
        write!(text, "---\nname: try_{}\nbody: |\n{body}...\n", opcode.name).unwrap();
    }
    let functions = parse(&text, target);
    assert_eq!(functions.len(), cases.len());
    let requests = requests(cases.len(), rng, |index, rng| cases[index].input(rng));
    let may_be_undefined = |request: &Request, byte| cases[request.function].may_be_undefined(&request.memory, byte);
    compare(
        &Executable::build(platform, &text, ["-O0", ALLOCATED], &functions),
        &functions,
        &requests,
        may_be_undefined,
    );
    cases.iter().map(|case| case.opcode.name).collect()
}

fn parse(text: &str, target: &'static Target) -> Vec<Function> {
    let module = Module::parse(text, ParseOptions { target: Some(target), ..Default::default() });
    module
        .unwrap_or_else(|error| panic!("{error} in `{}`", text.lines().nth(error.line as usize - 1).unwrap()))
        .functions
}

fn requests(functions: usize, rng: &mut SmallRng, memory: impl Fn(usize, &mut SmallRng) -> Vec<u8>) -> Vec<Request> {
    let request = |index| {
        let arguments = [DATA, rng.random_range(0..2), 0, 0, 0, 0, 0, 0];
        Request { function: index / INPUTS, arguments, memory: memory(index / INPUTS, rng) }
    };
    (0..functions * INPUTS).map(request).collect()
}

fn compare(
    executable: &Executable,
    functions: &[Function],
    requests: &[Request],
    may_be_undefined: impl Fn(&Request, usize) -> bool,
) {
    let answers = executable.run(requests);
    let (mut lowerer, mut program, mut machine) = (Lowerer::default(), Program::default(), Machine::default());
    let mut failures = Vec::new();
    for (function, (requests, answers)) in functions.iter().zip(requests.chunks(INPUTS).zip(answers.chunks(INPUTS))) {
        lowerer.lower(function, &mut program).unwrap();
        assert!(
            program.events.values().all(|event| event.kind == EventKind::Exit),
            "{} has an opaque instruction",
            function.name
        );
        assert!(answers.iter().any(Option::is_some), "{} never returns", function.name);
        let mut session = machine.load(Lowered { function, program: &program });
        let mut runs = requests.iter().zip(answers);
        let failure =
            runs.find_map(|(request, answer)| difference(&mut session, request, answer.as_ref(), &may_be_undefined));
        failures.extend(failure.map(|failure| format!("{}: {failure}", function.name)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn difference(
    session: &mut Session,
    request: &Request,
    answer: Option<&Answer>,
    may_be_undefined: impl Fn(&Request, usize) -> bool,
) -> Option<String> {
    let target = session.code(Side::Before).function.target;
    let mut input = Input { memory: (DATA..).zip(request.memory.iter().copied()).collect(), ..Input::default() };
    input.registers.push((target.conventions.arguments[0], DATA));
    input.registers.extend(target.register("fcc0").map(|flag| (flag, request.arguments[1])));
    let memory = match (session.run(Side::Before, &input).ending, answer) {
        (Ending::Returned, Some(answer)) => &answer.memory,
        (Ending::Trapped, None) => return None,
        (ending, answer) => return Some(format!("{ending:?}, but under QEMU a signal is {}", answer.is_none())),
    };
    memory.iter().enumerate().find_map(|(at, &theirs)| {
        let ours = session.byte_at(DATA + at as u64).expect("the buffer is mapped");
        let agrees = u64::from(theirs) & !ours.undefined == ours.value;
        let is_excused = ours.undefined == 0 || may_be_undefined(request, at);
        (!agrees || !is_excused).then(|| format!("byte {at} is {theirs:#x} under QEMU and {ours:x?} here"))
    })
}
