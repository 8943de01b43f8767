//! Keeps candidates well formed and well defined, and notes what the best one does when it runs.

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_interp::{Ending, Input, Machine, Side, Step, Watcher};
use spillcheck_mir::cfg::{Cfg, Dominators};
use spillcheck_mir::check::Checker;
use spillcheck_mir::lower::{Bits, EdgeId, Lowered, Lowerer, Op, Owner, Program};
use spillcheck_mir::{Block, Cell, Function, Inst, Opcode};

/// The inputs that every candidate runs on, besides the witness.
const SEEDED_INPUTS: usize = 4;
const STEP_LIMIT: u64 = 20_000;

/// What the best function did on the witness, or else on the input that took it through the most blocks.
#[derive(Default)]
pub struct Seen {
    pub has_witness: bool,
    /// For each block that was left: the successor that it last went to, and whether it ever went to another.
    pub exits: FxHashMap<Block, (Block, bool)>,
    /// The first value of each instruction's first result, for PHIs too.
    pub values: FxHashMap<Inst, u64>,
}

/// What a function gets right. A candidate may not lose any of it.
#[derive(Clone, Copy, Default)]
struct Health {
    keeps_constraints: bool,
    /// From each block there is a way out.
    can_end: bool,
    runs: bool,
    false_extensions: usize,
    /// One bit for each input on which it uses no undefined value.
    defined: u8,
}

#[derive(Default)]
pub struct Guard {
    pub seen: Seen,
    health: Health,
    /// The witness comes last.
    inputs: Vec<Input>,
    checker: Checker,
    cfg: Cfg,
    post_dominators: Dominators,
    lowerer: Lowerer,
    program: Program,
    machine: Machine,
}

impl Guard {
    /// Says whether the function is well formed, without which it cannot be edited.
    pub fn start(&mut self, function: &Function, witness: Option<Input>) -> bool {
        self.machine.step_limit = STEP_LIMIT;
        self.inputs = (0..SEEDED_INPUTS as u64).map(|index| crate::input(function.target, 0, index)).collect();
        let is_well_formed = self.checker.well_formed(function).is_ok();
        if is_well_formed {
            self.follow(function, witness);
        }
        is_well_formed
    }

    /// Takes a function as the new best.
    pub fn follow(&mut self, function: &Function, witness: Option<Input>) {
        self.seen = Seen { has_witness: witness.is_some(), ..Seen::default() };
        self.inputs.truncate(SEEDED_INPUTS);
        self.inputs.extend(witness);
        self.health = self.examine(function).unwrap_or_default();
        if !self.health.runs {
            return;
        }
        let code = Lowered { function, program: &self.program };
        let mut session = self.machine.load(code);
        let choices = &self.inputs[if self.seen.has_witness { SEEDED_INPUTS } else { 0 }..];
        let reach = |input: &&Input| session.run(Side::Before, input).visited.iter().filter(|&&seen| seen).count();
        if let Some(input) = choices.iter().max_by_key(reach) {
            let defs = function.code().filter_map(|inst| Some((function.registers(inst).next()?.reg.virt()?, inst)));
            let phis = defs.filter(|&(_, inst)| function[inst].opcode == Opcode::PHI).collect();
            session.watch(Side::Before, input, &mut Recorder { code, phis, seen: &mut self.seen });
        }
    }

    pub fn admits(&mut self, function: &Function) -> bool {
        let old = self.health;
        self.examine(function).is_some_and(|new| {
            new.keeps_constraints >= old.keeps_constraints
                && new.can_end >= old.can_end
                && new.runs >= old.runs
                && new.false_extensions <= old.false_extensions
                && old.defined & !new.defined == 0
        })
    }

