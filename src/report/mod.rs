//! What is said about one pair of functions. A report is plain data, which is printed as JSON, as a compiler
//! diagnostic or as a page.

mod diagnostic;
pub mod page;

use std::collections::HashMap;

use anyhow::bail;
use serde::Serialize;
use spillcheck_mir::check::Violation;
use spillcheck_mir::{Function, Inst, InstFlags, Module, Operand, Unread};
use spillcheck_verify::prove::{Gap, Place, Promise, Proof, Reason};
use spillcheck_verify::{Refutation, Verdict, Verifier, Witness};

use crate::Status;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub function: String,
    pub verdict: &'static str,
    /// Why there is no proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Where the proof fails, in each file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<WitnessReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraint: Option<Constraint>,
    /// The kinds of fact about memory that the proof takes from *before*.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Location {
    /// Counted from 1, or 0 for code that was not read from a file.
    pub line: u32,
    pub text: String,
}

/// A value, the instruction that reads it, and its way from there back to its def.
#[derive(Clone, Debug, Serialize)]
pub struct Value {
    pub value: String,
    pub read_at: Location,
    pub from: Vec<Hop>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Hop {
    /// `copied`, `reloaded`, `spilled`, `merged` or `defined`.
    pub how: &'static str,
    #[serde(flatten)]
    pub at: Location,
}

#[derive(Clone, Debug, Serialize)]
pub struct WitnessReport {
    /// In the form that `spillcheck run --input` takes.
    pub input: String,
    pub before: String,
    pub after: String,
    pub before_at: Option<Location>,
    pub after_at: Option<Location>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Constraint {
    pub kind: &'static str,
    pub message: String,
    /// The instruction with the false mark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<Location>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub kind: &'static str,
    pub message: String,
    pub before: Option<Location>,
    pub after: Option<Location>,
}

/// Pairs the functions of two files by name and judges each pair, in the order of the first file.
pub fn judge(verifier: &mut Verifier, modules: [&Module; 2], files: [&str; 2]) -> anyhow::Result<Vec<Report>> {
    let [old, new] = modules.map(bodies);
    for (these, those, [here, there]) in [(&old, &new, files), (&new, &old, [files[1], files[0]])] {
        let unpaired = these.iter().filter(|(name, _)| !those.contains_key(*name));
        if let Some((name, (line, _))) = unpaired.min_by_key(|(_, (line, _))| line) {
            bail!("{here}:{line}: function `{name}` is not in {there}; `--function` checks just one");
        }
    }
    let mut in_order: Vec<_> = old.iter().collect();
    in_order.sort_by_key(|(name, (line, _))| (line, *name));
    let reports = in_order.into_iter().map(|(name, &(_, before))| match (before, new[name].1) {
        (Ok(before), Ok(after)) => Report::new([before, after], &verifier.verify(before, after)),
        (Err(unread), _) => Report { before: Some(Location::of_unread(unread)), ..Report::unread(unread) },
        (_, Err(unread)) => Report { after: Some(Location::of_unread(unread)), ..Report::unread(unread) },
    });
    Ok(reports.collect())
}

/// Each function of a module by name, with its line.
fn bodies(module: &Module) -> HashMap<&str, (u32, Result<&Function, &Unread>)> {
    let read = module.functions.iter().map(|function| (function.name.as_str(), (function.header.line(), Ok(function))));
    read.chain(module.unread.iter().map(|unread| (unread.name.as_str(), (unread.line, Err(unread))))).collect()
}

impl Report {
    pub fn new(functions: [&Function; 2], verdict: &Verdict) -> Self {
        let mut report = Report { function: functions[0].name.clone(), verdict: verdict.name(), ..Report::default() };
        match verdict {
            Verdict::Proved(proof) => report.add_proof(functions, proof),
            Verdict::Unproved(gap) => report.add_gap(functions, gap),
            Verdict::Refuted(Refutation::Constraint(violation)) => report.add_violation(functions[1], violation),
            Verdict::Refuted(Refutation::Witness(witness, gap)) => {
                report.add_gap(functions, gap);
                report.add_witness(functions, witness);
            }
        }
        report
    }

