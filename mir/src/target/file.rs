//! Target files: a private target, described in TOML as a built-in one with more registers and opcodes.
//!
//! The base target is copied and then changed, entry by entry. Last, each new meaning is tried on a made-up
//! instruction, so that a family that does not fit its operands is reported here and does not just go unproved later.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

use super::conventions::known;
use super::{CellSet, Lane, OpcodeData, RegData, RegSet, Shape, Signature, TableError, Target, Traits};
use crate::semantics::{self, Role};
use crate::{Cell, Opcode, PhysReg};

type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    extends: Text,
    triple: Option<Text>,
    cpu: Option<Text>,
    #[serde(default)]
    reserved: Vec<Text>,
    #[serde(default, rename = "register")]
    registers: Vec<RegisterEntry>,
    #[serde(default, rename = "opcode")]
    opcodes: Vec<OpcodeEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RegisterEntry {
    name: Text,
    like: Text,
    /// The names of its sub-registers, by sub-register index.
    #[serde(default)]
    parts: BTreeMap<String, Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct OpcodeEntry {
    name: Text,
    like: Option<Text>,
    defs: Option<Vec<Text>>,
    uses: Option<Vec<Text>>,
    implicit_defs: Option<Vec<Text>>,
    implicit_uses: Option<Vec<Text>>,
    meaning: Option<Text>,
    traits: Option<Vec<Text>>,
    latency: Option<u8>,
}

/// A mistake in a target file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TargetFileError {
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

/// A message, and the bytes of the file that it is about.
struct Mistake(Range<usize>, String);

impl Mistake {
    fn at(text: &Text, message: impl ToString) -> Self {
        Mistake(text.span(), message.to_string())
    }
}

/// Reads one string of the file, and blames that string for a failure.
fn read<T>(text: &Text, parse: impl FnOnce(&str) -> Result<T, TableError>) -> Result<T, Mistake> {
    parse(text.get_ref()).map_err(|error| Mistake::at(text, error))
}

/// A name that MIR and llc's command line can take as it is. It lives as long as the target, which is for good.
fn new_name(text: &Text, punctuation: &str) -> Result<&'static str, Mistake> {
    let name = text.get_ref();
    let is_plain = name.chars().all(|char| char.is_ascii_alphanumeric() || punctuation.contains(char));
    if !is_plain || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return Err(Mistake::at(
            text,
            format!("`{name}` must be a letter followed by letters, digits and `{punctuation}`"),
        ));
    }
    Ok(name.clone().leak())
}

impl Target {
    /// The target that the text of a target file describes.
    ///
    /// ```
    /// let target = spillcheck_mir::Target::from_toml(
    ///     r#"
    ///     extends = "mips"
    ///     triple = "acme-unknown-elf"
    ///     opcode = [{ name = "ANDN", like = "AND", meaning = "binary and 32 not-source" }]
    ///     "#,
    /// )?;
    /// assert!(target[target.opcode("ANDN").unwrap()].model.is_some());
    /// # Ok::<(), spillcheck_mir::target::TargetFileError>(())
    /// ```
    pub fn from_toml(text: &str) -> Result<&'static Target, TargetFileError> {
        let description =
            toml::from_str(text).map_err(|error| Mistake(error.span().unwrap_or(0..0), error.message().into()));
        description.and_then(|description| build(&description)).map_err(|Mistake(span, message)| TargetFileError {
            line: 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count(),
            message,
        })
    }
}

