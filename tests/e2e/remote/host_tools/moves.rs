//! `clawk move`.

use std::process::Stdio;
use std::thread;
use std::time::Instant;

use super::journey;
use super::machine::Far;
use crate::fixture::{Outcome, Project, assert_contains, text};

#[test]
fn a_move_carries_the_disk_the_files_the_conversation_and_the_agent() {
    let mut project = journey::project();
    let far = Far::added_to(&mut project);
    journey::there_and_back(&project);
    assert_eq!(far.sandboxes().len(), 0);
    assert_contains(
        &project.clawk(&["move", "--to", "moon"]).fails_with(1),
        "no remote named moon",
    );
}

#[test]
fn what_was_done_before_a_move_can_still_be_undone() {
    let mut project = journey::project();
    let _far = Far::added_to(&mut project);
    project.clawk(&["run", "--yes", "--", "rm", "new"]).succeeds();
    let said = |args: &[&str]| text(&project.clawk(args).output().unwrap().stderr);
    let moved = said(&["move", "--to", "far"]);
    let undo = moved.split('`').find(|it| it.starts_with("clawk rollback ")).expect(&moved);
    assert_contains(&said(&["diff"]), undo);
    assert_contains(&said(&["rollback", "--yes"]), undo);
    project.clawk(&["--yes"]).args(undo.split(' ').skip(1)).succeeds();
    assert_eq!(journey::read(&project, "new"), "untracked\n");
}

/// Exactly one place has a sandbox that can run, and it has all of the `count` rounds' work.
fn assert_one_whole(project: &Project, far: &Far, count: &mut usize) -> &'static str {
    *count += 1;
    let script = "for f in /on-disk /dev/shm/in-memory in-workspace; do echo | sudo tee -a $f >/dev/null; wc -l <$f; done | xargs";
    assert_eq!(project.sh(script), format!("{count} {count} {count}"));
    let is_there = far.sandboxes().iter().any(|it| it.join("record.json").exists());
    let [sandbox] = &project.sandboxes()[..] else { panic!("not one sandbox") };
    assert_eq!(sandbox["remote"] == "far", is_there);
    assert_eq!(project.home.join("sandboxes/repo/vm/disk.qcow2").exists(), !is_there);
    if is_there { "local" } else { "far" }
}

#[test]
fn an_interrupted_move_leaves_exactly_one_whole_sandbox() {
    let mut project = journey::project();
    let far = Far::added_to(&mut project);
    project.clawk(&["up", "--yes"]).succeeds();
    let mut count = 0;
    let mut other = assert_one_whole(&project, &far, &mut count);
    let to = |place: &str| project.clawk(&["move", "repo", "--to", place]);
    let mut took = Default::default();
    for _direction in 0..2 {
        // Before anything is sent, and amid the guest's memory.
        for bytes in [8 << 10, 2 << 20] {
            far.break_after(bytes);
            assert_contains(&to(other).fails_with(1), "repo is whole on");
            far.mend();
            assert_eq!(assert_one_whole(&project, &far, &mut count), other);
        }
        let began = Instant::now();
        to(other).succeeds();
        took = began.elapsed();
        other = assert_one_whole(&project, &far, &mut count);
    }
    for fifths in 1..=5 {
        let mut client = to(other).stderr(Stdio::null()).spawn().unwrap();
        thread::sleep(took * fifths / 5);
        client.kill().and_then(|()| client.wait()).unwrap();
        other = assert_one_whole(&project, &far, &mut count);
    }
    project.clawk(&["destroy"]).succeeds();
    assert_eq!(far.sandboxes().len(), 0);
}
