//! How often each block runs, estimated from the branch probabilities.
//!
//! Loops are solved inner first: one unit of flow enters the header, and the share that comes back gives the trip
//! count. The loop then stands in its parent as a single block with weighted exits. Flow along the backward edge of a
//! cycle that is no natural loop is fed round again for a bounded number of sweeps.

use cranelift_entity::EntityRef;

use super::{Cfg, Loop, Loops, refill};
use crate::{Block, Function};

/// LLVM's estimate for a loop that is never left.
const MOST_TRIPS: f32 = 4096.0;
const MOST_SWEEPS: usize = 32;
/// The bounds keep sums finite in deep nests, and keep a cold block from costing nothing at all.
const RANGE: (f32, f32) = (1e-9, 1e24);

#[derive(Clone, Debug, Default)]
pub struct Frequencies {
    frequencies: Vec<f32>,
    /// Flow that has reached a block and has not been passed on.
    arriving: Vec<f32>,
    /// For each loop, the flow into it from one run of its parent's header, and its exits.
    entries: Vec<f32>,
    exit_spans: Vec<(usize, usize)>,
    exits: Vec<(Block, f32)>,
    leaving: Vec<Block>,
}

impl Frequencies {
    pub fn compute(&mut self, function: &Function, cfg: &Cfg, loops: &Loops) {
        refill(&mut self.frequencies, cfg.block_capacity(), 0.0);
        refill(&mut self.arriving, cfg.block_capacity(), 0.0);
        refill(&mut self.entries, loops.iter().len(), 0.0);
        self.exit_spans.clear();
        self.exits.clear();
        for region in loops.iter().map(Some).chain([None]) {
            self.solve(function, loops, region);
        }
        for id in loops.iter().rev() {
            let outer = loops.parent(id).map_or(1.0, |parent| self.entries[parent.index()]);
            self.entries[id.index()] = (self.entries[id.index()] * outer).min(RANGE.1);
        }
        for &block in cfg.reverse_postorder() {
            let scale = loops.innermost(block).map_or(1.0, |id| self.entries[id.index()]);
            self.frequencies[block.index()] = (self.frequencies[block.index()] * scale).clamp(RANGE.0, RANGE.1);
        }
    }

    /// Runs for each call of the function. It is 0 only for an unreachable block.
    #[inline]
    pub fn of(&self, block: Block) -> f32 {
        self.frequencies[block.index()]
    }

    pub fn of_edge(&self, function: &Function, from: Block, to: Block) -> f32 {
        self.of(from) * function.branch_probabilities(from).filter(|edge| edge.0 == to).map(|edge| edge.1).sum::<f32>()
    }

    fn solve(&mut self, function: &Function, loops: &Loops, region: Option<Loop>) {
        let blocks = region.map_or(loops.nested_order(), |id| loops.blocks(id));
        let Some(&header) = blocks.first() else { return };
        self.arriving[header.index()] = 1.0;
        let mut returned = 0.0;
        for _ in 0..MOST_SWEEPS {
            self.sweep(function, loops, region, blocks);
            returned += std::mem::take(&mut self.arriving[header.index()]);
            if members(loops, region, blocks).map(|(block, _)| self.arriving[block.index()]).sum::<f32>() < 1e-3 {
                break;
            }
        }
        let trips = 1.0 / (1.0 - returned).max(1.0 / MOST_TRIPS);
        for (block, inner) in members(loops, region, blocks) {
            self.arriving[block.index()] = 0.0;
            *self.flow_mut(block, inner) *= trips;
        }
        let start = self.exits.len();
        for to in self.leaving.drain(..) {
            self.exits.push((to, std::mem::take(&mut self.arriving[to.index()]) * trips));
        }
        self.exit_spans.push((start, self.exits.len()));
    }

    fn flow_mut(&mut self, block: Block, inner: Option<Loop>) -> &mut f32 {
        match inner {
            Some(id) => &mut self.entries[id.index()],
            None => &mut self.frequencies[block.index()],
        }
    }

    fn sweep(&mut self, function: &Function, loops: &Loops, region: Option<Loop>, blocks: &[Block]) {
        for (block, inner) in members(loops, region, blocks) {
            let flow = std::mem::take(&mut self.arriving[block.index()]);
            *self.flow_mut(block, inner) += flow;
            let send = |(to, share): (Block, f32)| {
                let arriving = &mut self.arriving[to.index()];
                if *arriving == 0.0 && flow * share > 0.0 && region.is_some_and(|id| !loops.contains(id, to)) {
                    self.leaving.push(to);
                }
                *arriving += flow * share;
            };
            match inner.map(|id| self.exit_spans[id.index()]) {
                Some((start, end)) => self.exits[start..end].iter().copied().for_each(send),
                None => function.branch_probabilities(block).for_each(send),
            }
        }
    }
}

/// The blocks of a region that are in no inner loop, and the headers of its inner loops, with those loops.
fn members<'a>(
    loops: &'a Loops,
    region: Option<Loop>,
    mut blocks: &'a [Block],
) -> impl Iterator<Item = (Block, Option<Loop>)> + 'a {
    std::iter::from_fn(move || {
        let block = *blocks.first()?;
        let inner = loops.innermost(block).filter(|&id| Some(id) != region);
        blocks = &blocks[inner.map_or(1, |id| loops.blocks(id).len())..];
        Some((block, inner))
    })
}

impl Function {
    /// A block's successors, with probabilities that add up to 1.
    pub fn branch_probabilities(&self, block: Block) -> impl Iterator<Item = (Block, f32)> {
        let successors = &self[block].successors;
        let total: f32 =
            successors.iter().map(|successor| successor.probability.map_or(f32::NAN, |weight| weight as f32)).sum();
        successors.iter().map(move |successor| match successor.probability {
            Some(weight) if total > 0.0 => (successor.block, weight as f32 / total),
            _ => (successor.block, 1.0 / successors.len() as f32),
        })
    }
}
