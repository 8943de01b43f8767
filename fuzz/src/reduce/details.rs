//! The edits that leave all instructions in place and make them easier to read.

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_mir::semantics::Immediates;
use spillcheck_mir::text::Header;
use spillcheck_mir::{
    Function, Inst, InstFlags, MemFlags, MemOperand, Module, Operand, Pointee, Reg, RegFlags, SlotKind, Symbol,
};

/// The flags that change what an instruction is, and are not a promise about its values.
pub const NEEDED_FLAGS: InstFlags = InstFlags::BUNDLED.union(InstFlags::NOFPEXCEPT);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trim {
    Objects,
    Marks,
    Weights,
    Header,
}

impl Trim {
    pub fn apply(self, function: &mut Function) {
        match self {
            Trim::Objects => drop_objects(function),
            Trim::Marks => {
                for inst in function.code().collect::<Vec<_>>() {
                    function.registers_mut(inst).for_each(|operand| operand.flags -= RegFlags::KILLED);
                }
            }
            Trim::Weights => {
                function.blocks.values_mut().flat_map(|it| &mut it.successors).for_each(|edge| edge.probability = None);
            }
            Trim::Header => drop_header(function),
        }
    }
}

pub fn drop_header(function: &mut Function) {
    let omits_form = function.header.omits_form;
    function.header = Header::default();
    function.header.omits_form = omits_form;
}

fn drop_objects(function: &mut Function) {
    let (mut slots, mut constants) = (FxHashSet::default(), 0);
    for inst in function.code() {
        for operand in function.operands(inst) {
            match *operand {
                Operand::Stack(slot) => drop(slots.insert(slot)),
                Operand::Symbol(it) => {
                    if let Symbol::Constant(index) = it.symbol {
                        constants = constants.max(index as usize + 1);
                    }
                }
                _ => {}
            }
        }
        let pointees = function.memory(inst).iter().map(|access| access.pointee);
        slots.extend(pointees.filter_map(|it| if let Pointee::Stack(slot) = it { Some(slot) } else { None }));
    }
    function.slots.iter_mut().for_each(|(slot, data)| data.is_removed |= !slots.contains(&slot));
    function.constants.truncate(constants);
}

/// An access that states only its kind and its size. An atomic one is left alone, since its ordering is only text.
pub fn plain_access(access: &MemOperand) -> MemOperand {
    if access.flags.contains(MemFlags::ATOMIC) {
        return MemOperand { text: None, ..*access };
    }
    MemOperand { flags: access.flags & (MemFlags::LOAD | MemFlags::STORE), bytes: access.bytes, ..Default::default() }
}

pub fn make_plain(function: &mut Function, inst: Inst) {
    function[inst].flags &= NEEDED_FLAGS;
    function[inst].trailer = None;
    let is_spill =
        |access: &MemOperand| matches!(access.pointee, Pointee::Stack(slot) if function[slot].kind == SlotKind::Spill);
    let is_kept = |access: &MemOperand| is_spill(access) || access.flags.contains(MemFlags::ATOMIC);
    let memory: Vec<_> =
        function.memory(inst).iter().map(|it| if is_kept(it) { *it } else { plain_access(it) }).collect();
    function.set_memory(inst, &memory);
}

/// A legal value for an immediate that is nearer to zero: the nearest, or else one with half the bits.
pub fn simpler_immediate(function: &Function, inst: Inst, index: usize, is_bold: bool) -> Option<i64> {
    let value = function.operands(inst)[index].imm()?;
    let legal: &Immediates = function.opcode(inst).model?.immediates.get(index)?.as_ref()?;
    // A memory operand that names an object would no longer tell the truth about the offset.
    let is_located = function.memory(inst).iter().any(|access| access.pointee != Pointee::Unknown);
    let bits = u64::BITS - value.unsigned_abs().leading_zeros();
    let mut choices = if is_bold { [0, 1] } else { [value >> bits.div_ceil(2), 2] }.into_iter();
    choices.find(|&choice| !is_located && choice.unsigned_abs() < value.unsigned_abs() && legal.contains(choice))
}

/// The module with blocks and virtual registers numbered in order. The keys of a document that was read may refer to
/// those numbers, so a function that still has them is left alone.
pub fn renumbered(module: &Module) -> Option<Module> {
    let mut module = module.clone();
    let mut functions = module.functions.iter_mut().filter(|function| function.header.line() == 0).peekable();
    functions.peek()?;
    functions.for_each(renumber);
    Some(module)
}

fn renumber(function: &mut Function) {
    let (old_blocks, old_vregs) = (std::mem::take(&mut function.blocks), std::mem::take(&mut function.vregs));
    let blocks: FxHashMap<_, _> =
        function.layout.iter().map(|&old| (old, function.blocks.push(old_blocks[old].clone()))).collect();
    let new_block = |old: &mut _| *old = blocks.get(old).copied().unwrap_or(*old);
    function.layout.iter_mut().chain(function.jump_tables.tables.iter_mut().flatten()).for_each(new_block);
    function.blocks.values_mut().flat_map(|it| &mut it.successors).for_each(|edge| new_block(&mut edge.block));
    let code: Vec<Inst> = function.code().collect();
    let mut vregs = FxHashMap::default();
    let named =
        code.iter().flat_map(|&inst| function.registers(inst)).filter_map(|it| Some((!it.is_def(), it.reg.virt()?)));
    let mut named: Vec<_> = named.collect();
    named.sort_by_key(|&(is_use, _)| is_use);
    for (_, old) in named {
        vregs.entry(old).or_insert_with(|| function.new_vreg(old_vregs[old].class));
    }
    for inst in code {
        for operand in function.operands_mut(inst) {
            match operand {
                Operand::Block(block) => new_block(block),
                Operand::Reg(it) => it.reg = it.reg.virt().map_or(it.reg, |old| Reg::Virt(vregs[&old])),
                _ => {}
            }
        }
    }
}
