//! The built-in targets, by triple. Each is read from its tables when it is first asked for.

use std::sync::OnceLock;

use super::{TableError, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    Mips,
    AArch64,
    Ppc64,
}

impl Arch {
    pub const ALL: [Arch; 3] = [Arch::Mips, Arch::AArch64, Arch::Ppc64];

    /// The name that `--target` takes.
    pub fn name(self) -> &'static str {
        match self {
            Arch::Mips => "mips",
            Arch::AArch64 => "aarch64",
            Arch::Ppc64 => "ppc64",
        }
    }

    /// LLVM's facts, the conventions and the opcodes' meanings.
    fn tables(self) -> [&'static str; 3] {
        macro_rules! tables {
            ($name:literal) => {
                [
                    include_str!(concat!("../../tables/", $name, ".llvm")),
                    include_str!(concat!("../../tables/", $name, ".conventions")),
                    include_str!(concat!("../../tables/", $name, ".opcodes")),
                ]
            };
        }
        match self {
            Arch::Mips => tables!("mips"),
            Arch::AArch64 => tables!("aarch64"),
            Arch::Ppc64 => tables!("ppc64"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("target `{0}` is not supported; spillcheck knows MIPS32r2 (o32), AArch64 and PowerPC64 (ELF)")]
pub struct UnsupportedTarget(pub String);

struct Variant {
    arch: Arch,
    triple: &'static str,
    is_big_endian: bool,
    /// Rows of conventions beyond the architecture's own.
    conventions: &'static str,
    target: OnceLock<Target>,
}

const fn variant(arch: Arch, triple: &'static str, is_big_endian: bool, conventions: &'static str) -> Variant {
    Variant { arch, triple, is_big_endian, conventions, target: OnceLock::new() }
}

static MIPS: Variant = variant(Arch::Mips, "mips-unknown-linux-gnu", true, "");
static MIPSEL: Variant = variant(Arch::Mips, "mipsel-unknown-linux-gnu", false, "");
static AARCH64: Variant = variant(Arch::AArch64, "aarch64-unknown-linux-gnu", false, "");
static AARCH64_ANDROID: Variant = variant(Arch::AArch64, "aarch64-unknown-linux-android", false, "reserved x18");
static AARCH64_APPLE: Variant = variant(Arch::AArch64, "arm64-apple-macosx", false, "reserved x18 fp");
static AARCH64_WINDOWS: Variant = variant(Arch::AArch64, "aarch64-pc-windows-msvc", false, "reserved x18\navoided fp");
static PPC64LE: Variant = variant(Arch::Ppc64, "powerpc64le-unknown-linux-gnu", false, "");
static PPC64: Variant = variant(Arch::Ppc64, "powerpc64-unknown-linux-gnu", true, "");

impl Variant {
    fn target(&'static self) -> &'static Target {
        self.target.get_or_init(|| self.read().expect("the built-in tables are tested"))
    }

    fn read(&self) -> Result<Target, TableError> {
        let [facts, conventions, opcodes] = self.arch.tables();
        let rows =
            conventions.lines().chain(self.conventions.lines()).filter(|row| !row.is_empty() && !row.starts_with('#'));
        let mut sizes = Vec::new();
        for (bits, patterns) in rows.clone().filter_map(|row| row.strip_prefix("bits ")?.split_once(' ')) {
            let bits = super::conventions::known(bits.parse().ok(), bits)?;
            sizes.extend(patterns.split(' ').map(|pattern| (bits, pattern)));
        }
        let mut target = Target::from_llvm_facts(self.arch, facts, &sizes)?;
        (target.triple, target.is_big_endian) = (self.triple, self.is_big_endian);
        rows.into_iter().try_for_each(|row| target.add_convention(row))?;
        crate::semantics::load(&mut target, opcodes)?;
        Ok(target)
    }
}

impl Target {
    /// The target that `--target` means by this text: the name of an architecture, or a triple.
    ///
    /// The bare name `ppc64` stands for little-endian PowerPC, whereas the triple `ppc64--` is big-endian.
    pub fn named(name: &str) -> Result<&'static Target, UnsupportedTarget> {
        if name == Arch::Ppc64.name() { Ok(PPC64LE.target()) } else { Self::for_triple(name) }
    }

    /// The target of a triple, as LLVM reads it. A near relative of a supported target is refused.
    pub fn for_triple(triple: &str) -> Result<&'static Target, UnsupportedTarget> {
        let (arch, system) = triple.split_once('-').unwrap_or((triple, ""));
        let is_for = |names: &[&str]| system.split('-').any(|part| names.iter().any(|name| part.starts_with(name)));
        let is_apple = is_for(&["apple", "darwin", "ios", "macos", "tvos", "watchos"]);
        let variant = match arch {
            "mips" | "mipsel" if is_for(&["gnuabi", "muslabi"]) => None,
            "mips" => Some(&MIPS),
            "mipsel" => Some(&MIPSEL),
            "aarch64" | "arm64" if is_for(&["gnu_ilp32"]) => None,
            "aarch64" | "arm64" if is_apple => Some(&AARCH64_APPLE),
            "aarch64" | "arm64" if is_for(&["windows", "win32", "mingw"]) => Some(&AARCH64_WINDOWS),
            "aarch64" | "arm64" if is_for(&["android", "fuchsia", "ohos"]) => Some(&AARCH64_ANDROID),
            "aarch64" | "arm64" => Some(&AARCH64),
            _ if is_apple || is_for(&["aix"]) => None,
            "powerpc64le" | "ppc64le" => Some(&PPC64LE),
            "powerpc64" | "ppc64" => Some(&PPC64),
            _ => None,
        };
        variant.map(Variant::target).ok_or_else(|| UnsupportedTarget(triple.to_owned()))
    }

    /// Each architecture with its first triple.
    pub fn all() -> [&'static Target; 3] {
        [&MIPS, &AARCH64, &PPC64LE].map(Variant::target)
    }
}
