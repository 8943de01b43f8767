//! The shape of the shared control-flow graph: edges both ways, dominators and dominance frontiers.

use cranelift_entity::{EntityRef, entity_impl};
use spillcheck_mir::cfg::Lists;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NodeId(u32);
entity_impl!(NodeId, "node");

#[derive(Clone, Copy, Default)]
struct Position {
    /// Its number in reverse postorder.
    order: u32,
    dominator: NodeId,
    /// Its number in a preorder of the dominator tree, and the size of its subtree.
    rank: u32,
    size: u32,
    /// While ranks are given out: the next one for a child.
    next_rank: u32,
}

/// Nodes are added in the order of their ids. All of them can be reached from the first.
#[derive(Default)]
pub struct Graph {
    successors: Vec<NodeId>,
    /// Where the successors of each node start, and one more entry to end the last.
    starts: Vec<u32>,
    /// For each edge: its source, and its place among the predecessors of its target.
    sources: Vec<(NodeId, u32)>,
    predecessors: Lists<NodeId>,
    frontiers: Lists<NodeId>,
    positions: Vec<Position>,
    reverse_postorder: Vec<NodeId>,
    by_rank: Vec<NodeId>,
    stack: Vec<(NodeId, usize)>,
    pairs: Vec<(usize, NodeId)>,
    marks: Vec<u32>,
}

impl Graph {
    pub const ENTRY: NodeId = NodeId(0);

    pub fn clear(&mut self) {
        self.successors.clear();
        self.sources.clear();
        self.starts.clear();
        self.starts.push(0);
    }

    pub fn add_successor(&mut self, to: NodeId) {
        self.successors.push(to);
        self.sources.push((NodeId::new(self.len()), 0));
    }

    pub fn end_node(&mut self) {
        self.starts.push(self.successors.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    fn edges(&self, node: NodeId) -> std::ops::Range<usize> {
        self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize
    }

    pub fn successors(&self, node: NodeId) -> &[NodeId] {
        &self.successors[self.edges(node)]
    }

    /// The successors of a node, each with the place of that edge among its predecessors.
    pub fn ways_out(&self, node: NodeId) -> impl Iterator<Item = (NodeId, usize)> {
        self.edges(node).map(|edge| (self.successors[edge], self.sources[edge].1 as usize))
    }

    pub fn predecessors(&self, node: NodeId) -> &[NodeId] {
        self.predecessors.get(node.index())
    }

    pub fn frontier(&self, node: NodeId) -> &[NodeId] {
        self.frontiers.get(node.index())
    }

    /// A node's number in reverse postorder.
    pub fn order(&self, node: NodeId) -> u32 {
        self.positions[node.index()].order
    }

    /// A preorder of the dominator tree in which every node but the first comes after one of its predecessors.
    pub fn by_rank(&self) -> &[NodeId] {
        &self.by_rank
    }

    pub fn dominates(&self, above: NodeId, below: NodeId) -> bool {
        let above = &self.positions[above.index()];
        self.positions[below.index()].rank.wrapping_sub(above.rank) < above.size
    }

    pub fn analyze(&mut self) {
        let count = self.len();
        let edges = self.successors.iter().zip(&self.sources).map(|(to, source)| (to.index(), source.0));
        self.predecessors.fill(count, edges);
        self.reset_marks(0);
        for (to, source) in self.successors.iter().zip(&mut self.sources) {
            source.1 = self.marks[to.index()];
            self.marks[to.index()] += 1;
        }
        self.positions.clear();
        self.positions.resize(count, Position { size: 1, ..Position::default() });
        self.search();
        self.find_dominators();
        self.give_ranks();
        self.find_frontiers();
    }

    fn reset_marks(&mut self, value: u32) {
        self.marks.clear();
        self.marks.resize(self.len(), value);
    }

    /// Numbers the nodes in reverse postorder, and starts each off with its parent in the search as its dominator.
    fn search(&mut self) {
        self.reset_marks(0);
        self.reverse_postorder.clear();
        self.stack.push((Self::ENTRY, 0));
        while let Some((node, tried)) = self.stack.pop() {
            let Some(&next) = self.successors(node).get(tried) else {
                self.reverse_postorder.push(node);
                continue;
            };
            self.stack.push((node, tried + 1));
            if std::mem::replace(&mut self.marks[next.index()], 1) == 0 {
                self.positions[next.index()].dominator = node;
                self.stack.push((next, 0));
            }
        }
        self.reverse_postorder.reverse();
        for (order, node) in self.reverse_postorder.iter().enumerate() {
            self.positions[node.index()].order = order as u32;
        }
    }

    /// Lifts each node in the tree until its parent is an ancestor of all its predecessors.
    fn find_dominators(&mut self) {
        let mut visit = 0;
        self.reset_marks(visit);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &node in &self.reverse_postorder {
                let mut common = self.positions[node.index()].dominator;
                visit += 1;
                for &(mut other) in self.predecessors.get(node.index()) {
                    // A node that an earlier predecessor led through is below `common` already.
                    while other != common && self.marks[other.index()] != visit {
                        if self.order(other) > self.order(common) {
                            self.marks[other.index()] = visit;
                            other = self.positions[other.index()].dominator;
                        } else {
                            common = self.positions[common.index()].dominator;
                        }
                    }
                }
                changed |= std::mem::replace(&mut self.positions[node.index()].dominator, common) != common;
            }
        }
    }

    fn give_ranks(&mut self) {
        for node in self.reverse_postorder[1..].iter().rev() {
            let Position { dominator, size, .. } = self.positions[node.index()];
            self.positions[dominator.index()].size += size;
        }
        self.by_rank.clear();
        self.by_rank.resize(self.len(), Self::ENTRY);
        self.positions[0].next_rank = 1;
        for &node in &self.reverse_postorder[1..] {
            let Position { dominator, size, .. } = self.positions[node.index()];
            let rank = self.positions[dominator.index()].next_rank;
            self.positions[dominator.index()].next_rank += size;
            self.positions[node.index()].rank = rank;
            self.positions[node.index()].next_rank = rank + 1;
            self.by_rank[rank as usize] = node;
        }
    }

    fn find_frontiers(&mut self) {
        self.reset_marks(u32::MAX);
        self.pairs.clear();
        for &join in &self.reverse_postorder {
            let dominator = self.positions[join.index()].dominator;
            for &(mut node) in self.predecessors.get(join.index()) {
                while node != dominator && std::mem::replace(&mut self.marks[node.index()], join.0) != join.0 {
                    self.pairs.push((node.index(), join));
                    node = self.positions[node.index()].dominator;
                }
            }
        }
        self.frontiers.fill(self.len(), self.pairs.iter().copied());
    }
}
