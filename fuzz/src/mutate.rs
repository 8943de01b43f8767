//! Makes new cases from real functions, by small edits that keep them valid.
//!
//! An edit may change any address, so a function first loses all that its IR says about memory. It then needs no IR,
//! and goes to a subject in a batch as a generated one does.

use std::sync::Arc;

use spillcheck_mir::cfg::{Cfg, Dominators};
use spillcheck_mir::check::Checker;
use spillcheck_mir::ir::FunctionFacts;
use spillcheck_mir::semantics::{Caveats, Role};
use spillcheck_mir::{
    Block, Form, Function, Inst, InstFlags, MemFlags, MemOperand, Opcode, Operand, Pointee, RegFlags, SlotKind,
};
use spillcheck_mir::{Symbol, SymbolOperand, Traits, VReg};

use crate::generate::Choices;

const MOST_EDITS: usize = 8;

/// A real function in a form that can be edited, or `None` if it cannot do without its IR or is not valid.
pub fn seed_from(function: &Function) -> Option<Function> {
    let needs_ir = |operand: &Operand| {
        let is_label = |symbol: &SymbolOperand| matches!(symbol.symbol, Symbol::BlockAddress(_) | Symbol::Label(_));
        matches!(operand, Operand::Text(_)) || matches!(operand, Operand::Symbol(symbol) if is_label(symbol))
    };
    let mut seed = function.clone();
    let mut facts = FunctionFacts::default();
    (facts.has_frame_pointer, facts.has_base_pointer) = (seed.facts.has_frame_pointer, seed.facts.has_base_pointer);
    (facts.features, facts.cpu) = (seed.facts.features.clone(), seed.facts.cpu);
    (seed.facts, seed.header, seed.name) = (Arc::new(facts), Default::default(), "f".into());
    seed.slots.values_mut().for_each(|slot| (slot.name, slot.other_keys) = (None, None));
    for block in seed.layout.clone() {
        let data = &mut seed[block];
        if data.is_landing_pad || data.address_taken.is_some() {
            return None;
        }
        (data.name, data.attributes) = (None, None);
        data.insts.retain(|&inst| !function.has(inst, Traits::DEBUG));
    }
    for inst in seed.code().collect::<Vec<_>>() {
        if seed.operands(inst).iter().any(needs_ir) {
            return None;
        }
        forget_facts(&mut seed, inst);
    }
    (!seed.has_prologue && Checker::default().check(&seed).is_ok()).then_some(seed)
}

fn forget_facts(function: &mut Function, inst: Inst) {
    function[inst].trailer = None;
    function[inst].flags &= InstFlags::NOFPEXCEPT | InstFlags::BUNDLED;
    for operand in function.registers_mut(inst) {
        operand.flags -=
            if operand.reg.virt().is_some() { RegFlags::KILLED | RegFlags::DEAD } else { RegFlags::empty() };
    }
    let is_spill =
        |access: &MemOperand| matches!(access.pointee, Pointee::Stack(slot) if function[slot].kind == SlotKind::Spill);
    let plain = function.memory(inst).iter().map(|access| {
        let mut flags = access.flags & (MemFlags::LOAD | MemFlags::STORE | MemFlags::VOLATILE);
        flags.set(MemFlags::VOLATILE, access.flags.intersects(MemFlags::VOLATILE | MemFlags::ATOMIC));
        let pointee = if is_spill(access) { access.pointee } else { Default::default() };
        MemOperand { flags, bytes: access.bytes, pointee, ..Default::default() }
    });
    function.set_memory(inst, &plain.collect::<Vec<_>>());
}

/// Owns the buffers of the edits, so keep one for many cases.
#[derive(Default)]
pub struct Mutator {
    checker: Checker,
    cfg: Cfg,
    dominators: Dominators,
}

/// One instruction, by its place.
#[derive(Clone, Copy)]
struct Site {
    block: Block,
    position: usize,
    inst: Inst,
}

impl Mutator {
    /// A valid function that differs from one that [`seed_from`] gave by a few edits.
    pub fn mutate(&mut self, original: &Function, seed: u64) -> Function {
        let mut choices = Choices::from_seed(seed);
        self.cfg.compute(original);
        self.dominators.compute(&self.cfg);
        let mut edits = choices.between(1, MOST_EDITS);
        loop {
            let mut function = original.clone();
            let done = (0..16 * edits).filter(|_| self.edit(&mut function, &mut choices).is_some()).take(edits).count();
            if done == 0 || self.checker.check(&function).is_ok() {
                return function;
            }
            edits /= 2;
        }
    }

