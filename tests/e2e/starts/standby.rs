//! The VM that waits to become the next sandbox.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::fixture::{Outcome, Project, assert_contains, eventually, is_alive, signal};

fn with_standby() -> Project {
    let mut project = Project::new();
    project.env.push(("CLAWK_STANDBY", "1".into()));
    project
}

fn standby(project: &Project) -> Value {
    project.wait_for_background_work();
    project.json(&["system", "df"])["standby"].clone()
}

fn run_in(project: &Project, name: &str, script: &str) -> String {
    project.clawk(&["run", "--yes", "--name", name, "--", "sh", "-ec", script]).succeeds()
}

fn is_claim(project: &Project, name: &str) -> bool {
    project.json(&["status", name])["from_standby"].as_bool().unwrap()
}

#[test]
fn a_claim_is_a_sandbox_like_any_other_with_an_identity_of_its_own() {
    let project = with_standby();
    let identity =
        "cat /etc/machine-id /proc/sys/kernel/random/boot_id; od -An -N16 -tx /dev/urandom";
    fs::write(project.repo.join("old"), "old").unwrap();
    let first = run_in(&project, "first", &format!("touch /tmp/used ~/.claude/talk; {identity}"));
    assert_eq!(standby(&project)["workspace"], project.repo.to_str().unwrap());
    assert_eq!(project.sandboxes().len(), 1);

    fs::rename(project.repo.join("old"), project.repo.join("new")).unwrap();
    let second = run_in(&project, "second", identity);
    assert!(is_claim(&project, "second") && !is_claim(&project, "first"));
    assert!(second.lines().all(|line| !first.contains(line)), "{first}\n{second}");
    let seen = run_in(
        &project,
        "second",
        "hostname; ls . /tmp ~/.claude; grep -c 127.0.1.1 /etc/hosts; grep -c 'allow second' /AGENTS.md",
    );
    assert_eq!(seen, "second\n.:\nnew\n\n/home/agent/.claude:\n\n/tmp:\n1\n1");

    run_in(
        &project,
        "second",
        "rm new; echo kept | tee ~/own >~/.claude/talk; git config core.pager cat",
    );
    assert_contains(&project.clawk(&["diff", "second"]).succeeds(), "deleted file");
    project.clawk(&["snapshot", "second"]).succeeds();
    assert_eq!(run_in(&project, "second", "cat ~/own; git config core.pager"), "kept\ncat");
    assert_eq!(project.json(&["status", "second"])["start"], "resumed");
    project.clawk(&["down", "second"]).succeeds();
    assert_eq!(run_in(&project, "second", "cat ~/own; git config core.pager"), "kept\ncat");
    project.clawk(&["rollback", "second"]).succeeds();
    assert_eq!(fs::read_to_string(project.repo.join("new")).unwrap(), "old");

    // The standby that waits now has not had that name's conversations.
    project.clawk(&["destroy", "second"]).succeeds();
    assert_eq!(standby(&project)["ready"], true);
    assert_eq!(run_in(&project, "second", "cat ~/.claude/talk"), "kept");
    assert!(!is_claim(&project, "second"));
}

#[test]
fn a_standby_holds_no_credential_and_its_claim_gets_those_of_the_day() {
    let mut project = with_standby();
    let netrc = project.outside().join("netrc");
    fs::write(&netrc, "the-first-password").unwrap();
    let modfile = format!(
        "sandbox (\nfiles ( {} /home/agent/.netrc )\nsecrets ( TOKEN api.test )\n)",
        netrc.display()
    );
    fs::write(project.repo.join("clawk.mod"), modfile).unwrap();
    project.env.push(("TOKEN", "the-token-itself".into()));
    run_in(&project, "first", "true");
    project.clawk(&["destroy", "first"]).succeeds();
    assert_eq!(standby(&project)["ready"], true);

    let processes = project.processes();
    assert!(processes.len() >= 2);
    for pid in processes {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap();
        assert!(!String::from_utf8_lossy(&environment).contains("the-token-itself"));
    }
    fs::write(&netrc, "the-next-password").unwrap();
    let script = "cat ~/.netrc; echo; sync; echo ${TOKEN:+set} ${TOKEN#the-token-itself} | wc -w";
    assert_eq!(run_in(&project, "second", script), "the-next-password\n2");
    assert!(is_claim(&project, "second"));
    let disk = fs::read(project.home.join("sandboxes/second/vm/disk.qcow2")).unwrap();
    let disk = String::from_utf8_lossy(&disk);
    assert!(disk.contains("the-next-password") && !disk.contains("the-first-password"));
}

#[test]
fn a_standby_is_not_claimed_once_a_setting_has_changed_or_it_has_died() {
    let mut project = with_standby();
    let gitconfig = project.outside().join("gitconfig");
    project.env.push(("GIT_CONFIG_GLOBAL", gitconfig.clone().into()));
    let start = |flags: &[&str]| {
        project.clawk(&["up", "--yes"]).args(flags).succeeds();
        let is_claim = is_claim(&project, "repo");
        project.clawk(&["destroy"]).succeeds();
        assert_eq!(standby(&project)["ready"], true);
        is_claim
    };
    assert_eq!([start(&[]), start(&[])], [false, true]);
    let old = project.processes();
    assert_eq!([start(&["--allow", "a.test"]), start(&["--allow", "a.test"])], [false, true]);
    assert!(!old.into_iter().any(is_alive));

    fs::write(gitconfig, "[user]\nname = Test").unwrap();
    assert!(!start(&["--allow", "a.test"]));
    fs::rename(&project.repo, project.outside().join("moved")).unwrap();
    fs::create_dir(&project.repo).unwrap();
    assert!(!start(&["--allow", "a.test"]));

    signal(project.processes()[0], Signal::KILL);
    eventually("it has died", || standby(&project).is_null());
    assert!(!start(&["--allow", "a.test"]));
    assert_eq!(fs::read_dir(project.home.join("standby")).unwrap().count(), 1);
}

#[test]
fn a_standby_goes_when_its_time_is_over_or_memory_is_short_and_leaves_nothing() {
    let project = with_standby();
    let run = |variable, value| {
        project.clawk(&["run", "--rm", "--", "true"]).env(variable, value).succeeds()
    };
    let is_gone = || standby(&project).is_null() && project.processes().is_empty();
    run("CLAWK_STANDBY", "2s");
    eventually("its time is over", is_gone);
    assert_eq!(fs::read_dir(project.home.join("standby")).unwrap().count(), 0);

    run("CLAWK_STANDBY", "1h");
    assert!(standby(&project)["seconds_left"].as_u64() > Some(3000));
    run("CLAWK_HOST_RESERVE_MIB", "4000000000");
    eventually("it has made room", is_gone);

    let error = project.clawk(&["up"]).env("CLAWK_STANDBY", "yes").fails_with(1);
    assert_contains(&error, "set it to 1, to 0, or to a time");
    assert!(project.sandboxes().is_empty());
}
