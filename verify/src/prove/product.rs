//! Walks both programs in step and builds the one control-flow graph that they share.
//!
//! A node pairs a run of *before* with a run of *after*. A run that has no effect and decides nothing, such as a split
//! edge or a preheader, may be a node by itself while the other side waits. Which way of one branch goes with which
//! way of the other is a guess: the claim about the two conditions later checks it.

use std::ops::Range;

use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_mir::lower::Lowered;
use spillcheck_mir::{Block, Name, Operand};

use super::graph::{Graph, NodeId};
use super::runs::{Ending, RunId, Runs, place_of};
use super::{AFTER, BEFORE, Gap, Place, Reason, Sides};

/// How many nodes there may be for each run of the two programs.
const NODES_PER_RUN: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// Where each side stands.
    pub runs: [RunId; 2],
    /// Whether each side executes its run here, or waits.
    pub advances: [bool; 2],
    /// One side takes its branch where the other does not.
    pub is_inverted: bool,
}

#[derive(Default)]
pub struct Product {
    pub sides: [Runs; 2],
    pub nodes: PrimaryMap<NodeId, Node>,
    pub graph: Graph,
    /// Whether some pair of branches was taken to be inverted.
    pub has_inversions: bool,
    /// The jump tables that an indirect jump must not go through, since an entry has no counterpart in *after*.
    pub foreign_tables: FxHashSet<(NodeId, u32)>,
    ids: FxHashMap<[RunId; 2], NodeId>,
    /// For each block of *before* that has an address.
    counterparts: FxHashMap<Block, Vec<Counterpart>>,
}

/// The jump table that holds a block's address, and what stands there in *after*.
type Counterpart = (Option<u32>, Option<Block>);

impl Product {
    pub fn compute(&mut self, sides: Sides, may_invert: bool) -> Result<(), Box<Gap>> {
        for (runs, side) in self.sides.iter_mut().zip(sides) {
            runs.compute(side.program, side.function.layout[0]);
        }
        self.nodes.clear();
        self.graph.clear();
        self.ids.clear();
        self.foreign_tables.clear();
        self.counterparts.clear();
        self.has_inversions = false;

        // The first node is empty, so that nothing leads back to it.
        self.nodes.push(Node { runs: [Runs::ENTRY; 2], advances: [false; 2], is_inverted: false });
        self.lead_to([Runs::ENTRY; 2]);
        self.graph.end_node();
        let limit = NODES_PER_RUN * (self.sides[BEFORE].runs.len() + self.sides[AFTER].runs.len());
        while self.graph.len() < self.nodes.len() {
            let node = NodeId::new(self.graph.len());
            if self.nodes.len() > limit {
                return Err(self.mismatch(sides, node, "the two control-flow graphs do not correspond"));
            }
            self.expand(sides, node, may_invert)?;
            self.graph.end_node();
        }
        if !self.graph.analyze() {
            return Err(Gap::new(
                Reason::SolverLimit,
                "the loops are nested too deeply",
                self.places(sides, NodeId::new(0)),
            ));
        }
        self.check_progress(sides)
    }

    /// The places where a node ends.
    pub fn places(&self, sides: Sides, node: NodeId) -> [Place; 2] {
        [BEFORE, AFTER].map(|side| place_of(sides[side], self.sides[side].runs[self.nodes[node].runs[side]].last))
    }

    /// The run that a side executes at a node.
    pub fn run(&self, node: NodeId, side: usize) -> Option<RunId> {
        let node = &self.nodes[node];
        node.advances[side].then_some(node.runs[side])
    }

    fn mismatch(&self, sides: Sides, node: NodeId, message: &str) -> Box<Gap> {
        Gap::new(Reason::Mismatch, message, self.places(sides, node))
    }

    fn lead_to(&mut self, runs: [RunId; 2]) {
        let new = || self.nodes.push(Node { runs, advances: [true; 2], is_inverted: false });
        let node = *self.ids.entry(runs).or_insert_with(new);
        self.graph.add_successor(node);
    }

    fn expand(&mut self, sides: Sides, node: NodeId, may_invert: bool) -> Result<(), Box<Gap>> {
        let runs = self.nodes[node].runs;
        let [before, after] = [BEFORE, AFTER].map(|side| self.sides[side].runs[runs[side]].clone());
        // Of two silent runs the one with fewer ways in goes first, so that both sides arrive at a join together.
        let alone = match (before.silent_jump(), after.silent_jump()) {
            (Some(_), Some(_)) if before.entries == after.entries => None,
            (Some(_), Some(next)) if after.entries < before.entries => Some((AFTER, next)),
            (Some(next), _) => Some((BEFORE, next)),
            (None, next) => next.map(|next| (AFTER, next)),
        };
        if let Some((side, next)) = alone {
            self.nodes[node].advances[1 - side] = false;
            self.lead_to(if side == BEFORE { [next, runs[AFTER]] } else { [runs[BEFORE], next] });
            return Ok(());
        }
        match (before.ending, after.ending) {
            (Ending::Jump(old), Ending::Jump(new)) => self.lead_to([old, new]),
            (Ending::Branch { taken, other }, Ending::Branch { taken: new_taken, other: new_other }) => {
                let is_inverted = may_invert
                    && !is_same_test(sides, [before.last, after.last])
                    && self.look_alike([taken, new_other])
                    && self.look_alike([other, new_taken]);
                self.nodes[node].is_inverted = is_inverted;
                self.has_inversions |= is_inverted;
                self.lead_to([taken, if is_inverted { new_other } else { new_taken }]);
                self.lead_to([other, if is_inverted { new_taken } else { new_other }]);
            }
            (Ending::Indirect(old), Ending::Indirect(new)) => self.pair_targets(sides, node, [old, new])?,
            (Ending::Exit, Ending::Exit) | (Ending::Unreachable, _) => {}
            _ => return Err(self.mismatch(sides, node, "control flow takes another shape here")),
        }
        Ok(())
    }

