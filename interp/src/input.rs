//! The input of a run, and its one-line text form.

use std::fmt;

use spillcheck_mir::{PhysReg, Target};

/// What a run starts from. Everything that is not listed is a function of the seed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Input {
    pub seed: u64,
    /// The whole first cell of each register.
    pub registers: Vec<(PhysReg, u64)>,
    /// Bytes of memory. A call that writes memory puts these back.
    pub memory: Vec<(u64, u8)>,
    pub results: Vec<CallResult>,
    /// Calls write no memory. Otherwise each one overwrites all that it can see.
    pub calls_keep_memory: bool,
}

/// What a call returns in a register. Calls are counted from 0, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallResult {
    pub call: u32,
    pub register: PhysReg,
    pub value: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is none of `seed=N`, `$REGISTER=N`, `callN.$REGISTER=N`, `[ADDRESS]=HEXBYTES` and `calls=read-only`")]
pub struct BadInput(String);

impl Input {
    /// Reads what [`show`](Self::show) prints.
    pub fn parse(text: &str, target: &Target) -> Result<Self, BadInput> {
        let mut input = Input::default();
        for word in text.split_whitespace() {
            input.add(word, target).ok_or_else(|| BadInput(word.to_owned()))?;
        }
        Ok(input)
    }

    /// A decimal or `0x` number, which may be negative.
    pub fn parse_number(text: &str) -> Option<u64> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let magnitude = digits.strip_prefix("0x").map_or(digits.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
        Some(if digits.len() < text.len() { magnitude.wrapping_neg() } else { magnitude })
    }

    fn add(&mut self, word: &str, target: &Target) -> Option<()> {
        let (key, value) = word.split_once('=')?;
        if word == "calls=read-only" {
            self.calls_keep_memory = true;
        } else if key == "seed" {
            self.seed = Self::parse_number(value)?;
        } else if let Some(name) = key.strip_prefix('$') {
            self.registers.push((target.register(name)?, Self::parse_number(value)?));
        } else if let Some(rest) = key.strip_prefix("call") {
            let (call, name) = rest.split_once(".$")?;
            let (call, register, value) = (call.parse().ok()?, target.register(name)?, Self::parse_number(value)?);
            self.results.push(CallResult { call, register, value });
        } else {
            let address = Self::parse_number(key.strip_prefix('[')?.strip_suffix(']')?)?;
            for at in 0..value.len().div_ceil(2) {
                let byte = u8::from_str_radix(value.get(2 * at..2 * at + 2)?, 16).ok()?;
                self.memory.push((address.wrapping_add(at as u64), byte));
            }
        }
        Some(())
    }

    /// One line, such as `seed=7 $x0=0x10000000 [0x10000000]=2a00 call0.$x0=1`.
    pub fn show<'a>(&'a self, target: &'a Target) -> impl fmt::Display + 'a {
        Shown(self, target)
    }
}

struct Shown<'a>(&'a Input, &'a Target);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shown(input, target) = *self;
        write!(out, "seed={}", input.seed)?;
        for &(register, value) in &input.registers {
            write!(out, " ${}={}", target[register].name, show_number(value))?;
        }
        let mut next = None;
        for &(address, byte) in &input.memory {
            if next != Some(address) {
                write!(out, " [{address:#x}]=")?;
            }
            write!(out, "{byte:02x}")?;
            next = address.checked_add(1).filter(|next| next % 8 != 0);
        }
        for result in &input.results {
            write!(out, " call{}.${}={}", result.call, target[result.register].name, show_number(result.value))?;
        }
        out.write_str(if input.calls_keep_memory { " calls=read-only" } else { "" })
    }
}

/// Small numbers read best in decimal, and all others in hexadecimal.
pub(crate) fn show_number(value: u64) -> String {
    if (value as i64).unsigned_abs() < 4096 { (value as i64).to_string() } else { format!("{value:#x}") }
}

/// A well-mixed function of two numbers.
#[inline]
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    let fold = |product: u128| product as u64 ^ (product >> 64) as u64;
    let first = fold(u128::from(a ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15);
    fold(u128::from(first ^ b) * 0xd6e8_feb8_6659_fd93)
}

/// A word made from random bits: usually those bits, but often enough zero, a small number or a valid pointer.
#[inline]
pub(crate) fn plausible(random: u64) -> u64 {
    match random.wrapping_mul(0x2545_f491_4f6c_dd1d) >> 60 {
        0 => 0,
        1 => random & 15,
        2 => crate::DATA + (random & 0xff8),
        _ => random,
    }
}
