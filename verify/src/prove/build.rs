//! Executes both sides symbolically over the shared graph, down the dominator tree, and lists what must be shown.
//!
//! At each node *before* goes first. Its calls and other ordered operations are barriers, which *after* must meet in
//! the same order, and which give both sides the same results.

use cranelift_entity::EntityRef;
use spillcheck_mir::lower::{Bits, Constant, EventId, EventKind, Op, Operator, low_bits, pair_stack_objects};
use spillcheck_mir::{Cell, MemFlags, Opcode, Slot};

use super::claim::{Claim, pair_ports};
use super::conditions::{Equations, implied_by};
use super::exceptions::{Raiser, pair_raisers};
use super::graph::NodeId;
use super::memory::{Access, Boundary, Memory};
use super::phis::{Phis, cells_of};
use super::product::Product;
use super::runs::{Ending, Piece, place_of};
use super::terms::{Kind, Level, NO_ORIGIN, Term, Terms};
use super::{AFTER, BEFORE, Gap, OUT_OF_STEPS, Reason, Sides, step_budget, widen};

/// What can be seen of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observable {
    Condition,
    Target(NodeId),
    Address,
    Stored,
    Exception,
    /// The input of an event of *before* with this index.
    Input(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Obligation {
    pub claim: Claim,
    pub observable: Observable,
    /// The operation of each side.
    pub ops: [u32; 2],
}

/// A barrier of *before* that *after* has yet to meet. Its inputs and then its results are in `Builder::carried`.
#[derive(Clone, Copy)]
struct Barrier {
    op: u32,
    first: usize,
}

#[derive(Clone, Copy, Default)]
struct Join {
    /// Where the children of its PHIs start in the pool, once a way in has been taken.
    children: Option<usize>,
    first_way: usize,
    /// The condition of the branch of *before* that leads here, and whether it is set.
    condition: Option<(Term, bool)>,
}

/// The buffers of the construction.
#[derive(Default)]
pub struct Builder {
    /// Notes where a constant of *before* is also the value that a branch has just tested.
    pub uses_conditions: bool,
    pub obligations: Vec<Obligation>,
    /// *Before* ends in `unreachable` somewhere where *after* does not.
    pub goes_past_unreachable: bool,
    phis: [Phis; 2],
    cells: [Vec<Term>; 2],
    /// The old contents of overwritten cells, and for each open node of the dominator tree the length of that log.
    undo: [Vec<(u32, Term)>; 2],
    open: Vec<(NodeId, [usize; 2])>,
    joins: Vec<Join>,
    barriers: Vec<Barrier>,
    raisers: [Vec<Raiser>; 2],
    carried: Vec<Term>,
    moved: Vec<Term>,
}

struct Walk<'a> {
    builder: &'a mut Builder,
    sides: Sides<'a>,
    product: &'a Product,
    terms: &'a mut Terms,
    memory: &'a mut Memory,
    level: Level,
    /// How many of the node's barriers *after* has met.
    met: usize,
    equations: Equations,
}

impl Builder {
    pub fn build(
        &mut self,
        sides: Sides,
        product: &Product,
        terms: &mut Terms,
        memory: &mut Memory,
    ) -> Result<(), Box<Gap>> {
        self.obligations.clear();
        self.open.clear();
        self.goes_past_unreachable = false;
        self.joins.clear();
        self.joins.resize(product.graph.len(), Join::default());
        memory.reset(product.graph.len());
        for side in [BEFORE, AFTER] {
            if !self.phis[side].compute(product, side, sides[side], step_budget(sides)) {
                return Err(Gap::new(Reason::SolverLimit, OUT_OF_STEPS, product.places(sides, NodeId::new(0))));
            }
            self.undo[side].clear();
            self.raisers[side].clear();
        }
        self.fill_cells(sides, terms);
        let mut walk = Walk {
            builder: self,
            sides,
            product,
            terms,
            memory,
            level: Level::default(),
            met: 0,
            equations: Equations::new(),
        };
        product.graph.by_rank().iter().enumerate().try_for_each(|(rank, &node)| walk.visit(node, rank))
    }

