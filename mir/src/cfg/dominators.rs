//! Dominator and post-dominator trees, by the semi-NCA algorithm, which stays near linear even where one block has
//! thousands of predecessors.

use cranelift_entity::EntityRef;

use super::{Cfg, Lists, NONE, refill};
use crate::Block;

/// A forest over the blocks. For dominators its one root is the entry. For post-dominators the roots are the blocks
/// that no other block post-dominates, and a block that cannot reach an exit is left out.
#[derive(Clone, Debug, Default)]
pub struct Dominators {
    parents: Vec<Option<Block>>,
    children: Lists<Block>,
    preorder: Vec<Block>,
    /// For each block, its place in the preorder and the place after its last descendant.
    spans: Vec<(u32, u32)>,
    /// The depth-first search, in which number 0 is a root above all starting blocks.
    nodes: Vec<Node>,
    numbers: Vec<u32>,
    pending: Vec<(Block, u32)>,
    path: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    block: Block,
    /// The parent in the search, and in the end the immediate dominator.
    dominator: u32,
    semi: u32,
    /// The link of the path-compressed forest, and the least `semi` along it.
    ancestor: u32,
    least: u32,
}

impl Dominators {
    pub fn compute(&mut self, cfg: &Cfg) {
        let entry = cfg.reverse_postorder().iter().copied().take(1);
        self.build(cfg, entry, Cfg::successors, Cfg::predecessors);
    }

    pub fn compute_post(&mut self, cfg: &Cfg) {
        let exits = cfg.reverse_postorder().iter().copied().filter(|&block| cfg.successors(block).is_empty());
        self.build(cfg, exits, Cfg::predecessors, Cfg::successors);
    }

    #[inline]
    pub fn parent(&self, block: Block) -> Option<Block> {
        self.parents[block.index()]
    }

    #[inline]
    pub fn children(&self, block: Block) -> &[Block] {
        self.children.get(block.index())
    }

    /// The blocks of the forest, each before its descendants and with those next to each other.
    #[inline]
    pub fn preorder(&self) -> &[Block] {
        &self.preorder
    }

    /// A block's place in [`preorder`](Self::preorder), or `u32::MAX` if it is not in the forest.
    #[inline]
    pub fn position(&self, block: Block) -> u32 {
        self.spans[block.index()].0
    }

    /// A block dominates itself. One that is not in the forest neither dominates nor is dominated.
    #[inline]
    pub fn dominates(&self, above: Block, below: Block) -> bool {
        let (start, end) = self.spans[above.index()];
        (start..end).contains(&self.position(below))
    }

    /// The nearest block that dominates both.
    pub fn common(&self, a: Block, b: Block) -> Option<Block> {
        std::iter::successors(Some(a), |&block| self.parent(block)).find(|&block| self.dominates(block, b))
    }

    fn build(
        &mut self,
        cfg: &Cfg,
        starts: impl Iterator<Item = Block>,
        forward: impl Fn(&Cfg, Block) -> &[Block],
        backward: impl Fn(&Cfg, Block) -> &[Block],
    ) {
        refill(&mut self.numbers, cfg.block_capacity(), NONE);
        refill(&mut self.nodes, 1, Node { block: Block::new(0), dominator: 0, semi: 0, ancestor: 0, least: 0 });
        self.pending.extend(starts.map(|block| (block, 0)));
        while let Some((block, parent)) = self.pending.pop() {
            if self.numbers[block.index()] == NONE && cfg.is_reachable(block) {
                let number = self.nodes.len() as u32;
                self.numbers[block.index()] = number;
                self.nodes.push(Node { block, dominator: parent, semi: parent, ancestor: parent, least: number });
                self.pending.extend(forward(cfg, block).iter().rev().map(|&next| (next, number)));
            }
        }
        for number in (1..self.nodes.len()).rev() {
            let mut semi = self.nodes[number].semi;
            for previous in backward(cfg, self.nodes[number].block) {
                if self.numbers[previous.index()] != NONE {
                    semi = semi.min(self.least_semi(self.numbers[previous.index()], number as u32));
                }
            }
            (self.nodes[number].semi, self.nodes[number].least) = (semi, semi);
        }
        refill(&mut self.parents, cfg.block_capacity(), None);
        for number in 1..self.nodes.len() {
            let Node { block, mut dominator, semi, .. } = self.nodes[number];
            while dominator > semi {
                dominator = self.nodes[dominator as usize].dominator;
            }
            self.nodes[number].dominator = dominator;
            self.parents[block.index()] = (dominator != 0).then(|| self.nodes[dominator as usize].block);
        }
        self.number_tree();
    }

    /// The least semidominator on the search path up from `start`, among the nodes numbered above `current`.
    fn least_semi(&mut self, start: u32, current: u32) -> u32 {
        if start <= current {
            return start;
        }
        let mut top = start;
        while self.nodes[top as usize].ancestor > current {
            self.path.push(top);
            top = self.nodes[top as usize].ancestor;
        }
        let Node { ancestor, mut least, .. } = self.nodes[top as usize];
        while let Some(below) = self.path.pop() {
            let node = &mut self.nodes[below as usize];
            least = least.min(node.least);
            (node.least, node.ancestor) = (least, ancestor);
        }
        least
    }

    fn number_tree(&mut self) {
        let (nodes, parents) = (&self.nodes[1..], &self.parents);
        self.children.fill(
            parents.len(),
            nodes.iter().filter_map(|node| Some((parents[node.block.index()]?.index(), node.block))),
        );
        refill(&mut self.spans, parents.len(), (NONE, NONE));
        self.preorder.clear();
        self.pending.extend(nodes.iter().filter(|node| node.dominator == 0).map(|node| (node.block, 0)));
        while let Some((block, _)) = self.pending.pop() {
            let position = self.preorder.len() as u32;
            self.spans[block.index()] = (position, position + 1);
            self.preorder.push(block);
            self.pending.extend(self.children.get(block.index()).iter().rev().map(|&child| (child, 0)));
        }
        for block in self.preorder.iter().rev() {
            if let Some(parent) = parents[block.index()] {
                self.spans[parent.index()].1 = self.spans[parent.index()].1.max(self.spans[block.index()].1);
            }
        }
    }
}
