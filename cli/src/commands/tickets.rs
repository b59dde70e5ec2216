//! `clawk work`, `worktree` and `pr`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use clawk_api::{
    Branch, Code, Error, PublishOptions, Published, Result, SandboxName, TicketRequest, Worktrees,
};

use super::run::run;
use crate::args::{Query, Run, Shape, Target};
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Start or resume a ticket: one sandbox, with a git worktree for each repo
    #[command(allow_missing_positional = true)]
    Work(Work),
    /// Add, rebase or list a ticket's worktrees
    #[command(subcommand)]
    Worktree(Worktree),
    /// Push a ticket's branches, and open a pull request for each that has changes
    Pr(Pr),
}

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
    safe: bool,
    #[arg(long, hide = true)]
    profile: Option<String>,
    #[command(flatten)]
    shape: Shape,
}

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

#[derive(Args)]
pub struct Pr {
    #[command(flatten)]
    target: Target,
    /// The branch to merge into [default: each repo's default branch]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Open them as drafts
    #[arg(long)]
    draft: bool,
    /// Their title [default: the branch's name]
    #[arg(long)]
    title: Option<String>,
    /// Do not push first
    #[arg(long)]
    no_push: bool,
}

pub fn dispatch(client: &Client, command: Command, safe: bool) -> Result<ExitCode> {
    let Client { service, call, .. } = client;
    match command {
        Command::Work(args) => return work(client, Work { safe: safe || args.safe, ..args }),
        Command::Worktree(Worktree::Add { target, name }) => {
            service.add_worktree(call, target.sandbox.as_ref(), &target.repo, name.as_deref())
        }
        Command::Worktree(Worktree::Rebase(target)) => {
            service.rebase_worktree(call, target.sandbox.as_ref(), &target.repo)
        }
        Command::Worktree(Worktree::List(query)) => {
            query.format.print(service.worktrees(call, query.name())?, worktree_table)
        }
        Command::Pr(args) => pr(client, args),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn work(client: &Client, work: Work) -> Result<ExitCode> {
    let Work { template, ticket, bare, only, name, safe, profile, shape } = work;
    if profile.is_some() {
        return Err(Error::new(Code::Unsupported, "`--profile` is left out of this clawk")
            .hint("write the settings into one file, and run `clawk work FILE TICKET`"));
    }
    let request =
        TicketRequest { ticket, name, template, only, start: client.start_options(&shape), bare };
    let name = client.service.open_ticket(&client.call, &request)?;
    if bare {
        notice(format_args!("{name} is ready; `clawk attach {name}` starts the agent in it"));
        return Ok(ExitCode::SUCCESS);
    }
    run(client, Run { sandbox: Some(name), safe, shape, ..Run::default() })
}

fn worktree_table(reply: Worktrees) -> Result<()> {
    let row = |Branch { name, branch, status, pr_url, worktree, .. }| {
        let worktree = worktree.map_or("-".into(), |path: PathBuf| path.display().to_string());
        [name, branch, status, pr_url.unwrap_or("-".into()), worktree]
    };
    output::table_with_header(
        ["REPO", "BRANCH", "STATUS", "PR", "WORKTREE"],
        reply.worktrees.into_iter().map(row),
    )
}

fn pr(client: &Client, Pr { target, base, draft, title, no_push }: Pr) -> Result<()> {
    let options = PublishOptions { base, title, draft, skip_push: no_push };
    let published = client.service.publish(&client.call, target.name.as_ref(), &options)?;
    let has_failed = published.iter().any(|it| it.outcome.is_err());
    let mut rows = Vec::new();
    for Published { repo, branch, outcome, url, has_uncommitted } in published {
        if has_uncommitted {
            notice(format_args!("{repo} has uncommitted changes, which are not pushed"));
        }
        let outcome = outcome.inspect_err(|error| notice(format_args!("{repo}: {error}")));
        rows.push([repo, branch, outcome.unwrap_or("failed".into()), url.unwrap_or_default()]);
    }
    output::table(rows)?;
    if has_failed {
        return Err(Error::new(Code::PartialFailure, "not all is done")
            .hint("mend that, and run `clawk pr` again"));
    }
    Ok(())
}
