//! Compiles MIR with llc, links it with `driver.c`, and runs it under QEMU.

use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::process::Command;

use spillcheck_interp::DATA;
use spillcheck_mir::target::Arch;
use spillcheck_mir::{Function, Target};
use tempfile::TempDir;

use crate::words::{decode, encode};

/// Starting here leaves only what a function cannot do without: its frame, and the expansion of pseudos.
pub const ALLOCATED: &str = "-start-before=prologepilog";

/// The globals of generated functions, and the bytes of a request's memory that they are.
pub const GLOBALS: [(&str, Range<usize>); 3] =
    [("first", 8192..9216), ("second", 9216..10240), ("table", 10240..11264)];

/// A target, and how each tool is told of it.
#[derive(Clone, Copy)]
pub struct Platform {
    pub triple: &'static str,
    pub qemu: &'static [&'static str],
    pub llc: &'static [&'static str],
    pub clang: &'static [&'static str],
}

impl Platform {
    pub fn target(&self) -> &'static Target {
        Target::for_triple(self.triple).unwrap()
    }
}

/// A call of one function, with these bytes at [`DATA`].
pub struct Request {
    pub function: usize,
    pub arguments: [u64; 8],
    pub memory: Vec<u8>,
}

#[derive(PartialEq)]
pub struct Answer {
    pub result: u64,
    pub memory: Vec<u8>,
}

pub struct Executable {
    platform: Platform,
    folder: TempDir,
}

impl Executable {
    /// `mir` is a file with these functions, and `stage` has llc's options for how far it has come.
    pub fn build(platform: Platform, mir: &str, stage: [&str; 2], functions: &[Function]) -> Self {
        let executable = Executable { platform, folder: TempDir::new().unwrap() };
        let (folder, triple) = (executable.folder.path(), platform.triple);
        fs::write(folder.join("code.mir"), mir).unwrap();
        let options = ["-filetype=obj", "-relocation-model=static", "-mtriple", triple];
        executable.run_tool(
            Command::new("llc-22").args(stage).args(options).args(platform.llc).args(["code.mir", "-o", "code.o"]),
        );
        let list: String = functions.iter().map(|function| format!(" each({})", function.name)).collect();
        fs::write(
            folder.join("driver.c"),
            format!("#define MEMORY {DATA:#x}\n#define FUNCTIONS(each){list}\n{}", include_str!("driver.c")),
        )
        .unwrap();
        let options = ["-O1", "-ffreestanding", "-fno-pic", "-fno-stack-protector", "-c", "driver.c"];
        executable
            .run_tool(Command::new("clang-22").arg(format!("--target={triple}")).args(options).args(platform.clang));
        let globals = GLOBALS.map(|(name, range)| format!("--defsym={name}=memory+{}", range.start));
        let placement = format!("--section-start=.memory={DATA:#x}");
        executable.run_tool(
            Command::new("ld.lld-22").args(["-o", "program", "driver.o", "code.o", &placement]).args(globals),
        );
        executable
    }

    fn run_tool(&self, command: &mut Command) {
        let output = command
            .current_dir(&self.folder)
            .output()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let errors = String::from_utf8_lossy(&output.stderr);
        let cause = errors.find("***").unwrap_or(0);
        assert!(output.status.success(), "{command:?} failed:\n{:.800}", &errors[cause..]);
    }

    /// One answer for each request, which is `None` if a signal ended the call. QEMU starts anew only after those.
    pub fn run(&self, requests: &[Request]) -> Vec<Option<Answer>> {
        let target = self.platform.target();
        let (mut input, mut starts) = (tempfile::tempfile().unwrap(), Vec::new());
        for Request { function, arguments, memory } in requests {
            starts.push(input.stream_position().unwrap());
            let fields = [*function as u64, memory.len() as u64].into_iter().chain(*arguments);
            let header: Vec<_> = fields.flat_map(|field| encode(target, field, 8)).collect();
            input.write_all(&[&header[..], memory].concat()).unwrap();
        }
        let mut answers = Vec::new();
        while let Some(&start) = starts.get(answers.len()) {
            input.seek(SeekFrom::Start(start)).unwrap();
            let mut qemu = Command::new("prlimit");
            qemu.args(["--core=0", "--cpu=60"]).args(self.platform.qemu).arg("./program");
            let output =
                qemu.current_dir(&self.folder).stdin(input.try_clone().unwrap()).output().expect("prlimit starts");
            let mut rest = &output.stdout[..];
            for request in &requests[answers.len()..] {
                let Some((answer, later)) = rest.split_at_checked(8 + request.memory.len()) else { break };
                answers.push(Some(Answer { result: decode(target, &answer[..8]), memory: answer[8..].into() }));
                rest = later;
            }
            if answers.len() < requests.len() {
                let errors = String::from_utf8_lossy(&output.stderr);
                assert!(output.status.code().is_none(), "QEMU stopped with {}: {errors}", output.status);
                answers.push(None);
                assert!(
                    answers.iter().filter(|answer| answer.is_none()).count() < 200,
                    "too many calls end in a signal"
                );
            }
        }
        answers
    }
}

const fn mips(triple: &'static str, qemu: &'static [&'static str]) -> Platform {
    Platform { triple, qemu, llc: &["-mcpu=mips32r2"], clang: &["-mfpxx"] }
}

/// The late peephole is off since it folds `RLWINM8` of a constant as if a wrapped mask kept no upper half.
const fn ppc64(triple: &'static str, qemu: &'static [&'static str]) -> Platform {
    Platform {
        triple,
        qemu,
        llc: &["-mcpu=pwr10", "-mattr=-pcrelative-memops", "-target-abi=elfv2", "-ppc-late-peephole=false"],
        clang: &["-mabi=elfv2"],
    }
}

pub const MIPS: Platform = mips("mips-linux-gnu", &["qemu-mips"]);
pub const MIPSEL: Platform = mips("mipsel-linux-gnu", &["qemu-mipsel"]);
pub const AARCH64: Platform = Platform { triple: "aarch64-linux-gnu", qemu: &["qemu-aarch64"], llc: &[], clang: &[] };
pub const PPC64LE: Platform = ppc64("powerpc64le-linux-gnu", &["qemu-ppc64le", "-cpu", "power10"]);
pub const PPC64: Platform = ppc64("powerpc64-linux-gnu", &["qemu-ppc64", "-cpu", "power10"]);

impl Platform {
    /// MIPS with 64-bit floating-point registers, which no program can mix with the pairs of 32-bit ones.
    pub fn with_wide_floats(self) -> Option<Platform> {
        (self.target().arch == Arch::Mips).then_some(Platform { llc: &["-mcpu=mips32r2", "-mattr=+fp64"], ..self })
    }
}
