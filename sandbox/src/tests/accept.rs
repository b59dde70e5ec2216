//! Bringing an isolated copy's work home.

use clawk_api::OnConflict;
use clawk_oracle::Kind;

use super::bed::{Bed, Scene, alone};
use super::snapshot::Snapshot;

fn with_copy(kind: Kind, test: impl FnOnce(&Scene, &Bed)) {
    alone(|| {
        let scene = Scene::new(kind);
        test(&scene, &scene.isolated());
    });
}

/// Accepts, and returns a line for each file.
#[track_caller]
fn accept(bed: &Bed) -> Vec<String> {
    let files = bed.timeline().accept(false, None).unwrap().files;
    files.iter().map(|file| format!("{} {}", file.status, file.path.display())).collect()
}

#[track_caller]
fn assert_refused(scene: &Scene, bed: &Bed, part: &str) {
    let before = Snapshot::of(&scene.host);
    let message = bed.timeline().accept(false, None).unwrap_err().to_string();
    assert!(message.contains(part), "{message}");
    before.check(&scene.host, "a refusal").unwrap();
}

#[test]
fn with_the_digest_of_a_dry_run_nothing_else_comes_home() {
    with_copy(Kind::Plain, |scene, bed| {
        scene.host.sh("echo mine >mine; git add mine; git save");
        bed.sh("echo one >b; git save; echo one >new");
        let before = Snapshot::of(&scene.host);
        for later in ["echo two >new", "chmod +x new", "git commit -q --amend -m other"] {
            let shown = bed.timeline().accept(true, None).unwrap().digest;
            bed.sh(later);
            let error = bed.timeline().accept(false, Some(&shown)).unwrap_err();
            assert!(error.to_string().contains("has changed since it was shown"), "{later}");
            before.check(&scene.host, later).unwrap();
        }
        let shown = bed.timeline().accept(true, None).unwrap().digest;
        bed.timeline().accept(false, Some(&shown)).unwrap();
        assert_eq!(scene.host.sh("cat b new"), "one\ntwo");
    });
}

#[test]
fn a_file_that_the_guest_only_ignores_stays_and_an_accept_can_be_rolled_back() {
    with_copy(Kind::Plain, |scene, bed| {
        bed.sh("echo .env >>.gitignore; git rm -q b; git save");
        let before = Snapshot::of(&scene.host);
        assert_eq!(bed.timeline().accept(true, None).unwrap().files.len(), 2);
        before.check(&scene.host, "a dry run").unwrap();
        assert_eq!(accept(bed), ["modified .gitignore", "deleted b"]);
        assert_eq!(
            scene.host.sh("cat .env; git status -s; git log --format=%s"),
            "SECRET=1\nsave\none"
        );

        let last = bed.timeline().newest_with_changes().unwrap().unwrap();
        bed.roll_back(&last, OnConflict::Stop).unwrap();
        before.check(&scene.host, "the rollback").unwrap();
        assert_eq!(accept(bed), ["modified .gitignore", "deleted b"]);
    });
}

#[test]
fn modes_hold() {
    with_copy(Kind::Plain, |scene, bed| {
        scene.host.sh("chmod 640 a b");
        bed.sh("rm .env; echo new >.env; echo more >>a; chmod +x b; chmod 400 d/x
            mkdir -m 700 keys; (umask 77; echo key >keys/id)");
        accept(bed);
        assert_eq!(
            scene.host.sh("echo $(stat -c %a .env a b d/x keys keys/id)"),
            "600 640 750 400 700 600"
        );
    });
}

#[test]
fn another_branch_or_an_unfinished_merge_is_refused_with_the_way_out() {
    with_copy(Kind::Plain, |scene, bed| {
        bed.sh("git switch -qc feature; echo more >>b; git save");
        scene.host.sh("git switch -q topic");
        assert_refused(scene, bed, "git switch main");
        scene.host.sh("git switch -q main; git merge -q --no-ff --no-commit topic");
        assert_refused(scene, bed, "a git merge is under way");
        scene.host.sh("git merge --abort");
        assert_eq!(accept(bed), ["modified b"]);
        bed.sh("git switch -q topic");
        assert_refused(scene, bed, "git switch topic");
    });
}

#[test]
fn what_both_sides_have_pulled_is_no_conflict() {
    with_copy(Kind::Lfs, |scene, bed| {
        scene.host.sh("git merge -q topic; sed -i 20s/.*/host/ a");
        bed.sh("git merge -q topic; sed -i 3s/.*/guest/ a; echo more >>big.bin; git save");
        assert_eq!(accept(bed), ["modified a", "modified big.bin"]);
        let state =
            "sed -n '3p; 20p' a; git status -suno; git lfs fsck >&2; git cat-file -s :big.bin";
        assert_eq!(scene.host.sh(state), "guest\nhost\n M a\n130");
    });
}

#[test]
fn work_that_the_user_has_committed_since_the_first_accept_is_no_conflict() {
    with_copy(Kind::Plain, |scene, bed| {
        bed.sh("sed -i 1s/.*/first/ a; echo first >new");
        accept(bed);
        scene.host.sh("git add a new; git commit -qm first");
        bed.sh("sed -i 1s/.*/second/ a; echo second >new; git add a new; git save");
        assert_eq!(accept(bed), ["modified a", "modified new"]);
        assert_eq!(scene.host.sh("git status -suno; head -qn1 a new"), "second\nsecond");
    });
}

#[test]
fn a_copy_has_the_objects_that_the_repository_borrows() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh("mv .git/objects ../lent; mkdir -p .git/objects/info; echo ../../../lent >.git/objects/info/alternates");
        let bed = scene.isolated();
        bed.sh("test ! -e .git/objects/info/alternates; git fsck; git merge -q topic");
        assert_eq!(accept(&bed), ["modified a", "added d/y"]);
    });
}

