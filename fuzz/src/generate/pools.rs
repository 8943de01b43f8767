//! What can be built on one target, worked out once: the banks of values, and every usable opcode and recipe with
//! the bank of each operand.

use std::sync::Arc;

use smallvec::SmallVec;
use spillcheck_mir::semantics::{Caveats, Immediates, Model, Offset, Role, Update};
use spillcheck_mir::target::{Arch, OperandKind};
use spillcheck_mir::{Class, Opcode, PhysReg, SubReg, Target};

use super::recipes::{PURPOSES, Purpose, Recipe, Source, known};

/// A kind of value. All values of one bank can stand for each other.
pub(super) type Bank = usize;
/// A set of banks, one bit each.
pub(super) type Banks = u32;

pub(super) const MOST_BANKS: usize = 16;
/// Aligned to 16 bytes, with mapped memory all around.
pub(super) const POINTER: Bank = 0;
/// Such a pointer, or null.
pub(super) const NULLABLE: Bank = 1;
/// The address of a global or of a stack object.
pub(super) const OBJECT: Bank = 2;
/// Integers as wide as a pointer. This bank and the later ones hold plain data.
pub(super) const WORD: Bank = 3;
/// Stands in a set of banks for code that is not in SSA form.
pub(super) const NOT_SSA: Banks = 1 << MOST_BANKS;

pub(super) struct BankData {
    pub class: Class,
    pub is_optional: bool,
    pub parts: Option<Parts>,
    /// Opcodes that make a value from values of earlier banks alone.
    pub producers: Vec<Template>,
    pub stores: Vec<Template>,
}

pub(super) struct Parts {
    pub bank: Bank,
    pub subs: Vec<SubReg>,
    /// Whether values are built from the parts, or the parts can only be read.
    pub is_built: bool,
}

#[derive(Clone)]
pub(super) enum Slot {
    Def {
        bank: Bank,
        class: Class,
        zero: Option<PhysReg>,
    },
    /// With a purpose, the value must come from such a recipe.
    Use {
        bank: Bank,
        class: Class,
        zero: Option<PhysReg>,
        made_by: Option<Purpose>,
    },
    Immediate(Arc<Immediates>),
    Block,
}

/// An opcode with the way to fill each explicit operand.
#[derive(Clone)]
pub(super) struct Template {
    pub opcode: Opcode,
    pub model: &'static Model,
    pub slots: SmallVec<[Slot; 6]>,
    pub banks: Banks,
    /// The indices of the state registers that it reads, and of those that it sets, one bit each.
    pub reads_state: u8,
    pub sets_state: u8,
}

pub(super) struct BankedRecipe {
    pub recipe: Recipe,
    /// For each of its registers.
    pub register_banks: Vec<Bank>,
    pub input: Option<Bank>,
    pub output: Option<Bank>,
    pub banks: Banks,
}

pub(super) struct Pools {
    pub target: &'static Target,
    pub banks: Vec<BankData>,
    /// The flags come first, if there are any.
    pub state: Vec<PhysReg>,
    pub has_flags: bool,
    pub flags_were_allocatable: bool,
    pub computes: Vec<Template>,
    pub loads: Vec<Template>,
    pub stores: Vec<Template>,
    pub branches: Vec<Template>,
    pub traps: Vec<Template>,
    pub jumps: Vec<Opcode>,
    /// By state register: what sets it without reading any.
    pub setters: Vec<Vec<Template>>,
    /// The computations that read or set the flags.
    pub flag_users: Vec<Template>,
    /// A plain store of a word, which initializes stack objects.
    pub word_store: Option<Template>,
    recipes: Vec<Vec<BankedRecipe>>,
    ambient: Vec<PhysReg>,
    immediates: Vec<((Opcode, usize), Arc<Immediates>)>,
}

impl Pools {
    /// A function needs at least one recipe for each of these, so the last is kept even if its opcodes are left out.
    const ESSENTIAL: [Purpose; 7] = {
        use Purpose::*;
        [Number, Advance, Decrement, IfZero, IfNonzero, Offset, Return]
    };

    pub fn new(target: &'static Target, left_out: &[Opcode]) -> Self {
        let table = match target.arch {
            Arch::Mips => include_str!("../../tables/mips.recipes"),
            Arch::AArch64 => include_str!("../../tables/aarch64.recipes"),
            Arch::Ppc64 => include_str!("../../tables/ppc64.recipes"),
        };
        let mut pools = Pools {
            target,
            banks: Vec::new(),
            state: Vec::new(),
            has_flags: false,
            flags_were_allocatable: false,
            immediates: Vec::new(),
            computes: Vec::new(),
            loads: Vec::new(),
            stores: Vec::new(),
            branches: Vec::new(),
            traps: Vec::new(),
            jumps: vec![target.conventions.jump],
            setters: Vec::new(),
            flag_users: Vec::new(),
            word_store: None,
            recipes: PURPOSES.iter().map(|_| Vec::new()).collect(),
            ambient: Vec::new(),
        };
        for row in table.lines().filter(|row| !row.is_empty() && !row.starts_with('#')) {
            // The tables are a part of this crate, and its tests read them all.
            pools.add_row(row).unwrap_or_else(|error| panic!("recipe `{row}`: {error}"));
        }
        for &(_, purpose) in PURPOSES {
            let is_usable = |entry: &BankedRecipe| entry.recipe.steps.iter().all(|s| !left_out.contains(&s.opcode));
            let recipes = &mut pools.recipes[purpose as usize];
            if recipes.iter().any(is_usable) || !Self::ESSENTIAL.contains(&purpose) {
                recipes.retain(is_usable);
            }
        }
        pools.setters.resize(pools.state.len(), Vec::new());
        for (opcode, data) in target.opcodes.iter().filter(|(opcode, _)| !left_out.contains(opcode)) {
            if let Some(template) = data.model.and_then(|model| pools.template(opcode, model)) {
                pools.add_template(template);
            }
        }
        pools
    }

