//! What the host's side makes of a guest's work, which is the same whatever runs the guest.

mod isolated;
mod mcp;
mod notices;
mod upgrade;

use std::fs;

use super::project;
use crate::fixture::{Outcome, assert_contains, eventually};

#[test]
fn the_journal_outlives_the_sandbox_and_the_users_edits_are_asked_about() {
    let project = project();
    project.clawk(&["run", "--rm", "--", "true"]).succeeds();
    assert_eq!(fs::read_dir(project.home.join("undo")).unwrap().count(), 0);
    project.clawk(&["run", "--rm", "--", "sh", "-c", "echo guest >b; rm -r src"]).succeeds();
    project.on_host("echo mine >b");

    assert_contains(&project.clawk(&["rollback"]).fails_with(1), "\n  b\n");
    assert!(!project.repo.join("src").exists());
    project.clawk(&["rollback", "--keep-mine"]).succeeds();
    assert_eq!(project.on_host("cat b; wc -l <src/a"), "mine\n20");
    project.clawk(&["rollback", "--to", "1", "--force"]).succeeds();
    assert_eq!(project.on_host("cat b"), "b");

    project.on_host("touch -d '8 days ago' ../home/undo/*/retired");
    project.clawk(&["run", "--rm", "--", "true"]).succeeds();
    assert_eq!(fs::read_dir(project.home.join("undo")).unwrap().count(), 0);
}

#[test]
fn a_killed_rollback_is_finished_by_the_next_command() {
    let project = project();
    project.on_host("mkdir many; cd many; seq 3000 | split -l 1 -a 4");
    project.clawk(&["run", "--rm", "--", "mv", "many", "moved"]).succeeds();
    let mut rollback = project.clawk(&["rollback"]).spawn().unwrap();
    eventually("the rollback has begun", || !project.repo.join("moved/xaelj").exists());
    rollback.kill().and_then(|()| rollback.wait()).unwrap();

    let said = project.clawk(&["list"]).output().unwrap().stderr;
    assert_contains(&String::from_utf8_lossy(&said), "finished the interrupted rollback");
    project.on_host("[ \"$(cat many/*)\" = \"$(seq 3000)\" ] && [ ! -e moved ]");
}

#[test]
fn a_checkpoint_that_was_asked_for_counts_the_disk_and_the_journal_has_a_limit() {
    let mut project = project();
    project.env.push(("CLAWK_JOURNAL_LIMIT", "1MiB".into()));
    project.on_host("head -c 2M /dev/urandom >big");
    assert_contains(&project.script("echo 1 >b; : >big").fails_with(2), "quota exceeded");
    project.clawk(&["checkpoint"]).succeeds();
    project.sh("echo new >~/tool");
    project.clawk(&["rollback"]).succeeds();
    assert_eq!(project.sh("ls ~/tool 2>/dev/null; cat b; wc -c <big"), "1\n2097152");

    project.clawk(&["checkpoint", "--forget"]).succeeds();
    assert_eq!(project.json(&["checkpoint", "--list"])["checkpoints"].as_array().unwrap().len(), 1);
}

#[test]
fn pruning_makes_room_but_spares_the_work_in_progress() {
    let mut project = project();
    project.env.push(("CLAWK_JOURNAL_LIMIT", "2MiB".into()));
    project.on_host("head -c 600K /dev/urandom | tee one two three >four");
    for file in ["one", "two", "three", "four"] {
        project.sh(&format!("rm {file}"));
        project.clawk(&["checkpoint"]).succeeds();
    }
    project.clawk(&["down"]).succeeds();
    project.env[0].1 = "1MiB".into();
    project.clawk(&["checkpoint"]).succeeds();
    assert_contains(&project.clawk(&["rollback", "--to", "3"]).fails_with(1), "no checkpoint");
    project.clawk(&["rollback", "--to", "4"]).succeeds();
    assert!(project.repo.join("four").exists());
}

#[test]
fn a_diff_is_a_patch_that_git_applies_and_flags_what_the_host_may_run() {
    let project = project();
    project.on_host("mkdir dir; echo f >dir/f; echo SECRET >dir/.env; printf 'a\\0b' >binary; cp -a . ../before");
    project.up_with("sandbox ( hide ( .env ) )");
    project.sh(
        r#"sed -i '1d; 10s/.*/ten\nmore/; $a end' src/a; printf 'no newline\r\033[2J' >>ignored; chmod 755 b
        head -c 300 /dev/zero >>binary; rm untracked link; echo file >link; mv dir moved; touch empty
        echo x >"$(printf 'odd "é\nname')"; mkdir .vscode; echo {} >.vscode/tasks.json; git tag t"#,
    );
    let output = project.clawk(&["diff"]).output().unwrap();
    let patch = String::from_utf8_lossy(&output.stdout);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!patch.contains("SECRET") && patch.contains("rename to moved/f"), "{patch}");
    assert_contains(&said, ".git/refs/tags/t");
    assert_contains(&said, ".vscode/tasks.json  [!] editor tasks");
    fs::write(project.outside().join("patch"), &output.stdout).unwrap();
    project.on_host(
        "cd ../before; git apply ../patch; rm -r dir
        diff -r --no-dereference -x .git -x .env -x clawk.mod . ../repo; test -x b",
    );
    assert_contains(&project.clawk(&["diff", "--stat"]).succeeds(), r#"odd "é\nname"#);
}

#[test]
fn installed_packages_do_not_push_the_projects_own_files_out_of_a_diffs_warning() {
    let project = project();
    project.sh("for i in $(seq 30); do mkdir -p modules/$i; echo {} >modules/$i/package.json; done
        echo {} >package.json");
    let output = project.clawk(&["diff"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_contains(&said, " package.json  [!]");
    assert_contains(&said, "and 11 more");
}

#[test]
fn what_the_guest_deletes_from_its_disk_comes_back_to_the_host() {
    let project = project();
    let used = || {
        project
            .on_host("du -sm ../home/sandboxes ../home/undo -c | tail -1 | cut -f1")
            .parse::<u32>()
            .unwrap()
    };
    project.sh("dd if=/dev/zero of=$HOME/big bs=1M count=100 conv=fsync");
    assert!(used() >= 100);
    project.sh("rm ~/big");
    eventually("the room is back", || used() < 40);
    project.sh("sudo fstrim /");
}
