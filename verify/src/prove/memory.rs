//! The accesses of both sides, by region: the stretch of a node between two barriers.
//!
//! The stores of a region are paired one to one, so at the edges of a region both sides have the same memory. A load
//! is then placed by its region and by how many of that region's stores its own side has made before it.

use std::ops::Range;

use cranelift_entity::EntityRef;
use spillcheck_mir::MemOperand;
use spillcheck_mir::lower::{Lowered, low_bits};

use super::build::{Obligation, Observable};
use super::claim::{Claim, Status};
use super::graph::NodeId;
use super::terms::{Term, Terms};
use super::{AFTER, BEFORE, Sides, widen};

#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// For an opaque instruction that reads memory, that instruction. Then `bytes` is 0.
    pub address: Term,
    pub bytes: u8,
    pub op: u32,
    /// The first operation of the straight line within one block that it is in.
    pub line: u32,
}

impl Access {
    pub fn operands<'a>(&self, side: Lowered<'a>) -> &'a [MemOperand] {
        side.program.origins[self.op as usize].map_or(&[], |inst| side.function.memory(inst))
    }

    /// Whether the instruction has memory operands, and all of them pass the test.
    pub fn states_for_all(&self, side: Lowered, test: impl Fn(&MemOperand) -> bool) -> bool {
        let operands = self.operands(side);
        !operands.is_empty() && operands.iter().all(test)
    }
}

/// What ends a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The end of the node.
    None,
    /// Something that can be observed and leaves memory alone, such as a trap.
    Visible,
    /// A volatile or atomic access, after which memory may hold anything.
    Access,
    /// An event, after which memory may also be unmapped.
    Event,
}

#[derive(Clone, Debug)]
pub struct Region {
    pub node: NodeId,
    pub stores: Range<u32>,
    /// The reads of *before*.
    pub reads: Range<u32>,
    pub boundary: Boundary,
    /// The operation of *before* that ends it.
    pub barrier: u32,
    /// How many places *after* has moved one of its stores at the most.
    pub displacement: u32,
}

/// A store of *before*, with its partner.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    pub access: Access,
    value: Term,
    /// Its place among the stores of the region on each side.
    pub ranks: [u32; 2],
    pub after_op: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub access: Access,
    pub side: u8,
    pub is_invariant: bool,
    pub region: u32,
    /// How many stores of the region come before it on its own side.
    pub rank: u32,
    /// How many reads do.
    pub position: u32,
}

const UNPAIRED: u32 = u32::MAX;

#[derive(Default)]
pub struct Memory {
    /// In the order of the dominator tree.
    pub regions: Vec<Region>,
    pub stores: Vec<Store>,
    pub reads: Vec<Read>,
    /// The regions of each node.
    spans: Vec<Range<u32>>,
    /// The region that *after* is in, and its stores and the number of its reads so far.
    current: usize,
    new_stores: Vec<(Access, Term)>,
    new_reads: u32,
}

impl Memory {
    pub fn reset(&mut self, nodes: usize) {
        self.regions.clear();
        self.stores.clear();
        self.reads.clear();
        self.new_stores.clear();
        self.spans.resize(nodes, 0..0);
        (self.current, self.new_reads) = (0, 0);
    }

    pub fn regions_of(&self, node: NodeId) -> Range<u32> {
        self.spans[node.index()].clone()
    }

    pub fn stores_of(&self, region: u32) -> &[Store] {
        &self.stores[widen(&self.regions[region as usize].stores)]
    }

    pub fn enter(&mut self, node: NodeId) {
        self.spans[node.index()].start = self.regions.len() as u32;
        self.open(node);
    }

    fn open(&mut self, node: NodeId) {
        let (stores, reads) = (self.stores.len() as u32, self.reads.len() as u32);
        let (stores, reads) = (stores..stores, reads..reads);
        self.regions.push(Region { node, stores, reads, boundary: Boundary::None, barrier: 0, displacement: 0 });
        self.spans[node.index()].end = self.regions.len() as u32;
    }

    fn last(&mut self) -> &mut Region {
        self.regions.last_mut().expect("a node has been entered")
    }

