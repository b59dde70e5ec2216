//! Tickets: one sandbox with a git worktree for each repository.
//!
//! ```text
//! work/NAME/REPO/            the worktrees, which the guest gets in place of the checkouts
//! tickets/NAME/ticket.json   their repositories, branches and pull requests
//! tickets/.lock              held while any ticket is changed
//! ```

mod github;
mod publish;
mod rebase;
mod removal;
mod report;
mod worktree;

use std::fs::File;
use std::path::{Path, PathBuf};

use clawk_api::{Code, Error, SandboxName};
use clawk_config::suggest;
use clawk_message::{Context, sanitize};
use serde::{Deserialize, Serialize};

use self::github::PullRequest;
use crate::git::Git;
use crate::store::{Home, NamedStore, Stored};

#[derive(Debug, Serialize, Deserialize)]
struct State {
    /// What the user called the ticket, and so its first branch.
    title: String,
    /// The `clawk.mod` with `includes` that it was made from.
    root_file: Option<PathBuf>,
    repos: Vec<Repo>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Repo {
    /// The user's own.
    checkout: PathBuf,
    worktree: PathBuf,
    /// The worktree's. `None` while that is being made.
    git_folder: Option<PathBuf>,
    /// The worktree was put on the last of these.
    branches: Vec<Branch>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Branch {
    name: String,
    /// The commit that it began at, if the ticket made it.
    start: Option<String>,
    /// As last seen.
    pull_request: Option<PullRequest>,
    /// It was found merged, with a pull request or without.
    merged: bool,
    /// The pushed commit that a rebase has left behind, and that a push may therefore overwrite.
    replaces: Option<String>,
}

impl Stored for State {
    const FILE: &str = "ticket.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl NamedStore for State {
    const FOLDER: &str = "tickets";
}

impl Repo {
    fn name(&self) -> String {
        self.worktree.file_name().unwrap_or_default().to_string_lossy().into()
    }

    fn in_checkout<'a>(&self, home: &'a Home) -> Git<'a> {
        Git::new(home, &self.checkout)
    }

    fn in_worktree<'a>(&self, home: &'a Home) -> Git<'a> {
        Git::new(home, &self.worktree).with_git_folder(self.git_folder.as_deref())
    }
}

impl Branch {
    fn is_merged(&self) -> bool {
        self.merged || self.pull_request.as_ref().is_some_and(PullRequest::is_merged)
    }
}

/// A ticket, which no other process can change meanwhile. It has its sandbox's name, but is made
/// before that and removed after it, so that an interruption leaves nothing unaccounted for.
#[derive(Debug)]
pub struct Ticket {
    home: Home,
    name: SandboxName,
    state: State,
    _lock: File,
}

impl Ticket {
    /// The ticket of this name, if there is one.
    pub fn open(home: &Home, name: &SandboxName) -> Result<Option<Self>, Error> {
        if State::get(home, name.as_str())?.is_none() {
            return Ok(None);
        }
        let _lock = lock(home)?;
        let state = State::get(home, name.as_str())?;
        Ok(state.map(|state| Self { home: home.clone(), name: name.clone(), state, _lock }))
    }

    /// A ticket with no worktrees yet, or what an interrupted attempt has left of it.
    pub fn begin(
        home: &Home,
        name: &SandboxName,
        title: &str,
        root_file: Option<&Path>,
    ) -> Result<Self, Error> {
        let _lock = lock(home)?;
        let repos = State::get(home, name.as_str())?.map_or(Vec::new(), |state| state.repos);
        let state = State { title: title.into(), root_file: root_file.map(Into::into), repos };
        Ok(Self { home: home.clone(), name: name.clone(), state, _lock })
    }

    /// The folder that holds the worktrees of the ticket `name`.
    pub fn folder(home: &Home, name: &SandboxName) -> PathBuf {
        home.worktrees().join(name.as_str())
    }

    /// What the user called it.
    pub fn title(&self) -> &str {
        &self.state.title
    }

    /// The `clawk.mod` with `includes` that it was made from.
    pub fn root_file(&self) -> Option<&Path> {
        self.state.root_file.as_deref()
    }

    /// The checkout of the repository that `word` names, by its name or by a path.
    pub fn checkout(&self, word: &str) -> Result<&Path, Error> {
        let repos = &self.state.repos;
        let path = self.home.caller().absolute(word).canonicalize().ok();
        let is_at = |repo: &&Repo| path.iter().any(|p| *p == repo.checkout || *p == repo.worktree);
        let named = repos.iter().find(|repo| repo.name() == word.trim_end_matches('/'));
        let found = named.or_else(|| repos.iter().find(is_at));
        found.map(|repo| repo.checkout.as_path()).ok_or_else(|| {
            let names: Vec<_> = repos.iter().map(Repo::name).collect();
            let hint = suggest(word, &names.iter().map(String::as_str).collect::<Vec<_>>());
            Error::new(
                Code::NotFound,
                sanitize(format_args!("{} has no repository {word}", self.name)),
            )
            .hint(sanitize(hint))
        })
    }

    fn position(&self, checkout: &Path) -> Option<usize> {
        self.state.repos.iter().position(|repo| repo.checkout == checkout)
    }

    fn save(&self) -> Result<(), Error> {
        self.state.put(&self.home, self.name.as_str())
    }
}

fn lock(home: &Home) -> Result<File, Error> {
    let path = home.private_folder(State::FOLDER)?.join(".lock");
    let lock =
        File::create(&path).and_then(|file| home.wait_for_lock(file, "another command on tickets"));
    Ok(lock.context(format_args!("lock {}", path.display()))?)
}
