//! LLVM's passes, run by `llc -run-pass`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustc_hash::FxHashSet;
use spillcheck_mir::{Form, Function, Module, Opcode, Target};

use super::external::{Program, batch_module, output_of};
use super::{Failure, StartError};
use crate::generate::Choices;
use crate::llc::Llc;
use crate::{Generator, Settings, process};

const START_UP_TIMEOUT: Duration = Duration::from_secs(60);

/// More opcodes than this are never to blame for llc's refusal.
const MOST_REJECTED: usize = 100;

/// One entry of `--passes`.
struct Step {
    passes: Vec<String>,
    takes: Form,
}

pub(super) struct LlcTool {
    llc: Llc,
    steps: Vec<Step>,
    forms: Vec<Form>,
    flags: Vec<String>,
    timeout: Duration,
}

impl LlcTool {
    pub fn new(path: &Path, names: &[String], flags: &[String], timeout: Duration) -> Result<Self, StartError> {
        let llc = Llc::find(Some(path))?;
        let steps: Vec<Step> = names.iter().map(|name| step(&llc, name, flags)).collect();
        if let Some(at) = steps.windows(2).position(|pair| pair[0].leaves() > pair[1].takes) {
            return Err(StartError::Other(format!("`{}` cannot run after `{}`", names[at + 1], names[at])));
        }
        let mut forms: Vec<Form> = steps.iter().map(|step| step.takes).collect();
        if names.first().is_some_and(|first| first == "coalesce" || first == "regalloc") {
            forms.insert(0, Form::Ssa);
        }
        forms.dedup();
        if forms.is_empty() {
            return Err(StartError::Other("llc needs at least one pass".into()));
        }
        Ok(LlcTool { llc, steps, forms, flags: flags.to_vec(), timeout })
    }

    /// The steps that can take code of this form, with what brings it into the form that each needs.
    fn pass_list(&self, mut form: Form) -> Vec<&str> {
        let coalesce = self.llc.passes("coalesce").unwrap_or_default();
        let regalloc = self.llc.passes("regalloc").unwrap_or_default();
        // This tells an llc that does not read `isSSA` that the code has left SSA form.
        let mut list = if form == Form::Ssa { Vec::new() } else { vec![coalesce[0]] };
        for step in self.steps.iter().filter(move |step| step.takes >= form) {
            if form == Form::Ssa && step.takes > Form::Ssa {
                list.push("detect-dead-lanes");
                list.extend((self.llc.version >= 19).then_some("init-undef"));
                list.extend(["processimpdefs", "unreachable-mbb-elimination", "livevars"]);
                list.extend(coalesce.iter().take_while(|&&pass| pass != step.passes[0]));
            }
            if form < Form::Allocated && step.takes == Form::Allocated {
                list.extend(regalloc);
            }
            list.extend(step.passes.iter().map(String::as_str));
            form = step.leaves();
        }
        list.dedup();
        list
    }

    fn arguments(&self, target: &Target, passes: &[&str], variant: u64) -> Vec<String> {
        let mut own = vec![format!("-run-pass={}", passes.join(","))];
        own.extend(target.cpu.map(|cpu| format!("-mcpu={cpu}")));
        if passes.contains(&"machine-scheduler") {
            // MIPS has no scheduler without it.
            own.push("-enable-misched".into());
        }
        if passes.contains(&"greedy") && variant != 0 {
            let limit = Choices::from_seed(variant).among([None, None, Some(8), Some(12), Some(16)]);
            own.extend(limit.map(|limit| format!("-stress-regalloc={limit}")));
        }
        own.retain(|flag| !self.flags.iter().any(|given| flag_name(given) == flag_name(flag)));
        own.into_iter().chain(self.flags.iter().cloned()).collect()
    }

    fn start(&self, arguments: &[String], text: &str, timeout: Duration) -> Result<String, Failure> {
        let mut command = llc_command(&self.llc.path);
        let finished = process::run(command.args(arguments).args(["-x", "mir", "-o", "-"]), text.as_bytes(), timeout);
        output_of(&self.llc.path.to_string_lossy(), finished, summarize)
    }

    /// Has llc read and verify a file, and no more.
    fn read(&self, target: &Target, text: &str) -> Result<String, Failure> {
        self.start(&self.arguments(target, &["none"], 0), text, START_UP_TIMEOUT)
    }

