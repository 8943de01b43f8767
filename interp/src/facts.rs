//! Checks a run of *before* against what *before* states: which accesses are apart, which memory is invariant or
//! dereferenceable, and which arithmetic does not overflow.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use spillcheck_mir::lower::{Bits, EdgeId, Lowered, Op, Operator, low_bits, sign_extend};
use spillcheck_mir::{EntityRef, Function, Inst, InstFlags, MemOperand};

use crate::{Step, Watcher};

/// One executed access.
#[derive(Clone, Copy)]
struct Touch {
    inst: Inst,
    is_store: bool,
    /// How many edges the run had taken.
    visit: u32,
}

/// Records the accesses of a run.
pub(crate) struct Accesses<'a> {
    code: Lowered<'a>,
    /// Each with its address and its number of bytes.
    log: Vec<(u64, u8, Touch)>,
    visit: u32,
}

impl Watcher for Accesses<'_> {
    #[inline]
    fn step(&mut self, step: Step) {
        let (bytes, is_store) = match self.code.program.ops[step.op] {
            Op::Load { bytes, .. } => (bytes, false),
            Op::Store { bytes, .. } => (bytes, true),
            _ => return,
        };
        if let Some(inst) = self.code.program.origins[step.op] {
            self.log.push((step.address(), bytes, Touch { inst, is_store, visit: self.visit }));
        }
    }

    fn edge(&mut self, _edge: EdgeId, _values: &[Bits]) {
        self.visit = self.visit.wrapping_add(1);
    }
}

impl<'a> Accesses<'a> {
    pub fn new(code: Lowered<'a>) -> Self {
        Accesses { code, log: Vec::new(), visit: 0 }
    }

    fn bytes(&self) -> impl Iterator<Item = (u64, Touch)> {
        let mask = low_bits(self.code.function.target.pointer_bits);
        self.log.iter().flat_map(move |&(address, bytes, touch)| {
            (0..bytes).map(move |at| (address.wrapping_add(at.into()) & mask, touch))
        })
    }

    /// The aligned words that invariant loads read.
    pub fn invariant_words(&self) -> impl Iterator<Item = u64> {
        let mut answers = vec![None; self.code.function.inst_capacity()];
        let is_invariant = move |(_, touch): &(u64, Touch)| {
            *answers[touch.inst.index()].get_or_insert_with(|| is_invariant(self.code.function, *touch))
        };
        self.bytes().filter(is_invariant).map(|byte| byte.0 & !7)
    }

    /// Whether no two accesses that are stated to be apart met at a byte that one of them wrote.
    pub fn keep_apart(&self) -> bool {
        let mut earlier: FxHashMap<u64, SmallVec<[Touch; 2]>> = FxHashMap::default();
        let mut cleared = FxHashSet::default();
        for (address, touch) in self.bytes() {
            let earlier = earlier.entry(address).or_default();
            for &other in earlier.iter().filter(|other| (other.is_store || touch.is_store) && other.inst != touch.inst)
            {
                let at_once = other.visit == touch.visit;
                if cleared.insert((other.inst, touch.inst, at_once))
                    && stated_apart(self.code.function, [other, touch], at_once)
                {
                    return false;
                }
            }
            earlier.retain(|other| (other.inst, other.is_store) != (touch.inst, touch.is_store));
            earlier.push(touch);
        }
        true
    }
}

fn is_invariant(function: &Function, touch: Touch) -> bool {
    !touch.is_store && function.memory(touch.inst).iter().any(|access| function.is_invariant(access))
}

fn stated_apart(function: &Function, [first, second]: [Touch; 2], at_once: bool) -> bool {
    let apart = |a: &MemOperand, b| {
        if at_once { function.stated_apart_at_once(a, b) } else { function.stated_apart(a, b) }.is_some()
    };
    let (these, those) = (function.memory(first.inst), function.memory(second.inst));
    let all_apart = !these.is_empty() && !those.is_empty() && these.iter().all(|a| those.iter().all(|b| apart(a, b)));
    all_apart || is_invariant(function, first) || is_invariant(function, second)
}

/// Whether the load at which *after* faulted is one that *before* calls dereferenceable. *After*'s memory operand only
/// tells which load it is.
pub(crate) fn excuse_fault(before: Lowered, after: Lowered, op: usize) -> bool {
    let (Op::Load { .. }, Some(inst)) = (after.program.ops[op], after.program.origins[op]) else { return false };
    let identity = |access: &MemOperand| (access.flags, access.pointee, access.offset, access.bytes);
    let stated = before.function.code().flat_map(|inst| before.function.memory(inst));
    let mut safe = stated.filter(|access| before.function.is_dereferenceable(access));
    safe.any(|safe| after.function.memory(inst).iter().any(|access| identity(access) == identity(safe)))
}

/// Whether an operation is the arithmetic of an instruction whose `nsw`, `nuw` or `exact` flag these arguments break.
pub(crate) fn breaks_its_flags(code: Lowered, op: usize, [a, b, _]: [Bits; 3]) -> bool {
    use Operator::*;
    let (Op::Compute { operator, width, .. }, Some(inst)) = (code.program.ops[op], code.program.origins[op]) else {
        return false;
    };
    let flags = code.function[inst].flags;
    if !flags.intersects(InstFlags::NSW | InstFlags::NUW | InstFlags::EXACT) {
        return false;
    }
    let mask = low_bits(width);
    let exact_result = |x: i128, y: i128| match operator {
        Add => x.checked_add(y),
        Sub => x.checked_sub(y),
        Mul => x.checked_mul(y),
        _ => x.checked_mul(1 << y.clamp(0, 64)),
    };
    let (x, y) = (a.value & mask, b.value & mask);
    let (signed_x, signed_y) = (i128::from(sign_extend(x, width)), i128::from(sign_extend(y, width)));
    let result = operator.value(width, [x, y, 0]);
    match operator {
        Add | Sub | Mul | ShiftLeft => {
            flags.contains(InstFlags::NSW)
                && exact_result(signed_x, signed_y) != Some(sign_extend(result, width).into())
                || flags.contains(InstFlags::NUW) && exact_result(x.into(), y.into()) != Some(result.into())
        }
        ShiftRight | ShiftRightSigned => flags.contains(InstFlags::EXACT) && u64::from(x.trailing_zeros()) < y,
        DivUnsigned | DivSigned => flags.contains(InstFlags::EXACT) && result.wrapping_mul(y) & mask != x,
        _ => false,
    }
}
