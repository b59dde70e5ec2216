//! `clawk try` with runners of a repository's own, and the review that follows.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually, signal};

const MODFILE: &str = r#"
sandbox ( vm ( memory 512MiB ) agent ( default good ) )
runner good (
    command sh -c "echo \"$2\" >answer; mkdir .venv; echo '*' >.venv/.gitignore; echo x >.venv/run.pth; echo $1 >~/.good/flag" good
    autonomy "--bold"
    state ( ~/.good )
)
runner bad ( command sh -c "echo wrong >answer; touch more; sleep $1" bad )
"#;

#[test]
fn attempts_are_judged_compared_accepted_and_removed() {
    let project = Project::new();
    fs::write(project.repo.join("clawk.mod"), MODFILE).unwrap();
    project.git(&["add", "."]);
    project.git(&["commit", "--quiet", "--message=start"]);
    assert_contains(&project.clawk(&["try", "0"]).fails_with(1), "runner good: run sh -c");
    let tried = project.json(&[
        "try",
        "-y",
        "--runner=good",
        "--runner=bad",
        "--check",
        "grep -qx 0 answer",
        "0",
    ]);
    let rows = tried["attempts"].as_array().unwrap().iter();
    let rows: Vec<_> = rows
        .map(|it| {
            json!([it["sandbox"], it["exit_code"], it["check_exit_code"], it["files_changed"]])
        })
        .collect();
    assert_eq!(rows, [json!(["repo-try1", 0, 0, 1]), json!(["repo-try2", 0, 1, 2])]);
    assert!(!project.repo.join("answer").exists());
    let fork = &project.sandboxes()[1];
    assert_eq!(fork["forked_from"], "repo");
    assert_eq!(
        fs::read_to_string(format!("{}/answer", fork["copy_path"].as_str().unwrap())).unwrap(),
        "0\n"
    );
    assert_eq!(
        project
            .clawk(&["run", "--name=repo-try1", "--", "cat", "/var/lib/clawk/home/.good/flag"])
            .succeeds(),
        "--bold"
    );

    let diff = |args: &[&str]| project.clawk(&["diff", "repo-try1"]).args(args).succeeds();
    assert_contains(&diff(&[]), "+++ b/.venv/run.pth");
    assert_eq!(diff(&["--stat", "--no-ignored"]), "added     answer");
    assert_eq!(diff(&["--stat", "--", "ans*"]), "added     answer");
    assert_eq!(
        diff(&["--stat", "--no-ignored", "--against=repo-try2"]),
        "modified  answer\ndeleted   more"
    );
    let mut terminal = Pty::new(24, 120);
    let mut paged = project.clawk(&["diff", "repo-try1"]);
    paged.env("CLAWK_PAGER", "sed 's/^/paged /'").env_remove("NO_COLOR");
    let mut client = terminal.spawn(paged);
    terminal.expect("ignored   .venv/  (2 changed file(s))  [!] this machine may run 1 of them, such as run.pth");
    terminal.expect("paged \x1b[32m+0");
    assert!(client.wait().unwrap().success());
    assert!(!terminal.rest().contains(".venv"));

    project.clawk(&["accept", "repo-try1"]).succeeds();
    assert_eq!(project.clawk(&["try", "--clean"]).succeeds(), "repo-try1\nrepo-try2");
    assert_eq!(fs::read_to_string(project.repo.join("answer")).unwrap(), "0\n");

    let mut client = project.clawk(&["try", "-n1", "--runner=bad", "1000"]).spawn().unwrap();
    eventually("it works", || project.json(&["ps"])["sessions"][0]["state"] == "working");
    assert_contains(&project.clawk(&["try", "--clean"]).fails_with(1), "an agent still runs");
    signal(client.id(), Signal::INT);
    assert_eq!(client.wait().unwrap().code(), Some(130));
    assert_eq!(project.sandboxes()[1]["vm_state"], "stopped");
}
