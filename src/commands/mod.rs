//! One module for each command.

mod audit;
mod completions;
mod fuzz;
mod fuzz_report;
mod generate;
mod opt;
mod pressure;
mod reduce;
mod replay;
mod run;
mod subject_options;
mod verify;

use crate::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    Fuzz(fuzz::Args),
    Audit(audit::Args),
    Verify(verify::Args),
    Run(run::Args),
    #[command(name = "gen")]
    Generate(generate::Args),
    Opt(opt::Args),
    Pressure(pressure::Args),
    Reduce(reduce::Args),
    Replay(replay::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Status> {
        match self {
            Command::Fuzz(args) => fuzz::run(args),
            Command::Audit(args) => audit::run(args),
            Command::Verify(args) => verify::run(args),
            Command::Run(args) => run::run(args),
            Command::Generate(args) => generate::run(args),
            Command::Opt(args) => opt::run(args),
            Command::Pressure(args) => pressure::run(args),
            Command::Reduce(args) => reduce::run(args),
            Command::Replay(args) => replay::run(args),
            Command::Completions(args) => completions::run(args),
        }
    }
}
