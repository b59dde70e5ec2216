//! What is left after something has gone wrong.

mod host_tools;
mod kills;

use std::{env, fs};

use crate::fixture::{Outcome, Project};

const CONVERSATION: &str = "~/.claude/projects/talk";

fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// A running sandbox with a commit, a file that is in none, and a conversation.
fn with_work(project: Project) -> Project {
    fs::write(project.repo.join("committed"), "1\n").unwrap();
    project.git(&["add", "."]);
    project.git(&["commit", "-qm", "First"]);
    fs::write(project.repo.join("draft"), "2\n").unwrap();
    let script = format!("mkdir -p ~/.claude/projects; echo 3 > {CONVERSATION}");
    project.clawk(&["run", "--memory", "512MiB", "--", "sh", "-c", &script]).succeeds();
    project
}

#[track_caller]
fn assert_whole(project: &Project) {
    assert_eq!(project.sh(&format!("cat committed draft {CONVERSATION}")), "1\n2\n3");
    assert_eq!(project.git(&["fsck", "--no-progress"]), "");
}
