//! Fuzzes the `regalloc2` crate as a pass in this process: `cargo run --release --example regalloc2 [CASES]`.
//!
//! The adapter shows a MIPS function to regalloc2 as its kind of SSA, and writes the allocation back. The registers
//! that carry arguments and results stay out of regalloc2's hands, so the copies to and from them need no constraints.

use std::ops::{ControlFlow, Range};

use regalloc2 as ra;
use spillcheck_fuzz::{Campaign, Failure, Report, Settings, Subject, SubjectSource};
use spillcheck_mir::cfg::Cfg;
use spillcheck_mir::{Block, Class, EntityRef, Form, Function, Inst, Opcode, Operand, PhysReg, RegFlags, RegOperand};
use spillcheck_mir::{Slot, SlotKind, Target, Traits};

const REGISTERS: [&str; 14] = ["t0", "s0", "t1", "s1", "t2", "s2", "t3", "s3", "t4", "s4", "t5", "s5", "t6", "s6"];
const FEWEST_REGISTERS: usize = 4;

struct Regalloc2;

impl Subject for Regalloc2 {
    fn transform(&mut self, function: &mut Function, variant: u64) -> Result<(), Failure> {
        let target = function.target;
        let count = FEWEST_REGISTERS + variant as usize % (REGISTERS.len() - FEWEST_REGISTERS + 1);
        let registers: Vec<PhysReg> = REGISTERS[..count].iter().filter_map(|name| target.register(name)).collect();
        split_edges_into_joins(function)?;
        let view = View::of(function, &registers);
        let machine = ra::MachineEnv {
            preferred_regs_by_class: [(0..count).map(physical).collect(), Default::default(), Default::default()],
            non_preferred_regs_by_class: Default::default(),
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        };
        let options = ra::RegallocOptions { validate_ssa: true, ..Default::default() };
        let output = ra::run(&view, &machine, &options).map_err(|error| Failure::Crash(format!("gave up\n{error}")))?;
        Rewriter { function, registers, slots: vec![None; output.num_spillslots] }.apply(&view, &output);
        Ok(())
    }

    fn adjust(&self, settings: &mut Settings) {
        settings.integers_only = true;
        settings.opaque = false;
    }
}

fn physical(index: usize) -> ra::PReg {
    ra::PReg::new(index, ra::RegClass::Int)
}

fn virtual_of(operand: &Operand) -> Option<ra::VReg> {
    Some(ra::VReg::new(operand.reg()?.reg.virt()?.index(), ra::RegClass::Int))
}

fn phis(function: &Function, block: Block) -> impl Iterator<Item = Inst> {
    function[block].insts.iter().copied().take_while(|&inst| function[inst].opcode == Opcode::PHI)
}

/// regalloc2 wants no critical edges, and no operands on a branch that passes arguments.
fn split_edges_into_joins(function: &mut Function) -> Result<(), Failure> {
    let mut cfg = Cfg::default();
    cfg.compute(function);
    for from in function.layout.clone().into_iter().filter(|&from| cfg.successors(from).len() > 1) {
        for &to in cfg.successors(from) {
            if cfg.predecessors(to).len() > 1 || phis(function, to).next().is_some() {
                function.split_edge(from, to).ok_or_else(|| Failure::Refused("an edge cannot be split".into()))?;
            }
        }
    }
    Ok(())
}

/// One instruction of regalloc2's. All the terminators of a block are one, even if there are none.
struct Step {
    insts: Vec<Inst>,
    operands: Vec<ra::Operand>,
    clobbers: ra::PRegSet,
    is_last: bool,
    is_return: bool,
}

#[derive(Default)]
struct BlockView {
    steps: Range<usize>,
    successors: Vec<ra::Block>,
    predecessors: Vec<ra::Block>,
    parameters: Vec<ra::VReg>,
    arguments: Vec<Vec<ra::VReg>>,
}

struct View {
    /// In the order of the layout.
    blocks: Vec<BlockView>,
    steps: Vec<Step>,
    vregs: usize,
}

