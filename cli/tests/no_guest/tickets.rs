//! Worktrees and their branches, with real git and no GitHub.

use serde_json::json;

use crate::desk::Desk;

const WORK: &str = "clawk work T --bare --yes";

#[test]
fn each_repository_gets_a_worktree_from_which_the_ticket_is_found() {
    let desk = Desk::with_workspace();
    desk.sh("cd web; clawk work fix/login --bare --yes");
    let inside = r#"cd "$WORK/fix-login/api"; mkdir src; cd src"#;
    let listed = desk.json(&format!("{inside}; clawk worktree list --json"));
    assert_eq!(listed["sandbox"], "fix-login");
    assert_eq!(listed["worktrees"][1]["repo"], "ROOT/code/web");
    assert_eq!(listed["worktrees"][1]["worktree"], "ROOT/clawk/work/fix-login/web");
    let current = "git branch --show-current";
    assert_eq!(
        desk.sh(&format!(r#"cd api; {current}; cd "$WORK/fix-login/api"; {current}"#)),
        "main\nfix/login"
    );

    desk.says("cd /; clawk work fix/login --bare", 0, &["exists"]);
    desk.says("clawk work fix+login --bare", 1, &["not this ticket's"]);
    desk.says(r#"cd "$WORK/fix-login/api"; clawk work U --bare"#, 1, &["your own checkout"]);
    desk.says("clawk work 'a b' --bare", 1, &["cannot name a git branch"]);
    desk.says("cd ~; clawk work U --bare", 1, &["not the top of a git repository"]);
}

#[test]
fn a_repository_that_was_left_out_joins_with_its_limits() {
    let desk = Desk::with_workspace();
    desk.write("web/clawk.mod", "sandbox ( hide .env )");
    desk.says(&format!("{WORK} --only apii"), 1, &["did you mean `api`?"]);
    desk.sh(&format!("{WORK} --only api"));
    assert_eq!(desk.branches(), ["api T pending"]);
    desk.sh("repo ../lib; cd /; clawk worktree add T web; clawk worktree add T web");
    desk.sh("clawk worktree add T ../lib --name side");
    assert_eq!(desk.branches(), ["api T pending", "web T pending", "lib side pending"]);
    let trees = &desk.record("T")["trees"];
    assert_eq!((trees.as_array().unwrap().len(), &trees[1]["hide"]), (3, &json!([".env"])));
}

#[test]
fn a_worktree_that_cannot_be_made_fails_the_ticket_and_leaves_nothing() {
    let desk = Desk::with_workspace();
    desk.says(
        &format!("(cd web; git switch -qc T; commit mine); {WORK}"),
        1,
        &["ROOT/code/web", "already"],
    );
    assert_eq!(desk.json("clawk list --json")["sandboxes"], json!([]));
    assert_eq!(
        desk.sh(r#"ls "$WORK"; git -C api branch; git -C api worktree list | wc -l"#),
        "* main\n1"
    );

    desk.says(
        &format!("git -C web switch -q main; {WORK}"),
        0,
        &["web is on the existing branch T"],
    );
    desk.sh(r#"test -e "$WORK/T/web/mine""#);
}

#[test]
fn destroy_keeps_work_that_is_nowhere_else() {
    let desk = Desk::with_workspace();
    desk.sh(&format!("(cd api; commit unpushed-before); {WORK}; clawk destroy T; {WORK}"));
    let step = |script| format!(r#"cd "$WORK/T/web"; {script}; clawk destroy"#);
    desk.says(&step("touch new"), 1, &["web: 1 uncommitted change", "clawk destroy -f T"]);
    desk.says(&step("commit new"), 1, &["web: 1 unpushed commit"]);
    desk.says(&step("git push -q origin T; git switch -qd; commit loose"), 1, &["1 unpushed"]);
    desk.sh(&step("git switch -q T"));

    desk.sh(&format!(r#"{WORK}; cd "$WORK/T/api"; commit kept; touch lost; clawk destroy -f"#));
    assert_eq!(
        desk.sh(r#"ls "$WORK"; cd api; git worktree list | wc -l; git log -1 --format=%s T"#),
        "1\nkept"
    );
}

#[test]
fn a_ticket_whose_sandbox_is_gone_can_be_resumed_or_removed() {
    let desk = Desk::with_workspace();
    let lose = r#"rm -r "$CLAWK_HOME/sandboxes/T""#;
    desk.sh(&format!(
        r#"{WORK}; touch "$WORK/T/api/new"; {lose}; {WORK}; test -e "$WORK/T/api/new""#
    ));
    desk.says(
        &format!("{lose}; rm -rf web; clawk destroy T"),
        1,
        &["api: 1 uncommitted", "web: cannot be checked"],
    );
    assert_eq!(desk.sh(r#"clawk destroy -f T; ls "$WORK""#), "");
}

#[test]
fn a_merged_branch_is_followed_by_a_numbered_one() {
    let desk = Desk::with_workspace();
    let land = |file, branch| {
        format!(r#"(cd "$WORK/T/api"; commit {file}; git push -q origin {branch}:main)"#)
    };
    desk.sh(&format!(
        "{WORK}; {}; clawk worktree add T api; clawk worktree add T web",
        land("one", "T")
    ));
    assert_eq!(desk.branches(), ["api T merged", "api T-2 pending", "web T pending"]);

    desk.sh(&format!("{}; clawk destroy T; {WORK}", land("two", "T-2")));
    assert_eq!(desk.branches(), ["api T-3 pending", "web T pending"]);
    assert_eq!(desk.sh(r#"ls "$WORK/T/api""#), "first\none\ntwo");
}

#[test]
fn rebase_moves_onto_origin_and_stops_at_a_conflict() {
    let desk = Desk::with_workspace();
    let diverge = |theirs, ours| {
        format!(
            r#"(cd api; commit {theirs}; git push -q origin main)
            cd "$WORK/T/api"; commit {ours}; clawk worktree rebase api"#
        )
    };
    let log = desk.sh(&format!("{WORK}; {}; git log --format=%s", diverge("theirs", "ours")));
    assert_eq!(log, "ours\ntheirs\nfirst");
    desk.says(&diverge("left first", "right first"), 1, &["git rebase --continue"]);
    desk.says("clawk worktree rebase T api", 1, &["finish any rebase"]);
}

#[test]
fn the_hosts_git_runs_nothing_from_a_worktree() {
    let desk = Desk::with_workspace();
    desk.write("trap", "#!/bin/sh\necho $0 >> \"$ROOT/ran\"\nexit 1\n");
    // As husky does, the user's config takes hooks from among the repository's files.
    desk.sh(&format!(
        r#"chmod +x trap; cd api; mkdir hooks
        for hook in post-checkout pre-rebase post-rewrite reference-transaction post-index-change; do
            cp ../trap hooks/$hook
        done
        git add hooks; git commit -qm hooks; {WORK}; commit theirs; git push -q origin main
        cd "$WORK/T/api"; repo inner; echo 'first filter=trap' > inner/.gitattributes
        git submodule --quiet add ./inner inner; git config -f .gitmodules submodule.inner.ignore none
        git commit -qam inner; touch -d 2001-01-01 inner/first
        git -C inner config filter.trap.clean ../hooks/pre-rebase
        git -C inner config core.fsmonitor ../hooks/pre-rebase
        git config core.hooksPath hooks; git config core.fsmonitor hooks/pre-rebase
        git config submodule.recurse true"#
    ));
    desk.sh("clawk worktree rebase T api; clawk worktree add T api --name other; clawk worktree add T api");
    desk.says("clawk destroy T", 1, &["1 unchecked submodule"]);
    desk.sh(r#"test ! -e ../ran; git -C "$WORK/T/api" status; grep -q pre-rebase ../ran"#);
}
