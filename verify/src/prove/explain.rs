//! Follows a claim that failed down to the deepest place where the two values part, and puts it into words.

use rustc_hash::FxHashSet;
use spillcheck_mir::Inst;
use spillcheck_mir::lower::{Address, Constant, Label, Object, Op, Operator, Part};

use super::build::{Obligation, Observable};
use super::claim::{Claim, Status, copied_from};
use super::rules::{Rules, Way};
use super::runs::place_of;
use super::search::Goals;
use super::terms::{Kind, Term};
use super::{AFTER, BEFORE, Gap, Parting, Reason};

/// How many levels of a term are spelled out.
const SHOWN_DEPTH: usize = 3;

/// One side of the descent.
struct Trail {
    /// The operation that reads the value.
    reader: u32,
    /// The operations that the value has come through.
    ops: Vec<u32>,
}

impl Rules<'_> {
    pub fn explain(&mut self, obligation: &Obligation, goals: &Goals) -> Box<Gap> {
        let places = [BEFORE, AFTER].map(|side| place_of(self.sides[side], obligation.ops[side]));
        let mut gap = Gap::new(Reason::Mismatch, format!("{} differs", self.describe(obligation)), places);
        let mut trails = obligation.ops.map(|reader| Trail { reader, ops: Vec::new() });
        let (mut claim, mut seen) = (obligation.claim, FxHashSet::default());
        // A failed search may have spent the budget, which the descent needs a little of.
        self.budget += self.terms.len();
        loop {
            claim.before = self.through_copies(claim.before, claim.mask, &mut trails[BEFORE]);
            claim.after = self.through_copies(claim.after, claim.mask, &mut trails[AFTER]);
            if let Status::Open(settled) = claim.settle(self.terms) {
                claim.mask = settled.mask;
            }
            seen.insert(claim);
            let Some((way, premise)) = self.culprit(claim, goals, &seen) else { break };
            for (side, old, new) in [(BEFORE, claim.before, premise.before), (AFTER, claim.after, premise.after)] {
                match way {
                    Way::Alike | Way::Commuted => {
                        trails[side] = Trail { reader: self.terms[old].origin, ops: Vec::new() }
                    }
                    _ if old != new => trails[side].ops.push(self.terms[old].origin),
                    _ => {}
                }
            }
            claim = premise;
        }
        if let Some(op) = self.interfering_op(claim) {
            let place = place_of(self.sides[BEFORE], op);
            let culprit = place
                .inst
                .map_or("a store".into(), |inst| format!("`{}`", self.sides[BEFORE].function.show_inst(inst)));
            gap.reason = Reason::PossibleAliasing;
            gap.message = format!("a load has moved past {culprit}, which may change what it reads");
        }
        let [expected_from, held_from] = [(BEFORE, claim.before), (AFTER, claim.after)].map(|(side, term)| {
            // What a barrier gives has its origin in *before*, and the copy above it names the instruction.
            let def = (self.terms[term].kind != Kind::Given).then(|| self.terms[term].origin);
            self.instructions(side, trails[side].ops.iter().copied().chain(def))
        });
        gap.parting = Some(Parting {
            expected: self.render(BEFORE, claim.before),
            held: self.render(AFTER, claim.after),
            before: place_of(self.sides[BEFORE], trails[BEFORE].reader),
            after: place_of(self.sides[AFTER], trails[AFTER].reader),
            expected_from,
            held_from,
        });
        gap
    }

    fn describe(&self, obligation: &Obligation) -> String {
        let (before, op) = (self.sides[BEFORE], obligation.ops[BEFORE] as usize);
        match (obligation.observable, before.program.ops[op]) {
            (Observable::Input(index), Op::Event(event)) => {
                let (target, opcode) = (before.function.target, before.program.events[event].opcode);
                let input = match before.program.inputs(event)[index as usize].label {
                    Label::Fixed(cell) => format!("${}", target[target.cell_register(cell)].name),
                    Label::Operand { index: u16::MAX, .. } | Label::Unwinds => "the register mask".into(),
                    Label::LinkWord => "the saved TOC pointer".into(),
                    Label::Operand { index, .. } => format!("operand {index}"),
                };
                format!("{input} at `{}`", target[opcode].name)
            }
            (Observable::Condition, Op::TrapIf { .. }) => "the condition of a trap".into(),
            (Observable::Condition, _) => "the condition of a branch".into(),
            (Observable::Exception, _) => "the floating-point exception that may be raised".into(),
            (Observable::Target(_), _) => "the target of a jump".into(),
            (Observable::Address, Op::Load { .. }) => "the address of an ordered load".into(),
            (Observable::Address, _) => "the address of a store".into(),
            (Observable::Stored | Observable::Input(_), _) => "a stored value".into(),
        }
    }

    fn through_copies(&self, mut term: Term, mask: u64, trail: &mut Trail) -> Term {
        while let Some(source) = copied_from(self.terms, term, mask) {
            trail.ops.push(self.terms[term].origin);
            term = source;
        }
        term
    }

    /// The premise that a claim fails by, if the two terms are alike but for that.
    fn culprit(&mut self, claim: Claim, goals: &Goals, seen: &FxHashSet<Claim>) -> Option<(Way, Claim)> {
        // How a constant was put together does not tell why it is the wrong one.
        let normal = [claim.before, claim.after].map(|term| self.normalizer.normal(self.terms, term));
        if normal.iter().all(|&term| self.terms.children(term).is_empty()) {
            return None;
        }
        let mut fallback = None;
        for way in [Way::Split, Way::Alike, Way::Commuted, Way::Join] {
            let mut premises = Vec::new();
            if self.premises(way, claim, goals, &mut premises).is_none() {
                continue;
            }
            let failure = |premise: &Claim| match premise.settle(self.terms) {
                Status::Holds => None,
                Status::Fails => Some(0),
                Status::Open(open) => goals.failure(open).filter(|_| !seen.contains(&open)),
            };
            premises.retain(|premise| failure(premise).is_some() && !seen.contains(premise));
            premises.sort_by_key(failure);
            let is_about_lost_bits =
                |premise: &Claim| premise.before <= Term::UNDEFINED || premise.after <= Term::UNDEFINED;
            match (way, &premises[..]) {
                (Way::Split, [first, ..]) if is_about_lost_bits(first) => return None,
                (Way::Split | Way::Join, [first, ..]) | (_, [first]) => return Some((way, *first)),
                (_, [first, second]) if first.after == second.after => return Some((way, *first)),
                // One difference further down often spoils several arguments.
                _ => {
                    let still_alike = premises.iter().find(|&&premise| self.are_built_alike(premise));
                    fallback = fallback.or(still_alike.map(|&premise| (way, premise)));
                }
            }
        }
        fallback
    }

    fn are_built_alike(&self, claim: Claim) -> bool {
        let [old, new] = [claim.before, claim.after].map(|term| {
            let source = self.through_copies(term, claim.mask, &mut Trail { reader: 0, ops: Vec::new() });
            self.terms[source].kind
        });
        matches!((old, new), (Kind::Read(_), Kind::Read(_)))
            || old == new && matches!(old, Kind::Compute(..) | Kind::Output(_) | Kind::Phi)
    }

    /// The operation of *before* that stands between two loads from what may be one address.
    fn interfering_op(&mut self, claim: Claim) -> Option<u32> {
        let (Kind::Read(old), Kind::Read(new)) = (self.terms[claim.before].kind, self.terms[claim.after].kind) else {
            return None;
        };
        let (old, new) = (&self.memory.reads[old as usize], &self.memory.reads[new as usize]);
        let is_same_place =
            Claim::new(old.access.address, new.access.address, u64::MAX).settle(self.terms) != Status::Fails;
        self.check_same_bytes(old, new).err().filter(|_| is_same_place && old.access.bytes == new.access.bytes)
    }

    fn instructions(&self, side: usize, ops: impl Iterator<Item = u32>) -> Vec<Inst> {
        let mut insts: Vec<Inst> = ops.filter_map(|op| *self.sides[side].program.origins.get(op as usize)?).collect();
        insts.dedup();
        insts
    }

    fn render(&mut self, side: usize, term: Term) -> String {
        self.render_to(side, term, SHOWN_DEPTH)
    }

    fn render_to(&mut self, side: usize, term: Term, depth: usize) -> String {
        let term = self.normalizer.normal(self.terms, term);
        let (data, function) = (self.terms[term], self.sides[side].function);
        let opcode = |side: usize| {
            let inst = place_of(self.sides[side], data.origin).inst;
            inst.map_or("an instruction", |inst| self.sides[side].function.opcode(inst).name)
        };
        let name = match data.kind {
            Kind::Constant if data.sample.undefined == u64::MAX => return "undefined".into(),
            Kind::Constant if data.sample.undefined != 0 => {
                return format!("{:#x}, partly undefined", data.sample.value);
            }
            Kind::Constant if data.sample.value < 10 => return data.sample.value.to_string(),
            Kind::Constant => return format!("{:#x}", data.sample.value),
            Kind::Input(cell) => {
                return format!("${} on entry", function.target[function.target.cell_register(cell)].name);
            }
            Kind::Symbol(_) => {
                return self.terms.symbol(term).map(|symbol| self.render_symbol(symbol)).unwrap_or_default();
            }
            Kind::Given => return format!("the result of {}", opcode(BEFORE)),
            Kind::Output(_) | Kind::Equated(_) => return self.render_to(side, data.args[0], depth),
            Kind::Read(index) => match self.memory.reads[index as usize].access.bytes {
                0 => return self.render_to(side, data.args[0], depth),
                bytes => format!("load{}", 8 * bytes),
            },
            Kind::Apply(side, _) => opcode(side as usize).into(),
            Kind::Phi => "phi".into(),
            Kind::Compute(Operator::Move, width) => format!("low{width}"),
            Kind::Compute(operator, width) => format!("{}{width}", snake_case(&format!("{operator:?}"))),
        };
        let children = self.terms.children(term).to_vec();
        if depth == 0 || children.len() > 4 {
            return format!("{name}(...)");
        }
        let depth = if data.kind == Kind::Phi { (depth - 1).min(1) } else { depth - 1 };
        let children: Vec<String> = children.into_iter().map(|child| self.render_to(side, child, depth)).collect();
        format!("{name}({})", children.join(", "))
    }

    fn render_symbol(&self, symbol: Constant) -> String {
        let function = self.sides[BEFORE].function;
        match symbol {
            Constant::Address(Address { object, offset, part }) => {
                let object = match object {
                    Object::Named(name) => format!("@{name}"),
                    Object::Pool(value) => format!("constant({value})"),
                    Object::JumpTable(index) => format!("%jump-table.{index}"),
                    Object::Block(name) => format!("blockaddress({name})"),
                };
                let address = if offset == 0 { object } else { format!("{object}{offset:+}") };
                match part {
                    Part::Whole => address,
                    Part::High(_) => format!("high({address})"),
                    Part::Low(_) => format!("low({address})"),
                    Part::Other(way) => format!("{way}({address})"),
                }
            }
            Constant::Stack(slot) if function.slots.is_valid(slot) => function.show_slot(slot).to_string(),
            Constant::Text(text) => text.to_string(),
            _ => "a stack object that before does not have".into(),
        }
    }
}

fn snake_case(name: &str) -> String {
    let words = name
        .char_indices()
        .flat_map(|(at, letter)| (at > 0 && letter.is_uppercase()).then_some('_').into_iter().chain([letter]));
    words.collect::<String>().to_lowercase()
}
