//! The shortest instruction sequences that build a constant in one register, or add a constant to a register.
//!
//! Each target lists its instructions for this as rows of a few families. A search undoes one last instruction at a
//! time until what is left can be loaded at once.

use smallvec::{SmallVec, smallvec};

use crate::lower::{low_bits, sign_extend};
use crate::target::{Arch, OperandKind};
use crate::{Function, Inst, Opcode, Operand, PhysReg, RegFlags, Target};

#[derive(Clone, Copy, Debug)]
enum Family {
    /// A 16-bit field, shifted.
    Load {
        is_signed: bool,
    },
    /// The complement of such a field.
    LoadInverted,
    /// AArch64's repeating run of ones.
    LoadBitmask,
    Or,
    /// Replaces a 16-bit field.
    Insert,
    /// Shifts left, and clears leading bits. The second immediate counts those.
    ShiftAndClear,
    Add {
        min: i64,
        max: i64,
    },
    Subtract {
        max: i64,
    },
}

/// What follows the def in an instruction.
#[derive(Clone, Copy, Debug)]
enum Argument {
    Source,
    Zero,
    Immediate,
    /// The shift, or what else the family says.
    Second,
}

/// An opcode, the width at which it computes, its family, the shifts of its immediate, and its arguments.
type Row = (&'static str, u8, Family, &'static [u8], &'static [Argument]);

use Argument::{Immediate, Second, Source, Zero};
const SIGNED: Family = Family::Load { is_signed: true };
const UNSIGNED: Family = Family::Load { is_signed: false };
const ADD_16: Family = Family::Add { min: -0x8000, max: 0x7fff };

const MIPS: &[Row] = &[
    ("ADDiu", 32, SIGNED, &[0], &[Zero, Immediate]),
    ("ORi", 32, UNSIGNED, &[0], &[Zero, Immediate]),
    ("LUi", 32, UNSIGNED, &[16], &[Immediate]),
    ("ORi", 32, Family::Or, &[0], &[Source, Immediate]),
    ("ADDiu", 32, ADD_16, &[0], &[Source, Immediate]),
];

const AARCH64: &[Row] = &[
    ("MOVZWi", 32, UNSIGNED, &[0, 16], &[Immediate, Second]),
    ("MOVNWi", 32, Family::LoadInverted, &[0, 16], &[Immediate, Second]),
    ("ORRWri", 32, Family::LoadBitmask, &[0], &[Zero, Immediate]),
    ("MOVKWi", 32, Family::Insert, &[16], &[Source, Immediate, Second]),
    ("ADDWri", 32, Family::Add { min: 0, max: 0xfff }, &[0, 12], &[Source, Immediate, Second]),
    ("SUBWri", 32, Family::Subtract { max: 0xfff }, &[0, 12], &[Source, Immediate, Second]),
    ("MOVZXi", 64, UNSIGNED, &[0, 16, 32, 48], &[Immediate, Second]),
    ("MOVNXi", 64, Family::LoadInverted, &[0, 16, 32, 48], &[Immediate, Second]),
    ("ORRXri", 64, Family::LoadBitmask, &[0], &[Zero, Immediate]),
    ("MOVKXi", 64, Family::Insert, &[48, 32, 16, 0], &[Source, Immediate, Second]),
    ("ADDXri", 64, Family::Add { min: 0, max: 0xfff }, &[0, 12], &[Source, Immediate, Second]),
    ("SUBXri", 64, Family::Subtract { max: 0xfff }, &[0, 12], &[Source, Immediate, Second]),
];

// These 32-bit opcodes compute all 64 bits too, and code may rely on that. `ADDI` is not trusted to.
const PPC64: &[Row] = &[
    ("LI", 64, SIGNED, &[0], &[Immediate]),
    ("LIS", 64, SIGNED, &[16], &[Immediate]),
    ("ORI", 64, Family::Or, &[0], &[Source, Immediate]),
    ("LI8", 64, SIGNED, &[0], &[Immediate]),
    ("LIS8", 64, SIGNED, &[16], &[Immediate]),
    ("ORI8", 64, Family::Or, &[0], &[Source, Immediate]),
    ("ORIS8", 64, Family::Or, &[16], &[Source, Immediate]),
    ("RLDIC", 64, Family::ShiftAndClear, &[0], &[Source, Second, Immediate]),
    ("ADDI8", 64, ADD_16, &[0], &[Source, Immediate]),
    ("ADDIS8", 64, ADD_16, &[16], &[Source, Immediate]),
];

/// One instruction of a sequence. It reads what the one before it wrote.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    opcode: Opcode,
    arguments: &'static [Argument],
    immediate: i64,
    second: i64,
}

pub type Sequence = SmallVec<[Step; 5]>;

