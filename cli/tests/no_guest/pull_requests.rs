//! `clawk pr`, with real `gh` and git.

use serde_json::json;

use crate::desk::Desk;
use crate::github::GitHub;

const API: &str = "https://github.test/acme/api/pull/1";
const WEB: &str = "https://github.test/acme/web/pull/2";

/// The ticket `T`, with a commit in `api`.
fn started() -> (Desk, GitHub) {
    let mut desk = Desk::with_workspace();
    let github = GitHub::serve(&mut desk);
    desk.sh(r#"clawk work T --bare --yes; cd "$WORK/T/api"; commit ours"#);
    (desk, github)
}

fn pushed(desk: &Desk) -> String {
    desk.sh("git -C ../remotes/acme/api.git log -1 --format=%s T")
}

#[test]
fn changed_repositories_get_one_linked_pull_request_each() {
    let (desk, github) = started();
    let printed = desk.sh("clawk pr T --draft --title 'Add it'");
    assert_eq!(printed, format!("api  T  opened      {API}\nweb  T  no changes"));
    let first = github.site().pulls[0].clone();
    let settings = ["title", "draft", "baseRefName", "body"].map(|field| &first[field]);
    assert_eq!(json!(settings), json!(["Add it", true, "main", ""]));
    assert_eq!(
        (pushed(&desk), desk.branches()),
        ("ours".into(), vec!["api T active".into(), "web T pending".into()])
    );

    github.site().pulls[0]["body"] = "Written by hand.".into();
    desk.sh(r#"cd "$WORK/T/web"; commit ours; clawk pr; cd ../api; commit more; clawk pr"#);
    assert!(desk.sh("clawk status T").contains(&format!("web: T (active) {WEB}")));
    let site = github.site();
    let body = |index: usize| site.pulls[index]["body"].as_str().unwrap();
    assert!(body(0).starts_with("Written by hand.") && body(0).contains(WEB), "{}", body(0));
    assert!(body(1).contains(API) && !body(1).contains(WEB), "{}", body(1));
    assert_eq!((site.pulls.len(), site.edits, pushed(&desk)), (2, 2, "more".into()));
}

#[test]
fn a_failure_spares_the_other_repositories_and_a_second_run_finishes() {
    let (desk, github) = started();
    github.site().refuses_graphql_edits = true;
    desk.sh(r#"cd "$WORK/T/web"; commit ours; git push -q origin main:develop"#);
    desk.says("clawk pr T --base develop", 1, &["api: `git fetch` failed", "develop"]);
    assert_eq!(github.site().pulls[0]["baseRefName"], "develop");
    desk.sh("clawk pr T");
    let site = github.site();
    assert_eq!((site.pulls.len(), site.edits), (2, 2));
}

#[test]
fn a_rebase_overwrites_our_own_push_and_nobody_elses() {
    let (desk, _github) = started();
    let rebase = "(cd api; commit trunk; git push -q origin main); clawk worktree rebase T api";
    desk.sh(&format!("clawk pr T; {rebase}; clawk pr T --no-push"));
    let count = "git -C ../remotes/acme/api.git rev-list --count T";
    assert_eq!(desk.sh(&format!("{count}; clawk pr T >&2; {count}")), "2\n3");

    let theirs =
        "git clone -qb T ../remotes/acme/api.git other; cd other; commit theirs; git push -q";
    desk.says(&format!("({theirs}); {rebase}; clawk pr T"), 1, &["`git push` failed"]);
    assert_eq!(pushed(&desk), "theirs");
}

#[test]
fn a_squash_merge_leads_to_a_follow_up_and_is_no_unsaved_work() {
    let (desk, github) = started();
    let tip = desk.sh("clawk pr T >&2; git -C api rev-parse T");
    desk.sh("cd api; git merge -q --squash T; git commit -qm squash; git push -q origin main :T");
    github.site().pulls[0]["state"] = "MERGED".into();
    github.site().pulls[0]["headRefOid"] = tip.into();
    assert_eq!(desk.branches(), ["api T merged", "web T pending"]);
    desk.says("clawk worktree rebase T api", 1, &["clawk worktree add T api"]);

    desk.sh(r#"clawk pr T; clawk worktree add T api; cd "$WORK/T/api"; commit next; clawk pr"#);
    assert_eq!(desk.sh("git -C api log --format=%s T-2"), "next\nsquash\nfirst");
    assert!(github.site().pulls[1]["body"].as_str().unwrap().contains(API));
    drop(github);
    desk.says("clawk status T", 0, &["as last seen"]);
    assert_eq!(desk.branches(), ["api T merged", "api T-2 active", "web T pending"]);
    desk.sh("clawk destroy T");
}

#[test]
fn a_strangers_branch_of_the_same_name_is_not_ours() {
    let (desk, github) = started();
    github.site().pulls.push(json!({
        "repositoryId": "api", "number": 1, "url": API, "state": "MERGED", "headRefName": "T",
        "isCrossRepository": true, "headRepositoryOwner": { "login": "stranger" },
    }));
    assert_eq!(desk.branches(), ["api T pending", "web T pending"]);
}

#[test]
fn commits_that_the_forge_adds_stop_nothing() {
    let (desk, github) = started();
    let suggest = "rm -rf other; git clone -qb T ../remotes/acme/api.git other; cd other; commit";
    let printed = desk.sh(&format!("clawk pr T >&2; ({suggest} theirs; git push -q); clawk pr T"));
    assert!(printed.contains("open; `git pull` gets its newer commits"), "{printed}");
    desk.says(r#"cd "$WORK/T/api"; commit more; clawk pr"#, 1, &["git pull --rebase"]);
    desk.sh(r#"cd "$WORK/T/api"; git pull -q --rebase; clawk pr"#);
    assert_eq!(pushed(&desk), "more");

    let merge = "git push -q origin HEAD:refs/pull/1/head :T; git rev-parse HEAD";
    github.site().pulls[0]["headRefOid"] = desk.sh(&format!("{suggest} last; {merge}")).into();
    github.site().pulls[0]["state"] = "MERGED".into();
    assert!(!desk.sh("clawk pr T").contains("follow-up"));
    desk.sh("git -C api fetch -q --prune; clawk destroy T");
}

#[test]
fn a_fork_takes_the_trunk_of_its_upstream() {
    let (desk, github) = started();
    desk.sh("git clone -q --bare ../remotes/acme/api.git ../remotes/me/api.git; cd api
        commit newer; git push -q origin main
        git remote rename origin upstream; git remote add origin https://github.test/me/api.git
        clawk worktree rebase T api; clawk pr T");
    assert_eq!(desk.sh("git -C ../remotes/me/api.git log --format=%s T"), "ours\nnewer\nfirst");
    assert_eq!(github.site().pulls[0]["headRefName"], "me:T");

    let rebase = "git -C api config remote.origin.gh-resolved base; clawk worktree rebase T api";
    desk.says(rebase, 0, &["on top of origin/main"]);
}
