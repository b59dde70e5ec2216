//! Tickets: one sandbox with a git worktree for each repository.

#[allow(dead_code)]
mod git;

pub(crate) use self::git::Git;