/// A row with one of its shifts.
#[derive(Clone, Copy)]
struct Form {
    opcode: Opcode,
    bits: u8,
    family: Family,
    shift: u8,
    arguments: &'static [Argument],
}

impl Form {
    fn step(&self, immediate: i64) -> Step {
        Step { opcode: self.opcode, arguments: self.arguments, immediate, second: self.shift.into() }
    }
}

/// Finds sequences for one target.
///
/// ```
/// use spillcheck_mir::{Target, materialize::Materializer};
///
/// let target = Target::for_triple("ppc64")?;
/// let (materializer, x3) = (Materializer::new(target), target.register("x3").unwrap());
/// let length = |value| materializer.constant(value, x3, 5).map(|steps| steps.len());
/// assert_eq!([length(7), length(0x1234_5678), length(0x1234_5678_0000_0000)], [Some(1), Some(2), Some(3)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Materializer {
    target: &'static Target,
    forms: Vec<Form>,
    zeros: Vec<PhysReg>,
}

impl Materializer {
    pub fn new(target: &'static Target) -> Self {
        let rows = match target.arch {
            Arch::Mips => MIPS,
            Arch::AArch64 => AARCH64,
            Arch::Ppc64 => PPC64,
        };
        let mut forms = Vec::new();
        for &(name, bits, family, shifts, arguments) in rows {
            let with_shifts = |opcode| shifts.iter().map(move |&shift| Form { opcode, bits, family, shift, arguments });
            forms.extend(target.opcode(name).into_iter().flat_map(with_shifts));
        }
        let zeros = target.registers.iter().filter(|(_, reg)| reg.is_zero).map(|(reg, _)| reg).collect();
        Materializer { target, forms, zeros }
    }

    /// A shortest sequence of at most `limit` steps that leaves `value` in all of `register`'s cell, and writes no
    /// other.
    pub fn constant(&self, value: u64, register: PhysReg, limit: usize) -> Option<Sequence> {
        let forms: SmallVec<[Form; 20]> =
            self.forms_for(register, register).filter(|form| value & !low_bits(form.bits) == 0).collect();
        (1..=limit.min(5)).find_map(|length| search(&forms, value, length))
    }

    /// One instruction that writes `source + offset` to `register`.
    pub fn offset(&self, offset: u64, register: PhysReg, source: PhysReg) -> Option<Step> {
        self.forms_for(register, source).find_map(|form| {
            let offset = sign_extend(offset, form.bits);
            let (amount, range) = match form.family {
                Family::Add { min, max } => (offset, min..=max),
                Family::Subtract { max } => (offset.checked_neg()?, 0..=max),
                _ => return None,
            };
            let field = amount >> form.shift;
            (field << form.shift == amount && range.contains(&field)).then(|| form.step(field))
        })
    }

    /// A new instruction for a step, which is not yet in a block. Its registers are `renamable`.
    pub fn new_inst(&self, function: &mut Function, step: Step, register: PhysReg, source: PhysReg) -> Inst {
        let mut operands: SmallVec<[Operand; 4]> =
            smallvec![Operand::register(register, RegFlags::DEF | RegFlags::RENAMABLE)];
        let zero = self.zeros.iter().find(|&&zero| self.takes(step.opcode, 1, zero)).unwrap_or(&source);
        operands.extend(step.arguments.iter().map(|argument| match argument {
            Source => Operand::register(source, RegFlags::RENAMABLE),
            Zero => Operand::read(*zero),
            Immediate => Operand::Imm(step.immediate),
            Second => Operand::Imm(step.second),
        }));
        function.new_inst(step.opcode, &operands, &[])
    }

    fn forms_for(&self, register: PhysReg, source: PhysReg) -> impl Iterator<Item = Form> {
        let takes_source =
            move |form: &Form| !matches!(form.arguments[0], Source) || self.takes(form.opcode, 1, source);
        self.forms.iter().copied().filter(move |form| self.takes(form.opcode, 0, register)).filter(takes_source)
    }

    fn takes(&self, opcode: Opcode, index: usize, register: PhysReg) -> bool {
        let kind = self.target[opcode].signature.operands.get(index).map(|rule| rule.kind);
        matches!(kind, Some(OperandKind::Reg(class)) if self.target[class].contains(register))
    }
}

