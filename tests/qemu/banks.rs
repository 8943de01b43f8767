//! For each register bank: the registers that the opcode cases use, and MIR that moves one from and to memory.
//!
//! A register is always moved as the widest one around it, so that a case also sees what happens to the rest. In the
//! code, `{r}` is that register and `{low}` its first part; `{0}` is the offset of 16 bytes of memory, `{4}` and so on
//! are later bytes of them, and `{0/8}` and so on are the offset in larger units.

use spillcheck_mir::target::Arch;

pub struct Bank {
    /// Each entry is a register that is moved, then those within it that an instruction may name, joined by `:`.
    pub registers: &'static str,
    pub load: &'static str,
    pub store: &'static str,
}

pub struct Dialect {
    pub banks: &'static [Bank],
    /// Registers that read as zero.
    pub zeros: &'static str,
    /// Leaves a mark at `{0}`.
    pub mark: &'static str,
    pub exit: &'static str,
}

impl Dialect {
    pub fn of(arch: Arch) -> &'static Dialect {
        match arch {
            Arch::Mips => &MIPS,
            Arch::AArch64 => &AARCH64,
            Arch::Ppc64 => &PPC64,
        }
    }
}

const fn bank(registers: &'static str, load: &'static str, store: &'static str) -> Bank {
    Bank { registers, load, store }
}

static MIPS: Dialect = Dialect {
    banks: &[
        bank("a1 a2 a3 v0", "{r} = LW $a0, {0}", "SW {r}, $a0, {0}"),
        bank("f8 f10 f12", "{r} = LWC1 $a0, {0}", "SWC1 {r}, $a0, {0}"),
        bank("d0 d1 d2", "{r} = LDC1 $a0, {0}", "SDC1 {r}, $a0, {0}; SWC1 {low}, $a0, {8}"),
        bank("d0_64 d2_64 d4_64", "{r} = LDC164 $a0, {0}", "SDC164 {r}, $a0, {0}; SWC1 {low}, $a0, {8}"),
        bank(
            "ac0:hi0:lo0",
            "$t0 = LW $a0, {0}; MTLO $t0; $t0 = LW $a0, {4}; MTHI $t0",
            "$t0 = MFLO; SW $t0, $a0, {0}; $t0 = MFHI; SW $t0, $a0, {4}",
        ),
        // The driver sets it.
        bank("fcc0", "", ""),
    ],
    zeros: "zero",
    mark: "SW $a0, $a0, {0}",
    exit: "RetRA",
};

static AARCH64: Dialect = Dialect {
    banks: &[
        bank("x1:w1 x2:w2 x3:w3 x4:w4", "{r} = LDRXui $x0, {0/8}", "STRXui {r}, $x0, {0/8}"),
        bank("q0:d0:s0:h0:b0 q1:d1:s1:h1:b1 q2:d2:s2:h2:b2", "{r} = LDRQui $x0, {0/16}", "STRQui {r}, $x0, {0/16}"),
        bank(
            "nzcv",
            "$x9 = LDRXui $x0, {0/8}; $x10 = LDRXui $x0, {8/8}; $xzr = SUBSXrr $x9, $x10",
            "$w9 = CSINCWr $wzr, $wzr, 0; STRBBui $w9, $x0, {0}; $w9 = CSINCWr $wzr, $wzr, 2; STRBBui $w9, $x0, {1}; \
             $w9 = CSINCWr $wzr, $wzr, 4; STRBBui $w9, $x0, {2}; $w9 = CSINCWr $wzr, $wzr, 6; STRBBui $w9, $x0, {3}",
        ),
    ],
    zeros: "xzr wzr",
    mark: "STRXui $x0, $x0, {0/8}",
    exit: "RET_ReallyLR",
};

static PPC64: Dialect = Dialect {
    banks: &[
        bank("x4:r4 x5:r5 x6:r6 x7:r7", "{r} = LD {0}, $x3", "STD {r}, {0}, $x3"),
        bank("f1 f2", "{r} = LFD {0}, $x3", "STFD {r}, {0}, $x3"),
        bank(
            "v2 v3",
            "$x9 = LI8 {0}; {r} = LXVD2X $x3, $x9",
            "$x9 = LI8 {0}; STXVD2X {r}, $x3, $x9; $x9 = LI8 {16}; STXSDX {low}, $x3, $x9",
        ),
        bank(
            "cr0:cr0lt:cr0gt:cr0eq cr1:cr1lt:cr1gt:cr1eq:cr1un",
            "$x9 = LD {0}, $x3; $x10 = LD {8}, $x3; {r} = CMPD $x9, $x10",
            "$x10 = LI8 1; $x9 = ISEL8 $zero8, $x10, {r}lt; STB8 $x9, {0}, $x3; $x9 = ISEL8 $zero8, $x10, {r}gt; \
             STB8 $x9, {1}, $x3; $x9 = ISEL8 $zero8, $x10, {r}eq; STB8 $x9, {2}, $x3; \
             $x9 = ISEL8 $zero8, $x10, {r}un; STB8 $x9, {3}, $x3",
        ),
        bank("carry", "$x9 = LD {0}, $x3; $x9 = ADDC8 $x9, $x9", "$x9 = LI8 0; $x9 = ADDZE8 $x9; STD $x9, {0}, $x3"),
        bank("ctr8", "$x9 = LD {0}, $x3; MTCTR8 $x9", "$x9 = MFCTR8; STD $x9, {0}, $x3"),
    ],
    zeros: "zero8 zero",
    mark: "STD $x3, {0}, $x3",
    exit: "BLR8",
};

/// PowerPC's single floats, which share their registers with the doubles.
pub static SINGLES: Bank = bank("f1 f2", "{r} = LFS {0}, $x3", "STFS {r}, {0}, $x3");
