//! Makes a function well formed again after an edit, and deletes what the edit left dead.

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_mir::check::{Checker, ViolationKind};
use spillcheck_mir::semantics::Role;
use spillcheck_mir::target::CellSet;
use spillcheck_mir::{
    Block, Function, Inst, InstFlags, Opcode, Operand, PhysReg, Reg, RegFlags, RegOperand, Symbol, Traits,
};

/// The cells of physical registers that an instruction uses.
pub struct Cells {
    /// Read by an operand that its opcode demands.
    pub needed: CellSet,
    /// Those, and the arguments or results that it names.
    pub read: CellSet,
    pub defined: CellSet,
    pub clobbered: CellSet,
}

impl Cells {
    pub fn of(function: &Function, inst: Inst) -> Self {
        let none = CellSet::default();
        let mut cells = Cells { needed: none, read: none, defined: none, clobbered: none };
        for operand in function.operands(inst) {
            if let Operand::Mask(mask) = *operand {
                cells.clobbered = function.target[mask].clobbered;
            }
            let Some(operand @ RegOperand { reg: Reg::Phys(reg), .. }) = operand.reg() else { continue };
            let own = &function.target[*reg].cells;
            if operand.is_def() {
                cells.defined = cells.defined.union(own);
            } else if operand.reads() {
                cells.read = cells.read.union(own);
                cells.needed = cells.needed.union(if is_optional_use(function, inst, operand) { &none } else { own });
            }
        }
        cells
    }
}

/// Whether an operand is an argument of a call or a result of a return.
fn is_optional_use(function: &Function, inst: Inst, operand: &RegOperand) -> bool {
    let is_demanded = |reg: PhysReg| function.opcode(inst).signature.implicit_uses.contains(&reg);
    function.has(inst, Traits::CALL | Traits::RETURN)
        && operand.is_implicit()
        && !operand.is_def()
        && operand.reg.phys().is_some_and(|reg| !is_demanded(reg))
}

pub fn retain_optional_uses(function: &mut Function, inst: Inst, is_kept: impl Fn(PhysReg) -> bool) {
    let is_dropped =
        |operand: &RegOperand| is_optional_use(function, inst, operand) && !operand.reg.phys().is_some_and(&is_kept);
    if function.registers(inst).any(is_dropped) {
        let kept: Vec<Operand> =
            function.operands(inst).iter().copied().filter(|it| !it.reg().is_some_and(is_dropped)).collect();
        function.set_operands(inst, &kept);
    }
}

pub fn role(function: &Function, inst: Inst) -> Option<Role> {
    function.opcode(inst).model.map(|model| model.role)
}

/// Whether an instruction opens or closes a call sequence. These come and go in pairs.
pub fn is_call_marker(function: &Function, inst: Inst) -> bool {
    let stack = function.target.conventions.stack_pointer;
    role(function, inst) == Some(Role::Marker)
        && function.opcode(inst).signature.implicit_defs.iter().any(|&reg| function.target.overlap(reg, stack))
}

pub fn live_out(function: &Function, block: Block) -> CellSet {
    let live_ins = function.successors(block).flat_map(|next| &function[next].live_ins);
    live_ins.fold(CellSet::default(), |all, &reg| all.union(&function.target[reg].cells))
}

pub fn repair(function: &mut Function) {
    drop_markers(function, false);
    let reserved = function.reserved().avoided;
    if function.tracks_liveness && !function.has_prologue {
        drop_undefined_arguments(function, &reserved);
        prune_live_ins(function, &reserved);
    }
    let names_table =
        |operand: &Operand| matches!(operand, Operand::Symbol(it) if matches!(it.symbol, Symbol::JumpTable(_)));
    if !function.code().flat_map(|inst| function.operands(inst)).any(names_table) {
        function.jump_tables.tables.clear();
    }
    drop_false_marks(function);
}

/// Deletes all markers, or only those with no call between them and one that has lost its partner.
pub fn drop_markers(function: &mut Function, all: bool) {
    for block in function.layout.clone() {
        let insts = &function[block].insts;
        let markers: Vec<usize> = (0..insts.len()).filter(|&at| is_call_marker(function, insts[at])).collect();
        let has_call = |pair: &[usize]| matches!(*pair, [open, close] if insts[open..close].iter().any(|&it| function.has(it, Traits::CALL)));
        let dropped: FxHashSet<Inst> =
            markers.chunks(2).filter(|pair| all || !has_call(pair)).flatten().map(|&at| insts[at]).collect();
        function[block].insts.retain(|inst| !dropped.contains(inst));
    }
}

fn drop_undefined_arguments(function: &mut Function, reserved: &CellSet) {
    let target = function.target;
    for block in function.layout.clone() {
        let mut defined = function[block].live_ins.iter().fold(*reserved, |all, &reg| all.union(&target[reg].cells));
        for inst in function[block].insts.clone() {
            retain_optional_uses(function, inst, |reg| target[reg].cells.intersects(&defined));
            let cells = Cells::of(function, inst);
            defined = defined.without(&cells.clobbered).union(&cells.defined).union(reserved);
        }
    }
}

