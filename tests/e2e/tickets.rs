//! A ticket's worktrees, from inside its guest.

use crate::fixture::{Outcome, Project, assert_contains};
use crate::workspace::on_host;

#[test]
fn the_guest_commits_in_each_worktree_and_never_sees_the_checkouts() {
    let project = Project::new();
    on_host(
        &project,
        "echo 'sandbox ( includes ( api web ) )' > clawk.mod
        for name in api web; do
            git init -qb main $name; cd $name; git config user.name T; git config user.email t@test
            git commit -q --allow-empty -m first; touch untracked
            git clone -q --bare . ../$name.git; git remote add origin $PWD.git; git fetch -q; cd ..
        done",
    );
    project.clawk(&["work", "T", "--bare", "--yes"]).succeeds();
    let guest =
        |script: &str| project.clawk(&["run", "--name", "T", "--", "sh", "-ec", script]).succeeds();
    let seen = guest(&format!(
        "test ! -e {}/api/untracked; ls
        for name in api web; do cd ~/workspace/$name; echo 1 > file; git add file; git commit -qm $name; done",
        project.repo.display()
    ));
    assert_eq!(seen, "api\nweb");
    assert_eq!(project.git(&["-C", "web", "log", "--format=%s", "T"]), "web\nfirst");
    assert_contains(&project.clawk(&["destroy", "T"]).fails_with(1), "api: 1 unpushed commit");

    project.git(&["-C", "api", "push", "-q", "origin", "T:main"]);
    project.clawk(&["worktree", "add", "T", "api"]).succeeds();
    assert_eq!(guest("git -C api branch --show-current"), "T-2");

    on_host(
        &project,
        "cd web; echo 2 > file; git add file; git commit -qm theirs; git push -q origin main",
    );
    assert_contains(
        &project.clawk(&["worktree", "rebase", "T", "web"]).fails_with(1),
        "--continue",
    );
    guest("cd web; echo 3 > file; git add file; GIT_EDITOR=true git rebase --continue");
    assert_eq!(project.git(&["-C", "web", "log", "--format=%s", "T"]), "web\ntheirs\nfirst");

    project.git(&["-C", "web", "push", "-q", "origin", "T"]);
    project.clawk(&["destroy", "T"]).succeeds();
    assert!(!project.home.join("work/T").exists());
}
