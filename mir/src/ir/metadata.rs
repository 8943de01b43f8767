//! Type-based alias tags and alias scopes, as LLVM's language reference defines them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::FunctionFacts;
use super::tokens::{around_brackets, items, words};
use super::values::Body;

/// A file can link nodes in a cycle.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Node(u32),
    Number(u64),
    Other,
}

#[derive(Clone, Copy)]
struct Tag {
    base: u32,
    access: u32,
    offset: u64,
}

#[derive(Debug, Default)]
pub(super) struct Metadata {
    nodes: FxHashMap<u32, Box<[Field]>>,
    tags_apart: FxHashMap<(u32, u32), bool>,
    /// The scopes that are declared outside the entry block. They may begin anew in each iteration of a loop.
    repeating_scopes: Option<FxHashSet<u32>>,
}

impl Metadata {
    fn node(&mut self, facts: &FunctionFacts, id: u32) -> &[Field] {
        self.nodes.entry(id).or_insert_with(|| {
            let text =
                facts.ir.as_ref().and_then(|ir| ir.metadata(id)).or(facts.own_metadata.get(&id).map(|text| &**text));
            let fields = text.and_then(|text| around_brackets(text, b'{')).map_or("", |parts| parts.1);
            let field = |text: &str| match text.strip_prefix('!') {
                Some(id) => id.parse().ok().map(Field::Node),
                None => words(text).last()?.parse().ok().map(Field::Number),
            };
            items(fields).map(|text| field(text).unwrap_or(Field::Other)).collect()
        })
    }

    /// `None` for the newer format, whose types start with their parent and not with their name.
    fn tag(&mut self, facts: &FunctionFacts, id: u32) -> Option<Tag> {
        let tag = match *self.node(facts, id) {
            [Field::Node(base), Field::Node(access), Field::Number(offset), ..] => Tag { base, access, offset },
            [Field::Other, Field::Node(_), ..] => Tag { base: id, access: id, offset: 0 },
            _ => return None,
        };
        (self.node(facts, tag.access).first() == Some(&Field::Other)).then_some(tag)
    }

    /// The member of a struct that holds this offset, with the offset within it, or the parent of a scalar.
    fn member(&mut self, facts: &FunctionFacts, id: u32, offset: u64) -> Option<(u32, u64)> {
        let members = self.node(facts, id).get(1..)?.chunks(2).filter_map(|member| match *member {
            [Field::Node(id), Field::Number(start)] => Some((id, offset.checked_sub(start)?)),
            [Field::Node(id)] => Some((id, offset)),
            _ => None,
        });
        members.into_iter().next_back()
    }

    fn path(&mut self, facts: &FunctionFacts, id: u32, offset: u64) -> Option<Vec<(u32, u64)>> {
        let steps = std::iter::successors(Some((id, offset)), |&(id, offset)| self.member(facts, id, offset));
        Some(steps.take(MAX_DEPTH).collect::<Vec<_>>()).filter(|path| path.len() < MAX_DEPTH)
    }

    pub fn are_types_apart(&mut self, facts: &FunctionFacts, a: u32, b: u32) -> bool {
        if let Some(&known) = self.tags_apart.get(&(a, b)) {
            return known;
        }
        let is_apart = a != b && self.compare_tags(facts, a, b) == Some(true);
        self.tags_apart.insert((a, b), is_apart);
        is_apart
    }

    fn compare_tags(&mut self, facts: &FunctionFacts, a: u32, b: u32) -> Option<bool> {
        let (a, b) = (self.tag(facts, a)?, self.tag(facts, b)?);
        let (above_a, above_b) = (self.path(facts, a.access, 0)?, self.path(facts, b.access, 0)?);
        // Types with different roots say nothing about each other.
        let common = above_a.iter().find(|step| above_b.contains(step))?.0;
        for (outer, inner) in [(a, b), (b, a)] {
            if outer.base == common && outer.access == common {
                return Some(false);
            }
            if let Some(&(id, offset)) =
                self.path(facts, outer.base, outer.offset)?.iter().find(|step| step.0 == inner.base)
            {
                return Some(offset != inner.offset && id != outer.access && inner.base != inner.access);
            }
        }
        Some(true)
    }

    /// Each scope of a list, with its domain.
    fn scopes(&mut self, facts: &FunctionFacts, list: u32) -> Vec<(u32, u32)> {
        let listed = self.node(facts, list).to_vec();
        let with_domain = |field| match field {
            Field::Node(scope) => match self.node(facts, scope).get(1) {
                Some(&Field::Node(domain)) => Some((scope, domain)),
                _ => None,
            },
            _ => None,
        };
        listed.into_iter().filter_map(with_domain).collect()
    }

    /// Whether, in some domain, all the scopes that one access is in are among those that another stays out of.
    pub fn are_scopes_apart(&mut self, facts: &FunctionFacts, body: Body, lists: (u32, u32), at_once: bool) -> bool {
        let (within, mut outside) = (self.scopes(facts, lists.0), self.scopes(facts, lists.1));
        if !at_once {
            let repeating = self.repeating_scopes.take().unwrap_or_else(|| self.find_repeating(facts, body));
            outside.retain(|scope| !repeating.contains(&scope.0));
            self.repeating_scopes = Some(repeating);
        }
        within.iter().any(|&(_, domain)| within.iter().all(|scope| scope.1 != domain || outside.contains(scope)))
    }

    fn find_repeating(&mut self, facts: &FunctionFacts, body: Body) -> FxHashSet<u32> {
        let declarations = body.after_entry().split("@llvm.experimental.noalias.scope.decl(metadata !").skip(1);
        let lists = declarations.filter_map(|rest| rest.split(')').next()?.parse().ok());
        lists.flat_map(|list| self.scopes(facts, list)).map(|scope| scope.0).collect()
    }
}
