//! Chooses the values of an input as a run asks for them: a pointer where one was needed before, and otherwise the
//! kind of number that the current style prefers.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_interp::{CallResult, DATA, Input, Source, Step, Watcher};
use spillcheck_mir::ir::Extension;
use spillcheck_mir::lower::{Bits, Constant, EdgeId, Lowered, low_bits, sign_extend};
use spillcheck_mir::target::CellSet;
use spillcheck_mir::{Cell, Operand, PhysReg, Symbol, SymbolOperand, Target};

use super::provenance::Provenance;

/// The distance between two pointers that are meant not to alias.
const SPACING: u64 = 0x1_0000;

/// An input as a list of whole values.
#[derive(Clone, Debug)]
pub(super) struct Choices {
    pub seed: u64,
    pub calls_keep_memory: bool,
    pub values: Vec<(Source, u64)>,
}

impl Choices {
    pub fn input(&self, target: &Target) -> Input {
        let mut input = Input { seed: self.seed, calls_keep_memory: self.calls_keep_memory, ..Input::default() };
        for &(source, value) in &self.values {
            match source {
                Source::Register(register) => input.registers.push((register, value)),
                Source::Result { call, register } => input.results.push(CallResult { call, register, value }),
                Source::Memory { address, bytes } => input.memory.extend((0..bytes).map(|at| {
                    let shift = 8 * if target.is_big_endian { bytes - 1 - at } else { at };
                    (address.wrapping_add(at.into()), (value >> shift) as u8)
                })),
            }
        }
        input.registers.sort_unstable();
        input.memory.sort_by_key(|byte| byte.0);
        input
    }
}

/// What asks for a value: an operation, or the function's entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Asker {
    Op(usize),
    Entry(Source),
}

pub(super) struct Chooser<'a> {
    code: Lowered<'a>,
    pub provenance: Provenance,
    /// Who has needed a pointer, and who has needed a small number, in earlier runs.
    pub pointers: FxHashSet<Asker>,
    pub indices: FxHashSet<Asker>,
    wanted: FxHashMap<Source, u64>,
    registers: Vec<PhysReg>,
    /// The arguments that are stated to be extended, and from how many bits.
    extended: Vec<(PhysReg, (Extension, u32))>,
    constants: Vec<u64>,
    /// Out of 16: how many numbers are wild, and how many pointers alias or are null.
    wildness: u32,
    aliasing: u32,
    pointer_count: u64,
    rng: SmallRng,
}

impl<'a> Chooser<'a> {
    pub fn new(code: Lowered<'a>, read: &CellSet) -> Self {
        let (function, target) = (code.function, code.function.target);
        let registers =
            read.without(&target.conventions.survive_calls).iter().map(|cell| target.cell_register(cell)).collect();
        // Which register an argument is in is plain only while each so far has taken one.
        let arguments = (0..).map_while(|index| function.argument(index));
        let plain = arguments
            .take_while(|argument| argument.is_pointer || (1..=target.pointer_bits.into()).contains(&argument.bits));
        let extended = target.conventions.arguments.iter().zip(plain);
        let constants = code
            .program
            .constants
            .iter()
            .filter_map(|constant| if let Constant::Int(value) = *constant { Some(value) } else { None });
        Chooser {
            code,
            provenance: Provenance::default(),
            pointers: FxHashSet::default(),
            indices: FxHashSet::default(),
            wanted: FxHashMap::default(),
            registers,
            extended: extended
                .filter_map(|(&register, argument)| Some((register, (argument.extension?, argument.bits))))
                .collect(),
            constants: constants.collect(),
            wildness: 0,
            aliasing: 0,
            pointer_count: 0,
            rng: SmallRng::seed_from_u64(1),
        }
    }

