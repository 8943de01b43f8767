//! Natural loops: cycles whose header dominates them. A cycle with several entries is not a loop here, so a pass must
//! not take "in no loop" for "runs once".
//!
//! Headers are visited inner first, and each walks backwards from its latches, stepping over the loops already found.

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};

use super::{Cfg, Dominators, refill};
use crate::Block;

/// A loop's index is lower than that of the loop around it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

#[derive(Clone, Copy, Debug)]
struct LoopData {
    header: Block,
    parent: Option<Loop>,
    /// Some loop around it, or itself while it is outermost: a shortcut while the nest is being found.
    outer: Loop,
    depth: u32,
    /// Its blocks in `Loops::blocks`, those of inner loops included.
    start: u32,
    size: u32,
    placed: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Loops {
    loops: PrimaryMap<Loop, LoopData>,
    innermost: Vec<Option<Loop>>,
    blocks: Vec<Block>,
    positions: Vec<u32>,
    pending: Vec<Block>,
}

impl Loops {
    pub fn compute(&mut self, cfg: &Cfg, dominators: &Dominators) {
        self.loops.clear();
        refill(&mut self.innermost, cfg.block_capacity(), None);
        for &header in cfg.reverse_postorder().iter().rev() {
            self.pending.extend(cfg.predecessors(header).iter().filter(|&&latch| dominators.dominates(header, latch)));
            if !self.pending.is_empty() {
                self.collect(cfg, header);
            }
        }
        self.place_blocks(cfg);
    }

    /// All loops, each before the one around it.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Loop> + ExactSizeIterator + use<> {
        self.loops.keys()
    }

    #[inline]
    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.innermost[block.index()]
    }

    /// How many loops a block is in.
    #[inline]
    pub fn depth(&self, block: Block) -> u32 {
        self.innermost(block).map_or(0, |inner| self.loops[inner].depth)
    }

    #[inline]
    pub fn header(&self, id: Loop) -> Block {
        self.loops[id].header
    }

    #[inline]
    pub fn parent(&self, id: Loop) -> Option<Loop> {
        self.loops[id].parent
    }

    /// The header first, and in reverse postorder except that the blocks of an inner loop stand together.
    #[inline]
    pub fn blocks(&self, id: Loop) -> &[Block] {
        let LoopData { start, size, .. } = self.loops[id];
        &self.blocks[start as usize..][..size as usize]
    }

    #[inline]
    pub fn contains(&self, id: Loop, block: Block) -> bool {
        let LoopData { start, size, .. } = self.loops[id];
        self.positions.get(block.index()).is_some_and(|position| position.wrapping_sub(start) < size)
    }

    /// The reachable blocks in reverse postorder, except that the blocks of each loop stand together.
    pub fn nested_order(&self) -> &[Block] {
        &self.blocks
    }

    fn collect(&mut self, cfg: &Cfg, header: Block) {
        let id = self.loops.next_key();
        self.loops.push(LoopData { header, parent: None, outer: id, depth: 0, start: 0, size: 1, placed: 0 });
        self.innermost[header.index()] = Some(id);
        while let Some(block) = self.pending.pop() {
            let (top, size) = match self.innermost(block).map(|inner| self.outermost(inner)) {
                Some(inner) if inner == id => continue,
                Some(inner) => {
                    let inner = &mut self.loops[inner];
                    (inner.parent, inner.outer) = (Some(id), id);
                    (inner.header, inner.size)
                }
                None => {
                    self.innermost[block.index()] = Some(id);
                    (block, 1)
                }
            };
            self.loops[id].size += size;
            self.pending.extend(cfg.predecessors(top).iter().filter(|&&previous| cfg.is_reachable(previous)));
        }
    }

    fn outermost(&mut self, mut id: Loop) -> Loop {
        while self.loops[id].outer != id {
            self.loops[id].outer = self.loops[self.loops[id].outer].outer;
            id = self.loops[id].outer;
        }
        id
    }

    fn place_blocks(&mut self, cfg: &Cfg) {
        refill(&mut self.positions, cfg.block_capacity(), u32::MAX);
        refill(&mut self.blocks, cfg.reverse_postorder().len(), Block::new(0));
        let mut placed_outside = 0;
        let mut take = |loops: &mut PrimaryMap<Loop, LoopData>, within: Option<Loop>, count: u32| {
            let (start, placed) = match within {
                Some(id) => (loops[id].start, &mut loops[id].placed),
                None => (0, &mut placed_outside),
            };
            *placed += count;
            start + *placed - count
        };
        for &block in cfg.reverse_postorder() {
            let inner = self.innermost(block);
            if let Some(id) = inner.filter(|&id| self.header(id) == block) {
                let LoopData { parent, size, .. } = self.loops[id];
                self.loops[id].start = take(&mut self.loops, parent, size);
                self.loops[id].depth = 1 + parent.map_or(0, |parent| self.loops[parent].depth);
            }
            let position = take(&mut self.loops, inner, 1);
            (self.positions[block.index()], self.blocks[position as usize]) = (position, block);
        }
    }
}
