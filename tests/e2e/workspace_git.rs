//! Git on both sides of the live workspace.

use crate::fixture::{Outcome, Project, assert_contains};
use crate::workspace::on_host;

const IDENTITY: &str = "git config --global user.name Guest; git config --global user.email g@test";

fn committed() -> Project {
    let project = Project::new();
    on_host(&project, "echo 1 > file; git add file");
    project.git(&["commit", "-qm", "one"]);
    project
}

#[test]
fn the_guest_uses_git_freely_and_the_hosts_git_runs_none_of_its_code() {
    let project = committed();
    on_host(&project, "git init -q --bare .git/remote; git remote add origin .git/remote");
    project.sh(&format!(
        "set -e; {IDENTITY}; git checkout -qb topic; echo 2 > file; git commit -qam two
        git push -qu origin topic; git checkout -q main; chmod +x file; git init -q nested"
    ));
    assert_eq!(project.git(&["log", "-1", "--format=%s", "topic@{upstream}"]), "two");
    assert_eq!(project.git(&["status", "-suno"]), " M file");
    assert_eq!(project.sh("git status -suno"), " M file");

    let plant = "printf '#!/bin/sh\ntouch %s/ran\n' $PWD > evil; chmod +x evil
        for repo in . nested; do
            sudo cp evil $repo/.git/hooks/pre-commit; git -C $repo config core.fsmonitor $PWD/evil
        done";
    project.sh(plant);
    for repo in [".", "nested"] {
        project.git(&["-C", repo, "commit", "-qam", "host", "--allow-empty"]);
    }
    assert!(!project.repo.join("ran").exists());
    project.clawk(&["down"]).succeeds();
    project.sh("git status; rm ran");
}

#[test]
fn git_works_in_a_linked_worktree_and_in_a_submodule() {
    let project = committed();
    on_host(
        &project,
        "git worktree add -q ../mine; git worktree add -q ../other
        git -c protocol.file.allow=always submodule -q add $PWD lib",
    );
    let git_folder = project.repo.join(".git");
    for folder in [project.outside().join("mine"), project.repo.join("lib")] {
        let script = format!("set -e; {IDENTITY}; echo 2 > file; git commit -qam guest");
        project.script(&script).current_dir(&folder).succeeds();
        let log = ["-C", folder.to_str().unwrap(), "log", "-1", "--format=%s"];
        assert_eq!(project.git(&log), "guest");
    }
    let attack = format!("sudo rm {}/worktrees/other/HEAD", git_folder.display());
    let error = project.script(&attack).current_dir(project.outside().join("mine")).fails_with(1);
    assert_contains(&error, "Read-only file system");
}

#[test]
#[cfg(target_os = "linux")]
fn an_image_with_no_c_library_runs_the_hosts_git_lfs() {
    use crate::fixture::{busybox, fast_kernel};

    let mut project = Project::new();
    let home = project.outside().join("user");
    clawk_oracle::furnish_home(&home);
    project.env.push(("HOME", home.into()));
    busybox().save_as_docker_tar(&project.outside().join("image.tar")).unwrap();
    let mut run = project.with_own_cache(&["run", "--rm", "--image", "../image.tar", "--kernel"]);
    let version = run.arg(fast_kernel()).args(["--", "git-lfs", "version"]).succeeds();
    assert_contains(&version, "git-lfs/");
}
