//! The prover's soundness: of random corruptions of correct outputs, it proves none on which the interpreter finds a
//! difference.
//!
//! `SPILLCHECK_CORRUPTIONS` sets their number, and `SPILLCHECK_SEED` the seed.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use spillcheck_alloc_core::{Options, Pass, Pipeline};
use spillcheck_fuzz::{Generator, Settings, case_seed, input};
use spillcheck_interp::{Comparison, Machine};
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::{Block, Function, Inst, Opcode, Operand, Reg, RegFlags, Target, Traits};
use spillcheck_verify::prove::{self, Prover};

const CORRUPTIONS_PER_CASE: u64 = 20;
/// How many inputs a corruption that is proved is run on.
const INPUTS: u64 = 12;

/// The passes that prepare *before*, and those that make *after* of it.
const STAGES: [(&[Pass], &[Pass]); 10] = [
    (&[], &[Pass::Licm]),
    (&[], &[Pass::Cse]),
    (&[], &[Pass::Sink]),
    (&[], &[Pass::Sched]),
    (&[], &[Pass::Coalesce]),
    (&[Pass::Coalesce], &[Pass::Sched]),
    (&[Pass::Coalesce], &[Pass::Regalloc]),
    (&[], &[Pass::Regalloc]),
    (&[], &Pass::ALL),
    (&[Pass::Regalloc], &[]),
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The widths of a register's lanes.
fn widths(function: &Function, reg: Reg) -> impl Iterator<Item = u8> {
    let lanes = match reg {
        Reg::Virt(reg) => &function.target[function[reg].class].shape.lanes[..],
        Reg::Phys(reg) => &function.target[reg].shape.lanes,
        Reg::None => &[],
    };
    lanes.iter().map(|lane| lane.bits)
}

/// Another operand that could stand where `old` does, most often one that the function has somewhere.
fn other_operand(function: &Function, old: Operand, random: &mut SmallRng) -> Option<Operand> {
    let all: Vec<Operand> = function.code().flat_map(|inst| function.operands(inst)).copied().collect();
    let mut others =
        std::iter::repeat_with(|| all[random.random_range(..all.len())]).take(64).filter(|&new| new != old);
    Some(match old {
        Operand::Reg(mut operand) => {
            let mut registers = others.filter_map(|new| new.reg().map(|new| new.reg));
            operand.reg =
                registers.find(|&reg| reg != operand.reg && widths(function, reg).eq(widths(function, operand.reg)))?;
            Operand::Reg(operand)
        }
        Operand::Imm(value) => {
            let near = [value.wrapping_add(1), value.wrapping_sub(1), value ^ 1 << random.random_range(0..6)];
            Operand::Imm(*near.choose(random)?)
        }
        _ => others.find(|new| std::mem::discriminant(new) == std::mem::discriminant(&old))?,
    })
}

fn other_opcode(function: &Function, inst: Inst, random: &mut SmallRng) -> Option<Opcode> {
    let old = function.opcode(inst);
    let alike = function.target.opcodes.iter().filter(|(_, new)| {
        new.model.is_some() == old.model.is_some()
            && new.traits - Traits::COMMUTABLE == old.traits - Traits::COMMUTABLE
            && new.signature == old.signature
    });
    alike.map(|(opcode, _)| opcode).collect::<Vec<_>>().choose(random).copied()
}

/// Puts an instruction a few places away, or anywhere in the function.
fn insert_somewhere(function: &mut Function, inst: Inst, (block, at): (Block, usize), random: &mut SmallRng) {
    let block = if random.random() { block } else { function.layout[random.random_range(..function.layout.len())] };
    let phis = function[block].insts.iter().take_while(|&&inst| function[inst].opcode == Opcode::PHI).count();
    let at = (at + random.random_range(..=12usize)).saturating_sub(6).min(function.first_terminator(block)).max(phis);
    function[block].insts.insert(at, inst);
}

/// Makes one small edit. `None` if the one that it drew does not fit.
fn corrupt(function: &mut Function, random: &mut SmallRng) -> Option<()> {
    let places = function.layout.iter().flat_map(|&block| (0..function[block].insts.len()).map(move |at| (block, at)));
    let mut places: Vec<(Block, usize)> = places.collect();
    // Accesses and branches have rules of their own, so they get more than their share.
    if random.random_ratio(1, 3) {
        places.retain(|&(block, at)| {
            function.has(function[block].insts[at], Traits::LOAD | Traits::STORE | Traits::BRANCH)
        });
    }
    let &(block, at) = places.choose(random)?;
    let inst = function[block].insts[at];
    let count = function.operands(inst).len();
    let [first, second] = [0; 2].map(|_| random.random_range(..count.max(1)));
    let is_phi = function[inst].opcode == Opcode::PHI;
    let is_movable = !is_phi && !function.has(inst, Traits::TERMINATOR);
    match random.random_range(0..15) {
        0..=3 => {
            let old = *function.operands(inst).get(first)?;
            let new = other_operand(function, old, random)?;
            function.operands_mut(inst)[first] = new;
            if let (Operand::Block(old), Operand::Block(new), false) = (old, new, is_phi) {
                function[block].successors.iter_mut().find(|successor| successor.block == old)?.block = new;
            }
        }
        4 => {
            let is_use = |at: usize| {
                function
                    .operands(inst)
                    .get(at)
                    .and_then(Operand::reg)
                    .is_some_and(|reg| !reg.is_def() && !reg.is_implicit())
            };
            (first != second && is_use(first) && is_use(second))
                .then(|| function.operands_mut(inst).swap(first, second))?;
        }
        5 => function[inst].opcode = other_opcode(function, inst, random)?,
        6 => _ = function[block].insts.remove(at),
        7 => function.operands_mut(inst).get_mut(first)?.reg_mut()?.flags.toggle(RegFlags::UNDEF),
        8 if is_movable => {
            let copy = function.clone_inst(inst);
            insert_somewhere(function, copy, (block, at), random);
        }
        9..=13 if function.has(inst, Traits::STORE) && is_movable => {
            let later = function[block].insts.get(at + 1..function.first_terminator(block))?;
            let distance = later.iter().position(|&next| function.has(next, Traits::STORE))?;
            function[block].insts[at..=at + 1 + distance].rotate_left(1);
        }
        9..=11 if is_movable => {
            function[block].insts.remove(at);
            insert_somewhere(function, inst, (block, at), random);
        }
        _ => return None,
    }
    Some(())
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    corruptions: u64,
    proved: u64,
    /// Runs of proved corruptions that counted.
    runs: u64,
    /// Corruptions that are not proved and that the first input shows to be wrong.
    wrong: u64,
}

struct Bench {
    generators: Vec<Generator>,
    pipeline: Pipeline,
    prover: Prover,
    machine: Machine,
    lowerer: Lowerer,
    programs: [Program; 2],
}

impl Bench {
    fn new() -> Self {
        let targets =
            ["mips", "mipsel", "aarch64", "powerpc64le", "powerpc64"].map(|name| Target::for_triple(name).unwrap());
        Bench {
            generators: targets.map(Generator::new).into(),
            pipeline: Pipeline::new(Options::default()),
            prover: Prover::new(prove::Options::default()),
            machine: Machine::default(),
            lowerer: Lowerer::default(),
            programs: Default::default(),
        }
    }

    fn correct_pair(&mut self, seed: u64, random: &mut SmallRng) -> [Function; 2] {
        let choice = random.random_range(..self.generators.len());
        let mut before = self.generators[choice].from_seed(seed, &Settings { size: 10..=70, ..Settings::default() });
        let (first, then) = STAGES[random.random_range(..STAGES.len())];
        self.pipeline.options.register_limit = random.random_bool(0.7).then(|| random.random_range(3..10));
        self.pipeline.run(&mut before, first).unwrap();
        let mut after = before.clone();
        self.pipeline.run(&mut after, then).unwrap();
        [before, after]
    }

    fn check_case(&mut self, seed: u64) -> Tally {
        let (mut random, mut tally) = (SmallRng::seed_from_u64(seed), Tally::default());
        let [before, correct] = self.correct_pair(seed, &mut random);
        let [old, new] = &mut self.programs;
        self.lowerer.lower(&before, old).unwrap();
        self.lowerer.lower(&correct, new).unwrap();
        let before = Lowered { function: &before, program: old };
        if let Err(gap) = self.prover.prove(before, Lowered { function: &correct, program: new }) {
            panic!("case {seed}: a correct output is not proved: {gap:?}\n{}\n{correct}", before.function);
        }
        while tally.corruptions < CORRUPTIONS_PER_CASE {
            let mut after = correct.clone();
            let edits = if random.random_ratio(1, 8) { 2 } else { 1 };
            if (0..edits).any(|_| corrupt(&mut after, &mut random).is_none())
                || self.lowerer.lower(&after, new).is_err()
            {
                continue;
            }
            tally.corruptions += 1;
            let after = Lowered { function: &after, program: new };
            let is_proved = self.prover.prove(before, after).is_ok();
            tally.proved += u64::from(is_proved);
            let mut session = self.machine.load_pair(before, after);
            for index in 0..if is_proved { INPUTS } else { 1 } {
                match session.compare(&input(before.function.target, seed, index)) {
                    Comparison::Differs(difference) if is_proved => {
                        let outcomes = session.describe(&difference);
                        panic!("case {seed}: proved, but {outcomes:?}\n{}\n{}", before.function, after.function)
                    }
                    Comparison::Differs(_) => tally.wrong += 1,
                    Comparison::Same => tally.runs += u64::from(is_proved),
                    Comparison::DoesNotCount(_) => {}
                }
            }
        }
        tally
    }
}

#[test]
fn no_corruption_is_proved_on_which_the_two_sides_differ() {
    let (cases, seed) =
        (setting("SPILLCHECK_CORRUPTIONS", 6000).div_ceil(CORRUPTIONS_PER_CASE), setting("SPILLCHECK_SEED", 0));
    let tallies: Vec<Tally> = (0..cases)
        .into_par_iter()
        .map_init(Bench::new, |bench, case| bench.check_case(case_seed(seed, case)))
        .collect();
    let total = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    let [corruptions, proved, runs, wrong] =
        [total(|t| t.corruptions), total(|t| t.proved), total(|t| t.runs), total(|t| t.wrong)];
    println!("{corruptions} corruptions: {wrong} wrong on the first input; {proved} proved, and alike on {runs} runs");
    // The property says little unless many edits are harmful, many are harmless, and the runs of those count.
    assert!(wrong > corruptions / 5 && proved > corruptions / 20 && runs > proved * INPUTS / 2);
}
