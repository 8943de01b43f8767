//! Deletes instructions, and gives the results that are still read a defined stand-in.

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_mir::cfg::{Cfg, Dominators};
use spillcheck_mir::lower::low_bits;
use spillcheck_mir::materialize::Materializer;
use spillcheck_mir::target::{CellSet, OperandKind};
use spillcheck_mir::{Block, Class, Form, Function, Inst, Opcode, Operand, PhysReg, Reg, RegFlags, Traits, VReg};

use super::guard::Seen;
use super::{flow, repair};

/// What takes the place of a deleted result. Where it is not to be had, an argument does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// A copy of an argument register, at the start of the function.
    Argument,
    /// The instruction's own n-th operand of a fitting class.
    Operand(usize),
    /// The latest earlier result of a fitting class.
    Earlier,
    /// The constant that it was seen to hold.
    Observed,
}

impl StandIn {
    /// Whether the instruction may be deleted, and this stand-in has something of its own to offer.
    pub fn fits(self, function: &Function, inst: Inst, seen: &Seen) -> bool {
        let result = virtual_defs(function, inst).next();
        !function.has(inst, Traits::TERMINATOR)
            && !repair::is_call_marker(function, inst)
            && match self {
                StandIn::Argument | StandIn::Operand(0) => true,
                StandIn::Operand(nth) => {
                    result.is_some_and(|reg| like_operands(function, inst, reg).nth(nth).is_some())
                }
                StandIn::Earlier => result.is_some(),
                StandIn::Observed => seen.has_witness && seen.values.contains_key(&inst),
            }
    }
}

fn virtual_defs(function: &Function, inst: Inst) -> impl Iterator<Item = VReg> {
    function.registers(inst).filter(|operand| operand.is_def()).filter_map(|operand| operand.reg.virt())
}

/// The whole virtual registers that an instruction reads and that could be renamed to `reg`.
fn like_operands(function: &Function, inst: Inst, reg: VReg) -> impl Iterator<Item = VReg> {
    let read =
        function.registers(inst).filter(|operand| operand.reads() && (operand.sub.is_none() || operand.is_def()));
    read.filter_map(|operand| operand.reg.virt()).filter(move |&other| common_class(function, reg, other).is_some())
}

fn common_class(function: &Function, a: VReg, b: VReg) -> Option<Class> {
    function.target.common_subclass(function[a].class, function[b].class)
}

pub fn delete(function: &mut Function, insts: impl Iterator<Item = Inst>, stand_in: StandIn, seen: &Seen) {
    let mut doomed: FxHashSet<Inst> = insts.collect();
    for block in function.layout.clone() {
        settle_physical_defs(function, block, &mut doomed, stand_in, seen);
    }
    let mut cfg = Cfg::default();
    cfg.compute(function);
    let mut dominators = Dominators::default();
    dominators.compute(&cfg);
    let (defined, homes, renamed, arguments) = Default::default();
    let mut deletion = Deletion { stand_in, seen, dominators, defined, homes, renamed, arguments };
    for &block in cfg.reverse_postorder() {
        let mut kept = Vec::new();
        for inst in std::mem::take(&mut function[block].insts) {
            if !doomed.contains(&inst) {
                kept.push(inst);
                virtual_defs(function, inst).for_each(|reg| deletion.define(reg, block));
                continue;
            }
            for reg in virtual_defs(function, inst).collect::<Vec<_>>() {
                deletion.stand_in_for(function, block, inst, reg, &mut kept);
            }
        }
        kept.sort_by_key(|&inst| function[inst].opcode != Opcode::PHI);
        function[block].insts = kept;
    }
    deletion.finish(function);
}

