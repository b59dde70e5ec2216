//! `clawk work`, `worktree` and `pr`.

mod pr;
mod work;
mod worktree;

use std::process::ExitCode;

use clap::Subcommand;
use clawk_sandbox::ticket::Ticket;
use clawk_sandbox::{Error, Sandbox};

pub use self::worktree::branches;
use crate::host::Host;

#[derive(Subcommand)]
pub enum Command {
    /// Start or resume a ticket: one sandbox, with a git worktree for each repo
    #[command(allow_missing_positional = true)]
    Work(work::Work),
    /// Add, rebase or list a ticket's worktrees
    #[command(subcommand)]
    Worktree(worktree::Worktree),
    /// Push a ticket's branches, and open a pull request for each that has changes
    Pr(pr::Pr),
}

pub fn dispatch(host: &Host, command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Work(args) => return work::work(host, args),
        Command::Worktree(command) => worktree::worktree(host, command),
        Command::Pr(args) => pr::pr(host, args),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn ticket_of(host: &Host, sandbox: &Sandbox) -> Result<Ticket, Error> {
    let name = sandbox.name();
    Ticket::open(&host.home, name)?.ok_or_else(|| {
        Error::Invalid(format!("{name} is not a ticket's sandbox; `clawk work TICKET` makes one"))
    })
}