/// Keeps the live-ins that something reads. It starts from none, so that a loop does not keep one alive by itself.
fn prune_live_ins(function: &mut Function, reserved: &CellSet) {
    let target = function.target;
    let blocks: Vec<Block> =
        function.layout.iter().rev().copied().filter(|&it| !function[it].live_ins.is_empty()).collect();
    let listed: Vec<Vec<PhysReg>> = blocks.iter().map(|&block| std::mem::take(&mut function[block].live_ins)).collect();
    let mut is_growing = true;
    while std::mem::take(&mut is_growing) {
        for (&block, listed) in blocks.iter().zip(&listed) {
            let effects = function[block].insts.iter().rev().map(|&inst| Cells::of(function, inst));
            let live = effects.fold(live_out(function, block), |live, it| {
                live.without(&it.defined).without(&it.clobbered).union(&it.read)
            });
            let kept: Vec<PhysReg> =
                listed.iter().copied().filter(|&reg| target[reg].cells.intersects(&live.union(reserved))).collect();
            is_growing |= kept.len() > function[block].live_ins.len();
            function[block].live_ins = kept;
        }
    }
}

/// Takes the `killed` and `dead` marks off the registers for which one has become false. The others stay, since the
/// failure may need them.
fn drop_false_marks(function: &mut Function) {
    let (target, mut checker) = (function.target, Checker::default());
    let violations = checker.constraints(function).iter();
    let marks = violations.filter(|it| matches!(it.kind, ViolationKind::FalseDead | ViolationKind::FalseKill));
    let wrong: FxHashSet<Reg> = marks.filter_map(|violation| violation.register(function)).collect();
    let cells =
        wrong.iter().filter_map(|reg| reg.phys()).fold(CellSet::default(), |all, reg| all.union(&target[reg].cells));
    for inst in function.code().filter(|_| !wrong.is_empty()).collect::<Vec<_>>() {
        for operand in function.registers_mut(inst) {
            if wrong.contains(&operand.reg)
                || operand.reg.phys().is_some_and(|reg| target[reg].cells.intersects(&cells))
            {
                operand.flags -= RegFlags::KILLED | RegFlags::DEAD;
            }
        }
    }
}

/// Keeps the instructions with effects and all that they depend on.
pub fn delete_dead_code(function: &mut Function) {
    let reserved = function.reserved().cells;
    let mut defs: FxHashMap<Reg, Vec<Inst>> = FxHashMap::default();
    // For each instruction, those in its block that define the physical registers that it reads.
    let mut feeders: FxHashMap<Inst, Vec<Inst>> = FxHashMap::default();
    let mut pending = Vec::new();
    for &block in &function.layout {
        let mut writers: Vec<(CellSet, Inst)> = Vec::new();
        for &inst in &function[block].insts {
            let cells = Cells::of(function, inst);
            if !cells.read.is_empty() {
                feeders.insert(inst, writers.iter().filter(|it| it.0.intersects(&cells.read)).map(|it| it.1).collect());
            }
            writers.iter_mut().for_each(|it| it.0 = it.0.without(&cells.defined));
            writers.push((cells.defined, inst));
            writers.retain(|it| !it.0.is_empty());
            for operand in function.registers(inst).filter(|it| it.is_def() && it.reg.virt().is_some()) {
                defs.entry(operand.reg).or_default().push(inst);
            }
            let is_zero = |it: &RegOperand| it.reg.phys().is_some_and(|reg| function.target[reg].is_zero);
            let writes_zero = function.registers(inst).any(|it| it.is_def() && is_zero(it));
            pending.extend(
                (has_effect(function, inst) || !writes_zero && cells.defined.intersects(&reserved)).then_some(inst),
            );
        }
        let live = live_out(function, block);
        let is_complete = function.tracks_liveness && !function.has_prologue;
        pending.extend(writers.iter().filter(|it| !is_complete || it.0.intersects(&live)).map(|it| it.1));
    }
    let mut alive = FxHashSet::default();
    while let Some(inst) = pending.pop() {
        if alive.insert(inst) {
            pending.extend(feeders.remove(&inst).unwrap_or_default());
            let used = function.registers(inst).filter(|it| it.reads());
            pending.extend(used.filter_map(|it| defs.remove(&it.reg)).flatten());
        }
    }
    for block in function.layout.clone() {
        function[block].insts.retain(|inst| alive.contains(inst));
    }
}

fn has_effect(function: &Function, inst: Inst) -> bool {
    let data = &function[inst];
    function.has(inst, Traits::STORE | Traits::SIDE_EFFECTS | Traits::CALL | Traits::TERMINATOR)
        || function.is_ordered_access(inst)
        || function.is_inline_asm(inst)
        || data.flags.contains(InstFlags::BUNDLED)
        || [Opcode::BUNDLE, Opcode::EH_LABEL].contains(&data.opcode)
}
