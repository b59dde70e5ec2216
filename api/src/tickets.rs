//! Tickets: one sandbox with a git worktree for each repository.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{SandboxName, StartOptions};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TicketRequest {
    /// The name of the branches, and by default of the sandbox.
    pub ticket: String,
    pub name: Option<SandboxName>,
    /// A `clawk.mod` or its folder, if not the nearest.
    pub template: Option<PathBuf>,
    /// The repositories to take, if not all.
    pub only: Vec<String>,
    pub start: StartOptions,
    /// No boot follows, so `start` is applied now to a sandbox that exists.
    pub bare: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktrees {
    pub sandbox: SandboxName,
    pub worktrees: Vec<Branch>,
}

/// One branch of a ticket.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Branch {
    /// Its place among the ticket's branches.
    pub index: usize,
    /// Its repository's name.
    pub name: String,
    /// The user's own checkout.
    pub repo: PathBuf,
    pub branch: String,
    /// `pending`, `active` while its pull request is open, `closed` or `merged`.
    pub status: String,
    /// Where it is checked out, unless a follow-up has taken its place.
    pub worktree: Option<PathBuf>,
    pub pr_url: Option<String>,
}

/// How pull requests are opened. One that exists keeps its own settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PublishOptions {
    /// The branch to merge into, if not origin's default.
    pub base: Option<String>,
    /// The title, if not the branch's name.
    pub title: Option<String>,
    pub draft: bool,
    pub skip_push: bool,
}

/// What became of one branch. The texts are safe to print.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    pub repo: String,
    pub branch: String,
    /// A few words on what was done, or why that failed.
    pub outcome: crate::Result<String>,
    /// Its pull request.
    pub url: Option<String>,
    /// The worktree has changes that no commit holds.
    pub has_uncommitted: bool,
}
