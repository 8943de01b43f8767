//! The shape of the shared control-flow graph: edges both ways, dominators and dominance frontiers.

use std::ops::Range;

use cranelift_entity::EntityRef;
use spillcheck_mir::cfg::{Cfg, Dominators, Lists, refill};

/// A node of the shared graph. It is a block only to the analyses of [`spillcheck_mir::cfg`], and none of either
/// function.
pub type NodeId = spillcheck_mir::Block;

/// How large the frontiers may be together: so much, and so much more for each edge. Only loops that are nested more
/// than a thousand deep come near.
const FRONTIER_ENTRIES: usize = 4_000_000;
const FRONTIER_ENTRIES_PER_EDGE: usize = 16;

/// Nodes are added in the order of their ids. All of them can be reached from the first.
#[derive(Default)]
pub struct Graph {
    edges: Vec<(NodeId, NodeId)>,
    /// Where the edges of each node start, and one more entry to end the last.
    starts: Vec<u32>,
    /// For each edge, its place among the predecessors of its target.
    ways: Vec<u32>,
    cfg: Cfg,
    dominators: Dominators,
    frontiers: Lists<NodeId>,
    pairs: Vec<(usize, NodeId)>,
    marks: Vec<u32>,
}

impl Graph {
    pub fn clear(&mut self) {
        self.edges.clear();
        refill(&mut self.starts, 1, 0);
    }

    pub fn add_successor(&mut self, to: NodeId) {
        self.edges.push((NodeId::new(self.len()), to));
    }

    pub fn end_node(&mut self) {
        self.starts.push(self.edges.len() as u32);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    fn edges_of(&self, node: NodeId) -> Range<usize> {
        self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize
    }

    /// In the order in which they were added.
    #[inline]
    pub fn successors(&self, node: NodeId) -> &[NodeId] {
        self.cfg.successors(node)
    }

    /// The successors of a node, each with the place of that edge among its predecessors.
    #[inline]
    pub fn ways_out(&self, node: NodeId) -> impl Iterator<Item = (NodeId, usize)> {
        self.edges_of(node).map(|edge| (self.edges[edge].1, self.ways[edge] as usize))
    }

    #[inline]
    pub fn predecessors(&self, node: NodeId) -> &[NodeId] {
        self.cfg.predecessors(node)
    }

    #[inline]
    pub fn frontier(&self, node: NodeId) -> &[NodeId] {
        self.frontiers.get(node.index())
    }

    /// A node's number in reverse postorder.
    pub fn order(&self, node: NodeId) -> u32 {
        self.cfg.position(node)
    }

    /// A preorder of the dominator tree in which every node but the first comes after one of its predecessors.
    pub fn by_rank(&self) -> &[NodeId] {
        self.dominators.preorder()
    }

    #[inline]
    pub fn dominates(&self, above: NodeId, below: NodeId) -> bool {
        self.dominators.dominates(above, below)
    }

    /// Returns false if the graph is too tangled.
    #[must_use]
    pub fn analyze(&mut self) -> bool {
        let count = self.len();
        self.cfg.compute_from_edges(count, Some(NodeId::new(0)), self.edges.iter().copied());
        self.dominators.compute(&self.cfg);
        refill(&mut self.marks, count, 0);
        self.ways.clear();
        self.ways.extend(self.edges.iter().map(|(_, to)| {
            self.marks[to.index()] += 1;
            self.marks[to.index()] - 1
        }));
        self.find_frontiers()
    }

    fn find_frontiers(&mut self) -> bool {
        let count = self.len();
        refill(&mut self.marks, count, u32::MAX);
        self.pairs.clear();
        for join in (0..count).map(NodeId::new).filter(|&node| self.cfg.predecessors(node).len() > 1) {
            if self.pairs.len() > FRONTIER_ENTRIES + FRONTIER_ENTRIES_PER_EDGE * self.edges.len() {
                return false;
            }
            let dominator = self.dominators.parent(join);
            for &predecessor in self.cfg.predecessors(join) {
                let above = std::iter::successors(Some(predecessor), |&node| self.dominators.parent(node));
                for node in above.take_while(|&node| Some(node) != dominator) {
                    if std::mem::replace(&mut self.marks[node.index()], join.as_u32()) == join.as_u32() {
                        break;
                    }
                    self.pairs.push((node.index(), join));
                }
            }
        }
        self.frontiers.fill(count, self.pairs.iter().copied());
        true
    }
}