fn build(description: &Description) -> Result<&'static Target, Mistake> {
    let extends = &description.extends;
    let mut target = Target::named(extends.get_ref()).map_err(|error| Mistake::at(extends, error))?.clone();
    target.is_described = true;
    if let Some(triple) = &description.triple {
        target.triple = new_name(triple, "_-.")?;
    }
    target.cpu = description.cpu.as_ref().map(|cpu| new_name(cpu, "_-.+")).transpose()?;
    description.registers.iter().try_for_each(|entry| add_register(&mut target, entry))?;
    for name in &description.reserved {
        read(name, |name| target.add_convention(&format!("reserved {name}")))?;
    }
    let opcodes =
        description.opcodes.iter().map(|entry| add_opcode(&mut target, entry)).collect::<Result<Vec<_>, _>>()?;

    let target = Box::leak(Box::new(target));
    for (entry, opcode) in description.opcodes.iter().zip(opcodes) {
        if let Some(model) = target[opcode].model.filter(|_| !semantics::fits_operands(target, opcode)) {
            let (name, family) = (target[opcode].name, model.family);
            let message = format!(
                "the operands of `{name}`, or its `imm=`, do not fit the family `{}`, which is {}",
                family.name, family.summary
            );
            return Err(Mistake::at(entry.meaning.as_ref().unwrap_or(&entry.name), message));
        }
    }
    Ok(target)
}

/// The new register and its parts get cells of their own, and join every class and call mask that their models are in.
fn add_register(target: &mut Target, entry: &RegisterEntry) -> Result<(), Mistake> {
    let model = read(&entry.like, |name| known(target.register(name), name))?;
    let mut copies = vec![(model, &entry.name)];
    for &(sub, part) in &target[model].parts {
        let missing = || format!("`parts` must name the `{}` of `{}`", target[sub], entry.name.get_ref());
        copies.push((part, entry.parts.get(target[sub]).ok_or_else(|| Mistake::at(&entry.name, missing()))?));
    }
    let has_part = |index: &str| target.sub_register(index).is_some_and(|sub| target.part(model, Some(sub)).is_some());
    if let Some((index, name)) = entry.parts.iter().find(|(index, _)| !has_part(index)) {
        return Err(Mistake::at(name, format!("`{}` has no part `{index}`", target[model].name)));
    }
    let lanes = target[model].shape.lanes.clone();
    if target.cells.len() + lanes.len() > CellSet::CAPACITY || target.registers.len() + copies.len() > RegSet::CAPACITY
    {
        return Err(Mistake::at(&entry.name, "there is no room for more registers"));
    }

    let first = target.registers.len();
    let copy_of = |reg| copies.iter().position(|copy| copy.0 == reg).map(|at| crate::EntityRef::new(first + at));
    let mut cells = Vec::new();
    for Lane { cell, .. } in lanes {
        let new = target.cells.push(copy_of(target.cells[cell]).unwrap_or(target.registers.next_key()));
        target
            .masks
            .values_mut()
            .filter(|mask| mask.clobbered.contains(cell))
            .for_each(|mask| mask.clobbered.insert(new));
        cells.push((cell, new));
    }
    for &(old, name) in &copies {
        if target.register(name.get_ref()).is_some() {
            return Err(Mistake::at(name, format!("there is already a register `{}`", name.get_ref())));
        }
        let data = copy_register(&target[old], new_name(name, "_")?, &cells, copy_of);
        let new = target.registers.push(data);
        target.names.registers.insert(target.registers[new].name, new);
        for class in target.classes.values_mut().filter(|class| class.contains(old)) {
            class.set.insert(new);
            class.members.insert(class.order.len(), new);
            if class.order.contains(&old) {
                class.order.push(new);
            }
        }
    }
    Ok(())
}

fn copy_register(
    old: &RegData,
    name: &'static str,
    cells: &[(Cell, Cell)],
    copy_of: impl Fn(PhysReg) -> Option<PhysReg>,
) -> RegData {
    let renumber = |old: Cell| cells.iter().find(|pair| pair.0 == old).map(|pair| pair.1);
    let shape = Shape {
        lanes: old.shape.lanes.iter().filter_map(|&lane| Some(Lane { cell: renumber(lane.cell)?, ..lane })).collect(),
        rest: old.shape.rest.iter().filter_map(|&cell| renumber(cell)).collect(),
    };
    let parts = old.parts.iter().filter_map(|&(sub, part)| Some((sub, copy_of(part)?))).collect();
    RegData { name, cells: shape.lanes.iter().map(|lane| lane.cell).collect(), shape, parts, is_zero: old.is_zero }
}

