//! `--isolated` and `clawk accept`.

use super::project;
use crate::fixture::{Outcome, assert_contains};

#[test]
fn accept_merges_commits_and_changes_or_does_nothing() {
    let project = project();
    project.on_host("git config core.hooksPath hooks; mkdir ../outside");
    project.clawk(&["up", "--isolated"]).succeeds();
    project.sh("sed -i 1s/.*/guest/ src/a; git commit -qam guest; echo guest >b; echo new >new; rm untracked");
    assert_eq!(project.on_host("git log --format=%s; git status --short"), "one\n?? untracked");

    let picture = "git log --format=%s | sort; git status --short; sed -n '1p; $p' src/a";
    let before = project.on_host(&format!(
        "sed -i '$s/.*/host/' src/a; git commit -qam host; echo host >b; {picture}"
    ));
    let refused = |path: &str| {
        assert_contains(&project.clawk(&["accept"]).fails_with(1), &format!("\n  {path}"))
    };
    refused("b");
    assert_eq!(project.on_host(picture), before);

    project.on_host("git checkout -q b; echo out >>.git/info/exclude; echo out >>.gitignore; ln -s ../outside out");
    project.sh("mkdir out; echo x >out/x");
    refused("out/x");
    project.sh(
        "rm -r out; mkdir hooks; echo evil >hooks/pre-commit; git add hooks; git commit -qm hook",
    );
    refused("hooks/pre-commit");

    project.sh("git reset -q HEAD~");
    project.clawk(&["accept"]).succeeds();
    let merged = "Merge sandbox repo\nguest\nhost\none\n M .gitignore\n M b\n?? new\nguest\nhost";
    assert_eq!(project.on_host(&format!("export LC_ALL=C; {picture}; ls ../outside")), merged);
    assert_eq!(project.clawk(&["accept"]).succeeds(), "");
}

#[test]
fn a_linked_worktree_gets_a_git_folder_of_its_own_and_its_work_outlives_rm() {
    let mut project = project();
    project.on_host("git worktree add -q ../linked");
    project.repo.set_file_name("linked");
    let script = "test -d .git && echo guest >b && git commit -qam guest";
    project.clawk(&["run", "--rm", "--isolated", "--", "sh", "-c", script]).succeeds();
    assert_eq!(project.on_host("git log --all --format=%s"), "one");
    project.clawk(&["accept"]).succeeds();
    assert_eq!(
        project.on_host("git log --format=%s; git status --short; cat b"),
        "guest\none\nguest"
    );
}

#[test]
fn agents_are_told_their_own_name_and_whether_their_edits_are_live() {
    let project = project();
    let told =
        |name| project.sh_in(name, "cmp /AGENTS.md /etc/claude-code/CLAUDE.md; cat /AGENTS.md");
    assert_contains(&told("repo"), "mounted live");
    project.clawk(&["fork", "repo", "twin"]).succeeds();
    let fork = told("twin");
    assert_contains(&fork, "You run in `twin`");
    assert_contains(&fork, "`clawk accept twin`");
    assert!(!fork.contains("mounted live") && !fork.contains("allow repo"), "{fork}");
}