    /// Tells a mistake in the flags or the passes from a crash on some case.
    fn try_flags(&self, target: &'static Target) -> Result<(), String> {
        for &form in &self.forms {
            let text = Module::new(target, Vec::new()).to_string();
            let arguments = self.arguments(target, &self.pass_list(form), 0);
            if let Err(Failure::Crash(complaint) | Failure::Unavailable(complaint)) =
                self.start(&arguments, &text, START_UP_TIMEOUT)
            {
                let complaint = complaint.lines().nth(1).unwrap_or(&complaint);
                return Err(format!("`{} {}` fails: {complaint}", self.llc.path.display(), arguments.join(" ")));
            }
        }
        Ok(())
    }
}

impl Step {
    fn leaves(&self) -> Form {
        if self.passes.iter().any(|pass| pass == "virtregrewriter") { Form::Allocated } else { self.takes }
    }
}

fn llc_command(path: &Path) -> Command {
    let mut command = Command::new(path);
    // Naming the frames of a crash takes longer than a whole batch.
    command.env("LLVM_DISABLE_SYMBOLIZATION", "1").env("LLVM_DISABLE_CRASH_REPORT", "1");
    command
}

fn flag_name(flag: &str) -> Option<&str> {
    flag.trim_start_matches('-').split('=').next()
}

/// A stage, or else one of LLVM's own passes, whose place in the pipeline says which form it takes.
fn step(llc: &Llc, name: &str, flags: &[String]) -> Step {
    let stage = match name {
        "greedy" => "regalloc",
        "register-coalescer" | "simple-register-coalescing" => "coalesce",
        other => other,
    };
    let takes = match stage {
        "licm" | "cse" | "sink" => Form::Ssa,
        "coalesce" | "sched" | "regalloc" => Form::Coalesced,
        "postra" => Form::Allocated,
        _ => form_in_pipeline(llc, name, flags),
    };
    let mut passes: Vec<String> = llc.passes(stage).unwrap_or(&[name]).iter().map(|&pass| pass.into()).collect();
    if stage == "coalesce" {
        passes.push("rename-independent-subregs".into());
    }
    match name {
        "regallocbasic" | "regallocpbqp" => {
            Step { passes: vec![name.into(), "virtregrewriter".into()], takes: Form::Coalesced }
        }
        "virtregrewriter" => Step { passes, takes: Form::Allocated },
        _ => Step { passes, takes },
    }
}

fn form_in_pipeline(llc: &Llc, name: &str, flags: &[String]) -> Form {
    let form_for = |target: &Target| {
        let mut command = llc_command(&llc.path);
        command.args(["-O2", "-debug-pass=Arguments", "-filetype=null"]).arg(format!("-mtriple={}", target.triple));
        let finished = process::run(command.args(flags), b"define void @f() { ret void }", START_UP_TIMEOUT).ok()?;
        let pipeline = String::from_utf8_lossy(&finished.stderr);
        let place = |pass: &str| pipeline.split_whitespace().position(|word| word.strip_prefix('-') == Some(pass));
        let at = Some(place(name)?);
        Some(if at < place("phi-node-elimination") {
            Form::Ssa
        } else if at < place("virtregrewriter") {
            Form::Coalesced
        } else {
            Form::Allocated
        })
    };
    Target::all().into_iter().find_map(form_for).unwrap_or(Form::Ssa)
}

/// The flags without those that this llc has no switch for.
pub(super) fn known_flags(path: &Path, flags: &[String]) -> Result<Vec<String>, StartError> {
    let llc = Llc::find(Some(path))?;
    let finished = process::run(llc_command(&llc.path).args(flags).arg("-filetype=null"), b"", START_UP_TIMEOUT);
    let complaint = finished.map(|finished| String::from_utf8_lossy(&finished.stderr).into_owned()).unwrap_or_default();
    let mut is_known = true;
    let kept = flags.iter().filter(|flag| {
        // A word without a dash is the value of the flag before it.
        if flag.starts_with('-') {
            is_known = !complaint.contains(&format!("Unknown command line argument '{flag}'"));
        }
        is_known
    });
    Ok(kept.cloned().collect())
}

