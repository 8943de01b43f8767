//! Reads a `mir/tables/*.llvm` table, which `probe.cpp` prints from LLVM's own descriptions. Its rows are:
//!
//! ```text
//! register NAME BITS INDEX=SUB-REGISTER...
//! class NAME SPILL-BYTES ALIGNMENT | ALLOCATION ORDER | OTHER MEMBERS | NUMBERS OF SUBCLASSES
//! mask NAME PRESERVED-REGISTERS...
//! opcodes TRAITS | DEFS OPERANDS... | IMPLICIT DEFS | IMPLICIT USES | NAMES...
//! ```
//!
//! An operand is a class or `_`, after a `!` if it is early-clobber and before `=N` if it is tied to operand `N`.

use std::str::FromStr;

use cranelift_entity::{EntityRef, PrimaryMap};
use fixedbitset::FixedBitSet;

use super::conventions::known;
use super::*;

impl Target {
    /// A target with registers, classes, masks and opaque opcodes. `sizes` corrects the sizes of some registers.
    pub(super) fn from_llvm_facts(arch: Arch, table: &'static str, sizes: &[(u32, &str)]) -> Result<Self, TableError> {
        let mut target = Target {
            arch,
            triple: "",
            cpu: None,
            is_described: false,
            is_big_endian: false,
            pointer_bits: if arch == Arch::Mips { 32 } else { 64 },
            opcodes: PrimaryMap::new(),
            registers: PrimaryMap::new(),
            classes: PrimaryMap::new(),
            sub_registers: PrimaryMap::new(),
            masks: PrimaryMap::new(),
            conventions: Conventions::blank(),
            cells: PrimaryMap::new(),
            names: Names::default(),
        };
        let rows: Vec<_> = table.lines().filter_map(|row| row.split_once(' ')).collect();
        let of_kind = |kind| rows.iter().filter(move |row| row.0 == kind).map(|row| row.1);
        target.add_registers(&of_kind("register").collect::<Vec<_>>(), sizes)?;
        let class_count = of_kind("class").count();
        of_kind("class").try_for_each(|row| target.add_class(row, class_count))?;
        of_kind("mask").try_for_each(|row| target.add_mask(row))?;
        // No opcode's name and separator are shorter than this on average, so the tables grow at most once.
        target.reserve_opcodes(of_kind("opcodes").map(str::len).sum::<usize>() / 20);
        of_kind("opcodes").try_for_each(|row| target.add_opcodes(row))?;
        Ok(target)
    }