    fn edit(&self, function: &mut Function, choices: &mut Choices) -> Option<()> {
        let block = *choices.pick(&function.layout)?;
        let position = choices.below(function[block].insts.len());
        let site = Site { block, position, inst: *function[block].insts.get(position)? };
        let model = function.opcode(site.inst).model.filter(|model| model.caveats.is_empty())?;
        match (choices.below(5), model.role) {
            (0, Role::Compute | Role::Branch) => change_immediate(function, site.inst, choices),
            (1, Role::Compute | Role::Branch) => change_opcode(function, site.inst, choices),
            (2, Role::Compute | Role::Load) => repeat(function, site),
            (3, Role::Compute | Role::Load | Role::Store) => swap_with_previous(function, site),
            (4, Role::Compute | Role::Store) => self.change_operand(function, site, choices),
            _ => None,
        }
    }

    /// Reads another register of the same class, which then lives longer.
    fn change_operand(&self, function: &mut Function, site: Site, choices: &mut Choices) -> Option<()> {
        let index = choices.below(function.opcode(site.inst).signature.operands.len());
        let operand = function
            .operands(site.inst)
            .get(index)?
            .reg()
            .filter(|operand| !operand.is_def() && operand.sub.is_none())?;
        let class = function[operand.reg.virt()?].class;
        let above =
            std::iter::successors(Some(site.block), |&block| self.dominators.parent(block)).take(8).collect::<Vec<_>>();
        let home = *choices.pick(&above)?;
        let earlier =
            &function[home].insts[..if home == site.block { site.position } else { function[home].insts.len() }];
        let computed = |inst: &Inst| whole_result(function, *inst).filter(|_| function.opcode(*inst).model.is_some());
        let other =
            computed(choices.find(earlier, |inst| computed(inst).is_some_and(|reg| function[reg].class == class))?)?;
        function.operands_mut(site.inst)[index] = Operand::read(other);
        Some(())
    }
}

fn whole_result(function: &Function, inst: Inst) -> Option<VReg> {
    function.operands(inst).first()?.reg().filter(|first| first.is_def() && first.sub.is_none())?.reg.virt()
}

fn change_immediate(function: &mut Function, inst: Inst, choices: &mut Choices) -> Option<()> {
    let immediates = &function.opcode(inst).model?.immediates;
    let has_address =
        function.operands(inst).iter().any(|operand| matches!(operand, Operand::Stack(_) | Operand::Symbol(_)));
    let operands = function.operands_mut(inst).iter_mut().zip(immediates).filter(|_| !has_address);
    // Immediates may depend on each other, and only picked ones go together for certain.
    let changed = operands
        .filter_map(|(operand, legal)| legal.as_ref().map(|legal| *operand = Operand::Imm(legal.pick(choices.word()))));
    (changed.count() > 0).then_some(())
}

fn change_opcode(function: &mut Function, inst: Inst, choices: &mut Choices) -> Option<()> {
    let (old, model) = (function.opcode(inst), function.opcode(inst).model?);
    let alike = function.target.opcodes.iter().filter(|(_, other)| {
        other.model.is_some_and(|other| {
            other.role == model.role && other.caveats == Caveats::empty() && other.immediates == model.immediates
        }) && other.signature == old.signature
    });
    let is_plain = function
        .operands(inst)
        .iter()
        .all(|operand| matches!(operand, Operand::Reg(_) | Operand::Imm(_) | Operand::Block(_)));
    let opcodes: Vec<Opcode> =
        alike.map(|(opcode, _)| opcode).filter(|&opcode| opcode != function[inst].opcode).collect();
    function[inst].opcode = *choices.pick(&opcodes).filter(|_| is_plain)?;
    Some(())
}

/// Computes a value twice, which gives the passes something to merge.
fn repeat(function: &mut Function, site: Site) -> Option<()> {
    let reg = whole_result(function, site.inst).filter(|_| function.opcode(site.inst).signature.defs == 1)?;
    let again = function.clone_inst(site.inst);
    if function.form == Form::Ssa {
        function.operands_mut(again)[0] = Operand::def(function.new_vreg(function[reg].class));
    }
    function[site.block].insts.insert(site.position, again);
    Some(())
}

fn swap_with_previous(function: &mut Function, site: Site) -> Option<()> {
    let previous = *function[site.block].insts.get(site.position.checked_sub(1)?)?;
    let role = function.opcode(previous).model?.role;
    let target = function.target;
    let is_bound = function.registers(previous).any(|a| {
        function.registers(site.inst).any(|b| {
            a.reg
                .phys()
                .zip(b.reg.phys())
                .map_or(a.reg == b.reg && (a.is_def() || b.is_def()), |(a, b)| target.overlap(a, b))
        })
    });
    (matches!(role, Role::Compute | Role::Load | Role::Store) && !is_bound)
        .then(|| function[site.block].insts.swap(site.position - 1, site.position))
}
