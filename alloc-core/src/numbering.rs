//! Puts a function's code on one line of *points*, in which the blocks of each loop stand together.
//!
//! An instruction reads at an even point and writes at the odd one after it. Code can be inserted in the *gap* before
//! an even point, and a gap is named by that point. The line is cut into *nodes*. Most are whole blocks, but a block
//! that can be left in the middle is two, and a cold critical edge may be one, which becomes a block only if it gets
//! code.

use std::ops::Range;

use spillcheck_mir::cfg::{Cfg, Dominators, Frequencies, Lists, Loop, Loops, refill};
use spillcheck_mir::{Block, EntityRef, Form, Function, Inst, InstFlags, Opcode, Traits};

use crate::PassError;

pub(crate) type Point = u32;

/// A critical edge gets a node if it runs this much less often than both of its ends.
const COLD_EDGE: f32 = 0.3;
/// Code on an edge also costs a jump.
const EDGE_SURCHARGE: f32 = 1.5;
const LEAST_FREQUENCY: f32 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeKind {
    /// A block, or its part up to the call or the inline assembly that can leave it.
    Head,
    /// The rest of such a block.
    Rest,
    /// The edge to this block.
    Edge(Block),
}

/// A run of points that begins with a label and ends with terminators, or with an empty place in their stead.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub block: Block,
    pub kind: NodeKind,
    pub start: Point,
    pub first_gap: Point,
    pub last_gap: Point,
    pub end: Point,
    pub frequency: f32,
    /// The innermost loop around it.
    pub in_loop: Option<Loop>,
}

#[derive(Clone, Copy)]
struct ColdEdge {
    /// Twice the place in the order of the block that it precedes, or one more for the block that it follows.
    place: u32,
    from: Block,
    to: Block,
    frequency: f32,
}

#[derive(Default)]
pub(crate) struct Numbering {
    /// The code is in SSA form, or still has the pseudo-instructions of that form.
    pub needs_expansion: bool,
    pub has_debug_info: bool,
    has_side_exits: bool,
    pub cfg: Cfg,
    pub loops: Loops,
    dominators: Dominators,
    frequencies: Frequencies,
    /// The blocks, with the unreachable ones last.
    pub order: Vec<Block>,
    pub nodes: Vec<Node>,
    /// The edges between nodes.
    pub edges: Vec<(u32, u32)>,
    predecessors: Lists<u32>,
    /// For each pair of points, the instruction and the node.
    places: Vec<(Option<Inst>, u32)>,
    /// By block: its first and last node, and its place in `order`.
    block_nodes: Vec<(u32, u32)>,
    block_places: Vec<u32>,
    cold_edges: Vec<ColdEdge>,
    /// By block, the last block whose edge to it was found to have a node.
    diverted_from: Vec<Option<Block>>,
}

impl Numbering {
    /// Analyses the control flow, which holds for as long as only instructions change.
    pub fn analyse(&mut self, function: &Function) -> Result<(), PassError> {
        self.survey(function)?;
        self.cfg.compute(function);
        self.dominators.compute(&self.cfg);
        self.loops.compute(&self.cfg, &self.dominators);
        self.frequencies.compute(function, &self.cfg, &self.loops);
        self.order.clear();
        self.order.extend(self.loops.nested_order());
        self.order.extend(function.layout.iter().filter(|&&block| !self.cfg.is_reachable(block)));
        refill(&mut self.block_places, function.blocks.len(), 0);
        for (place, block) in self.order.iter().enumerate() {
            self.block_places[block.index()] = place as u32;
        }
        Ok(())
    }

    /// Notes which of the rare constructs a function has, so that nothing looks for the others.
    fn survey(&mut self, function: &Function) -> Result<(), PassError> {
        (self.needs_expansion, self.has_debug_info, self.has_side_exits) = (function.form == Form::Ssa, false, false);
        for &block in &function.layout {
            self.has_side_exits |= function[block].is_landing_pad;
            for &inst in &function[block].insts {
                if function[inst].flags.contains(InstFlags::BUNDLED) {
                    return Err(PassError::Unsupported {
                        construct: "a bundle of instructions".to_owned(),
                        inst: Some(inst),
                    });
                }
                let opcode = function[inst].opcode;
                self.needs_expansion |= matches!(
                    opcode,
                    Opcode::PHI
                        | Opcode::INSERT_SUBREG
                        | Opcode::EXTRACT_SUBREG
                        | Opcode::SUBREG_TO_REG
                        | Opcode::REG_SEQUENCE
                );
                self.has_side_exits |= opcode == Opcode::INLINEASM_BR;
                self.has_debug_info |= function.has(inst, Traits::DEBUG);
            }
        }
        Ok(())
    }

