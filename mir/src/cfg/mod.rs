//! Control-flow analyses. Each owns its buffers, so one value serves for function after function.

mod dominators;
mod edges;
mod frequencies;
mod loops;

use cranelift_entity::EntityRef;

pub use dominators::Dominators;
pub use frequencies::Frequencies;
pub use loops::{Loop, Loops};

use crate::{Block, Function};

const NONE: u32 = u32::MAX;

/// A list of items for each of a dense range of keys, in two flat arrays.
#[derive(Clone, Debug)]
pub struct Lists<T> {
    ends: Vec<u32>,
    items: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Lists { ends: Vec::new(), items: Vec::new() }
    }
}

impl<T: Copy> Lists<T> {
    /// Groups `(key, item)` pairs by key, keeping their order. Keys are below `keys`.
    pub fn fill(&mut self, keys: usize, pairs: impl Iterator<Item = (usize, T)> + Clone) {
        refill(&mut self.ends, keys + 1, 0);
        self.items.clear();
        pairs.clone().for_each(|(key, item)| {
            self.ends[key + 1] += 1;
            self.items.push(item);
        });
        let mut start = 0;
        for end in &mut self.ends[1..] {
            start += std::mem::replace(end, start);
        }
        pairs.for_each(|(key, item)| {
            self.items[self.ends[key + 1] as usize] = item;
            self.ends[key + 1] += 1;
        });
    }

    #[inline]
    pub fn get(&self, key: usize) -> &[T] {
        &self.items[self.ends[key] as usize..self.ends[key + 1] as usize]
    }
}

/// Makes a buffer hold `len` copies of `value`, keeping its allocation.
#[inline]
pub fn refill<T: Clone>(buffer: &mut Vec<T>, len: usize, value: T) {
    buffer.clear();
    buffer.resize(len, value);
}

/// The edges of a function, and an order in which a block comes before its successors except along cycles.
#[derive(Clone, Debug, Default)]
pub struct Cfg {
    successors: Lists<Block>,
    predecessors: Lists<Block>,
    order: Vec<Block>,
    positions: Vec<u32>,
    stack: Vec<(Block, u32)>,
}

impl Cfg {
    pub fn compute(&mut self, function: &Function) {
        let edges = function.layout.iter().flat_map(|&from| function.successors(from).map(move |to| (from, to)));
        self.compute_from_edges(function.blocks.len(), function.layout.first().copied(), edges);
    }

    /// The same for any graph of `count` nodes, which then go by the name of blocks.
    pub fn compute_from_edges(
        &mut self,
        count: usize,
        entry: Option<Block>,
        edges: impl Iterator<Item = (Block, Block)> + Clone,
    ) {
        self.successors.fill(count, edges.clone().map(|(from, to)| (from.index(), to)));
        self.predecessors.fill(count, edges.map(|(from, to)| (to.index(), from)));
        refill(&mut self.positions, count, NONE);
        self.order.clear();
        if let Some(entry) = entry {
            self.positions[entry.index()] = 0;
            self.stack.push((entry, 0));
        }
        while let Some((block, visited)) = self.stack.last_mut() {
            // Going through the successors backwards keeps the order close to the layout.
            match self.successors.get(block.index()).iter().nth_back(*visited as usize) {
                Some(&next) => {
                    *visited += 1;
                    if std::mem::replace(&mut self.positions[next.index()], 0) == NONE {
                        self.stack.push((next, 0));
                    }
                }
                None => self.order.extend(self.stack.pop().map(|done| done.0)),
            }
        }
        self.order.reverse();
        for (position, block) in self.order.iter().enumerate() {
            self.positions[block.index()] = position as u32;
        }
    }

    /// One more than the highest block index.
    #[inline]
    pub fn block_capacity(&self) -> usize {
        self.positions.len()
    }

    #[inline]
    pub fn successors(&self, block: Block) -> &[Block] {
        self.successors.get(block.index())
    }

    /// In layout order, unreachable ones included.
    #[inline]
    pub fn predecessors(&self, block: Block) -> &[Block] {
        self.predecessors.get(block.index())
    }

    /// The reachable blocks, the entry first.
    #[inline]
    pub fn reverse_postorder(&self) -> &[Block] {
        &self.order
    }

    /// A block's place in the reverse postorder, or `u32::MAX` if it is unreachable.
    #[inline]
    pub fn position(&self, block: Block) -> u32 {
        self.positions[block.index()]
    }

    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.position(block) != NONE
    }
}
