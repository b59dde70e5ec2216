//! What the user changes on the host while a sandbox exists.

use std::fs;

use crate::fixture::{Outcome, Project, assert_contains, text};
use crate::workspace::on_host;

#[test]
fn a_narrowing_edit_of_clawk_mod_holds_from_the_next_command() {
    let project = Project::new();
    on_host(&project, "mkdir deps; for name in .env a b deps/lib; do echo secret >$name; done");
    project.up_with("sandbox ( )");
    let edit = |lists: &str| {
        fs::write(project.repo.join("clawk.mod"), format!("sandbox (\n{lists}\n)")).unwrap()
    };
    project.sh("cat .env a b; touch /dev/shm/same-boot");

    edit("hide ( .env )\nnetwork ( deny evil.test )");
    let output = project.script("test -e /dev/shm/same-boot && ! cat .env").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_contains(&text(&output.stderr), "from now on: hide ( .env ), deny evil.test");

    project.clawk(&["snapshot"]).succeeds();
    edit("hide ( a )");
    assert_eq!(project.sh("ls -A"), ".git\nb\nclawk.mod\ndeps");
    edit("private ( deps )");
    assert_eq!(project.sh("touch deps/own; ls deps"), "own");
    on_host(&project, "mkdir busy; touch busy/secret");
    let mut command = Project::start(project.script("echo ready; cat"));
    edit("private ( busy )");
    assert_eq!(project.sh("ls -A"), ".git\nb\nclawk.mod\ndeps");
    assert!(command.wait().unwrap().success());
    project.clawk(&["down"]).succeeds();
    edit("hide ( b )");
    assert_eq!(project.sh("ls -A . busy"), ".:\n.git\nbusy\nclawk.mod\ndeps\n\nbusy:");
    assert_eq!(on_host(&project, "ls deps"), "lib");
}

#[test]
fn a_repository_that_is_cloned_again_is_the_one_that_the_next_command_gets() {
    let project = Project::new();
    on_host(&project, "echo 1 >file; git add file");
    project.git(&["commit", "-qm", "one"]);
    project.sh("cat file; echo stale >draft; touch /dev/shm/same-boot");
    on_host(&project, "cd ..; git clone -q repo spare; rm -rf repo; git clone -q spare repo");
    assert_eq!(
        project.sh("ls; git log --format=%s; echo 2 >file; ls /dev/shm"),
        "file\none\nsame-boot"
    );
    assert_eq!(project.git(&["status", "-s"]), " M file");
}

#[test]
fn the_guests_git_follows_the_hosts_settings() {
    let mut project = Project::new();
    let home = project.outside().join("user");
    clawk_oracle::furnish_home(&home);
    project.env.push(("HOME", home.clone().into()));
    assert_eq!(
        project.sh("touch a.log b.tmp; git status -s; sudo git config user.name"),
        "?? b.tmp\ntest"
    );
    fs::write(home.join(".global-ignore"), "*.tmp\n").unwrap();
    assert_eq!(project.sh("git status -s"), "?? a.log");
}
