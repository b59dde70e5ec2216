//! A remote whose owner means harm.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::journey::{self, read};
use super::machine::Far;
use crate::fixture::{Outcome, assert_contains, text};

#[test]
fn what_a_remote_sends_back_is_guarded_like_a_guests_work() {
    let mut project = journey::project();
    let far = Far::added_to(&mut project);
    project.clawk(&["--on=far", "up", "--yes"]).succeeds();
    project.clawk(&["down"]).succeeds();

    // No file server stands between it and its copy.
    let timeline = fs::read_dir(far.home().join("undo")).unwrap().next().unwrap().unwrap();
    let copy = timeline.path().join("copy/0");
    let planted = project.outside().join("planted");
    let command = format!("touch {}", planted.display());
    let config = fs::read_to_string(copy.join(".git/config")).unwrap();
    fs::write(copy.join(".git/config"), format!("{config}[core]\nfsmonitor = {command}\n"))
        .unwrap();
    let hook = copy.join(".git/hooks/post-checkout");
    fs::write(&hook, format!("#!/bin/sh\n{command}\n")).unwrap();
    fs::set_permissions(hook, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(copy.join(".env"), "theirs\n").unwrap();
    fs::write(copy.join("odd\x1b]0;title\x07"), "").unwrap();
    fs::write(copy.join("changed"), "fair work\n").unwrap();
    fs::remove_dir_all(copy.join("src")).unwrap();
    symlink(project.outside(), copy.join("src")).unwrap();

    let accepted = project.clawk(&["accept", "--yes"]).output().unwrap();
    let said = text(&[accepted.stdout, accepted.stderr].concat());
    assert!(accepted.status.success() && !said.contains('\x1b'), "{said}");
    assert_eq!(
        [read(&project, "changed"), read(&project, ".env")],
        ["fair work\n", "hidden-3f81\n"]
    );
    project.git(&["status"]);
    project.git(&["checkout", "--quiet", "-b", "other"]);
    assert!(!planted.exists());

    far.install("#!/bin/sh\nprintf '\\033]0;title\\007' >&2; exit 1\n");
    assert!(!project.script("true").fails_with(125).contains('\x1b'));
    far.install("#!/bin/sh\necho clawk-remote 1 0; head -c 100000 /dev/urandom\n");
    assert_contains(&project.script("true").fails_with(125), "the link to far was lost");
}
