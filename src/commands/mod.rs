//! One module for each command.

mod completions;
mod generate;
mod pressure;

use crate::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(name = "gen")]
    Generate(generate::Args),
    Pressure(pressure::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Status> {
        match self {
            Command::Generate(args) => generate::run(args),
            Command::Pressure(args) => pressure::run(args),
            Command::Completions(args) => completions::run(args),
        }
    }
}