impl View {
    fn of(function: &Function, registers: &[PhysReg]) -> Self {
        let mut view = View { blocks: Vec::new(), steps: Vec::new(), vregs: function.vregs.len() };
        view.blocks.resize_with(function.layout.len(), BlockView::default);
        let position = |block| function.layout.iter().position(|&other| other == block).unwrap_or_default();
        for (index, &block) in function.layout.iter().enumerate() {
            let (body, terminators) = function[block].insts.split_at(function.first_terminator(block));
            let first = view.steps.len();
            let steps = body[phis(function, block).count()..].chunks(1).chain([terminators]);
            view.steps.extend(steps.map(|insts| Step::of(function, insts, registers)));
            view.steps.last_mut().into_iter().for_each(|step| step.is_last = true);
            view.blocks[index].steps = first..view.steps.len();
            view.blocks[index].parameters =
                phis(function, block).filter_map(|phi| virtual_of(&function.operands(phi)[0])).collect();
            for successor in function.successors(block) {
                let incoming =
                    |phi| function.operands(phi)[1..].chunks(2).find(|pair| pair[1] == Operand::Block(block));
                let arguments = phis(function, successor).filter_map(|phi| virtual_of(&incoming(phi)?[0]));
                view.blocks[index].arguments.push(arguments.collect());
                view.blocks[index].successors.push(ra::Block::new(position(successor)));
                view.blocks[position(successor)].predecessors.push(ra::Block::new(index));
            }
        }
        view
    }
}

impl Step {
    fn of(function: &Function, insts: &[Inst], registers: &[PhysReg]) -> Self {
        let is_return = insts.iter().any(|&inst| function.has(inst, Traits::RETURN));
        let mut step = Step {
            insts: insts.to_vec(),
            operands: Vec::new(),
            clobbers: Default::default(),
            is_last: false,
            is_return,
        };
        for &inst in insts {
            let rules = &function.opcode(inst).signature.operands;
            for (index, operand) in function.operands(inst).iter().enumerate() {
                if let Operand::Mask(mask) = *operand {
                    let is_clobbered = |&index: &usize| {
                        function.target[registers[index]].cells.intersects(&function.target[mask].clobbered)
                    };
                    step.clobbers = (0..registers.len()).filter(is_clobbered).map(physical).collect();
                }
                let (Some(vreg), Some(reg)) = (virtual_of(operand), operand.reg()) else { continue };
                let tied = rules.iter().position(|rule| rule.tied_to == Some(index as u8));
                let among_virtuals = |tied| function.operands(inst)[..tied].iter().filter_map(virtual_of).count();
                step.operands.push(match tied {
                    Some(tied) => ra::Operand::reg_reuse_def(vreg, among_virtuals(tied)),
                    None if reg.is_def() => ra::Operand::reg_def(vreg),
                    None => ra::Operand::reg_use(vreg),
                });
            }
        }
        step
    }
}

impl ra::Function for View {
    fn num_insts(&self) -> usize {
        self.steps.len()
    }
    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }
    fn entry_block(&self) -> ra::Block {
        ra::Block::new(0)
    }
    fn block_insns(&self, block: ra::Block) -> ra::InstRange {
        let steps = &self.blocks[block.index()].steps;
        ra::InstRange::new(ra::Inst::new(steps.start), ra::Inst::new(steps.end))
    }
    fn block_succs(&self, block: ra::Block) -> &[ra::Block] {
        &self.blocks[block.index()].successors
    }
    fn block_preds(&self, block: ra::Block) -> &[ra::Block] {
        &self.blocks[block.index()].predecessors
    }
    fn block_params(&self, block: ra::Block) -> &[ra::VReg] {
        &self.blocks[block.index()].parameters
    }
    fn is_ret(&self, inst: ra::Inst) -> bool {
        self.steps[inst.index()].is_return
    }
    fn is_branch(&self, inst: ra::Inst) -> bool {
        self.steps[inst.index()].is_last && !self.is_ret(inst)
    }
    fn branch_blockparams(&self, block: ra::Block, _: ra::Inst, successor: usize) -> &[ra::VReg] {
        &self.blocks[block.index()].arguments[successor]
    }
    fn inst_operands(&self, inst: ra::Inst) -> &[ra::Operand] {
        &self.steps[inst.index()].operands
    }
    fn inst_clobbers(&self, inst: ra::Inst) -> ra::PRegSet {
        self.steps[inst.index()].clobbers
    }
    fn num_vregs(&self) -> usize {
        self.vregs
    }
    fn spillslot_size(&self, _: ra::RegClass) -> usize {
        1
    }
}

