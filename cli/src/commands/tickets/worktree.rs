//! `clawk worktree`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use clawk_sandbox::modfile::Blueprint;
use clawk_sandbox::ticket::{BranchReport, Report, Ticket};
use clawk_sandbox::{Error, Sandbox, SandboxName, Status, Workspace};
use serde_json::json;

use super::ticket_of;
use crate::args::Query;
use crate::host::Host;
use crate::output::{self, notice};
use crate::provision::{approve, own_folders};

#[derive(Subcommand)]
pub enum Worktree {
    /// Bring a repo into the ticket, or start a follow-up to its merged branch
    #[command(allow_missing_positional = true)]
    Add {
        #[command(flatten)]
        target: RepoTarget,
        /// The branch [default: the ticket's, numbered once that is merged]
        #[arg(long, value_name = "BRANCH")]
        name: Option<String>,
    },
    /// Rebase a repo's branch onto the default branch of its origin
    #[command(allow_missing_positional = true)]
    Rebase(RepoTarget),
    /// List the branches, with their worktrees and pull requests
    List(Query),
}

#[derive(Args)]
pub struct RepoTarget {
    /// The ticket's sandbox [default: this directory's]
    #[arg(value_name = "NAME")]
    sandbox: Option<SandboxName>,
    /// A repo's name or path
    repo: String,
}

pub fn worktree(host: &Host, command: Worktree) -> Result<(), Error> {
    match command {
        Worktree::Add { target, name } => {
            add(host, &host.require(target.sandbox.as_ref())?, &target.repo, name.as_deref())
        }
        Worktree::Rebase(target) => {
            let mut ticket = ticket_of(host, &host.require(target.sandbox.as_ref())?)?;
            let checkout = ticket.checkout(&target.repo)?.to_owned();
            ticket.rebase(&checkout).map(notice)
        }
        Worktree::List(query) => list(host, &query),
    }
}

/// With their pull requests as GitHub has them now, where it can be asked.
pub fn branches(host: &Host, sandbox: &Sandbox) -> Result<Vec<BranchReport>, Error> {
    let report = Report::of(&host.home, sandbox.name(), true)?;
    if let Some(error) = report.stale {
        notice(format_args!("pull requests are shown as last seen, because {error}"));
    }
    Ok(report.branches)
}

fn list(host: &Host, query: &Query) -> Result<(), Error> {
    let sandbox = host.require(query.target.name.as_ref())?;
    let branches = branches(host, &sandbox)?;
    if query.format.json {
        return output::json(json!({ "sandbox": sandbox.name(), "worktrees": branches }));
    }
    let row = |BranchReport { name, branch, status, pr_url, worktree, .. }| {
        let worktree = worktree.map_or("-".into(), |path: PathBuf| path.display().to_string());
        [name, branch, String::from(status), pr_url.unwrap_or("-".into()), worktree]
    };
    let header = ["REPO", "BRANCH", "STATUS", "PR", "WORKTREE"];
    output::table_with_header(header, branches.into_iter().map(row))
}

fn add(host: &Host, sandbox: &Sandbox, word: &str, branch: Option<&str>) -> Result<(), Error> {
    let (name, mut ticket) = (sandbox.name(), ticket_of(host, sandbox)?);
    if let Ok(checkout) = ticket.checkout(word).map(Path::to_owned) {
        ticket.add(&[&checkout], branch, || Ok(()))?.iter().for_each(notice);
        return Ok(());
    }
    let (checkout, blueprint) = newcomer(host, &ticket, word)?;
    Ticket::check(&host.home, &checkout, branch.unwrap_or(ticket.title()))?;
    let trees = approve(host, blueprint)?.trees(Some(&Ticket::folder(&host.home, name)));
    let share = || {
        sandbox.edit(|record| {
            record.trees.extend(trees);
            Ok(())
        })
    };
    ticket.add(&[&checkout], branch, share)?.iter().for_each(notice);
    if checkout.join(clawk_sandbox::modfile::FILE_NAME).exists() {
        notice("of its clawk.mod, only `hide` and `private` apply to a sandbox that exists");
    }
    let status = sandbox.status()?;
    if matches!(status, Status::Running(_)) || status.is_hibernating() {
        notice(format_args!("the guest sees it after `clawk down {name} && clawk up {name}`"));
    }
    Ok(())
}

/// The repo that `word` names in the ticket's workspace or as a path, and the files that shape it.
fn newcomer(host: &Host, ticket: &Ticket, word: &str) -> Result<(PathBuf, Blueprint), Error> {
    let own_folders = &own_folders(host);
    let at_path = Path::new(word).canonicalize().map(Workspace::at);
    let Some(root_file) = ticket.root_file() else {
        let repo =
            at_path.map_err(|cause| Error::Host { action: format!("find {word}"), cause })?;
        return Ok((repo.root().into(), Blueprint::of(&repo, own_folders)?));
    };
    let mut blueprint = Blueprint::from_file(root_file, own_folders)?;
    let checkout = blueprint
        .find(word)
        .or_else(|error| at_path.map(|repo| repo.root().into()).or(Err(error)))?;
    blueprint.include(&checkout, own_folders)?;
    blueprint.keep_only(std::slice::from_ref(&checkout));
    Ok((checkout, blueprint))
}