/// A def of a physical register that something cannot do without stays, or becomes a constant. The copies of a call's
/// results go with the call.
fn settle_physical_defs(
    function: &mut Function,
    block: Block,
    doomed: &mut FxHashSet<Inst>,
    stand_in: StandIn,
    seen: &Seen,
) {
    let mut results = CellSet::default();
    for &inst in &function[block].insts {
        let cells = repair::Cells::of(function, inst);
        if function[inst].opcode == Opcode::COPY
            && cells.needed.intersects(&results)
            && function.form != Form::Allocated
        {
            doomed.insert(inst);
        }
        let is_doomed_call = function.has(inst, Traits::CALL) && doomed.contains(&inst);
        results = if is_doomed_call {
            cells.defined.without(&function.reserved().cells)
        } else {
            results.without(&cells.defined)
        };
    }
    let reserved = function.target.conventions.survive_calls;
    let mut needed = repair::live_out(function, block);
    for at in (0..function[block].insts.len()).rev() {
        let mut inst = function[block].insts[at];
        let cells = repair::Cells::of(function, inst);
        let overwritten = cells.defined.intersection(&needed).without(&reserved);
        // An instruction that updates a register can go: the old value takes the place of the new one.
        if doomed.contains(&inst) && overwritten.without(&cells.needed).is_empty() && stand_in != StandIn::Observed {
            continue;
        }
        if doomed.contains(&inst)
            && let Some(constant) = physical_constant(function, inst, &overwritten, stand_in, seen)
        {
            inst = constant[0];
            function[block].insts.splice(at..=at, constant);
        } else if doomed.contains(&inst) && overwritten.is_empty() {
            continue;
        } else {
            doomed.remove(&inst);
        }
        needed = needed.without(&cells.defined).union(&repair::Cells::of(function, inst).needed);
    }
}

fn physical_constant(
    function: &mut Function,
    inst: Inst,
    needed: &CellSet,
    stand_in: StandIn,
    seen: &Seen,
) -> Option<Vec<Inst>> {
    let reg = function.operands(inst).first()?.reg().filter(|it| it.is_def() && !it.is_implicit())?.reg.phys()?;
    let value = if stand_in == StandIn::Observed { *seen.values.get(&inst)? } else { 0 };
    needed.without(&function.target[reg].cells).is_empty().then(|| constant(function, reg.into(), value)).flatten()
}

/// Instructions that put a value in a register.
fn constant(function: &mut Function, reg: Reg, value: u64) -> Option<Vec<Inst>> {
    let (target, materializer) = (function.target, Materializer::new(function.target));
    let example = reg.phys().or_else(|| target[function[reg.virt()?].class].order.last().copied())?;
    let steps = materializer.constant(value & low_bits(target[example].shape.lanes.first()?.bits), example, 5)?;
    let insts: Vec<Inst> = steps.iter().map(|&step| materializer.new_inst(function, step, example, example)).collect();
    let Some(result) = reg.virt() else { return Some(insts) };
    for rule in insts
        .iter()
        .flat_map(|&inst| &target[function[inst].opcode].signature.operands[..1])
        .copied()
        .collect::<Vec<_>>()
    {
        let OperandKind::Reg(class) = rule.kind else { continue };
        function[result].class = target.common_subclass(function[result].class, class)?;
    }
    let mut previous = result;
    for (place, &inst) in insts.iter().enumerate() {
        let is_shared = place + 1 == insts.len() || function.form != Form::Ssa;
        let def = if is_shared { result } else { function.new_vreg(function[result].class) };
        for operand in function.registers_mut(inst).filter(|operand| operand.reg == example.into()) {
            operand.reg = if operand.is_def() { def } else { previous }.into();
            operand.flags -= RegFlags::RENAMABLE;
        }
        previous = def;
    }
    Some(insts)
}

struct Deletion<'a> {
    stand_in: StandIn,
    seen: &'a Seen,
    dominators: Dominators,
    /// The defs so far that stay, in reverse postorder.
    defined: Vec<(VReg, Block)>,
    /// For each register, the block of the latest of those defs.
    homes: FxHashMap<VReg, Block>,
    renamed: FxHashMap<VReg, VReg>,
    arguments: Vec<VReg>,
}

