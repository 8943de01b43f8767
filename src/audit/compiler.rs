//! One compile of one file, which can be stopped at any machine pass.
//!
//! A clang command is taken apart with `-###`. Its front end and optimizer run once, into bitcode, and every snapshot
//! starts from that with the same options, as `-save-temps` does. Nothing is written outside a temporary folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use spillcheck_fuzz::llc::Llc;
use spillcheck_fuzz::process::{self, Ending};

/// Options of `clang -cc1` whose value, the next word, names a file to write or goes with one.
const OUTPUT_OPTIONS: [&str; 13] = [
    "-o",
    "-dependency-file",
    "-dependency-dot",
    "-MT",
    "-MQ",
    "-header-include-file",
    "-split-dwarf-output",
    "-serialize-diagnostic-file",
    "-diagnostic-log-file",
    "-opt-record-file",
    "-stack-usage-file",
    "-coverage-notes-file",
    "-module-dependency-dir",
];

/// The same, for those that are one word.
const OUTPUT_PREFIXES: [&str; 6] =
    ["-ftime-trace", "-stats-file=", "-coverage-notes-file=", "-fmodule-output", "-sys-header-deps", "-MP"];

#[derive(Clone, Debug)]
pub enum Tool {
    Llc {
        flags: Vec<String>,
    },
    /// The options after `-cc1`, without the action, the outputs and the input.
    Clang {
        options: Vec<String>,
        language: String,
    },
}

#[derive(Clone, Debug)]
pub struct Compile {
    pub program: PathBuf,
    pub version: u32,
    pub tool: Tool,
    pub input: PathBuf,
    /// Where the command runs, if not here.
    pub directory: Option<PathBuf>,
    pub timeout: Duration,
}

impl Compile {
    pub fn with_llc(llc: &Llc, flags: &[String], input: &Path, timeout: Duration) -> Self {
        let tool = Tool::Llc { flags: flags.to_vec() };
        Compile { program: llc.path.clone(), version: llc.version, tool, input: input.into(), directory: None, timeout }
    }

    /// The compiles that a clang command would run.
    pub fn of_command(words: &[String], directory: Option<&Path>, timeout: Duration) -> anyhow::Result<Vec<Self>> {
        let (program, arguments) = words.split_first().context("the compile command is empty")?;
        // A relative path is relative to where the command runs.
        let is_path = program.contains('/');
        let program = directory.filter(|_| is_path).map_or(program.into(), |directory| directory.join(program));
        let program = if is_path { std::path::absolute(program)? } else { program };
        let mut command = Command::new(&program);
        command.args(without_fragment_output(arguments)).arg("-###").current_dir(directory.unwrap_or(Path::new(".")));
        let log = run(&mut command, timeout)?;
        let version = log.split_once("clang version ").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        let version = version.with_context(|| format!("`{}` is not clang, so it has no MIR", program.display()))?;
        if let Some(error) = log.lines().find(|line| line.contains(": error: ")) {
            bail!("{error}");
        }
        let mut compiles = Vec::new();
        for job in log.lines().filter(|line| line.starts_with(" \"")).filter_map(shlex::split) {
            let [program, cc1, options @ .., _x, language, input] = &job[..] else { continue };
            if cc1 == "-cc1" && options.iter().any(|option| is_code_generation(option)) {
                let tool = Tool::Clang { options: without_outputs(options), language: language.clone() };
                let directory = directory.map(Path::to_owned);
                compiles.push(Compile {
                    program: program.into(),
                    version,
                    tool,
                    input: input.into(),
                    directory,
                    timeout,
                });
            }
        }
        Ok(compiles)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        match &self.tool {
            Tool::Llc { flags } => command.args(flags),
            Tool::Clang { options, .. } => command.arg("-cc1").args(options),
        };
        command.current_dir(self.directory.as_deref().unwrap_or(Path::new(".")));
        command
    }

    /// The IR that the code generator starts from. It is made in `scratch` if the input is not IR yet.
    pub fn prepare(&self, scratch: &Path) -> anyhow::Result<PathBuf> {
        let Tool::Clang { language, .. } = &self.tool else {
            ensure!(self.input.is_file(), "no such file");
            return Ok(std::path::absolute(&self.input)?);
        };
        let ir = scratch.join("input.bc");
        // The order of use lists sways the code generator, so it must survive the round trip.
        let mut command = self.command();
        command.args(["-emit-llvm-bc", "-emit-llvm-uselists", "-o"]).arg(&ir).args(["-x", language]).arg(&self.input);
        run(&mut command, self.timeout)?;
        Ok(ir)
    }

    /// The command that generates code for `ir`, with these options of LLVM's.
    pub fn generator(&self, ir: &Path, options: &[&str], output: &Path) -> Command {
        let mut command = self.command();
        match self.tool {
            Tool::Llc { .. } => command.args(options).arg("-o").arg(output),
            Tool::Clang { .. } => {
                command.args(options.iter().flat_map(|&option| ["-mllvm", option]));
                command.args(["-disable-llvm-passes", "-S", "-o"]).arg(output).args(["-x", "ir"])
            }
        };
        command.arg(ir);
        command
    }

    /// Generates code, and returns what was printed on standard error, which includes the passes that ran.
    pub fn generate(&self, ir: &Path, stop: Option<&str>, output: &Path) -> anyhow::Result<String> {
        let options: Vec<&str> = stop.into_iter().chain(["-debug-pass=Arguments"]).collect();
        run(&mut self.generator(ir, &options, output), self.timeout)
    }
}

/// With link-time optimization the action is `-emit-llvm-bc`, and code is generated only by the linker.
fn is_code_generation(option: &str) -> bool {
    option == "-emit-obj" || option == "-S"
}

fn without_outputs(options: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut words = options.iter();
    while let Some(word) = words.next() {
        if OUTPUT_OPTIONS.contains(&&**word) {
            words.next();
        } else if word == "-mllvm" {
            kept.extend([word].into_iter().chain(words.next()).cloned());
        } else if !is_code_generation(word) && !OUTPUT_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) {
            kept.push(word.clone());
        }
    }
    kept
}

/// Drops what makes the driver itself write a file, and `-save-temps`, which splits the compile into jobs.
fn without_fragment_output(arguments: &[String]) -> Vec<OsString> {
    let mut kept = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if word == "-MJ" {
            words.next();
        } else if !word.starts_with("-MJ") && !word.trim_start_matches('-').starts_with("save-temps") {
            kept.push(word.into());
        }
    }
    kept
}

/// Returns standard error.
pub fn run(command: &mut Command, timeout: Duration) -> anyhow::Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let finished = process::run(command, b"", timeout).with_context(|| format!("cannot run `{program}`"))?;
    let log = String::from_utf8_lossy(&finished.stderr).into_owned();
    let mut complaints = log.lines().filter(|line| !line.starts_with("Pass Arguments:") && !line.trim().is_empty());
    let is_error = |line: &&str| line.contains("error") || line.contains("ERROR");
    let complaint = complaints.clone().find(is_error).or(complaints.next()).unwrap_or("it gave no reason");
    match finished.ending {
        Ending::Exited(0) => Ok(log),
        Ending::Exited(_) => bail!("`{program}` failed: {complaint}"),
        Ending::Signalled(signal) => bail!("`{program}` crashed with signal {signal}: {complaint}"),
        Ending::TimedOut => bail!("`{program}` took more than {} seconds; --timeout allows more", timeout.as_secs()),
    }
}