    /// Ends the region that *before* is in.
    pub fn cut(&mut self, boundary: Boundary, barrier: u32) {
        let region = self.last();
        (region.boundary, region.barrier) = (boundary, barrier);
        let node = region.node;
        self.open(node);
    }

    pub fn add_store(&mut self, side: usize, access: Access, value: Term) {
        if side == AFTER {
            return self.new_stores.push((access, value));
        }
        let stores = &mut self.last().stores;
        let ranks = [stores.len() as u32, UNPAIRED];
        stores.end += 1;
        self.stores.push(Store { access, value, ranks, after_op: 0 });
    }

    pub fn add_read(&mut self, side: usize, access: Access, is_invariant: bool) -> u32 {
        let (region, rank, position) = if side == BEFORE {
            let region = self.last();
            region.reads.end += 1;
            let (rank, position) = (region.stores.len(), region.reads.len() as u32 - 1);
            (self.regions.len() - 1, rank, position)
        } else {
            self.new_reads += 1;
            (self.current, self.new_stores.len(), self.new_reads - 1)
        };
        self.reads.push(Read {
            access,
            side: side as u8,
            is_invariant,
            region: region as u32,
            rank: rank as u32,
            position,
        });
        self.reads.len() as u32 - 1
    }

    /// Ends the region that *after* is in, and guesses which store is which. The error is the operation of a store
    /// that is left over on either side.
    pub fn pair_stores(
        &mut self,
        sides: Sides,
        terms: &Terms,
        obligations: &mut Vec<Obligation>,
    ) -> Result<(), [Option<u32>; 2]> {
        let region = &mut self.regions[self.current];
        let (stores, pointer) = (&mut self.stores[widen(&region.stores)], low_bits(terms.pointer_bits));
        (self.current, self.new_reads) = (self.current + 1, 0);
        let is_lopsided = stores.len() != self.new_stores.len();
        let mut first_free = 0;
        for (rank, (new, value)) in self.new_stores.drain(..).enumerate() {
            let claims = |old: &Store| {
                [
                    Claim::new(old.access.address, new.address, pointer),
                    Claim::new(old.value, value, low_bits(8 * new.bytes)),
                ]
            };
            let likeness = |old: &Store| {
                let [address, value] = claims(old).map(|claim| u8::from(claim.settle(terms) != Status::Fails));
                let is_described_alike =
                    are_described_alike(old.access.operands(sides[BEFORE]), new.operands(sides[AFTER]));
                4 * address + 2 * value + u8::from(is_described_alike)
            };
            let mut best: Option<(u8, usize)> = None;
            for (index, old) in stores.iter().enumerate().skip(first_free) {
                if old.ranks[AFTER] == UNPAIRED && old.access.bytes == new.bytes {
                    let likeness = if stores.len() == 1 && !is_lopsided { 7 } else { likeness(old) };
                    best = best.filter(|best| best.0 >= likeness).or(Some((likeness, index)));
                    if likeness == 7 {
                        break;
                    }
                }
            }
            let Some((_, index)) = best.filter(|&(likeness, _)| likeness >= 4 || !is_lopsided) else {
                return Err([None, Some(new.op)]);
            };
            let old = &mut stores[index];
            (old.ranks[AFTER], old.after_op) = (rank as u32, new.op);
            region.displacement = region.displacement.max(index.abs_diff(rank) as u32);
            let parts = claims(old).into_iter().zip([Observable::Address, Observable::Stored]);
            obligations.extend(parts.map(|(claim, observable)| Obligation {
                claim,
                observable,
                ops: [old.access.op, new.op],
            }));
            first_free += stores[first_free..].iter().take_while(|old| old.ranks[AFTER] != UNPAIRED).count();
        }
        stores.get(first_free).map_or(Ok(()), |old| Err([Some(old.access.op), None]))
    }
}

/// A hint for pairing. Nothing that *after* states is relied on.
fn are_described_alike(before: &[MemOperand], after: &[MemOperand]) -> bool {
    let key = |operand: &MemOperand| (operand.pointee, operand.offset);
    before.iter().map(key).eq(after.iter().map(key))
}
