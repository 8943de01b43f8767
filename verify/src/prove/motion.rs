//! When an access may move: past which stores, and to where it cannot fault.

use spillcheck_mir::ir::FactKind;
use spillcheck_mir::lower::{Address, Constant, Object, Operator, Part, low_bits, sign_extend};
use spillcheck_mir::{SlotData, SlotKind};

use super::claim::{Claim, Status, original};
use super::memory::{Access, Boundary, Read, Store};
use super::rules::Rules;
use super::terms::{Kind, Term};
use super::{AFTER, BEFORE};

/// The buffers of the walks over regions.
#[derive(Default)]
pub struct Walks {
    visits: Vec<u32>,
    visit: u32,
    pending: Vec<u32>,
    /// The reads of *before*, sorted by the sample of their address. It is filled when first needed.
    by_address: Vec<(Option<u64>, u32)>,
}

impl Walks {
    pub fn reset(&mut self) {
        self.visits.clear();
        self.visit = 0;
        self.by_address.clear();
    }

    fn begin(&mut self, regions: usize) {
        self.visits.resize(regions, 0);
        self.visit += 1;
        self.pending.clear();
    }

    fn add(&mut self, region: u32) {
        if std::mem::replace(&mut self.visits[region as usize], self.visit) != self.visit {
            self.pending.push(region);
        }
    }
}

/// An address as a term and a constant distance from it.
#[derive(Clone, Copy)]
struct Offset {
    base: Term,
    offset: i64,
}