    fn add_registers(&mut self, rows: &[&'static str], corrections: &[(u32, &str)]) -> Result<(), TableError> {
        let mut sizes = Vec::with_capacity(rows.len());
        for row in rows {
            let mut words = row.split_ascii_whitespace();
            let (name, size) = (known(words.next(), row)?, number(words.next())?);
            let correction = corrections.iter().find(|(_, pattern)| lanes::matches(pattern, name));
            sizes.push(correction.map_or(size, |correction| correction.0));
            let blank =
                RegData { name, shape: Shape::default(), cells: CellSet::default(), parts: Vec::new(), is_zero: false };
            self.names.registers.insert(name, self.registers.push(blank));
        }
        for (index, row) in rows.iter().enumerate() {
            for (sub, part) in row.split_ascii_whitespace().filter_map(|word| word.split_once('=')) {
                let sub = *self.names.sub_registers.entry(sub).or_insert_with(|| self.sub_registers.push(sub));
                let part = known(self.register(part), part)?;
                self.registers[PhysReg::new(index)].parts.push((sub, part));
            }
        }
        self.cells = lanes::assign(&mut self.registers, &sizes, self.pointer_bits);
        Ok(())
    }

    fn add_class(&mut self, row: &'static str, class_count: usize) -> Result<(), TableError> {
        let [head, order, others, subclass_numbers] = columns(row)?;
        let mut head = head.split_ascii_whitespace();
        let name = known(head.next(), row)?;
        let order = self.register_list(order)?;
        let members = [&order[..], &self.register_list(others)?].concat();
        let mut subclasses = FixedBitSet::with_capacity(class_count);
        subclasses.insert(self.classes.len());
        for subclass in subclass_numbers.split_ascii_whitespace() {
            subclasses.insert(number(Some(subclass))?);
        }
        let mut class = ClassData {
            name,
            set: members.iter().copied().collect(),
            members,
            is_allocatable: !order.is_empty(),
            order,
            spill_bytes: number(head.next())?,
            spill_alignment: number(head.next())?,
            subclasses,
            shape: Shape::default(),
            parts: Vec::new(),
            spill_code: None,
            is_narrower_than_members: false,
        };
        lanes::mirror(&mut class, &self.registers);
        self.names.classes.insert(name, self.classes.push(class));
        Ok(())
    }

    fn add_mask(&mut self, row: &'static str) -> Result<(), TableError> {
        let (name, preserved) = row.split_once(' ').unwrap_or((row, ""));
        let all: CellSet = self.cells.keys().collect();
        let clobbered = self.register_list(preserved)?.iter().fold(all, |cells, &reg| cells.without(&self[reg].cells));
        self.names.masks.insert(name, self.masks.push(MaskData { name, clobbered }));
        Ok(())
    }

    /// Makes room, and takes the first indices for the opcodes that all targets share.
    fn reserve_opcodes(&mut self, count: usize) {
        static NO_OPERANDS: Signature =
            Signature { defs: 0, operands: Vec::new(), implicit_defs: Vec::new(), implicit_uses: Vec::new() };
        self.opcodes.reserve(count);
        self.names.opcodes.reserve(count);
        for &name in Opcode::COMMON {
            self.define_opcode(OpcodeData {
                name,
                traits: Traits::empty(),
                signature: &NO_OPERANDS,
                model: None,
                latency: 1,
            });
        }
    }

    /// Adds an opcode, or replaces the one of the same name.
    pub(crate) fn define_opcode(&mut self, data: OpcodeData) -> Opcode {
        let next = self.opcodes.next_key();
        let opcode = *self.names.opcodes.entry(data.name).or_insert(next);
        if opcode == next {
            self.opcodes.push(data);
        } else {
            self.opcodes[opcode] = data;
        }
        opcode
    }

    fn add_opcodes(&mut self, row: &'static str) -> Result<(), TableError> {
        let [trait_names, operands, implicit_defs, implicit_uses, names] = columns(row)?;
        let traits = trait_names.split_ascii_whitespace().map(Traits::parse).collect::<Result<Traits, _>>()?;
        let mut operands = operands.split_ascii_whitespace();
        let signature = Box::leak(Box::new(Signature {
            defs: number(operands.next())?,
            operands: operands.map(|word| self.operand_rule(word)).collect::<Result<_, _>>()?,
            implicit_defs: self.register_list(implicit_defs)?,
            implicit_uses: self.register_list(implicit_uses)?,
        }));
        for name in names.split_ascii_whitespace() {
            self.define_opcode(OpcodeData { name, traits, signature, model: None, latency: 1 });
        }
        Ok(())
    }

    pub(crate) fn operand_rule(&self, word: &str) -> Result<OperandRule, TableError> {
        let (class, tied_to) = match word.split_once('=') {
            Some((class, def)) => (class, Some(number(Some(def))?)),
            None => (word, None),
        };
        let kind = match class.trim_start_matches('!') {
            "_" => OperandKind::Other,
            name => OperandKind::Reg(known(self.class(name), name)?),
        };
        Ok(OperandRule { kind, tied_to, is_early_clobber: class.starts_with('!') })
    }

    fn register_list(&self, names: &str) -> Result<Vec<PhysReg>, TableError> {
        names.split_ascii_whitespace().map(|name| known(self.register(name), name)).collect()
    }
}

impl Traits {
    /// The trait that the tables spell like `side-effects`.
    pub(crate) fn parse(word: &str) -> Result<Self, TableError> {
        known(Traits::from_name(&word.to_ascii_uppercase().replace('-', "_")), word)
    }
}

fn columns<const N: usize>(row: &str) -> Result<[&str; N], TableError> {
    row.split('|').collect::<Vec<_>>().try_into().map_err(|_| TableError(format!("`{row}` needs {N} columns")))
}

fn number<T: FromStr>(word: Option<&str>) -> Result<T, TableError> {
    let word = word.unwrap_or_default();
    word.parse().map_err(|_| TableError(format!("`{word}` is not a number")))
}
