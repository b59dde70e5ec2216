//! `clawk image`, `system`, `debug` and `completions`.

mod debug;
mod image;
mod manual;
mod prune;
mod system;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use clawk_sandbox::Error;

use crate::args::Cli;
use crate::host::Host;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// List, pull or remove images
    #[command(subcommand)]
    Image(image::Command),
    /// Describe this host, and measure or free disk space
    #[command(subcommand)]
    System(system::Command),
    /// Find out what is wrong with a sandbox
    #[command(subcommand)]
    Debug(debug::Command),
    /// Print a completion script
    #[command(after_help = "Examples:
  clawk completions bash > ~/.local/share/bash-completion/completions/clawk
  clawk completions fish > ~/.config/fish/completions/clawk.fish
  source <(clawk completions zsh)")]
    Completions {
        /// The shell that is to read it
        shell: Shell,
    },
    /// Print the manual page
    #[command(hide = true)]
    Man {
        /// Write it to this folder instead, with a page for each command
        folder: Option<PathBuf>,
    },
}

pub fn dispatch(host: &Host, command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Debug(command) => return debug::dispatch(host, command),
        Command::Image(command) => image::dispatch(host, command),
        Command::System(command) => system::dispatch(host, command),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "clawk", &mut script);
            output::write(&script)
        }
        Command::Man { folder } => manual::man(folder.as_deref()),
    }?;
    Ok(ExitCode::SUCCESS)
}