    pub fn target(&self) -> &'static Target {
        self.code.function.target
    }

    pub fn change_style(&mut self, rng: &mut SmallRng) {
        self.wildness = [1, 4, 8, 15][rng.random_range(0..4)];
        self.aliasing = [0, 0, 2, 8][rng.random_range(0..4)];
        self.pointer_count = 0;
    }

    /// Prepares a run that keeps these choices, and returns the part of its input that must be known at the start.
    pub fn start(&mut self, choices: &Choices) -> Input {
        self.wanted.clear();
        self.wanted.extend(choices.values.iter().copied());
        let mut input = Input { seed: choices.seed, calls_keep_memory: choices.calls_keep_memory, ..Input::default() };
        for at in 0..self.registers.len() {
            let (register, source) = (self.registers[at], Source::Register(self.registers[at]));
            let extension = self.extended.iter().find(|known| known.0 == register).map(|known| known.1);
            let value = self.value(Asker::Entry(source), source, extension);
            input.registers.push((register, value));
        }
        let target = self.target();
        let cells = input
            .registers
            .iter()
            .map(|&(register, value)| (target[register].shape.lanes[0].cell, (Source::Register(register), value)));
        self.provenance.start(self.code.program, cells);
        input
    }

    pub fn bits(&self, source: Source) -> u8 {
        match source {
            Source::Memory { bytes, .. } => 8 * bytes,
            Source::Register(register) | Source::Result { register, .. } => self.target()[register].shape.lanes[0].bits,
        }
    }

    fn value(&mut self, asker: Asker, source: Source, extension: Option<(Extension, u32)>) -> u64 {
        let value = match self.wanted.get(&source) {
            Some(&value) => value,
            None if self.pointers.contains(&asker) && self.rng.random_ratio(self.aliasing, 64) => 0,
            None if self.pointers.contains(&asker) => self.pointer(),
            None if self.indices.contains(&asker) => self.rng.random_range(0..8),
            None => self.number(),
        };
        let value = match extension {
            Some((Extension::Sign, bits @ 1..64)) => sign_extend(value, bits as u8) as u64,
            Some((Extension::Zero, bits @ 1..64)) => value & low_bits(bits as u8),
            _ => value,
        };
        value & low_bits(self.bits(source))
    }

    pub fn pointer(&mut self) -> u64 {
        if self.pointer_count > 0 && self.rng.random_ratio(self.aliasing, 16) {
            let offset = if self.rng.random() { 0 } else { 4 * self.rng.random_range(0..6) };
            return DATA + SPACING * self.rng.random_range(1..=self.pointer_count) + offset;
        }
        self.pointer_count = self.pointer_count % 2048 + 1;
        DATA + SPACING * self.pointer_count
    }

    pub fn number(&mut self) -> u64 {
        if !self.rng.random_ratio(self.wildness, 16) {
            return self.rng.random_range(0..=4);
        }
        let nearby = self.rng.random_range(-1..=1_i64) as u64;
        match self.rng.random_range(0..8) {
            0 => self.constants.choose(&mut self.rng).map_or(0, |constant| constant.wrapping_add(nearby)),
            1 => [0, 1 << 7, 1 << 15, 1 << 31, 1 << 32, 1_u64 << 63][self.rng.random_range(0..6)].wrapping_add(nearby),
            2 => self.rng.random::<u64>() >> self.rng.random_range(0..64),
            3 => self.rng.random_range(0..256),
            _ => self.rng.random(),
        }
    }

    fn result_extension(&self, op: usize) -> Option<(Extension, u32)> {
        match self.code.function.operands(self.code.program.origins[op]?).first()? {
            Operand::Symbol(SymbolOperand { symbol: Symbol::Global(callee), .. }) => {
                self.code.function.result_extension(*callee)
            }
            _ => None,
        }
    }
}

impl Watcher for Chooser<'_> {
    const CHOOSES: bool = true;

    fn step(&mut self, step: Step) {
        self.provenance.step(self.code.program, step);
    }

    fn output(&mut self, _op: usize, cell: Cell, _value: Bits) {
        self.provenance.output(cell);
    }

    fn edge(&mut self, edge: EdgeId, _values: &[Bits]) {
        self.provenance.edge(self.code.program, edge);
    }

    fn choose(&mut self, op: usize, source: Source) -> Option<u64> {
        let extension = match source {
            Source::Result { register, .. }
                if self.target().overlap(register, self.target().conventions.link_register) =>
            {
                return None;
            }
            Source::Result { .. } => self.result_extension(op),
            _ => None,
        };
        let value = self.value(Asker::Op(op), source, extension);
        self.provenance.choose(op, source, value);
        Some(value)
    }
}
