//! What the faulty transforms look up, and the edits that they share.

use cranelift_entity::SecondaryMap;
use spillcheck_mir::cfg::{Cfg, Dominators, Loops};
use spillcheck_mir::semantics::Role;
use spillcheck_mir::{Block, Function, Inst, Opcode, Operand, RegFlags, RegOperand, Traits, VReg};

#[derive(Default)]
pub(super) struct Analysis {
    pub dominators: Dominators,
    pub loops: Loops,
    pub block_of: SecondaryMap<Inst, Option<Block>>,
    pub defs: SecondaryMap<VReg, Vec<Inst>>,
    pub uses: SecondaryMap<VReg, Vec<Inst>>,
}

impl Analysis {
    pub fn of(function: &Function) -> Self {
        let (mut analysis, mut cfg) = (Analysis::default(), Cfg::default());
        cfg.compute(function);
        analysis.dominators.compute(&cfg);
        analysis.loops.compute(&cfg, &analysis.dominators);
        for (block, inst) in placed(function) {
            analysis.block_of[inst] = Some(block);
            for operand in function.registers(inst) {
                let list = if operand.is_def() { &mut analysis.defs } else { &mut analysis.uses };
                operand.reg.virt().into_iter().for_each(|reg| list[reg].push(inst));
            }
        }
        analysis
    }

    pub fn move_to(&mut self, function: &mut Function, inst: Inst, block: Block, position: usize) {
        if let Some(old) = self.block_of[inst].replace(block) {
            function[old].insts.retain(|&other| other != inst);
        }
        function[block].insts.insert(position, inst);
    }
}

/// Every instruction with its block, in the order of the code.
pub(super) fn placed(function: &Function) -> Vec<(Block, Inst)> {
    function.layout.iter().flat_map(|&block| function[block].insts.iter().map(move |&inst| (block, inst))).collect()
}

pub(super) fn role(function: &Function, inst: Inst) -> Option<Role> {
    function.opcode(inst).model.map(|model| model.role).filter(|_| !function.is_ordered_access(inst))
}

/// The virtual register that is an instruction's only def but for dead ones.
pub(super) fn result(function: &Function, inst: Inst) -> Option<VReg> {
    let mut others = function.registers(inst).skip(1);
    let first = function.operands(inst).first()?.reg().filter(|first| first.is_def() && first.sub.is_none())?;
    first
        .reg
        .virt()
        .filter(|_| others.all(|other| !other.is_def() || other.is_implicit() && other.flags.contains(RegFlags::DEAD)))
}

pub(super) fn reads(function: &Function, inst: Inst) -> impl Iterator<Item = &RegOperand> {
    function.registers(inst).filter(|operand| !operand.is_def())
}

/// Whether it reads a physical register other than the zero register.
pub(super) fn reads_state(function: &Function, inst: Inst) -> bool {
    reads(function, inst).filter_map(|operand| operand.reg.phys()).any(|reg| !function.target[reg].is_zero)
}

pub(super) fn writes_state(function: &Function, inst: Inst) -> bool {
    function.registers(inst).any(|operand| operand.is_def() && operand.reg.phys().is_some())
}

pub(super) fn writes_memory(function: &Function, inst: Inst) -> bool {
    function.has(inst, Traits::STORE | Traits::CALL | Traits::SIDE_EFFECTS)
        || function[inst].opcode == Opcode::INLINEASM
}

/// Whether its result depends on its virtual registers alone, and it does nothing else.
pub(super) fn is_pure(function: &Function, inst: Inst) -> bool {
    role(function, inst) == Some(Role::Compute) && !reads_state(function, inst) && !writes_state(function, inst)
}

pub(super) fn clear_marks(function: &mut Function) {
    for (_, inst) in placed(function) {
        let virtuals = function.registers_mut(inst).filter(|operand| operand.reg.virt().is_some());
        virtuals.for_each(|operand| operand.flags -= RegFlags::KILLED | RegFlags::DEAD);
    }
}

/// Turns an instruction into a target-neutral one with the same first operand.
pub(super) fn rewrite(function: &mut Function, inst: Inst, opcode: Opcode, source: Option<Operand>) {
    let operands: Vec<Operand> = function.operands(inst).first().copied().into_iter().chain(source).collect();
    function[inst].opcode = opcode;
    function[inst].flags = Default::default();
    function.set_operands(inst, &operands);
    function.set_memory(inst, &[]);
}
