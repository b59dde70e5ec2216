//! Checkpoints, rollback and forks.

mod host_tools;

use std::process::Command;

use crate::fixture::{Outcome, Project, assert_contains};

impl Project {
    /// Runs a script on the host, in the repo.
    #[track_caller]
    fn on_host(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.repo).succeeds()
    }

    /// Runs a script in the sandbox `name`.
    #[track_caller]
    fn sh_in(&self, name: &str, script: &str) -> String {
        self.clawk(&["run", "--name", name, "--", "sh", "-ec", script]).succeeds()
    }
}

/// With one commit, and a file of every kind.
fn project() -> Project {
    let project = Project::new();
    project.on_host(
        "git config user.name Test; git config user.email test@example.com
        mkdir src; seq 20 >src/a; echo b >b; echo ignored >.gitignore; ln -s src/a link
        git add .; git commit -qm one; echo i >ignored; echo u >untracked; chmod 700 untracked",
    );
    project
}

#[test]
fn a_rollback_restores_the_workspace_and_the_disk_and_can_be_undone() {
    let project = project();
    let picture =
        "cat src/a ignored; stat -c '%n %a %N' *; git log --format=%s; git status --short";
    let before = project.on_host(picture);
    project.sh("echo old >~/tool");
    project.clawk(&["checkpoint", "--tag", "good"]).succeeds();
    project.sh("rm -rf * .git; echo new >~/tool");
    project.clawk(&["checkpoint"]).succeeds();

    project.clawk(&["rollback"]).succeeds();
    assert_eq!(project.json(&["status"])["vm_state"], "running");
    assert_eq!(project.on_host(picture), before);
    assert_eq!(project.sh("cat ~/tool; git log --format=%s"), "old\none");

    project.clawk(&["down"]).succeeds();
    project.clawk(&["rollback"]).succeeds();
    assert_eq!(project.sh("ls; cat ~/tool"), "new");
}

#[test]
fn a_fork_has_the_processes_and_the_disk_and_outlives_its_original() {
    let project = project();
    project.sh("echo disk >~/file; echo memory >/dev/shm/file; setsid sleep 999 >/dev/null 2>&1 </dev/null & echo $! >~/pid");
    project.clawk(&["fork", "repo", "twin"]).succeeds();
    assert_contains(&project.clawk(&["fork", "repo", "twin"]).fails_with(1), "exists");
    project.sh("echo original | tee b >~/file");
    project.clawk(&["destroy"]).succeeds();

    let seen =
        project.sh_in("twin", "cat ~/file /dev/shm/file /proc/$(cat ~/pid)/comm b; echo twin >new");
    assert_eq!(seen, "disk\nmemory\nsleep\nb");
    assert!(!project.repo.join("new").exists());
    project.clawk(&["accept", "twin"]).succeeds();
    assert_eq!(project.on_host("cat b new"), "original\ntwin");
}