/// What crashes of one cause have in common.
fn summarize(complaint: &str) -> Option<String> {
    let between = |start: &str, end: &str| Some(complaint.split_once(start)?.1.split(end).next()?.to_owned());
    between("*** Bad machine code: ", " ***")
        .or_else(|| between("Assertion `", "' failed"))
        .or_else(|| between("LLVM ERROR: ", "\n"))
        .or_else(|| complaint.contains("ran out of registers").then(|| "ran out of registers".into()))
        .or_else(|| Some(format!("in {}", complaint.rsplit_once("Running pass '")?.1.split('\'').next()?)))
}

/// The opcode on the line that llc's parser or verifier complains of.
fn blamed_opcode(complaint: &str, target: &Target) -> Option<Opcode> {
    let mut lines =
        complaint.lines().skip_while(|line| !line.contains("error: ") && !line.starts_with("- instruction:"));
    let first = lines.next()?;
    let line = if first.contains("error: ") { lines.next()? } else { first };
    line.split_whitespace().find_map(|word| target.opcode(word)).filter(|&opcode| opcode > Opcode::LIFETIME_END)
}

impl Program for LlcTool {
    const BATCH_SIZE: usize = 200;

    fn run(&self, text: &str, module: &Module, variant: u64) -> Result<String, Failure> {
        let form = module.functions.first().map_or(Form::Ssa, |function| function.form);
        if self.steps.iter().all(|step| step.takes < form) {
            return Err(Failure::Refused("no pass takes code of this form".into()));
        }
        let arguments = self.arguments(module.target, &self.pass_list(form), variant);
        let timeout = self.timeout.mul_f64(1.0 + module.functions.len() as f64 / 100.0);
        match self.start(&arguments, text, timeout) {
            Err(Failure::Crash(complaint)) if module.functions.len() == 1 => {
                let is_stressed = arguments.iter().any(|argument| argument.contains("stress-regalloc"));
                let is_starved = is_stressed && complaint.starts_with("ran out of registers");
                match self.read(module.target, text) {
                    Err(Failure::Crash(complaint)) => Err(Failure::Refused(complaint)),
                    Err(other) => Err(other),
                    Ok(_) if is_starved => Err(Failure::Refused(complaint)),
                    Ok(_) => Err(Failure::Crash(complaint)),
                }
            }
            other => other,
        }
    }

    fn forms(&self) -> &[Form] {
        &self.forms
    }

    fn reads_form(&self) -> bool {
        self.llc.version >= 20
    }

    fn has_other_names(&self) -> bool {
        self.llc.version != 22
    }

    fn run_line(&self, function: &Function, variant: u64) -> Option<String> {
        let (path, passes) = (self.llc.path.to_string_lossy(), self.pass_list(function.form));
        let arguments = self.arguments(function.target, &passes, variant);
        let words = std::iter::once(&*path).chain(arguments.iter().map(String::as_str));
        Some(format!("{} %s -o -", process::quote(words)))
    }

    fn adjust(&self, settings: &mut Settings) {
        settings.unspillable = true;
        settings.older_llvm |= self.llc.version < 22;
    }

    /// Has llc read a sample with every opcode in it, and leaves out one opcode after another until it can.
    fn rejected_opcodes(&self, target: &'static Target) -> Result<Vec<Opcode>, String> {
        self.try_flags(target)?;
        let mut rejected = Vec::new();
        let mut settings = Settings { size: 20..=40, ..Settings::default() };
        self.adjust(&mut settings);
        while rejected.len() < MOST_REJECTED {
            let sample = covering(&mut Generator::without(target, &rejected), &settings);
            let Some(module) = batch_module(&sample, 0, self.reads_form()) else { break };
            let Err(Failure::Crash(complaint)) = self.read(target, &module.to_string()) else { break };
            let Some(opcode) = blamed_opcode(&complaint, target) else { break };
            rejected.push(opcode);
        }
        Ok(rejected)
    }
}

/// A few small functions that have nearly all of a generator's opcodes between them.
fn covering(generator: &mut Generator, settings: &Settings) -> Vec<Function> {
    let mut seen = FxHashSet::default();
    let mut adds_an_opcode = |function: &Function| {
        let known = seen.len();
        seen.extend(function.code().map(|inst| function[inst].opcode));
        seen.len() > known
    };
    (0..4000).map(|seed| generator.from_seed(seed, settings)).filter(|function| adds_an_opcode(function)).collect()
}
