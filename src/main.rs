//! The `spillcheck` command: parses the command line, runs one command, and turns its result into an exit status.

mod audit;
mod commands;
mod input;
mod options;
mod output;
mod report;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  spillcheck fuzz                                      Fuzz the built-in passes for 10 seconds
  spillcheck fuzz --subject llc --passes sink          Fuzz LLVM's MachineSink
  spillcheck verify before.mir after.mir               Prove or refute one pass's output
  spillcheck audit --compile 'clang -O2 -c a.c'        Check every stage of a real compile

Exit status:
  0  nothing wrong
  1  a miscompile or other finding
  2  bad usage, bad input, or a tool that would not start
  3  nothing refuted, but not everything proved";

/// A differential fuzzer and prover for register allocation, code motion and scheduling on LLVM MIR.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// How a command ended, from best to worst. An error ends it with status 2 instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Clean,
    Unproved,
    Finding,
}

fn main() -> ExitCode {
    ExitCode::from(match Cli::parse().command.run() {
        Ok(Status::Clean) => 0,
        Ok(Status::Finding) => 1,
        Ok(Status::Unproved) => 3,
        Err(error) => {
            // Whoever closed the pipe has seen enough, but the verdict is unknown, so the status is not 0.
            let kind = error.root_cause().downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            if kind != Some(ErrorKind::BrokenPipe) {
                output::report_error(&error);
            }
            2
        }
    })
}