    fn fill_cells(&mut self, sides: Sides, terms: &mut Terms) {
        let mut partners = None;
        for side in [BEFORE, AFTER] {
            let (program, cells) = (sides[side].program, &mut self.cells[side]);
            cells.clear();
            cells.resize(program.first_constant as usize, Term::UNDEFINED);
            cells.extend(program.constants.iter().map(|&constant| match constant {
                Constant::Stack(slot) if side == AFTER => {
                    let [before, after] = sides.map(|side| side.function);
                    let partner = partners.get_or_insert_with(|| pair_stack_objects(before, after))[slot];
                    terms.of_constant(Constant::Stack(partner.unwrap_or(Slot::new(before.slots.len() + slot.index()))))
                }
                _ => terms.of_constant(constant),
            }));
        }
        let registers = sides[BEFORE].program.temporaries.start as usize;
        let read = self.phis[BEFORE].read().iter().zip(self.phis[AFTER].read()).enumerate();
        for cell in read.flat_map(|(word, (old, new))| cells_of(word, old | new)).take_while(|&cell| cell < registers) {
            let input = terms.input(Cell::new(cell));
            self.cells.iter_mut().for_each(|cells| cells[cell] = input);
        }
    }
}

impl Walk<'_> {
    #[inline]
    fn get(&self, side: usize, cell: Cell) -> Term {
        self.builder.cells[side][cell.index()]
    }

    #[inline]
    fn set(&mut self, side: usize, cell: Cell, term: Term) {
        let old = std::mem::replace(&mut self.builder.cells[side][cell.index()], term);
        self.builder.undo[side].push((cell.as_u32(), old));
    }

    fn require(&mut self, observable: Observable, [before, after]: [Term; 2], bits: u8, ops: [u32; 2]) {
        self.builder.obligations.push(Obligation { claim: Claim::new(before, after, low_bits(bits)), observable, ops });
    }

    fn mismatch(&self, message: &str, ops: [u32; 2]) -> Box<Gap> {
        Gap::new(Reason::Mismatch, message, [BEFORE, AFTER].map(|side| place_of(self.sides[side], ops[side])))
    }

    fn visit(&mut self, node: NodeId, rank: usize) -> Result<(), Box<Gap>> {
        self.enter(node, rank);
        let product = self.product;
        let runs = [BEFORE, AFTER].map(|side| &product.sides[side].runs[product.nodes[node].runs[side]]);
        let lasts = runs.map(|run| run.last);
        for side in [BEFORE, AFTER] {
            for piece in product.run(node, side).map_or(&[][..], |run| product.sides[side].pieces(run)) {
                self.execute(side, piece, lasts)?;
            }
        }
        if let Some(missed) = self.builder.barriers.get(self.met) {
            return Err(self.mismatch("after leaves out an ordered operation", [missed.op, lasts[AFTER]]));
        }
        self.close_region(lasts)?;
        if let Err([old, new]) = pair_raisers(&mut self.builder.raisers, self.terms, &mut self.builder.obligations) {
            let ops = [old.unwrap_or(lasts[BEFORE]), new.unwrap_or(lasts[AFTER])];
            return Err(
                self.mismatch("an instruction that may raise a floating-point exception has moved or changed", ops)
            );
        }
        if product.nodes[node].advances == [true; 2] {
            self.compare_endings(node, lasts);
            let is_unreachable = runs.map(|run| matches!(run.ending, Ending::Unreachable));
            self.builder.goes_past_unreachable |= is_unreachable == [true, false];
        }
        self.leave(node);
        Ok(())
    }

    /// Goes back to the state at the end of the node's dominator, and gives the node its PHIs.
    fn enter(&mut self, node: NodeId, rank: usize) {
        let (builder, graph) = (&mut *self.builder, &self.product.graph);
        while let Some((_, marks)) = builder.open.pop_if(|open| !graph.dominates(open.0, node)) {
            for side in [BEFORE, AFTER] {
                let cells = &mut builder.cells[side];
                builder.undo[side].drain(marks[side]..).rev().for_each(|(cell, old)| cells[cell as usize] = old);
            }
        }
        builder.open.push((node, [builder.undo[BEFORE].len(), builder.undo[AFTER].len()]));
        builder.barriers.clear();
        builder.carried.clear();
        if let Join { children: Some(mut start), first_way, .. } = builder.joins[node.index()] {
            let ways = graph.predecessors(node).len();
            for side in [BEFORE, AFTER] {
                for &cell in builder.phis[side].at(node) {
                    let phi = self.terms.phi(start..start + ways, first_way, Level::of_phis(rank));
                    builder.undo[side].push((cell, std::mem::replace(&mut builder.cells[side][cell as usize], phi)));
                    start += ways;
                }
            }
        }
        self.equations.clear();
        if let (Some((condition, is_set)), [_]) = (builder.joins[node.index()].condition, graph.predecessors(node)) {
            self.equations.extend(implied_by(self.terms, condition, is_set).into_iter().flatten());
        }
        (self.level, self.met) = (Level::of_body(rank), 0);
        self.memory.enter(node);
    }

    /// Hands the cells to the PHIs of the successors.
    fn leave(&mut self, node: NodeId) {
        let Builder { phis, cells, joins, .. } = &mut *self.builder;
        for (next, way) in self.product.graph.ways_out(node) {
            let count = phis[BEFORE].at(next).len() + phis[AFTER].at(next).len();
            if count == 0 {
                continue;
            }
            let (ways, join) = (self.product.graph.predecessors(next).len(), &mut joins[next.index()]);
            let start = *join.children.get_or_insert_with(|| {
                join.first_way = way;
                self.terms.reserve_children(count * ways)
            });
            let mut place = start + way;
            for side in [BEFORE, AFTER] {
                for &cell in phis[side].at(next) {
                    self.terms.set_child(place, cells[side][cell as usize]);
                    place += ways;
                }
            }
        }
    }

    fn compare_endings(&mut self, node: NodeId, lasts: [u32; 2]) {
        let runs = self.product.nodes[node].runs;
        let ending = &self.product.sides[BEFORE].runs[runs[BEFORE]].ending;
        match (ending, [BEFORE, AFTER].map(|side| self.sides[side].program.ops[lasts[side] as usize])) {
            (Ending::Branch { .. }, [Op::Branch { condition: old, .. }, Op::Branch { condition: new, .. }]) => {
                let mut expected = self.get(BEFORE, old);
                if self.builder.uses_conditions {
                    for (next, is_taken) in self.product.graph.successors(node).iter().zip([true, false]) {
                        self.builder.joins[next.index()].condition = Some((expected, is_taken));
                    }
                }
                if self.product.nodes[node].is_inverted {
                    let one = self.terms.constant(Bits::known(1), NO_ORIGIN);
                    expected = self.terms.compute(Operator::Xor, 1, [expected, one, Term::ZERO], lasts[BEFORE]);
                }
                self.require(Observable::Condition, [expected, self.get(AFTER, new)], 1, lasts);
            }
            (Ending::Indirect(_), [Op::Indirect { address: old, .. }, Op::Indirect { address: new, .. }]) => {
                let addresses = [self.get(BEFORE, old), self.get(AFTER, new)];
                self.require(Observable::Target(node), addresses, self.terms.pointer_bits, lasts);
            }
            _ => {}
        }
    }

    #[inline]
    fn execute(&mut self, side: usize, piece: &Piece, lasts: [u32; 2]) -> Result<(), Box<Gap>> {
        let program = self.sides[side].program;
        let ops = match piece {
            Piece::Ops(ops) => ops,
            &Piece::Moves(edge) => {
                let Builder { moved, cells, undo, .. } = &mut *self.builder;
                moved.extend(program.moves(edge).iter().map(|copy| cells[side][copy.src.index()]));
                for (copy, term) in program.moves(edge).iter().zip(moved.drain(..)) {
                    undo[side].push((copy.dst.as_u32(), std::mem::replace(&mut cells[side][copy.dst.index()], term)));
                }
                return Ok(());
            }
        };
        for (at, &op) in ops.clone().zip(&program.ops[widen(ops)]) {
            match op {
                Op::Compute { operator, width, dst, args: [a, b, c] } => {
                    let args = [self.get(side, a), self.get(side, b), self.get(side, c)];
                    let mut result = self.terms.compute(operator, width, args, at);
                    if side == BEFORE && !self.equations.is_empty() {
                        result = self.equate(result);
                    }
                    self.set(side, dst, result);
                }
                Op::Load { bytes, ordered: false, dst, base, offset } => {
                    let address = self.address(side, base, offset, at);
                    let value = self.read(side, Access { address, bytes, op: at, line: ops.start });
                    self.set(side, dst, value);
                }
                Op::Store { bytes, ordered: false, value, base, offset } => {
                    let access =
                        Access { address: self.address(side, base, offset, at), bytes, op: at, line: ops.start };
                    self.memory.add_store(side, access, self.get(side, value));
                }
                Op::Event(event) if matches!(program.events[event].kind, EventKind::Pure | EventKind::Reads) => {
                    self.apply(side, event, at, ops.start);
                }
                Op::Load { .. } | Op::Store { .. } | Op::Event(_) | Op::TrapIf { .. } => {
                    self.barrier(side, at, lasts)?
                }
                Op::Branch { .. } | Op::Jump(_) | Op::Indirect { .. } | Op::Unreachable => {}
            }
        }
        Ok(())
    }

    /// Adds to a constant the values that are known to equal it here.
    fn equate(&mut self, term: Term) -> Term {
        let Some(value) = self.terms.int(self.terms.uncopied(term)) else { return term };
        let equal = self.equations.iter().filter(|equation| equation.value == value & low_bits(equation.width));
        equal.fold(term, |term, equation| self.terms.equated(term, equation.term, equation.width, self.level))
    }

    fn address(&mut self, side: usize, base: Cell, offset: Cell, op: u32) -> Term {
        let args = [self.get(side, base), self.get(side, offset), Term::ZERO];
        self.terms.compute(Operator::Add, self.terms.pointer_bits, args, op)
    }

    fn read(&mut self, side: usize, access: Access) -> Term {
        let function = self.sides[side].function;
        let is_invariant = side == BEFORE
            && access.states_for_all(self.sides[side], |operand| {
                !operand.flags.contains(MemFlags::STORE) && function.is_invariant(operand)
            });
        let index = self.memory.add_read(side, access, is_invariant);
        let level = if is_invariant { Level::default() } else { self.level };
        self.terms.read(index, access.address, if access.bytes == 0 { 64 } else { 8 * access.bytes }, level, access.op)
    }

    /// An opaque instruction that has no effect.
    fn apply(&mut self, side: usize, event: EventId, op: u32, line: u32) {
        let (program, cells) = (self.sides[side].program, &self.builder.cells[side]);
        let inputs = program.inputs(event).iter().map(|port| {
            let may_be_mark = matches!(port.label, spillcheck_mir::lower::Label::Fixed(_));
            (cells[port.cell.index()], if may_be_mark { 0 } else { low_bits(port.bits) })
        });
        let mut source = self.terms.apply(Kind::Apply(side as u8, event), inputs, op);
        if program.events[event].raises {
            let region = if side == BEFORE { self.builder.barriers.len() } else { self.met };
            let opcode = program.events[event].opcode;
            self.builder.raisers[side].push(Raiser { region, opcode, application: source, op });
        }
        if program.events[event].kind == EventKind::Reads {
            source = self.read(side, Access { address: source, bytes: 0, op, line });
        }
        self.clobber(side, event, op);
        for port in program.outputs(event) {
            let output = self.terms.output(port.label, source, op);
            let output = self.terms.truncate(output, port.bits, op);
            self.set(side, port.cell, output);
        }
    }

    fn clobber(&mut self, side: usize, event: EventId, op: u32) {
        let Some(mask) = self.sides[side].program.events[event].clobbers else { return };
        let lost = if self.terms.is_literal { self.terms.constant(Bits::UNDEFINED, op) } else { Term::UNDEFINED };
        for (word, clobbered) in self.sides[side].function.target[mask].clobbered.words().into_iter().enumerate() {
            let cells = cells_of(word, clobbered & self.builder.phis[side].read()[word]);
            cells.for_each(|cell| self.set(side, Cell::new(cell), lost));
        }
    }

    fn close_region(&mut self, ops: [u32; 2]) -> Result<(), Box<Gap>> {
        let obligations = &mut self.builder.obligations;
        self.memory.pair_stores(self.sides, self.terms, obligations).map_err(|[old, new]| {
            let message =
                if old.is_none() { "after has a store that before does not" } else { "after leaves out a store" };
            self.mismatch(message, [old.unwrap_or(ops[BEFORE]), new.unwrap_or(ops[AFTER])])
        })
    }

    /// Notes what goes into a barrier, and returns where that starts in `carried`.
    fn carry_inputs(&mut self, side: usize, op: u32) -> usize {
        let (program, first) = (self.sides[side].program, self.builder.carried.len());
        let Builder { carried, cells, .. } = &mut *self.builder;
        let get = |cell: Cell| cells[side][cell.index()];
        match program.ops[op as usize] {
            Op::Event(event) => carried.extend(program.inputs(event).iter().map(|port| get(port.cell))),
            Op::TrapIf { condition } | Op::Store { value: condition, .. } => carried.push(get(condition)),
            _ => {}
        }
        if let Op::Load { base, offset, .. } | Op::Store { base, offset, .. } = program.ops[op as usize] {
            let address = self.address(side, base, offset, op);
            self.builder.carried.push(address);
        }
        first
    }

    fn barrier(&mut self, side: usize, at: u32, lasts: [u32; 2]) -> Result<(), Box<Gap>> {
        let program = self.sides[side].program;
        let (op, first) = (program.ops[at as usize], self.carry_inputs(side, at));
        let barrier = if side == BEFORE { self.raise(Barrier { op: at, first }) } else { self.meet(at, first, lasts)? };
        match (self.sides[BEFORE].program.ops[barrier.op as usize], op) {
            (_, Op::Load { dst, bytes, .. }) => {
                let value = self.terms.truncate(self.builder.carried[barrier.first + 1], 8 * bytes, at);
                self.set(side, dst, value);
            }
            (Op::Event(original), Op::Event(event)) => {
                self.clobber(side, event, at);
                let before = self.sides[BEFORE].program;
                let results = barrier.first + before.inputs(original).len();
                for port in program.outputs(event) {
                    let result = match before.outputs(original).iter().position(|old| old.label == port.label) {
                        Some(index) => self.builder.carried[results + index],
                        None => self.terms.given(64, self.level, barrier.op),
                    };
                    let result = self.terms.truncate(result, port.bits, at);
                    self.set(side, port.cell, result);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends a region with a barrier of *before*, and makes up its results.
    fn raise(&mut self, barrier: Barrier) -> Barrier {
        let program = self.sides[BEFORE].program;
        let (boundary, results, bits) = match program.ops[barrier.op as usize] {
            Op::Event(event) => {
                let keeps_memory = program.events[event].opcode == Opcode::INLINEASM && !program.events[event].stores;
                let boundary = if keeps_memory { Boundary::Visible } else { Boundary::Event };
                (boundary, program.outputs(event).len(), 64)
            }
            Op::Load { bytes, .. } => (Boundary::Access, 1, 8 * bytes),
            Op::Store { .. } => (Boundary::Access, 0, 0),
            _ => (Boundary::Visible, 0, 0),
        };
        self.builder.carried.extend((0..results).map(|_| self.terms.given(bits, self.level, barrier.op)));
        self.builder.barriers.push(barrier);
        self.memory.cut(boundary, barrier.op);
        barrier
    }

    /// Matches a barrier of *after*, whose inputs are carried from `first` on, with the next one of *before*.
    fn meet(&mut self, at: u32, first: usize, lasts: [u32; 2]) -> Result<Barrier, Box<Gap>> {
        let Some(&barrier) = self.builder.barriers.get(self.met) else {
            return Err(self.mismatch("after has an ordered operation that before does not", [lasts[BEFORE], at]));
        };
        self.met += 1;
        let (ops, [before, after]) = ([barrier.op, at], self.sides.map(|side| side.program));
        self.close_region(ops)?;
        let pointer_bits = self.terms.pointer_bits;
        let mut require = |observable, old: usize, new: usize, bits| {
            let inputs = [self.builder.carried[barrier.first + old], self.builder.carried[first + new]];
            self.require(observable, inputs, bits, ops);
        };
        match (before.ops[barrier.op as usize], after.ops[at as usize]) {
            (Op::TrapIf { .. }, Op::TrapIf { .. }) => require(Observable::Condition, 0, 0, 1),
            (Op::Load { bytes, .. }, Op::Load { bytes: new_bytes, .. }) if bytes == new_bytes => {
                require(Observable::Address, 0, 0, pointer_bits);
            }
            (Op::Store { bytes, .. }, Op::Store { bytes: new_bytes, .. }) if bytes == new_bytes => {
                require(Observable::Address, 1, 1, pointer_bits);
                require(Observable::Stored, 0, 0, 8 * bytes);
            }
            (Op::Event(old), Op::Event(new))
                if (before.events[old].kind, before.events[old].opcode)
                    == (after.events[new].kind, after.events[new].opcode) =>
            {
                let ports = before.inputs(old);
                let pair = |old: usize, new| require(Observable::Input(old as u32), old, new, ports[old].bits);
                if pair_ports(ports, after.inputs(new), None, pair).is_none() {
                    return Err(self.mismatch("the two instructions take different operands", ops));
                }
            }
            _ => return Err(self.mismatch("the ordered operations differ", ops)),
        }
        Ok(barrier)
    }
}