    fn examine(&mut self, function: &Function) -> Option<Health> {
        let keeps_constraints = self.checker.check(function).is_ok();
        if !keeps_constraints {
            self.checker.well_formed(function).ok()?;
        }
        self.cfg.compute(function);
        self.post_dominators.compute_post(&self.cfg);
        let can_end = self.cfg.reverse_postorder().iter().all(|&block| self.post_dominators.dominates(block, block));
        let runs = self.lowerer.lower(function, &mut self.program).is_ok();
        let mut defined = 0;
        if runs {
            let mut session = self.machine.load(Lowered { function, program: &self.program });
            for (index, input) in self.inputs.iter().enumerate() {
                let mut stores = UndefinedStores { program: &self.program, is_found: false };
                let run = session.watch(Side::Before, input, &mut stores);
                let is_lost = matches!(run.ending, Ending::Undefined | Ending::Unreachable | Ending::BadJump);
                defined |= u8::from(!is_lost && !run.observes_undefined && !stores.is_found) << index;
            }
        }
        Some(Health { keeps_constraints, can_end, runs, false_extensions: false_extensions(function), defined })
    }
}

/// `SUBREG_TO_REG` states that the def of its source has cleared the rest of the register, which only a real
/// instruction does. This counts those for which an edit may have made that a lie.
fn false_extensions(function: &Function) -> usize {
    let first_reg = |inst: Inst, at: usize| function.operands(inst).get(at)?.reg()?.reg.virt();
    let with_opcode =
        |opcodes: &'static [Opcode]| function.code().filter(move |&it| opcodes.contains(&function[it].opcode));
    let copies: FxHashSet<_> =
        with_opcode(&[Opcode::COPY, Opcode::PHI, Opcode::IMPLICIT_DEF]).map(|it| first_reg(it, 0)).collect();
    with_opcode(&[Opcode::SUBREG_TO_REG]).filter(|&inst| copies.contains(&first_reg(inst, 2))).count()
}

struct UndefinedStores<'a> {
    program: &'a Program,
    is_found: bool,
}

impl Watcher for UndefinedStores<'_> {
    fn step(&mut self, step: Step) {
        if let Op::Store { bytes, .. } = self.program.ops[step.op] {
            self.is_found |= step.result.undefined & spillcheck_mir::lower::low_bits(8 * bytes) != 0;
        }
    }
}

struct Recorder<'a> {
    code: Lowered<'a>,
    phis: FxHashMap<spillcheck_mir::VReg, Inst>,
    seen: &'a mut Seen,
}

impl Recorder<'_> {
    fn wrote(&mut self, op: Option<usize>, cell: Cell, bits: Bits) {
        let Lowered { function, program } = self.code;
        let owner = program.owner(cell, function);
        let inst = match (op, owner) {
            (Some(op), _) => program.origins[op],
            (None, Owner::Virt(reg)) => self.phis.get(&reg).copied(),
            (None, _) => None,
        };
        let is_result = |inst: &Inst| {
            function.registers(*inst).next().filter(|it| it.is_def()).is_some_and(|it| match owner {
                Owner::Virt(reg) => it.reg.virt() == Some(reg),
                _ => it.reg.phys().is_some_and(|reg| owner != Owner::None && function.target[reg].cells.contains(cell)),
            })
        };
        if let Some(inst) = inst.filter(is_result) {
            self.seen.values.entry(inst).or_insert(bits.value & !bits.undefined);
        }
    }
}

impl Watcher for Recorder<'_> {
    fn step(&mut self, step: Step) {
        if let Op::Compute { dst, .. } | Op::Load { dst, .. } = self.code.program.ops[step.op] {
            self.wrote(Some(step.op), dst, step.result);
        }
    }

    fn edge(&mut self, edge: EdgeId, values: &[Bits]) {
        let program = self.code.program;
        let (from, to) = (program.edges[edge].from, program.edges[edge].to);
        let exit = self.seen.exits.entry(from).or_insert((to, false));
        *exit = (to, exit.1 || exit.0 != to);
        program.moves(edge).iter().zip(values).for_each(|(each, &bits)| self.wrote(None, each.dst, bits));
    }
}