/// A sequence of exactly `length` steps. The recursion is no deeper than that.
fn search(forms: &[Form], value: u64, length: usize) -> Option<Sequence> {
    if length == 1 {
        return forms.iter().find_map(|form| Some(smallvec![form.step(load_immediate(form, value)?)]));
    }
    forms.iter().find_map(|form| {
        let (mask, field) = (0xffff << form.shift, (value >> form.shift & 0xffff) as i64);
        let (earlier, step) = match form.family {
            Family::Or => ([value & !mask, value], form.step(field)),
            Family::Insert => ([value & !mask, value | mask], form.step(field)),
            Family::ShiftAndClear if value != 0 => {
                let (shift, cleared) = (value.trailing_zeros(), value.leading_zeros());
                let with_sign = sign_extend(value >> shift, (64 - shift - cleared) as u8) as u64;
                ([value >> shift, with_sign], Step { second: shift.into(), ..form.step(cleared.into()) })
            }
            _ => return None,
        };
        let mut steps = earlier
            .into_iter()
            .filter(|&earlier| earlier != value)
            .find_map(|earlier| search(forms, earlier, length - 1))?;
        steps.push(step);
        Some(steps)
    })
}

fn load_immediate(form: &Form, value: u64) -> Option<i64> {
    let (wanted, is_signed) = match form.family {
        Family::Load { is_signed } => (value, is_signed),
        Family::LoadInverted => (!value & low_bits(form.bits), false),
        Family::LoadBitmask => return encode_bitmask(value, form.bits),
        _ => return None,
    };
    let field = if is_signed { sign_extend(wanted >> form.shift, 16) } else { (wanted >> form.shift & 0xffff) as i64 };
    ((field << form.shift) as u64 & low_bits(form.bits) == wanted).then_some(field)
}

/// The `N:immr:imms` of a value that is one rotated run of ones, repeated.
fn encode_bitmask(value: u64, bits: u8) -> Option<i64> {
    let value = if bits == 32 { value << 32 | value } else { value };
    let size = [2, 4, 8, 16, 32, 64].into_iter().find(|&size| value.rotate_right(size) == value)?;
    let run_start = (value & !value.rotate_left(1)).trailing_zeros();
    let ones = value.rotate_right(run_start).trailing_ones();
    let is_one_run = ones > 0 && ones < size && value.count_ones() == ones * (64 / size);
    is_one_run
        .then(|| i64::from((size / 64) << 12 | ((size - run_start) % size) << 6 | !(2 * size - 1) & 0x3f | (ones - 1)))
}

/// About how many machine instructions an instruction that computes a value stands for.
#[inline]
pub fn length(function: &Function, inst: Inst) -> usize {
    if function.target.arch != Arch::AArch64 {
        return 1;
    }
    let fields = |bits: u8| {
        let value = function.operands(inst).get(1).and_then(Operand::imm).unwrap_or(0) as u64 & low_bits(bits);
        let other_than = |filler: u64| (0..bits).step_by(16).filter(|shift| value >> shift & 0xffff != filler).count();
        let count = other_than(0).min(other_than(0xffff));
        if count <= 1 || encode_bitmask(value, bits).is_some() { 1 } else { count }
    };
    match function.opcode(inst).name {
        "MOVi32imm" => fields(32),
        "MOVi64imm" => fields(64),
        "MOVaddr" | "MOVaddrBA" | "MOVaddrCP" | "MOVaddrEXT" | "MOVaddrJT" | "LOADgot" => 2,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lower::Meaning;

    /// Runs steps by the meaning of their opcodes, which knows nothing of the rows above.
    fn run(materializer: &Materializer, steps: &[Step], register: PhysReg, start: u64) -> Option<u64> {
        let (mut function, mut meaning) = (Function::new("f", materializer.target), Meaning::default());
        steps.iter().try_fold(start, |held, &step| {
            let inst = materializer.new_inst(&mut function, step, register, register);
            meaning.read(&function, inst).then(|| meaning.constant(|_| Some(held)))?
        })
    }

    #[test]
    fn sequences_compute_their_values() {
        let fields = [0, 1, 0x7fff, 0x8000, 0xffff, 0x0ff0, 0x5555, 0x9e37];
        for (triple, name, bits, longest) in
            [("mips", "t0", 32, 2), ("aarch64", "w3", 32, 2), ("aarch64", "x3", 64, 4), ("ppc64", "x3", 64, 5)]
        {
            let target = Target::for_triple(triple).unwrap();
            let (materializer, register) = (Materializer::new(target), target.register(name).unwrap());
            let mut offsets = 0;
            for digits in 0..1usize << (3 * bits / 16) {
                let value = (0..4).fold(0, |value, at| value | fields[digits >> (3 * at) & 7] << (16 * at));
                let steps =
                    materializer.constant(value, register, longest).unwrap_or_else(|| panic!("{name}: {value:#x}"));
                assert_eq!(run(&materializer, &steps, register, 0), Some(value), "{name}: {steps:?}");
                if let Some(step) = materializer.offset(value, register, register) {
                    assert_eq!(run(&materializer, &[step], register, 9), Some(value.wrapping_add(9) & low_bits(bits)));
                    offsets += 1;
                }
            }
            assert!(offsets >= 4, "{name}");
        }
    }
}