    pub fn recipes(&self, purpose: Purpose) -> &[BankedRecipe] {
        &self.recipes[purpose as usize]
    }

    /// The template of an opcode that computes or loads.
    pub fn template_of(&self, opcode: Opcode) -> Option<&Template> {
        [&self.computes, &self.loads].into_iter().find_map(|pool| {
            pool.binary_search_by_key(&opcode, |template| template.opcode).ok().map(|index| &pool[index])
        })
    }

    /// Every opcode that a template or a recipe has.
    pub fn opcodes(&self) -> impl Iterator<Item = Opcode> {
        let templates = [&self.computes, &self.loads, &self.stores, &self.branches, &self.traps].into_iter().flatten();
        let steps = self.recipes.iter().flatten().flat_map(|entry| &entry.recipe.steps);
        templates.map(|template| template.opcode).chain(steps.map(|step| step.opcode)).chain(self.jumps.iter().copied())
    }

    fn add_row(&mut self, row: &str) -> Result<(), String> {
        let target = self.target;
        let class = |name| known(target.class(name), name);
        let register = |name| known(target.register(name), name);
        let registers = |names: &[&str]| -> Result<Vec<_>, _> {
            names.iter().map(|name| known(target.register(name), name)).collect()
        };
        match row.split(' ').collect::<Vec<_>>()[..] {
            ["bank", name, ref optional @ ..] => {
                let (class, is_optional) = (class(name)?, optional == ["optional"]);
                let bank = || BankData { class, is_optional, parts: None, producers: Vec::new(), stores: Vec::new() };
                self.banks.resize_with(self.banks.len().max(WORD) + 1, bank);
            }
            [kind @ ("parts" | "views"), whole, part, ref subs @ ..] => {
                let subs = subs.iter().map(|name| known(target.sub_register(name), name)).collect::<Result<_, _>>()?;
                let bank = known(self.bank_of(class(part)?), part)?.0;
                let whole = known(self.bank_of(class(whole)?), whole)?.0;
                self.banks[whole].parts = Some(Parts { bank, subs, is_built: kind == "parts" });
            }
            ["immediates", name, index, set] => {
                let place = (known(target.opcode(name), name)?, known(index.parse().ok(), index)?);
                self.immediates.push((place, Arc::new(set.parse().map_err(|error| format!("{error}"))?)));
            }
            ["flags", name, ref once @ ..] => {
                self.flags_were_allocatable = once == ["once-allocatable"];
                self.state.insert(0, register(name)?);
                self.has_flags = true;
            }
            ["state", ref names @ ..] => self.state.extend(registers(names)?),
            ["ambient", ref names @ ..] => self.ambient.extend(registers(names)?),
            _ => self.add_recipe(row)?,
        }
        Ok(())
    }

    fn add_recipe(&mut self, row: &str) -> Result<(), String> {
        let (head, steps) = known(row.split_once(' '), row)?;
        let name = head.trim_end_matches(".coalesced");
        let purpose = known(PURPOSES.iter().find(|purpose| purpose.0 == name), name)?.1;
        let recipe = Recipe::parse(steps, self.target)?;
        let bank_of = |class| self.bank_of(class).map(|found| found.0);
        let register_banks: Option<Vec<Bank>> = recipe.registers.iter().map(|register| bank_of(register.1)).collect();
        let register_banks = register_banks.ok_or("a register is in no bank")?;
        let mut banks = register_banks.iter().fold(0, |banks, bank| banks | 1 << bank);
        if name != head {
            banks |= NOT_SSA;
        }
        if recipe.class_of(Source::Pointer).is_some() {
            banks |= 1 << POINTER;
        }
        let [input, output] = [Source::In, Source::Out].map(|source| recipe.class_of(source).and_then(bank_of));
        self.recipes[purpose as usize].push(BankedRecipe { recipe, register_banks, input, output, banks });
        Ok(())
    }

    /// The data bank whose values fit an operand of this class, and the class that they must then have.
    fn bank_of(&self, class: Class) -> Option<(Bank, Class)> {
        let banks = || self.banks.iter().enumerate().skip(WORD);
        let exact = banks().find(|(_, bank)| bank.class == class).map(|(bank, _)| (bank, class));
        exact.or_else(|| banks().find_map(|(bank, data)| Some((bank, self.target.common_subclass(data.class, class)?))))
    }