struct Rewriter<'a> {
    function: &'a mut Function,
    registers: Vec<PhysReg>,
    slots: Vec<Option<Slot>>,
}

impl Rewriter<'_> {
    fn apply(&mut self, view: &View, output: &ra::Output) {
        for (index, block) in self.function.layout.clone().into_iter().enumerate() {
            let mut insts = Vec::new();
            for item in output.block_insts_and_edits(view, ra::Block::new(index)) {
                match item {
                    ra::InstOrEdit::Edit(&ra::Edit::Move { from, to }) => insts.extend(self.new_move(from, to)),
                    ra::InstOrEdit::Inst(step) => {
                        self.assign(&view.steps[step.index()].insts, output.inst_allocs(step));
                        insts.extend(&view.steps[step.index()].insts);
                    }
                }
            }
            self.function[block].insts = insts;
        }
        self.function.form = Form::Allocated;
        // The live-in lists were not brought up to date.
        self.function.tracks_liveness = false;
    }

    fn register(&self, allocation: ra::Allocation) -> Option<PhysReg> {
        Some(self.registers[allocation.as_reg()?.hw_enc()])
    }

    fn assign(&mut self, insts: &[Inst], allocations: &[ra::Allocation]) {
        let mut assigned =
            allocations.iter().filter_map(|&allocation| self.register(allocation)).collect::<Vec<_>>().into_iter();
        for &inst in insts {
            let virtuals = self.function.registers_mut(inst).filter(|operand| operand.reg.virt().is_some());
            for (operand, reg) in virtuals.zip(&mut assigned) {
                (operand.reg, operand.flags) = (reg.into(), operand.flags - RegFlags::KILLED - RegFlags::DEAD);
            }
        }
    }

    fn new_move(&mut self, from: ra::Allocation, to: ra::Allocation) -> Option<Inst> {
        let (reg, flags, slot) = match (self.register(from), self.register(to)) {
            (Some(from), Some(to)) => {
                return Some(self.function.new_inst(Opcode::COPY, &[Operand::def(to), Operand::read(from)], &[]));
            }
            (Some(from), None) => (from, RegFlags::empty(), to.as_stack()?),
            (None, to) => (to?, RegFlags::DEF, from.as_stack()?),
        };
        let class: Class = self.function.target.conventions.pointer_class;
        let slot = *self.slots[slot.index()].get_or_insert_with(|| self.function.new_slot(SlotKind::Spill, 4, 4));
        self.function.new_slot_access(class, RegOperand { reg: reg.into(), sub: None, flags }, slot)
    }
}

fn fuzz(cases: u64, out: &std::path::Path) -> Result<Report, Box<dyn std::error::Error>> {
    let subject = SubjectSource::custom("regalloc2", || Regalloc2);
    let campaign =
        Campaign { targets: vec![Target::named("mips")?], cases: Some(cases), ..Campaign::new(subject, out) };
    Ok(campaign.run(|_| ControlFlow::Continue(()))?)
}

fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    let cases = std::env::args().nth(1).map_or(Ok(10_000), |cases| cases.parse())?;
    let Report { counts, findings, .. } = fuzz(cases, "findings".as_ref())?;
    println!(
        "{} cases: {} spilling, {} proved, {} refused",
        counts.cases, counts.spilling, counts.proved, counts.refused
    );
    findings.iter().for_each(|group| println!("{}: {}", group.id, group.dir.display()));
    Ok(u8::from(!findings.is_empty()).into())
}

#[test]
fn regalloc2_spills_and_is_proved() {
    let Report { counts, findings, .. } = fuzz(200, tempfile::tempdir().unwrap().path()).unwrap();
    assert_eq!(findings, []);
    assert!(counts.proved > 150 && counts.proved + counts.refused == 200 && counts.spilling > 100, "{counts:?}");
}
