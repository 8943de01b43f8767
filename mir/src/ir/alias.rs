//! Whether a function states that two accesses are apart, or that one reads memory which never changes.
//!
//! These are claims, not proofs: an input on which the function breaks one of them does not count.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::metadata::Metadata;
use super::objects::{Object, Objects};
use super::offsets::Sum;
use super::values::{Body, Value, Values};
use crate::{Function, MemFlags, MemOperand, Name, Pointee, SlotData, SlotKind};

/// Why two accesses are apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FactKind {
    StackObjects,
    Globals,
    /// Objects of different kinds, or one that is too small for the other access.
    DistinctObjects,
    NoaliasArgument,
    /// A local object whose address has not escaped, against a pointer that came from memory or from a call.
    NonEscaping,
    /// One IR pointer, at offsets that cannot meet.
    Offsets,
    Invariant,
    Tbaa,
    Scopes,
}

impl FactKind {
    pub fn name(self) -> &'static str {
        match self {
            FactKind::StackObjects => "distinct stack objects",
            FactKind::Globals => "distinct globals",
            FactKind::DistinctObjects => "distinct objects",
            FactKind::NoaliasArgument => "noalias arguments",
            FactKind::NonEscaping => "objects that do not escape",
            FactKind::Offsets => "offsets from one IR pointer",
            FactKind::Invariant => "invariant memory",
            FactKind::Tbaa => "TBAA",
            FactKind::Scopes => "alias scopes",
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Known {
    /// Where the function's body is in the IR, and its values.
    values: Option<(std::ops::Range<usize>, Arc<Values>)>,
    pointers: FxHashMap<Pointee, Pointer>,
    escapes: Option<Vec<Option<usize>>>,
    metadata: Metadata,
}

#[derive(Debug, Default)]
struct Pointer {
    objects: Option<Objects>,
    sum: Option<Sum>,
}

impl Pointer {
    /// Whether all of this pointer's objects are too small to be the one that an access through another lies in.
    fn is_smaller_than(&self, other: &Pointer, access: &MemOperand) -> bool {
        let start = other.sum.as_ref().map_or(0, Sum::least_offset).saturating_add_signed(access.offset);
        let end = start.saturating_add(access.bytes.unwrap_or(0).into());
        let is_smaller = |object: &Object| object.size().is_some_and(|size| size < end);
        self.objects.as_ref().is_some_and(|objects| objects.iter().all(is_smaller))
    }

    fn is_constant(&self) -> bool {
        let is_constant = |object: &Object| matches!(object, Object::Global(_, global) if global.is_constant);
        self.objects.as_ref().is_some_and(|objects| objects.iter().all(is_constant))
    }
}

impl Function {
    /// Why two accesses never overlap, whichever iterations of a loop they are made in.
    #[inline]
    pub fn stated_apart(&self, a: &MemOperand, b: &MemOperand) -> Option<FactKind> {
        self.apart(a, b, false)
    }

    /// Why two accesses do not overlap when no IR value is computed anew between them, as in one run of one block.
    #[inline]
    pub fn stated_apart_at_once(&self, a: &MemOperand, b: &MemOperand) -> Option<FactKind> {
        self.apart(a, b, true)
    }

    /// Whether this is a load from memory that does not change while the function runs.
    pub fn is_invariant(&self, access: &MemOperand) -> bool {
        let is_constant = || {
            let asks_ir = matches!(access.pointee, Pointee::Global(_) | Pointee::Value(_));
            asks_ir && self.with_ir(|known, body| Some(known.pointer(body, access.pointee).is_constant())) == Some(true)
        };
        self.is_marked_invariant(access) || is_plain_load(access) && is_constant()
    }

    /// Whether the access is stated not to fault, wherever in the function it is made.
    pub fn is_dereferenceable(&self, access: &MemOperand) -> bool {
        match access.pointee {
            _ if access.flags.contains(MemFlags::DEREFERENCEABLE) => true,
            Pointee::ReadOnly => true,
            Pointee::Stack(slot) => self[slot].is_fixed && self[slot].is_immutable,
            _ => false,
        }
    }

    fn is_marked_invariant(&self, access: &MemOperand) -> bool {
        let is_read_only = match access.pointee {
            Pointee::ReadOnly => true,
            Pointee::Stack(slot) => self[slot].is_fixed && self[slot].is_immutable && !self.facts.has_tail_call,
            _ => false,
        };
        is_plain_load(access) && (is_read_only || access.flags.contains(MemFlags::INVARIANT))
    }

    fn apart(&self, a: &MemOperand, b: &MemOperand, at_once: bool) -> Option<FactKind> {
        let is_store = |access: &MemOperand| access.flags.contains(MemFlags::STORE);
        if is_store(b) && self.is_marked_invariant(a) || is_store(a) && self.is_marked_invariant(b) {
            return Some(FactKind::Invariant);
        }
        let by_pointee = match (a.pointee, b.pointee) {
            (Pointee::Stack(x), Pointee::Stack(y)) if self[x].is_fixed && self[y].is_fixed => {
                are_disjoint([(a, self[x].offset), (b, self[y].offset)]).then_some(FactKind::StackObjects)
            }
            (Pointee::Stack(x), Pointee::Stack(y)) if x != y => Some(FactKind::StackObjects),
            (Pointee::Unknown | Pointee::ReadOnly, _) | (_, Pointee::Unknown | Pointee::ReadOnly) => None,
            (Pointee::Value(x), Pointee::Value(y)) if x == y && !at_once => None,
            (x, y) if x == y => are_disjoint([(a, 0), (b, 0)]).then_some(FactKind::Offsets),
            // No pointer leads to the outgoing arguments, nor to a spill slot.
            (Pointee::Arguments, _) | (_, Pointee::Arguments) => Some(FactKind::StackObjects),
            (Pointee::Stack(slot), _) | (_, Pointee::Stack(slot)) if self[slot].kind == SlotKind::Spill => {
                Some(FactKind::StackObjects)
            }
            (Pointee::Stack(_), Pointee::Global(_)) | (Pointee::Global(_), Pointee::Stack(_)) => {
                Some(FactKind::DistinctObjects)
            }
            (Pointee::Global(_), Pointee::Global(_)) if self.facts.ir.is_none() => Some(FactKind::Globals),
            _ => None,
        };
        by_pointee.or_else(|| self.with_ir(|known, body| known.apart(self, body, [a, b], at_once)))
    }

    fn with_ir<T>(&self, ask: impl FnOnce(&mut Known, Body) -> Option<T>) -> Option<T> {
        let ir = self.facts.ir.as_deref()?;
        let mut known = self.facts.known.lock().ok()?;
        if known.values.is_none() {
            let function = ir.function(self.facts.name?)?;
            let start = function.body.as_ptr().addr().checked_sub(ir.text().as_ptr().addr());
            let range =
                start.filter(|_| !function.body.is_empty()).map_or(0..0, |start| start..start + function.body.len());
            known.values = Some((range, Arc::new(Values::of(function))));
        }
        let (range, values) = known.values.clone()?;
        ask(&mut known, Body { ir, text: &ir.text()[range], values: &values, pointer_bits: self.target.pointer_bits })
    }
}

fn is_plain_load(access: &MemOperand) -> bool {
    !access.flags.intersects(MemFlags::STORE | MemFlags::VOLATILE | MemFlags::ATOMIC)
}

/// Each access comes with the start of what its offset counts from.
fn are_disjoint(accesses: [(&MemOperand, i64); 2]) -> bool {
    let [a, b] = accesses.map(|(access, origin)| {
        let start = i128::from(origin) + i128::from(access.offset);
        access.bytes.map(|bytes| start..start + i128::from(bytes))
    });
    a.zip(b).is_some_and(|(a, b)| a.end <= b.start || b.end <= a.start)
}

impl Known {
    fn pointer(&mut self, body: Body, pointee: Pointee) -> &Pointer {
        self.pointers.entry(pointee).or_insert_with(|| match pointee {
            Pointee::Global(name) => {
                let object = Object::of_global(name, body.ir.global(name, body.pointer_bits));
                Pointer { objects: Some(smallvec![object]), sum: Some(Sum::of_global(name)) }
            }
            Pointee::Value(name) => {
                let operand =
                    name.as_str().strip_prefix('`').map_or_else(|| format!("%{name}"), |text| text.replace('`', ""));
                Pointer { objects: body.objects(&operand), sum: body.sum(&operand) }
            }
            _ => Pointer::default(),
        })
    }

    fn apart(&mut self, function: &Function, body: Body, [a, b]: [&MemOperand; 2], at_once: bool) -> Option<FactKind> {
        let facts = &*function.facts;
        self.pointer(body, a.pointee);
        self.pointer(body, b.pointee);
        let (x, y) = (&self.pointers[&a.pointee], &self.pointers[&b.pointee]);
        if let (Some(x), Some(y), Some(a_bytes), Some(b_bytes)) = (&x.sum, &y.sum, a.bytes, b.bytes)
            && Sum::is_apart([(x, a.offset, a_bytes), (y, b.offset, b_bytes)], at_once, body.pointer_bits)
        {
            return Some(FactKind::Offsets);
        }
        let stores_past = |store: &MemOperand, load, from: &Pointer| {
            store.flags.contains(MemFlags::STORE) && is_plain_load(load) && from.is_constant()
        };
        if stores_past(a, b, y) || stores_past(b, a, x) {
            return Some(FactKind::Invariant);
        }
        let mut escapes = |object: Object, place: usize| {
            let first = |value: Value| self.escapes.get_or_insert_with(|| body.escapes())[value.0];
            object.local().map(first).is_none_or(|first| first.is_some_and(|first| first <= place))
        };
        let by_objects = match (a.pointee, b.pointee, &x.objects, &y.objects) {
            (Pointee::Stack(slot), _, _, Some(objects)) | (_, Pointee::Stack(slot), Some(objects), _) => {
                weakest(objects.iter().map(|&object| slot_apart(body, &function[slot], object)))
            }
            (_, _, Some(xs), Some(ys)) => {
                let pairs = xs.iter().flat_map(|&x| ys.iter().map(move |&y| (x, y)));
                weakest(pairs.map(|(x, y)| objects_apart(x, y, &mut escapes)))
            }
            _ => None,
        };
        let by_size = (x.is_smaller_than(y, b) || y.is_smaller_than(x, a)).then_some(FactKind::DistinctObjects);
        let metadata = &mut self.metadata;
        by_objects
            .or_else(|| metadata.are_types_apart(facts, a.tbaa?, b.tbaa?).then_some(FactKind::Tbaa))
            .or_else(|| {
                let mut lists = [a.scopes.zip(b.noalias), b.scopes.zip(a.noalias)].into_iter().flatten();
                lists.any(|lists| metadata.are_scopes_apart(facts, body, lists, at_once)).then_some(FactKind::Scopes)
            })
            .or(by_size)
    }
}

/// The least obvious of some reasons, if none is missing.
fn weakest(mut reasons: impl Iterator<Item = Option<FactKind>>) -> Option<FactKind> {
    reasons.try_fold(FactKind::StackObjects, |weakest, reason| Some(weakest.max(reason?)))
}

fn objects_apart(a: Object, b: Object, escapes: &mut impl FnMut(Object, usize) -> bool) -> Option<FactKind> {
    match (a, b) {
        _ if a == b => None,
        (Object::Escaped(place), other) | (other, Object::Escaped(place)) => {
            (!escapes(other, place)).then_some(FactKind::NonEscaping)
        }
        (Object::NoaliasArgument(_), _) | (_, Object::NoaliasArgument(_)) => Some(FactKind::NoaliasArgument),
        (Object::Foreign, other) | (other, Object::Foreign) => other.local().map(|_| FactKind::DistinctObjects),
        (Object::Global(..), Object::Global(..)) => Some(FactKind::Globals),
        (Object::Alloca(..), Object::Alloca(..)) => Some(FactKind::StackObjects),
        _ => Some(FactKind::DistinctObjects),
    }
}

/// A fixed object may be a `byval` argument, and any other may be an `alloca`, which only a name tells apart.
fn slot_apart(body: Body, slot: &SlotData, object: Object) -> Option<FactKind> {
    let alloca = slot.name.map(Name::as_str).and_then(|name| body.values.named(name));
    let is_apart = match object {
        Object::Global(..) | Object::Allocation(_) => true,
        Object::Alloca(value, _) => slot.is_fixed || alloca.is_some_and(|alloca| alloca != value),
        Object::NoaliasArgument(_) | Object::Foreign => !slot.is_fixed,
        Object::Escaped(_) => false,
    };
    is_apart.then_some(FactKind::DistinctObjects)
}