    fn template(&self, opcode: Opcode, model: &'static Model) -> Option<Template> {
        if model.caveats.intersects(Caveats::SPECIAL | Caveats::EXTENSION) {
            return None;
        }
        let signature = self.target[opcode].signature;
        let state_bit = |reg: &PhysReg| self.state.iter().position(|state| state == reg).map(|index| 1 << index);
        let mut reads = signature.implicit_uses.iter().filter(|reg| !self.ambient.contains(reg));
        let reads_state = reads.try_fold(0, |bits, reg| Some(bits | state_bit(reg)?))?;
        let sets_state = signature.implicit_defs.iter().filter_map(state_bit).fold(0, |bits, bit| bits | bit);
        let slots = (0..signature.operands.len()).map(|index| self.slot(opcode, model, index));
        let slots: SmallVec<_> = slots.collect::<Option<_>>()?;
        let banks = slots.iter().fold(0, |banks, slot| match *slot {
            Slot::Def { bank, .. } | Slot::Use { bank, .. } => banks | 1 << bank,
            Slot::Immediate(_) | Slot::Block => banks,
        });
        Some(Template { opcode, model, slots, banks, reads_state, sets_state })
    }

    fn slot(&self, opcode: Opcode, model: &'static Model, index: usize) -> Option<Slot> {
        let signature = self.target[opcode].signature;
        let OperandKind::Reg(wanted) = signature.operands[index].kind else {
            let block = matches!(model.role, Role::Branch | Role::Jump).then_some(Slot::Block);
            let narrowed = self.immediates.iter().find(|entry| entry.0 == (opcode, index)).map(|entry| entry.1.clone());
            return narrowed.or_else(|| model.immediates[index].clone().map(Arc::new)).map(Slot::Immediate).or(block);
        };
        let (mut bank, class) = self.bank_of(wanted)?;
        let zero = self.target[wanted].members.iter().copied().find(|&reg| self.target[reg].is_zero);
        let mut made_by = None;
        if let Some(access) = &model.access {
            let is_updated =
                access.update != Update::None && signature.operands[access.base].tied_to == Some(index as u8);
            if index == access.base || is_updated {
                bank = POINTER;
            } else if matches!(access.offset, Offset::Index { operand } if operand == index) {
                made_by = Some(Purpose::Index);
            }
        }
        if index < signature.defs {
            return Some(Slot::Def { bank, class, zero });
        }
        if model.caveats.contains(Caveats::DIVIDES) && index + 1 == signature.operands.len() {
            made_by = Some(Purpose::Divisor);
        } else if model.caveats.contains(Caveats::UPPER_HALF) && self.makes(Purpose::Extended, bank) {
            made_by = Some(Purpose::Extended);
        }
        let zero = zero.filter(|_| made_by.is_none() && bank != POINTER && signature.operands[index].tied_to.is_none());
        made_by.is_none_or(|purpose| self.makes(purpose, bank)).then_some(Slot::Use { bank, class, zero, made_by })
    }

    fn makes(&self, purpose: Purpose, bank: Bank) -> bool {
        self.recipes(purpose).iter().any(|recipe| recipe.output == Some(bank))
    }

    fn add_template(&mut self, template: Template) {
        let used =
            template.slots.iter().filter_map(|slot| if let Slot::Use { bank, .. } = *slot { Some(bank) } else { None });
        let latest_use = used.max();
        for slot in template.slots.iter().filter(|_| template.reads_state == 0) {
            if let Slot::Def { bank: bank @ WORD.., .. } = *slot
                && latest_use < Some(bank)
            {
                self.banks[bank].producers.push(template.clone());
            }
        }
        match template.model.role {
            Role::Compute => self.add_compute(template),
            Role::Load => self.loads.push(template),
            Role::Store => self.add_store(template),
            Role::Branch => self.branches.push(template),
            Role::Trap => self.traps.push(template),
            Role::Jump if !self.jumps.contains(&template.opcode) => self.jumps.push(template.opcode),
            Role::Jump | Role::Address | Role::IndirectJump | Role::Marker => {}
        }
    }

    fn add_compute(&mut self, template: Template) {
        for (index, setters) in self.setters.iter_mut().enumerate() {
            if template.sets_state >> index & 1 != 0 && template.reads_state == 0 {
                setters.push(template.clone());
            }
        }
        if self.has_flags && (template.reads_state | template.sets_state) & 1 != 0 {
            self.flag_users.push(template.clone());
        }
        self.computes.push(template);
    }

    fn add_store(&mut self, template: Template) {
        if let Some(access) = &template.model.access
            && let Slot::Use { bank, .. } = template.slots[access.value]
            && access.update == Update::None
        {
            let spill = self.target[self.banks[bank].class].spill_code.map(|code| code.store);
            if bank == WORD && spill == Some(template.opcode) {
                self.word_store = Some(template.clone());
            }
            self.banks[bank].stores.push(template.clone());
        }
        self.stores.push(template);
    }
}
