//! Builds the function that tries one opcode, and its inputs.
//!
//! The function takes a pointer to a buffer. It runs several instances of the opcode, with registers and immediates
//! chosen at random. Each instance loads every register that it touches from the buffer, and stores them all back.

use std::fmt::Write;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, RngCore};
use spillcheck_interp::DATA;
use spillcheck_mir::semantics::{Addressing, Caveats, Immediates, Model, Offset, Role, Update};
use spillcheck_mir::target::{Arch, ClassData, OpcodeData, OperandKind};
use spillcheck_mir::{PhysReg, Target};

use crate::banks::{Bank, Dialect, SINGLES};
use crate::words::{boundary_words, get_word, put_word};

const INSTANCES: usize = 12;

/// The room for one register or one mark in the buffer.
const ROOM: usize = 32;

pub struct Case {
    target: &'static Target,
    pub opcode: &'static OpcodeData,
    pub body: String,
    blocks: usize,
    size: usize,
    pointers: Vec<Pointer>,
    excuses: Vec<Excuse>,
}

/// A base register's input, which is set so that an access lands on `lands`.
struct Pointer {
    at: usize,
    lands: usize,
    offset: i64,
    index: Option<Index>,
}

struct Index {
    at: usize,
    /// For a 32-bit index, whether it is signed.
    is_signed: Option<bool>,
    scale: u64,
}

/// Bytes of the result that may be undefined: always, or only if the input at `divisor` is 0 or -1.
struct Excuse {
    bytes: Range<usize>,
    divisor: Option<usize>,
}

#[derive(Clone, Copy)]
enum Chosen {
    Reg(PhysReg),
    Imm(i64),
    Block,
}

/// A register that an instance moves from and to the buffer.
struct Moved {
    reg: PhysReg,
    bank: &'static Bank,
    input: usize,
}

impl Case {
    pub fn new(target: &'static Target, opcode: &'static OpcodeData, rng: &mut SmallRng) -> Self {
        let (body, pointers, excuses) = ("  bb.0:\n".into(), Vec::new(), Vec::new());
        let mut case = Case { target, opcode, body, blocks: 1, size: 0, pointers, excuses };
        // A trap hides all that comes after it.
        for _ in 0..if case.model().role == Role::Trap { 1 } else { INSTANCES } {
            let operands = case.choose_operands(rng);
            case.add_instance(&operands, rng);
        }
        case.emit(case.dialect().exit);
        case
    }

    pub fn input(&self, rng: &mut SmallRng) -> Vec<u8> {
        let mut memory = boundary_words(self.target, self.size, rng);
        for Pointer { at, lands, offset, index } in &self.pointers {
            let index = index.as_ref().map_or(0, |index| {
                let value = get_word(self.target, &memory, index.at);
                let extend = |is_signed| if is_signed { value as i32 as u64 } else { value as u32 as u64 };
                index.is_signed.map_or(value, extend).wrapping_mul(index.scale)
            });
            put_word(
                self.target,
                &mut memory,
                *at,
                (DATA + *lands as u64).wrapping_sub(index).wrapping_sub(*offset as u64),
            );
        }
        memory
    }

    pub fn may_be_undefined(&self, input: &[u8], byte: usize) -> bool {
        let is_bad_divisor = |at| matches!(get_word(self.target, input, at) as i32, 0 | -1);
        self.excuses.iter().any(|excuse| excuse.bytes.contains(&byte) && excuse.divisor.is_none_or(is_bad_divisor))
    }