    fn look_alike(&self, runs: [RunId; 2]) -> bool {
        let [before, after] = [BEFORE, AFTER].map(|side| self.sides[side].next_loud(runs[side]));
        before.effects == after.effects
            && std::mem::discriminant(&before.ending) == std::mem::discriminant(&after.ending)
    }

    /// Pairs the successors of two indirect jumps that one address leads to.
    fn pair_targets(&mut self, sides: Sides, node: NodeId, targets: [Range<u32>; 2]) -> Result<(), Box<Gap>> {
        if self.counterparts.is_empty() {
            self.find_counterparts(sides);
        }
        let run_of: FxHashMap<Block, RunId> = self.sides[AFTER].targets(&targets[AFTER]).iter().copied().collect();
        let mut pairs = Vec::new();
        for &(block, run) in self.sides[BEFORE].targets(&targets[BEFORE]) {
            let known = pairs.len();
            for &(table, counterpart) in self.counterparts.get(&block).into_iter().flatten() {
                match (counterpart.and_then(|block| run_of.get(&block)), table) {
                    (Some(&new), _) => pairs.push([run, new]),
                    (None, Some(table)) => _ = self.foreign_tables.insert((node, table)),
                    (None, None) => return Err(self.mismatch(sides, node, "an indirect jump has lost a target")),
                }
            }
            // No address names this block, so the two sides can only agree on where it stands in the list.
            if pairs.len() == known && !self.counterparts.contains_key(&block) {
                let place = sides[BEFORE].function.layout.iter().position(|&other| other == block);
                let same = place.and_then(|place| run_of.get(sides[AFTER].function.layout.get(place)?));
                pairs.extend(same.map(|&new| [run, new]));
            }
            if pairs.len() == known {
                return Err(self.mismatch(sides, node, "an indirect jump has lost a target"));
            }
        }
        pairs.dedup();
        pairs.into_iter().for_each(|runs| self.lead_to(runs));
        Ok(())
    }

    fn find_counterparts(&mut self, sides: Sides) {
        let [before, after] = sides.map(|side| side.function);
        for (table, entries) in before.jump_tables.tables.iter().enumerate() {
            let comparable = after.jump_tables.kind == before.jump_tables.kind;
            let new_entries = after.jump_tables.tables.get(table).filter(|_| comparable);
            for (index, &block) in entries.iter().enumerate() {
                let counterpart = new_entries.and_then(|entries| entries.get(index)).copied();
                self.counterparts.entry(block).or_default().push((Some(table as u32), counterpart));
            }
        }
        let named: FxHashMap<Name, Block> =
            after.layout.iter().filter_map(|&block| Some((after[block].address_taken?, block))).collect();
        for &block in &before.layout {
            if let Some(name) = before[block].address_taken {
                self.counterparts.entry(block).or_default().push((None, named.get(&name).copied()));
            }
        }
    }

    /// Rejects a cycle in which *after* spins while *before* waits.
    fn check_progress(&self, sides: Sides) -> Result<(), Box<Gap>> {
        let waits = |node: NodeId| self.nodes[node].advances == [false, true];
        // Every cycle has an edge that leads back in reverse postorder, and a node that waits has no other edge.
        let goes_back = |node: NodeId| self.graph.order(self.graph.successors(node)[0]) <= self.graph.order(node);
        for node in self.nodes.keys().filter(|&node| waits(node) && goes_back(node)) {
            let chain = std::iter::successors(Some(node), |&node| waits(node).then(|| self.graph.successors(node)[0]));
            if chain.take(self.nodes.len() + 1).count() > self.nodes.len() {
                return Err(self.mismatch(sides, node, "after loops forever where before goes on"));
            }
        }
        Ok(())
    }
}

/// Whether two branches have one opcode and the same immediates, and so test the same way round.
fn is_same_test(sides: Sides, branches: [u32; 2]) -> bool {
    fn test<'a>(side: Lowered<'a>, op: u32) -> Option<(spillcheck_mir::Opcode, impl Iterator<Item = i64> + 'a)> {
        let inst = side.program.origins[op as usize]?;
        Some((side.function[inst].opcode, side.function.operands(inst).iter().filter_map(Operand::imm)))
    }
    match (test(sides[BEFORE], branches[BEFORE]), test(sides[AFTER], branches[AFTER])) {
        (Some(before), Some(after)) => before.0 == after.0 && before.1.eq(after.1),
        _ => true,
    }
}