impl Deletion<'_> {
    fn stand_in_for(&mut self, function: &mut Function, block: Block, inst: Inst, reg: VReg, kept: &mut Vec<Inst>) {
        let is_defined =
            |other: VReg| self.homes.get(&other).is_some_and(|&home| self.dominators.dominates(home, block));
        let is_redefinition = function.form != Form::Ssa && is_defined(self.name_of(reg));
        let other = match self.stand_in {
            StandIn::Operand(nth) => {
                let operands = like_operands(function, inst, reg).map(|other| self.name_of(other));
                operands.filter(|&other| is_defined(other)).nth(nth)
            }
            StandIn::Earlier => {
                let above = self.defined.iter().rev().filter(|it| self.dominators.dominates(it.1, block));
                above.map(|it| self.name_of(it.0)).find(|&other| common_class(function, reg, other).is_some())
            }
            StandIn::Observed if virtual_defs(function, inst).next() == Some(reg) => {
                let value = self.seen.values.get(&inst).copied();
                if let Some(insts) = value.and_then(|value| constant(function, reg.into(), value)) {
                    kept.extend(insts);
                    return self.define(reg, block);
                }
                None
            }
            StandIn::Observed | StandIn::Argument => None,
        };
        let reg = self.name_of(reg);
        match other.and_then(|other| Some((other, common_class(function, reg, other)?))) {
            Some((other, _)) if other == reg => {}
            Some((other, class)) => {
                function[other].class = class;
                self.renamed.insert(reg, other);
            }
            None if is_redefinition => {}
            None => {
                self.arguments.push(reg);
                self.homes.insert(reg, function.layout[0]);
            }
        }
    }

    fn define(&mut self, reg: VReg, block: Block) {
        self.defined.push((reg, block));
        self.homes.insert(reg, block);
    }

    fn name_of(&self, reg: VReg) -> VReg {
        std::iter::successors(Some(reg), |reg| self.renamed.get(reg).copied()).last().unwrap_or(reg)
    }

    fn finish(self, function: &mut Function) {
        let mut wanted = FxHashSet::default();
        for inst in function.code().collect::<Vec<_>>() {
            for operand in function.registers_mut(inst) {
                let Some(reg) = operand.reg.virt().map(|reg| self.name_of(reg)) else { continue };
                operand.reg = reg.into();
                wanted.extend(operand.reads().then_some(reg));
            }
        }
        let entry = function.layout[0];
        let arguments = self.arguments.iter().filter(|&reg| wanted.remove(reg));
        let sources = arguments
            .filter_map(|&reg| Some((reg, argument_register(function, function[reg].class, reg.as_u32() as usize)?)));
        for (index, (reg, source)) in sources.collect::<Vec<_>>().into_iter().enumerate() {
            let copy = function.new_inst(Opcode::COPY, &[Operand::def(reg), Operand::read(source)], &[]);
            function[entry].insts.insert(index, copy);
            let covers = |live: &PhysReg| {
                function.target[source].cells.without(&function.target[*live].cells).is_empty()
                    && function.target[*live].shape.lanes[0].bits >= function.target[source].shape.lanes[0].bits
            };
            if !function[entry].live_ins.iter().any(covers) {
                function[entry].live_ins.push(source);
            }
        }
    }
}

/// One of the registers of a class that bring arguments, or else the first that may be allocated.
fn argument_register(function: &Function, class: Class, which: usize) -> Option<PhysReg> {
    let target = function.target;
    let members = || target[class].order.iter().copied();
    let is_argument =
        |reg: &PhysReg| target.conventions.arguments.iter().any(|&argument| target.overlap(argument, *reg));
    let count = members().filter(is_argument).count();
    members().filter(is_argument).nth(which % count.max(1)).or(members().next())
}

/// The register in which the first result of an instruction would be returned.
pub fn result_register(function: &Function, inst: Inst) -> Option<(VReg, PhysReg)> {
    let (target, reg) = (function.target, virtual_defs(function, inst).next()?);
    let result = *target.conventions.results.first()?;
    let fitting = target[function[reg].class].order.iter().find(|&&member| target.overlap(member, result))?;
    Some((reg, *fitting))
}

/// Ends the function right after an instruction, with its result.
pub fn return_result(function: &mut Function, inst: Inst) -> Option<()> {
    let (reg, result) = result_register(function, inst)?;
    let exit = function.code().find(|&it| function.has(it, Traits::RETURN) && !function.has(it, Traits::CALL))?;
    let block = *function.layout.iter().find(|&&block| function[block].insts.contains(&inst))?;
    let insts = &function[block].insts;
    let after = insts.iter().position(|&it| it == inst)? + 1;
    let end = after + insts[after..].iter().take_while(|&&it| function[it].opcode == Opcode::PHI).count();
    let exit = function.clone_inst(exit);
    repair::retain_optional_uses(function, exit, |_| false);
    function.push_operand(exit, Operand::register(result, RegFlags::IMPLICIT));
    let copy = function.new_inst(Opcode::COPY, &[Operand::def(result), Operand::read(reg)], &[]);
    function[block].insts.splice(end.., [copy, exit]);
    function[block].successors.clear();
    flow::drop_unreachable(function);
    Some(())
}