impl Rules<'_> {
    /// Finds two stores that have changed places and may overlap. Gives the operations of the one that was first.
    pub fn clashing_stores(&mut self) -> Option<[u32; 2]> {
        let memory = self.memory;
        for (index, region) in memory.regions.iter().enumerate().filter(|(_, region)| region.displacement != 0) {
            let stores = memory.stores_of(index as u32);
            for (rank, first) in stores.iter().enumerate() {
                for second in stores[rank + 1..].iter().take(2 * region.displacement as usize) {
                    if second.ranks[AFTER] < first.ranks[AFTER] && !self.are_apart(first.access, second.access, true) {
                        return Some([first.access.op, second.after_op]);
                    }
                }
            }
        }
        None
    }

    /// Checks that a read of *before* and one of *after* from the same address see the same bytes. The error is the
    /// operation of *before* that may change them in between.
    #[inline]
    pub fn check_same_bytes(&mut self, old: &Read, new: &Read) -> Result<(), u32> {
        let memory = self.memory;
        let region = &memory.regions[old.region as usize];
        if old.region == new.region && old.rank == new.rank && region.displacement == 0 {
            return Ok(());
        }
        if old.is_invariant || self.is_read_only(old.access) {
            self.facts.add(FactKind::Invariant);
            return Ok(());
        }
        let is_seen = |store: &Store, read: &Read| store.ranks[read.side as usize] < read.rank;
        if old.region == new.region {
            let start = old.rank.min(new.rank).saturating_sub(region.displacement) as usize;
            let end = (old.rank.max(new.rank) + region.displacement) as usize;
            let near = memory.stores_of(old.region).iter().take(end).skip(start);
            return self.check_apart(old, near.filter(|store| is_seen(store, old) != is_seen(store, new)), true);
        }
        let (early, late) = if old.region < new.region { (old, new) } else { (new, old) };
        let at_once = region.node == memory.regions[new.region as usize].node;
        self.check_apart(old, memory.stores_of(early.region).iter().filter(|store| !is_seen(store, early)), at_once)?;
        self.check_apart(old, memory.stores_of(late.region).iter().filter(|store| is_seen(store, late)), at_once)?;
        self.walk_back(late.region, early.region, |rules, index| {
            let region = &memory.regions[index as usize];
            if matches!(region.boundary, Boundary::Access | Boundary::Event) {
                return Err(region.barrier);
            }
            let stores = if index == early.region { &[] } else { memory.stores_of(index) };
            rules.check_apart(old, stores.iter(), at_once)
        })
    }

    fn check_apart<'s>(
        &mut self,
        read: &Read,
        mut stores: impl Iterator<Item = &'s Store>,
        at_once: bool,
    ) -> Result<(), u32> {
        let clash = stores.find(|store| !self.are_apart(read.access, store.access, at_once));
        clash.map_or(Ok(()), |store| Err(store.access.op))
    }

    /// Checks each region whose end lies on a way from the last visit of `from` to the start of `to`. It fails if
    /// `from` does not dominate `to`.
    fn walk_back(
        &mut self,
        to: u32,
        from: u32,
        mut check: impl FnMut(&mut Self, u32) -> Result<(), u32>,
    ) -> Result<(), u32> {
        let (memory, graph) = (self.memory, &self.product.graph);
        self.walks.begin(memory.regions.len());
        let mut index = to;
        loop {
            let region = &memory.regions[index as usize];
            if index == 0 || !self.spend(1) {
                return Err(region.barrier);
            } else if index != from && index != memory.regions_of(region.node).start {
                self.walks.add(index - 1);
            } else if index != from {
                graph
                    .predecessors(region.node)
                    .iter()
                    .for_each(|&node| self.walks.add(memory.regions_of(node).end - 1));
            }
            let Some(next) = self.walks.pending.pop() else { return Ok(()) };
            check(self, next)?;
            index = next;
        }
    }

    /// Whether every way from the region `from` gets to `to` before anything is observed and before it comes back.
    /// A way that never ends or that ends in `unreachable` is one of an input that does not count.
    fn leads_to(&mut self, from: u32, to: u32) -> bool {
        let (memory, graph) = (self.memory, &self.product.graph);
        self.walks.begin(memory.regions.len());
        self.walks.pending.push(from);
        while let Some(index) = self.walks.pending.pop() {
            let region = &memory.regions[index as usize];
            if region.boundary != Boundary::None || !self.spend(1) {
                return false;
            }
            for next in graph.successors(region.node).iter().map(|&node| memory.regions_of(node).start) {
                if next == from {
                    return false;
                } else if next != to {
                    self.walks.add(next);
                }
            }
        }
        true
    }

    /// The next way, from `*cursor` on, to show that a read of *after* cannot fault where *before* does not: a claim
    /// that its address is that of a read of *before* which vouches for it.
    pub fn vouch_for(&mut self, new: &Read, cursor: &mut u32) -> Option<Claim> {
        let memory = self.memory;
        let mask = if new.access.bytes == 0 { u64::MAX } else { low_bits(self.terms.pointer_bits) };
        let claim_for = |old: &Read| {
            let covers = old.access.bytes >= new.access.bytes && (old.access.bytes == 0) == (new.access.bytes == 0);
            covers.then(|| Claim::new(old.access.address, new.access.address, mask))
        };
        // A wrong guess can take long to fail, so reads by the same opcode are tried first.
        let sides = self.sides;
        let opcode = |read: &Read| {
            let side = sides[usize::from(read.side)];
            side.program.origins[read.access.op as usize].map(|inst| side.function[inst].opcode)
        };
        let local = &memory.regions[new.region as usize].reads;
        if *cursor == 0 {
            *cursor = 1;
            let twin = local.clone().nth(new.position as usize).map(|index| &memory.reads[index as usize]);
            let twin = twin.filter(|old| opcode(old) == opcode(new)).and_then(claim_for);
            if twin.is_some() {
                return twin;
            }
        }
        self.index_reads();
        let key = Some(self.terms[new.access.address].sample)
            .filter(|sample| sample.undefined == 0)
            .map(|sample| sample.value);
        let position = |key, index| self.walks.by_address.partition_point(|&entry| entry < (key, index));
        let between = |key, start, end| position(key, start)..position(key, end);
        let (near, undefined) = (between(key, local.start, local.end), between(None, local.start, local.end));
        let (earlier, later) = (between(key, 0, local.start), between(key, local.end, u32::MAX));
        let alike = near.clone().map(|candidate| (candidate, Some(true)));
        let others = near.map(|candidate| (candidate, Some(false)));
        let further = undefined.chain(earlier.rev()).chain(later).map(|candidate| (candidate, None));
        for (candidate, is_alike) in alike.chain(others).chain(further).skip(*cursor as usize - 1) {
            *cursor += 1;
            let old = &memory.reads[self.walks.by_address[candidate].1 as usize];
            let is_due = is_alike.is_none_or(|is_alike| is_alike == (opcode(old) == opcode(new)));
            let claim = claim_for(old).filter(|claim| is_due && claim.settle(self.terms) != Status::Fails);
            if self.spend(1) && claim.is_some() && self.vouches(old, new) {
                return claim;
            }
        }
        self.lies_in_object(new.access).then(|| Claim::new(Term::ZERO, Term::ZERO, 0))
    }

    fn index_reads(&mut self) {
        if self.walks.by_address.is_empty() {
            let old = self.memory.reads.iter().zip(0..).filter(|(read, _)| read.side as usize == BEFORE);
            self.walks.by_address.extend(old.map(|(read, index)| {
                let sample = self.terms[read.access.address].sample;
                ((sample.undefined == 0).then_some(sample.value), index)
            }));
            self.walks.by_address.sort_unstable();
        }
    }

    /// Whether `new` cannot fault first, if it has the address of `old`.
    fn vouches(&mut self, old: &Read, new: &Read) -> bool {
        let (memory, before) = (self.memory, self.sides[BEFORE]);
        if old.region == new.region {
            return true;
        }
        let [old_node, new_node] = [old, new].map(|read| memory.regions[read.region as usize].node);
        let is_mapped_throughout = |_: &mut Self, index: u32| match &memory.regions[index as usize] {
            region if region.boundary == Boundary::Event => Err(region.barrier),
            _ => Ok(()),
        };
        // An undefined address is refined by any other, so what is stated about it must not carry over.
        if self.terms[old.access.address].sample.undefined == 0
            && old.access.states_for_all(before, |operand| before.function.is_dereferenceable(operand))
        {
            self.facts.add_dereferenceable();
            true
        } else if old.region < new.region {
            self.product.graph.dominates(old_node, new_node)
                && self.walk_back(new.region, old.region, is_mapped_throughout).is_ok()
        } else {
            self.product.graph.dominates(new_node, old_node) && self.leads_to(new.region, old.region)
        }
    }

    fn split_address(&mut self, access: Access) -> Option<Offset> {
        if access.bytes == 0 {
            return None;
        }
        let (pointer_bits, mut base) = (self.terms.pointer_bits, self.normalizer.normal(self.terms, access.address));
        let mut offset = 0u64;
        while let Kind::Compute(Operator::Add, width) = self.terms[base].kind
            && let (Some(step), true) = (self.terms.int(self.terms[base].args[1]), width >= pointer_bits)
        {
            (base, offset) = (self.terms[base].args[0], offset.wrapping_add(step));
        }
        Some(Offset {
            base: original(self.terms, base, low_bits(pointer_bits)),
            offset: sign_extend(offset, pointer_bits),
        })
    }

    /// The stack object that holds all of an access.
    fn stack_object(&self, at: Offset, bytes: u8) -> Option<&SlotData> {
        let Constant::Stack(slot) = self.terms.symbol(at.base)? else { return None };
        let object = self.sides[BEFORE].function.slots.get(slot).filter(|slot| slot.kind != SlotKind::VariableSized)?;
        (u64::try_from(at.offset).ok()? + u64::from(bytes) <= object.size).then_some(object)
    }

    /// The global that holds all of an access, if it has storage of its own.
    fn global(&self, at: Offset, bytes: u8) -> Option<spillcheck_mir::Name> {
        let Constant::Address(Address { object: Object::Named(name), offset: 0, part: Part::Whole }) =
            self.terms.symbol(at.base)?
        else {
            return None;
        };
        let global =
            self.sides[BEFORE].function.global(name).filter(|global| !global.is_alias && !global.may_be_null)?;
        (u64::try_from(at.offset).ok()? + u64::from(bytes) <= global.size?).then_some(name)
    }

    fn lies_in_object(&mut self, access: Access) -> bool {
        self.split_address(access).is_some_and(|at| self.stack_object(at, access.bytes).is_some())
    }

    fn is_read_only(&mut self, access: Access) -> bool {
        self.split_address(access)
            .is_some_and(|at| self.stack_object(at, access.bytes).is_some_and(|slot| slot.is_immutable))
    }

    /// Whether two accesses of *before* have no byte in common. `at_once` says that no loop goes round between them.
    fn are_apart(&mut self, first: Access, second: Access, at_once: bool) -> bool {
        if !self.spend(1) {
            return false;
        }
        let mut kind = None;
        if let (Some(one), Some(other)) = (self.split_address(first), self.split_address(second)) {
            let pointer = low_bits(self.terms.pointer_bits);
            let are_clear = |distance: i64| {
                distance as u64 & pointer >= first.bytes.into()
                    && distance.wrapping_neg() as u64 & pointer >= second.bytes.into()
            };
            let distance = other.offset.wrapping_sub(one.offset);
            if one.base == other.base {
                return are_clear(distance);
            }
            let objects = (self.stack_object(one, first.bytes), self.stack_object(other, second.bytes));
            kind = match (objects, self.global(one, first.bytes), self.global(other, second.bytes)) {
                ((Some(one), Some(other)), ..) if one.is_fixed && other.is_fixed => {
                    are_clear(distance.wrapping_add(other.offset).wrapping_sub(one.offset))
                        .then_some(FactKind::StackObjects)
                }
                ((Some(_), Some(_)), ..) => Some(FactKind::StackObjects),
                ((Some(_), _), _, Some(_)) | ((_, Some(_)), Some(_), _) => Some(FactKind::DistinctObjects),
                (_, Some(_), Some(_)) => Some(FactKind::Globals),
                _ => None,
            };
        }
        if let Some(kind) = kind {
            self.facts.add(kind);
            return true;
        }
        let (before, at_once) = (self.sides[BEFORE], at_once && first.line == second.line);
        let (ones, others) = (first.operands(before), second.operands(before));
        let mut pairs = ones.iter().flat_map(|one| others.iter().map(move |other| (one, other))).peekable();
        pairs.peek().is_some()
            && pairs.all(|(one, other)| {
                let function = before.function;
                let kind =
                    if at_once { function.stated_apart_at_once(one, other) } else { function.stated_apart(one, other) };
                kind.map(|kind| self.facts.add(kind)).is_some()
            })
    }
}