    /// The position in a block of the call that can unwind to a landing pad, or of inline assembly that can jump.
    #[inline]
    pub fn side_exit(&self, function: &Function, block: Block) -> Option<usize> {
        if self.has_side_exits { side_exit(function, block) } else { None }
    }

    /// Numbers the code of the function that was analysed.
    pub fn number(&mut self, function: &Function, with_cold_edges: bool) {
        self.nodes.clear();
        self.places.clear();
        self.edges.clear();
        self.cold_edges.clear();
        refill(&mut self.block_nodes, function.blocks.len(), (0, 0));
        if with_cold_edges {
            self.find_cold_edges(function);
        }
        let mut next_edge = 0;
        for place in 0..self.order.len() {
            self.add_cold_edges(&mut next_edge, 2 * place as u32);
            self.add_block(function, self.order[place]);
        }
        self.add_cold_edges(&mut next_edge, u32::MAX);
        self.connect_nodes(function);
    }

    #[inline]
    pub fn point_count(&self) -> usize {
        2 * self.places.len()
    }

    #[inline]
    pub fn inst_at(&self, point: Point) -> Option<Inst> {
        self.places[point as usize / 2].0
    }

    #[inline]
    pub fn node_index(&self, point: Point) -> usize {
        self.places[point as usize / 2].1 as usize
    }

    #[inline]
    pub fn node_at(&self, point: Point) -> &Node {
        &self.nodes[self.node_index(point)]
    }