    fn model(&self) -> &'static Model {
        self.opcode.model.expect("only modelled opcodes are tried")
    }

    fn dialect(&self) -> &'static Dialect {
        Dialect::of(self.target.arch)
    }

    fn register(&self, name: &str) -> PhysReg {
        self.target.register(name).unwrap_or_else(|| panic!("no register {name}"))
    }

    fn class(&self, operand: usize) -> Option<&'static ClassData> {
        let OperandKind::Reg(class) = self.opcode.signature.operands[operand].kind else { return None };
        Some(&self.target[class])
    }

    fn choose_operands(&self, rng: &mut SmallRng) -> Vec<Chosen> {
        let operands = std::iter::repeat_with(|| self.draw_operands(rng));
        operands.take(1000).flatten().next().unwrap_or_else(|| panic!("no legal operands for {}", self.opcode.name))
    }

    /// `None` if the draw is not a legal instruction.
    fn draw_operands(&self, rng: &mut SmallRng) -> Option<Vec<Chosen>> {
        let (signature, model) = (self.opcode.signature, self.model());
        let (mut chosen, mut field_end) = (Vec::new(), 0);
        for (index, rule) in signature.operands.iter().enumerate() {
            chosen.push(match (self.class(index), rule.tied_to, &model.immediates[index]) {
                (_, Some(def), _) => chosen[usize::from(def)],
                (Some(class), ..) => Chosen::Reg(self.draw_register(index, class, rng)),
                (.., Some(Immediates::Field { min })) => {
                    let value = rng.random_range(*min..32 + min);
                    field_end += value;
                    Chosen::Imm(value)
                }
                (.., Some(immediates)) => Chosen::Imm(immediates.pick(rng.next_u64())),
                (.., None) => Chosen::Block,
            });
        }
        let overlap_within = |operands: &[Chosen]| {
            let registers: Vec<_> = registers_in(operands).collect();
            (0..registers.len()).any(|a| registers[..a].iter().any(|&b| self.target.overlap(registers[a], b)))
        };
        let (defs, uses) = chosen.split_at(signature.defs);
        let needs_distinct_uses = model.access.is_some() || model.role == Role::Trap;
        (field_end <= 32 && !overlap_within(defs) && !(needs_distinct_uses && overlap_within(uses))).then_some(chosen)
    }

    fn draw_register(&self, operand: usize, class: &ClassData, rng: &mut SmallRng) -> PhysReg {
        let model = self.model();
        let is_address = |access: Addressing| {
            let is_optional_base = self.target.arch == Arch::Ppc64 && matches!(access.offset, Offset::Index { .. });
            operand == access.base && !is_optional_base || access.offset == Offset::Index { operand }
        };
        let may_be_zero = operand >= self.opcode.signature.defs
            && !model.access.is_some_and(is_address)
            && !model.caveats.contains(Caveats::DIVIDES)
            && model.role != Role::Trap;
        let zeros = self.dialect().zeros.split(' ').filter(|_| may_be_zero && rng.random_ratio(1, 2));
        let names = self.dialect().banks.iter().flat_map(|bank| bank.registers.split([' ', ':'])).chain(zeros);
        let members: Vec<_> = names.map(|name| self.register(name)).filter(|&reg| class.contains(reg)).collect();
        *members.choose(rng).unwrap_or_else(|| panic!("no bank has a {} for {}", class.name, self.opcode.name))
    }

    fn add_instance(&mut self, operands: &[Chosen], rng: &mut SmallRng) {
        let signature = self.opcode.signature;
        let mut moved = Vec::<Moved>::new();
        for reg in registers_in(operands).chain(signature.implicit_defs.iter().chain(&signature.implicit_uses).copied())
        {
            if let Some((reg, bank)) = self.bank_of(reg).filter(|found| moved.iter().all(|known| known.reg != found.0))
            {
                let input = self.allocate();
                self.transfer(bank.load, reg, input);
                moved.push(Moved { reg, bank, input });
            }
        }
        let input_of = |case: &Self, operand: usize| {
            let whole = case.bank_of(registers_in(&operands[operand..=operand]).next()?)?.0;
            moved.iter().find(|moved| moved.reg == whole).map(|moved| moved.input)
        };
        if let Some(access) = self.model().access {
            let index = if let Offset::Index { operand } = access.offset { input_of(self, operand) } else { None };
            self.aim(access, operands, input_of(self, access.base), index, rng);
        }
        self.add_instruction(operands);
        let divisor =
            self.model().caveats.contains(Caveats::DIVIDES).then(|| input_of(self, operands.len() - 1)).flatten();
        for Moved { reg, bank, .. } in moved {
            let output = self.allocate();
            self.transfer(bank.store, reg, output);
            self.excuse(reg, output, operands, divisor);
        }
    }

    fn bank_of(&self, reg: PhysReg) -> Option<(PhysReg, &'static Bank)> {
        let is_single = (0..self.model().immediates.len())
            .filter_map(|at| self.class(at))
            .any(|class| class.is_narrower_than_members);
        let mut banks = is_single.then_some(&SINGLES).into_iter().chain(self.dialect().banks);
        banks.find_map(|bank| {
            let mut entries = bank.registers.split(' ').map(|entry| entry.split(':').map(|name| self.register(name)));
            Some((entries.find(|entry| entry.clone().any(|named| named == reg))?.next()?, bank))
        })
    }

    /// Gives an access some bytes of its own, and notes how to point it there.
    fn aim(
        &mut self,
        access: Addressing,
        operands: &[Chosen],
        base: Option<usize>,
        index: Option<usize>,
        rng: &mut SmallRng,
    ) {
        let imm = |operand: usize| if let Some(&Chosen::Imm(value)) = operands.get(operand) { value } else { 0 };
        let must_align = self.target.arch == Arch::Mips && !self.model().family.name.ends_with("unaligned");
        let lands = self.allocate() + (rng.random_range(0..ROOM) & if must_align { !7 } else { !0 });
        self.allocate();
        let pointer = match (base, access.offset) {
            (Some(at), Offset::Immediate { operand, scale }) if access.update != Update::After => {
                Pointer { at, lands, offset: imm(operand) * i64::from(scale), index: None }
            }
            (Some(at), Offset::Index { operand }) => {
                let is_word = self.class(operand).is_some_and(|class| class.spill_bytes == 4);
                let scale = if imm(operand + 2) == 1 { access.bytes.into() } else { 1 };
                let index = index.map(|at| Index { at, is_signed: is_word.then(|| imm(operand + 1) == 1), scale });
                Pointer { at, lands, offset: 0, index }
            }
            _ => Pointer { at: base.or(index).expect("an address has a register"), lands, offset: 0, index: None },
        };
        self.pointers.push(pointer);
    }

    /// A branch skips a block that leaves a mark.
    fn add_instruction(&mut self, operands: &[Chosen]) {
        let [skipped, join] = [self.blocks, self.blocks + 1];
        let spell = |operand: &Chosen| match *operand {
            Chosen::Reg(reg) => format!("${}", self.target[reg].name),
            Chosen::Imm(value) => value.to_string(),
            Chosen::Block => format!("%bb.{join}"),
        };
        let mut words: Vec<_> = operands.iter().map(spell).collect();
        for (word, _) in words.iter_mut().zip(&self.opcode.signature.operands).filter(|pair| pair.1.is_early_clobber) {
            word.insert_str(0, "early-clobber ");
        }
        let (defs, uses) = words.split_at(self.opcode.signature.defs);
        let equals = if defs.is_empty() { "" } else { " = " };
        self.emit(&format!("{}{equals}{} {}", defs.join(", "), self.opcode.name, uses.join(", ")));
        if matches!(self.model().role, Role::Branch | Role::Jump) {
            let mark = self.allocate();
            writeln!(self.body, "  bb.{skipped}:").unwrap();
            self.transfer(self.dialect().mark, self.target.conventions.stack_pointer, mark);
            writeln!(self.body, "  bb.{join}:").unwrap();
            self.blocks += 2;
        }
    }

    /// Notes the bits of a register that the instruction has a reason to leave undefined.
    fn excuse(&mut self, reg: PhysReg, output: usize, operands: &[Chosen], divisor: Option<usize>) {
        let (name, whole) = (self.target[reg].name, output..output + ROOM);
        let writes_word = self.opcode.signature.defs > 0
            && self.class(0).is_some_and(|class| class.name.starts_with("gprc"))
            && registers_in(operands).next().is_some_and(|def| self.target.overlap(def, reg));
        if writes_word {
            let upper = output + if self.target.is_big_endian { 0 } else { 4 };
            self.excuses.push(Excuse { bytes: upper..upper + 4, divisor: None });
        }
        // LLVM says that these are clobbered, and no code reads them.
        let is_clobbered = matches!((self.opcode.name, name), ("MUL", "ac0") | ("EXTSWSLI", "carry"));
        if is_clobbered || divisor.is_some() {
            self.excuses.push(Excuse { bytes: whole, divisor });
        }
    }

    fn allocate(&mut self) -> usize {
        self.size += ROOM;
        self.size - ROOM
    }

    fn transfer(&mut self, template: &str, reg: PhysReg, at: usize) {
        let low = self.target[reg].parts.first().map_or(reg, |part| part.1);
        let mut pieces = template.split(['{', '}']);
        let mut code = String::from(pieces.next().unwrap_or_default());
        while let (Some(field), Some(text)) = (pieces.next(), pieces.next()) {
            match field {
                "r" => write!(code, "${}", self.target[reg].name),
                "low" => write!(code, "${}", self.target[low].name),
                _ => {
                    let (offset, unit) = field.split_once('/').unwrap_or((field, "1"));
                    write!(code, "{}", (at + offset.parse::<usize>().unwrap()) / unit.parse::<usize>().unwrap())
                }
            }
            .unwrap();
            code += text;
        }
        code.split_terminator("; ").for_each(|line| self.emit(line));
    }

    /// Appends an instruction with the implicit operands that its opcode asks for.
    fn emit(&mut self, line: &str) {
        let rest = line.rsplit(" = ").next().unwrap_or(line);
        let (name, operands) = rest.split_once(' ').unwrap_or((rest, ""));
        let signature = self.target[self.target.opcode(name).unwrap_or_else(|| panic!("no opcode {name}"))].signature;
        let defs = signature.implicit_defs.iter().map(|&reg| ("implicit-def", reg));
        write!(self.body, "    {line}").unwrap();
        for (index, (kind, reg)) in defs.chain(signature.implicit_uses.iter().map(|&reg| ("implicit", reg))).enumerate()
        {
            let comma = if index == 0 && operands.is_empty() { "" } else { "," };
            write!(self.body, "{comma} {kind} ${}", self.target[reg].name).unwrap();
        }
        self.body.push('\n');
    }
}

fn registers_in(operands: &[Chosen]) -> impl Iterator<Item = PhysReg> {
    operands.iter().filter_map(|operand| if let Chosen::Reg(reg) = *operand { Some(reg) } else { None })
}