    pub fn status(&self) -> Status {
        match self.verdict {
            "proved" => Status::Clean,
            "refuted" => Status::Finding,
            _ => Status::Unproved,
        }
    }

    fn unread(unread: &Unread) -> Self {
        Report {
            function: unread.name.clone(),
            verdict: "unproved",
            reason: Some(Reason::Unsupported.to_string()),
            message: Some(format!("{} is not supported", unread.construct)),
            ..Report::default()
        }
    }

    fn add_proof(&mut self, [before, after]: [&Function; 2], proof: &Proof) {
        self.facts = proof.facts.names().collect();
        if proof.rests_on_undefined {
            let message =
                "the proof holds only because something that can be observed is undefined before the pass".into();
            self.warnings.push(Warning { kind: "undefined", message, before: None, after: None });
        }
        self.warnings.extend(proof.promises.iter().map(|promise: &Promise| Warning {
            kind: "promise",
            message: format!("a value now carries `{}`, which it did not before", flag_names(promise.flags)),
            before: Some(Location::of(before, promise.before)),
            after: Some(Location::of(after, promise.after)),
        }));
    }

    fn add_gap(&mut self, [before, after]: [&Function; 2], gap: &Gap) {
        (self.reason, self.message) = (Some(gap.reason.to_string()), Some(gap.message.clone()));
        (self.before, self.after) = (Some(Location::at(before, gap.before)), Some(Location::at(after, gap.after)));
        if let Some(parting) = &gap.parting {
            self.expected = Some(Value::new(before, &parting.expected, parting.before, &parting.expected_from));
            self.held = Some(Value::new(after, &parting.held, parting.after, &parting.held_from));
        }
    }

    fn add_witness(&mut self, functions: [&Function; 2], witness: &Witness) {
        let [before_at, after_at] =
            [0, 1].map(|side| witness.places[side].map(|inst| Location::of(functions[side], inst)));
        let input = witness.input.show(functions[0].target).to_string();
        let (before, after) = (witness.outcomes.before.clone(), witness.outcomes.after.clone());
        self.witness = Some(WitnessReport { input, before, after, before_at, after_at });
    }

    fn add_violation(&mut self, after: &Function, violation: &Violation) {
        self.after = violation.block.map(|block| Location::at(after, Place { block, inst: violation.inst }));
        let mark = violation.false_mark(after).map(|inst| Location::of(after, inst));
        self.constraint = Some(Constraint { kind: violation.kind.name(), message: violation.describe(after), mark });
    }
}

fn flag_names(flags: InstFlags) -> String {
    flags.iter_names().map(|(name, _)| name.to_lowercase()).collect::<Vec<_>>().join(" ")
}

impl Location {
    fn of(function: &Function, inst: Inst) -> Self {
        Location { line: function[inst].line, text: function.show_inst(inst).to_string() }
    }

    fn at(function: &Function, place: Place) -> Self {
        match (place.inst, function.blocks.get(place.block)) {
            (Some(inst), _) => Location::of(function, inst),
            (None, Some(block)) => Location { line: block.line, text: function.show_block(place.block).to_string() },
            (None, None) => Location { line: function.header.line(), text: function.name.clone() },
        }
    }

    fn of_unread(unread: &Unread) -> Self {
        Location { line: unread.line, text: unread.construct.clone() }
    }
}

impl Value {
    fn new(function: &Function, value: &str, reader: Place, way: &[Inst]) -> Self {
        let hop = |(at, &inst): (usize, &Inst)| {
            let is_private =
                |operand: &Operand| matches!(*operand, Operand::Stack(slot) if function[slot].is_private());
            let how = match function[inst].opcode {
                _ if function.operands(inst).iter().any(is_private) => {
                    if function.has(inst, spillcheck_mir::Traits::STORE) { "spilled" } else { "reloaded" }
                }
                spillcheck_mir::Opcode::PHI => "merged",
                _ if at + 1 < way.len() => "copied",
                _ => "defined",
            };
            Hop { how, at: Location::of(function, inst) }
        };
        Value {
            value: value.to_owned(),
            read_at: Location::at(function, reader),
            from: way.iter().enumerate().map(hop).collect(),
        }
    }
}