    /// The instructions of a node, each with the point at which it reads.
    #[inline]
    pub fn insts_of(&self, node: &Node) -> impl DoubleEndedIterator<Item = (Point, Inst)> + use<'_> {
        let first = node.start / 2;
        let places = self.places[first as usize..node.end as usize / 2].iter().enumerate();
        places.filter_map(move |(at, place)| Some((2 * (first + at as u32), place.0?)))
    }

    #[inline]
    pub fn predecessors(&self, node: usize) -> &[u32] {
        self.predecessors.get(node)
    }

    pub fn loop_points(&self, id: Loop) -> Range<Point> {
        let blocks = self.loops.blocks(id);
        let (first, last) =
            (self.block_nodes[blocks[0].index()].0, self.block_nodes[blocks[blocks.len() - 1].index()].1);
        self.nodes[first as usize].start..self.nodes[last as usize].end
    }

    pub fn frequency(&self, block: Block) -> f32 {
        self.frequencies.of(block).max(LEAST_FREQUENCY)
    }

    fn find_cold_edges(&mut self, function: &Function) {
        for &from in &self.order {
            if self.cfg.successors(from).len() < 2 || self.side_exit(function, from).is_some() {
                continue;
            }
            for (to, probability) in function.branch_probabilities(from) {
                let frequency = (self.frequency(from) * probability).max(LEAST_FREQUENCY);
                let is_cold = frequency < COLD_EDGE * self.frequency(from).min(self.frequency(to));
                let is_single = || self.cfg.successors(from).iter().filter(|&&other| other == to).count() == 1;
                if is_cold && self.cfg.predecessors(to).len() > 1 && function.can_split_edge(from, to) && is_single() {
                    let (source, target) = (self.block_places[from.index()], self.block_places[to.index()]);
                    let place = if source < target { 2 * target } else { 2 * source + 1 };
                    self.cold_edges.push(ColdEdge { place, from, to, frequency });
                }
            }
        }
        self.cold_edges.sort_by_key(|edge| edge.place);
    }

    fn add_cold_edges(&mut self, next: &mut usize, last_place: u32) {
        while let Some(&edge) = self.cold_edges.get(*next).filter(|edge| edge.place <= last_place) {
            self.add_node(edge.from, NodeKind::Edge(edge.to), &[], 0..0, EDGE_SURCHARGE * edge.frequency);
            *next += 1;
        }
    }

    fn add_block(&mut self, function: &Function, block: Block) {
        let (first, frequency) = (self.nodes.len() as u32, self.frequency(block));
        let insts = &function[block].insts[..];
        let terminators = function.first_terminator(block);
        let is_label = |inst: &Inst| function[*inst].opcode == Opcode::EH_LABEL;
        let labels =
            if function[block].is_landing_pad { insts.iter().position(is_label).map_or(0, |at| at + 1) } else { 0 };
        match self.side_exit(function, block).filter(|&exit| exit < terminators) {
            Some(exit) => {
                self.add_node(block, NodeKind::Head, &insts[..=exit], labels.min(exit)..exit, frequency);
                self.add_node(block, NodeKind::Rest, &insts[exit + 1..], 0..terminators - exit - 1, frequency);
            }
            None => self.add_node(block, NodeKind::Head, insts, labels.min(terminators)..terminators, frequency),
        }
        self.block_nodes[block.index()] = (first, self.nodes.len() as u32 - 1);
    }

    /// Code may go before the instructions from `open.start` to `open.end`, both included.
    fn add_node(&mut self, block: Block, kind: NodeKind, insts: &[Inst], open: Range<usize>, frequency: f32) {
        let (index, start) = (self.nodes.len() as u32, self.point_count() as Point);
        self.places.push((None, index));
        self.places.extend(insts.iter().map(|&inst| (Some(inst), index)));
        if open.end == insts.len() {
            self.places.push((None, index));
        }
        let gap = |at: usize| start + 2 + 2 * at as Point;
        let in_loop = if let NodeKind::Edge(_) = kind { None } else { self.loops.innermost(block) };
        let end = self.point_count() as Point;
        self.nodes.push(Node {
            block,
            kind,
            start,
            first_gap: gap(open.start),
            last_gap: gap(open.end),
            end,
            frequency,
            in_loop,
        });
    }

    fn connect_nodes(&mut self, function: &Function) {
        // The edges that have nodes, by the block that they leave.
        self.cold_edges.clear();
        for (index, node) in self.nodes.iter().enumerate() {
            if let NodeKind::Edge(to) = node.kind {
                self.edges.push((self.block_nodes[node.block.index()].1, index as u32));
                self.edges.push((index as u32, self.block_nodes[to.index()].0));
                self.cold_edges.push(ColdEdge {
                    place: self.block_places[node.block.index()],
                    from: node.block,
                    to,
                    frequency: 0.0,
                });
            }
        }
        self.cold_edges.sort_unstable_by_key(|edge| edge.place);
        refill(&mut self.diverted_from, function.blocks.len(), None);
        let mut cold_edges = self.cold_edges.iter().peekable();
        for &from in &self.order {
            while let Some(edge) = cold_edges.next_if(|edge| edge.from == from) {
                self.diverted_from[edge.to.index()] = Some(from);
            }
            let (head, rest) = self.block_nodes[from.index()];
            if head != rest {
                self.edges.push((head, rest));
            }
            for to in function.successors(from).filter(|to| self.diverted_from[to.index()] != Some(from)) {
                let exit = self.inst_at(self.nodes[head as usize].last_gap).filter(|_| head != rest);
                let source = if exit.is_some_and(|exit| leaves_by_side_exit(function, exit, to)) { head } else { rest };
                self.edges.push((source, self.block_nodes[to.index()].0));
            }
        }
        self.predecessors.fill(self.nodes.len(), self.edges.iter().map(|&(from, to)| (to as usize, from)));
    }
}

fn side_exit(function: &Function, block: Block) -> Option<usize> {
    let insts = &function[block].insts;
    if function.successors(block).any(|to| function[to].is_landing_pad) {
        return insts
            .iter()
            .rposition(|&inst| function.has(inst, Traits::CALL) || function[inst].opcode == Opcode::INLINEASM);
    }
    insts.iter().rposition(|&inst| function[inst].opcode == Opcode::INLINEASM_BR)
}

/// Whether a successor is reached from a block's side exit.
pub(crate) fn leaves_by_side_exit(function: &Function, exit: Inst, to: Block) -> bool {
    function[to].is_landing_pad || function.operands(exit).iter().any(|operand| operand.block() == Some(to))
}
