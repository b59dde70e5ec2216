//! `clawk image`, `kernel`, `system`, `doctor`, `debug`, `completions` and `version`.

mod debug;
mod image;
mod kernel;
mod manual;
mod prune;
mod system;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use clawk_api::{Check, Code, DoctorOptions, Error, Result, SandboxName};
use serde_json::json;

use crate::args::{Cli, Format, Shape};
use crate::client::Client;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// List, pull, build or remove images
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
    /// Build, update or list guest kernels
    #[command(subcommand)]
    Kernel(kernel::Command),
    /// Check that this host can run sandboxes
    Doctor {
        /// Check this sandbox too
        name: Option<SandboxName>,
        /// Fetch the default kernel and image
        #[arg(long)]
        fix: bool,
        /// Also boot guests, to try a share, the policy, a snapshot, a warm start and the clock
        #[arg(long)]
        deep: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print the version
    Version(Format),
    #[command(hide = true, disable_help_flag = true)]
    Sessions {
        #[arg(allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Print the manual page
    #[command(hide = true)]
    Man {
        /// Write it to this folder instead, with a page for each command
        folder: Option<PathBuf>,
    },
}

pub fn dispatch(client: &Client, command: Command) -> Result<ExitCode> {
    match command {
        Command::Debug(command) => return debug::dispatch(client, command),
        Command::Doctor { name, fix, deep, format } => {
            return doctor(client, &DoctorOptions { fix, deep, sandbox: name }, format);
        }
        Command::Sessions { .. } => Err(Error::new(Code::Unsupported, "`sessions` is left out of this clawk")
            .hint("conversations outlive `clawk destroy`; `clawk -- --resume` lists those of this folder's sandbox")),
        Command::Kernel(command) => kernel::dispatch(client, &command),
        Command::Version(format) => {
            let version = env!("CARGO_PKG_VERSION");
            format.print(json!({ "version": version }), |_| {
                output::line(format_args!("clawk {version}"))
            })
        }
        Command::Image(command) => image::dispatch(client, command),
        Command::System(command) => system::dispatch(client, command),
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

/// Fails if a sandbox could not be started.
fn doctor(client: &Client, options: &DoctorOptions, format: Format) -> Result<ExitCode> {
    let diagnosis =
        client.service.doctor(&client.call, &client.start_options(&Shape::default()), options)?;
    format.print(&diagnosis, |diagnosis| {
        diagnosis.checks.iter().try_for_each(|Check { name, status, detail }| {
            let detail = detail.replace('\n', &format!("\n{:16}", ""));
            output::line(format_args!("{:<5} {name:<9} {detail}", output::name_of(status)))
        })
    })?;
    Ok(if diagnosis.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