fn add_opcode(target: &mut Target, entry: &OpcodeEntry) -> Result<Opcode, Mistake> {
    let name = new_name(&entry.name, "_")?;
    if Opcode::COMMON.contains(&name) {
        return Err(Mistake::at(&entry.name, format!("`{name}` means the same on every target")));
    }
    if target.opcodes.len() >= u16::MAX.into() {
        return Err(Mistake::at(&entry.name, "there is no room for more opcodes"));
    }
    let like = entry.like.as_ref().map(|like| read(like, |name| known(target.opcode(name), name))).transpose()?;
    let mut data = match like.or(target.opcode(name)) {
        Some(like) => OpcodeData { name, ..target[like].clone() },
        // What nothing is known about may do anything.
        None => OpcodeData {
            name,
            traits: Traits::SIDE_EFFECTS,
            signature: Box::leak(Box::default()),
            model: None,
            latency: 1,
        },
    };
    let signature = signature(target, entry, data.signature)?;
    if signature != *data.signature {
        if data.model.is_some() && entry.meaning.is_none() {
            return Err(Mistake::at(&entry.name, format!("`{name}` has other operands now, so it needs a `meaning`")));
        }
        data.signature = Box::leak(Box::new(signature));
    }
    data.latency = entry.latency.unwrap_or(data.latency);
    let opcode = target.define_opcode(data);
    if let Some(meaning) = &entry.meaning {
        target.opcodes[opcode].model = None;
        read(meaning, |row| semantics::apply_row(target, opcode, row))?;
        let model = target[opcode].model.ok_or_else(|| Mistake::at(meaning, "a meaning needs a family"))?;
        target.opcodes[opcode].traits = traits_of(model.role);
    }
    if let Some(traits) = &entry.traits {
        let implied = target[opcode].model.map_or(Traits::empty(), |model| traits_of(model.role));
        target.opcodes[opcode].traits =
            traits.iter().try_fold(implied, |all, word| Ok(all | read(word, Traits::parse)?))?;
    }
    Ok(opcode)
}

/// The inherited signature, with the lists that the entry gives in place of its own.
fn signature(target: &Target, entry: &OpcodeEntry, inherited: &Signature) -> Result<Signature, Mistake> {
    fn list<T: Clone>(
        words: &Option<Vec<Text>>,
        inherited: &[T],
        parse: impl Fn(&str) -> Result<T, TableError>,
    ) -> Result<Vec<T>, Mistake> {
        words
            .as_ref()
            .map_or_else(|| Ok(inherited.to_vec()), |words| words.iter().map(|word| read(word, &parse)).collect())
    }
    let (operand, register) = (|word: &str| target.operand_rule(word), |name: &str| known(target.register(name), name));
    let (defs, uses) = inherited.operands.split_at(inherited.defs.min(inherited.operands.len()));
    let (defs, uses) = (list(&entry.defs, defs, operand)?, list(&entry.uses, uses, operand)?);
    let is_tied_to_no_def = uses.iter().filter_map(|rule| rule.tied_to).any(|def| usize::from(def) >= defs.len());
    if is_tied_to_no_def || defs.iter().any(|rule| rule.tied_to.is_some()) {
        return Err(Mistake::at(&entry.name, "only a use can be tied, and only to a def"));
    }
    Ok(Signature {
        defs: defs.len(),
        operands: [defs, uses].concat(),
        implicit_defs: list(&entry.implicit_defs, &inherited.implicit_defs, register)?,
        implicit_uses: list(&entry.implicit_uses, &inherited.implicit_uses, register)?,
    })
}

fn traits_of(role: Role) -> Traits {
    let branch = Traits::BRANCH | Traits::TERMINATOR;
    match role {
        Role::Compute | Role::Address => Traits::empty(),
        Role::Load => Traits::LOAD,
        Role::Store => Traits::STORE,
        Role::Branch => branch,
        Role::Jump => branch | Traits::BARRIER,
        Role::IndirectJump => branch | Traits::BARRIER | Traits::INDIRECT,
        Role::Trap | Role::Marker => Traits::SIDE_EFFECTS,
    }
}
