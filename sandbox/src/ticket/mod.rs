//! Tickets: one sandbox with a git worktree for each repository.
