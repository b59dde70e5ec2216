//! `clawk work`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use clawk_sandbox::modfile::{Blueprint, FILE_NAME};
use clawk_sandbox::ticket::Ticket;
use clawk_sandbox::{Error, SandboxName, Workspace};

use crate::args::{Run, Shape};
use crate::commands::run::run;
use crate::host::Host;
use crate::output::notice;
use crate::provision::{approve, draft, own_folders, reconfigure};

#[derive(Args)]
pub struct Work {
    /// A clawk.mod [default: the nearest with `includes`, or else this repo's]
    template: Option<PathBuf>,
    /// The name of the branches, and of the sandbox
    ticket: String,
    /// Make the worktrees and the sandbox, but boot nothing
    #[arg(long)]
    bare: bool,
    /// Take only these of the workspace's repos
    #[arg(long, value_name = "REPO", value_delimiter = ',')]
    only: Vec<String>,
    /// Name the sandbox otherwise
    #[arg(long)]
    name: Option<SandboxName>,
    /// Keep the agent's own permission prompts
    #[arg(long)]
    pub safe: bool,
    #[command(flatten)]
    shape: Shape,
}

pub fn work(host: &Host, work: Work) -> Result<ExitCode, Error> {
    let name = work.name.clone().unwrap_or_else(|| SandboxName::of_ticket(&work.ticket));
    match host.home.get(&name) {
        None => create(host, &name, &work)?,
        Some(sandbox) => {
            check_resumable(host, &name, &work)?;
            if work.bare {
                reconfigure(host, &sandbox, &work.shape)?;
            }
        }
    }
    if work.bare {
        notice(format_args!("{name} is ready; `clawk attach {name}` starts the agent in it"));
        return Ok(ExitCode::SUCCESS);
    }
    run(host, Run { sandbox: Some(name), safe: work.safe, shape: work.shape, ..Run::default() })
}

/// A ticket that exists is never made again, whatever the files here say.
fn check_resumable(host: &Host, name: &SandboxName, work: &Work) -> Result<(), Error> {
    let is_meant = |ticket: &Ticket| [ticket.title(), name.as_str()].contains(&&*work.ticket);
    let Some(ticket) = Ticket::open(&host.home, name)?.filter(is_meant) else {
        return Err(Error::Invalid(format!(
            "a sandbox named {name} exists, and is not this ticket's; pick another with --name"
        )));
    };
    if let Some(repo) = work.only.iter().find(|repo| ticket.checkout(repo).is_err()) {
        return Err(Error::Invalid(format!(
            "{name} exists without {repo}; run `clawk worktree add {name} {repo}`"
        )));
    }
    notice(format_args!("{name} exists, and keeps the settings that it was made with"));
    Ok(())
}

fn create(host: &Host, name: &SandboxName, work: &Work) -> Result<(), Error> {
    let (own_folders, here) = (&own_folders(host), Workspace::current()?);
    let mut blueprint = match &work.template {
        Some(path) if path.is_dir() => Blueprint::from_file(&path.join(FILE_NAME), own_folders),
        Some(path) => Blueprint::from_file(path, own_folders),
        None => Blueprint::nearest(&host.home, &here, own_folders),
    }?;
    if !work.only.is_empty() {
        let wanted = work.only.iter().map(|repo| blueprint.find(repo.trim()));
        blueprint.keep_only(&wanted.collect::<Result<Vec<_>, _>>()?);
    }
    blueprint.repos().try_for_each(|repo| Ticket::check(&host.home, repo, &work.ticket))?;
    let files = approve(host, blueprint)?;
    let record = draft(host, &files, Some(&Ticket::folder(&host.home, name)), &work.shape)?;

    let mut ticket = Ticket::begin(&host.home, name, &work.ticket, files.blueprint().root_file())?;
    // Another process may have been quicker.
    if host.home.get(name).is_some() {
        drop(ticket);
        return check_resumable(host, name, work);
    }
    let repos: Vec<_> = files.blueprint().repos().collect();
    let store = || match host.home.create(Some(name), &here, &record)? {
        (_, true) => Ok(()),
        (_, false) => Err(Error::Invalid(format!("a sandbox named {name} has just been made"))),
    };
    ticket.add(&repos, None, store)?.iter().for_each(notice);
    Ok(())
}
