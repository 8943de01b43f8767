//! A function while it is being read, with what the numbers and names in its text stand for.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use super::error::{Parsed, construct, excerpt, syntax, unknown};
use super::header::Source;
use super::renamed;
use crate::{Block, Class, Function, MemOperand, Name, Operand, PhysReg, Reg, Slot, VReg};

pub(super) const GLOBAL_ISEL: &str = "GlobalISel code before instruction selection";

pub(super) struct Reader<'a> {
    pub function: Function,
    pub source: Source,
    /// By register.
    pub mentions: Vec<Mention>,
    /// The registers from `%0` up to this one have their number as their index, as all do in llc's own output.
    dense_vregs: u32,
    /// Gaps in the numbering are filled with unused registers, but only in proportion to the length of the text.
    dense_limit: u32,
    numbered_vregs: FxHashMap<u32, VReg>,
    named_vregs: FxHashMap<&'a str, VReg>,
    /// By whether it is fixed, and id.
    pub slots: FxHashMap<(bool, u32), Slot>,
    pub pending_hints: Vec<(VReg, String, usize)>,
    pub constants: FxHashMap<u32, u32>,
    pub jump_tables: FxHashMap<u32, u32>,
    /// The number and place of each label. Until all are known, a [`Block`] in the function holds a number.
    pub labels: Vec<(u32, usize)>,
    pub block_uses: Vec<(u32, usize)>,
    pub operands: Vec<Operand>,
    pub memory: Vec<MemOperand>,
    /// The instruction's `tied-def` marks: the use, the def, and the place.
    pub ties: Vec<(usize, u32, usize)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mention {
    /// Where the body first names the register, or 0.
    pub first_use: u32,
    pub has_class: bool,
    pub is_generic: bool,
    /// A def of a part counts twice, since it too rules out SSA form.
    pub defs: u8,
}

impl<'a> Reader<'a> {
    pub fn new(function: Function, text_bytes: usize) -> Self {
        Reader {
            function,
            source: Source::default(),
            mentions: Vec::new(),
            dense_vregs: 0,
            dense_limit: (text_bytes / 4) as u32,
            numbered_vregs: FxHashMap::default(),
            named_vregs: FxHashMap::default(),
            slots: FxHashMap::default(),
            pending_hints: Vec::new(),
            constants: FxHashMap::default(),
            jump_tables: FxHashMap::default(),
            labels: Vec::new(),
            block_uses: Vec::new(),
            operands: Vec::new(),
            memory: Vec::new(),
            ties: Vec::new(),
        }
    }

    fn new_vreg(&mut self, name: Option<&str>) -> VReg {
        let reg = self.function.new_vreg(Class::new(0));
        self.function[reg].name = name.map(Name::new);
        self.mentions.push(Mention::default());
        reg
    }

    #[inline]
    pub fn numbered_vreg(&mut self, number: u32) -> VReg {
        if number < self.dense_vregs { VReg::from_u32(number) } else { self.sparse_vreg(number) }
    }

    fn sparse_vreg(&mut self, number: u32) -> VReg {
        if number < self.dense_limit && self.dense_vregs as usize == self.mentions.len() {
            while self.dense_vregs <= number {
                self.dense_vregs += 1;
                self.new_vreg(None);
            }
            return VReg::from_u32(number);
        }
        if let Some(&reg) = self.numbered_vregs.get(&number) {
            return reg;
        }
        let reg = self.new_vreg(Some(&number.to_string()));
        self.numbered_vregs.insert(number, reg);
        reg
    }

    /// What follows a `%`.
    #[inline]
    pub fn take_vreg(&mut self, cursor: &mut Cursor<'a>) -> Parsed<VReg> {
        if cursor.peek().is_ascii_digit() {
            return Ok(self.numbered_vreg(cursor.take_id()?));
        }
        let name = cursor.take_register_name();
        if name.is_empty() {
            return cursor.expected("a register's name or number");
        }
        if let Some(&reg) = self.named_vregs.get(name) {
            return Ok(reg);
        }
        let reg = self.new_vreg(Some(name));
        self.named_vregs.insert(name, reg);
        Ok(reg)
    }

    /// A register in a table, such as `$x0` or `%3`.
    pub fn table_register(&mut self, text: &str, offset: usize) -> Parsed<Reg> {
        let named = |name: &str| self.named_vregs.get(name).copied();
        match (text.strip_prefix('$'), text.strip_prefix('%')) {
            (Some(name), _) => Ok(self.physical(name, offset)?.map_or(Reg::None, Reg::Phys)),
            (_, Some(name)) => Ok(match name.parse() {
                Ok(number) => Reg::Virt(self.numbered_vreg(number)),
                Err(_) => named(name).map_or(Reg::None, Reg::Virt),
            }),
            _ => unknown(offset, "register", text),
        }
    }

    /// `None` for `$noreg`.
    #[inline]
    pub fn physical(&self, name: &str, offset: usize) -> Parsed<Option<PhysReg>> {
        match self.function.target.register(name) {
            Some(reg) => Ok(Some(reg)),
            None if name == "noreg" => Ok(None),
            None => unknown(offset, "register", format_args!("${name}")),
        }
    }

    #[inline]
    pub fn set_class(&mut self, reg: VReg, name: &str, offset: usize) -> Parsed<()> {
        let (target, mention) = (self.function.target, &mut self.mentions[reg.index()]);
        if mention.has_class && target[self.function[reg].class].name == name {
            return Ok(());
        }
        let Some(class) = target.class(name).or_else(|| renamed::class(target, name)) else {
            mention.is_generic = ["_", "gpr", "fpr", "cc", "gprb", "fprb", "vec", "cr"].contains(&name);
            return match mention.is_generic {
                true => Ok(()),
                false if name.contains("_with_") || name.contains("_and_") => {
                    construct(offset, format!("the register class `{}` of another LLVM version", excerpt(name)))
                }
                false => unknown(offset, "register class", name),
            };
        };
        if mention.has_class && self.function[reg].class != class {
            let earlier = target[self.function[reg].class].name;
            return syntax(offset, format!("{} already has the class `{earlier}`", self.function.show_reg(reg.into())));
        }
        mention.has_class = true;
        self.function[reg].class = class;
        Ok(())
    }

    pub fn check_classes(&self) -> Parsed<()> {
        let mut mentions = self.mentions.iter().enumerate();
        match mentions.find(|(_, mention)| mention.first_use != 0 && !mention.has_class) {
            None => Ok(()),
            Some((_, mention)) if mention.is_generic => construct(mention.first_use as usize, GLOBAL_ISEL),
            Some((index, mention)) => {
                let reg = self.function.show_reg(VReg::new(index).into());
                syntax(mention.first_use as usize, format!("{reg} has no register class"))
            }
        }
    }

    /// What follows `%bb.`
    pub fn block_use(&mut self, cursor: &mut Cursor<'a>) -> Parsed<Block> {
        let offset = cursor.at - "%bb.".len();
        let (number, _) = cursor.named_id()?;
        self.block_uses.push((number, offset));
        Ok(Block::from_u32(number))
    }

    /// A stack object, if one is named here.
    #[inline]
    pub fn slot(&self, cursor: &mut Cursor<'a>) -> Parsed<Option<Slot>> {
        let start = cursor.at;
        let is_fixed = cursor.take("%fixed-stack.");
        if !is_fixed && !cursor.take("%stack.") {
            return Ok(None);
        }
        match self.slots.get(&(is_fixed, cursor.named_id()?.0)) {
            Some(&slot) => Ok(Some(slot)),
            None => unknown(start, "stack object", cursor.since(start).trim_end()),
        }
    }
}