#[test]
fn a_sparse_checkout_deletes_nothing() {
    with_copy(Kind::Plain, |scene, bed| {
        bed.sh("git sparse-checkout set none; test ! -e d; git merge -q topic");
        assert_eq!(accept(bed), ["modified a", "added d/y"]);
        assert_eq!(scene.host.sh("git status -suno"), "");
    });
}

#[test]
fn commits_that_change_hooks_wait_until_those_are_applied() {
    with_copy(Kind::Husky, |scene, bed| {
        bed.sh("git merge -q topic");
        assert_refused(scene, bed, "clawk held copy");
        clawk_oracle::Guest::apply_held(bed);
        accept(bed);
        assert_eq!(scene.host.sh("git status -suno; cat .husky/pre-commit"), "true topic");
    });
}

#[test]
fn what_only_the_copy_has_is_counted_and_a_submodules_work_is_named() {
    with_copy(Kind::Submodules, |_, bed| {
        let unaccepted = || bed.timeline().unaccepted().unwrap().map(|it| (it.commits, it.files));
        assert_eq!(unaccepted(), None);
        bed.sh("echo more >>a; git save; echo new >new; echo more >>lib/l");
        assert_eq!(unaccepted(), Some((1, 2)));
        let accepted = bed.timeline().accept(false, None).unwrap();
        assert_eq!(accepted.left_behind, [bed.shared_folder().join("lib")]);
        assert_eq!(unaccepted(), Some((0, 0)));
        assert_eq!(bed.timeline().unaccepted().unwrap().unwrap().left_behind, accepted.left_behind);
    });
}

#[test]
fn an_accept_that_fails_halfway_leaves_the_workspace_as_it_was() {
    with_copy(Kind::Plain, |scene, bed| {
        bed.sh("echo more >>a; git rm -q b; git save");
        scene.host.sh("touch .git/refs/heads/main.lock");
        assert_refused(scene, bed, "The workspace is as it was");
    });
}

#[test]
fn work_that_the_user_has_discarded_comes_again_with_the_guests_commit_of_it() {
    with_copy(Kind::Plain, |scene, bed| {
        bed.sh("echo first >new; echo first >>a");
        accept(bed);
        scene.host.sh("git add new; git commit -qm first");
        bed.sh("echo second >>new; echo second >other");
        accept(bed);
        scene.host.sh("git checkout -q .; rm other");
        bed.sh("git add a new other; git save");
        assert_eq!(accept(bed), ["modified a", "modified new", "added other"]);
        assert_eq!(scene.host.sh("git status -suno; cat new"), "first\nsecond");
    });
}

#[test]
fn a_guests_worktrees_stashes_and_other_branches_are_named_and_outlive_forgetting() {
    with_copy(Kind::Plain, |_, bed| {
        bed.sh("git worktree add -q side; cd side; echo more >>a; git save; cd ..; echo more >>b; git stash -q");
        let timeline = bed.timeline();
        let copy = bed.shared_folder();
        bed.stop();
        bed.sandbox.destroy().unwrap();
        let accepted = timeline.accept(false, None).unwrap();
        assert!(accepted.files.is_empty(), "{accepted:?}");
        assert_eq!(accepted.left_behind, [copy.join("side")]);
        timeline.forget().unwrap();
        let refs = timeline.unaccepted().unwrap().unwrap().side_refs;
        assert_eq!(Vec::from_iter(refs.iter().map(|it| &*it.name)), ["side", "stash"]);
    });
}

#[test]
fn a_destroyed_copy_can_be_named_when_its_name_is_used_again() {
    with_copy(Kind::Plain, |scene, bed| {
        bed.sh("echo more >>a");
        let old = bed.timeline();
        bed.stop();
        bed.sandbox.destroy().unwrap();
        assert_eq!(accept(&scene.isolated()), [""; 0]);
        let found = scene.home.timelines(Some(&old.handle().parse().unwrap())).unwrap();
        assert_eq!(found[0].accept(false, None).unwrap().files.len(), 1);
    });
}
