//! Rollbacks that meet the user's edits, damage or a full disk, and the patch of what they undo.

use std::fs;
use std::os::unix::fs::MetadataExt;

use clawk_api::{Cause, OnConflict, PatchStyle, RollbackOptions};
use clawk_oracle::{Guest, Kind, Shell, Steps, own_mounts};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::bed::{Scene, alone, user_home};
use super::oracle::for_each_seed;
use super::snapshot::{Files, Snapshot};

/// Puts the home on a filesystem of 40 MiB.
fn home_of_its_own(scene: &Scene) {
    own_mounts();
    fs::create_dir(scene.home.path()).unwrap();
    mount("none", scene.home.path(), "tmpfs", MountFlags::empty(), c"size=40m").unwrap();
}

#[test]
fn a_file_that_the_guest_moved_and_the_user_replaced_keeps_both_versions() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        let bed = scene.live();
        let start = bed.checkpoint();
        bed.sh("mv d docs");
        scene.host.sh("sed -i 1s/.*/mine/ docs/x");
        let done = bed.roll_back(&start, OnConflict::Force).unwrap();
        assert_eq!(done.failures, [""; 0]);
        assert_eq!(scene.host.sh("git status -suno"), "");
        bed.roll_back(&done.undo.unwrap(), OnConflict::Stop).unwrap();
        assert_eq!(scene.host.sh("head -n1 docs/x"), "mine");
    });
}

#[test]
fn a_change_that_the_user_has_taken_back_by_hand_does_not_send_a_rollback_further_back() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        let bed = scene.live();
        bed.sh("echo good >work");
        let reviewed = bed.checkpoint();
        bed.sh("echo junk >junk");
        scene.host.sh("rm junk");
        assert_eq!(bed.timeline().newest_with_changes().unwrap().unwrap().number, reviewed.number);
    });
}

#[test]
fn a_rollback_that_leaves_refs_without_their_commits_fails() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh("git clone -q . ../upstream");
        let bed = scene.live();
        bed.sh("echo 1 >>a; git save");
        let first = bed.checkpoint();
        bed.sh("echo 2 >>a; git save");
        bed.stop();
        scene.host.sh("cd ..; rm -rf repo; git clone -q upstream repo");
        let failures = bed.roll_back(&first, OnConflict::Force).unwrap().failures;
        assert!(failures.concat().contains("commits that it no longer has"), "{failures:?}");
    });
}

#[test]
fn a_link_that_the_user_has_made_to_the_guests_version_keeps_that() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        let bed = scene.live();
        let start = bed.checkpoint();
        bed.sh("echo guest >a");
        scene.host.sh("ln a saved");
        bed.roll_back(&start, OnConflict::Stop).unwrap();
        assert_eq!(scene.host.sh("cat saved; git status -suno"), "guest");
    });
}

#[test]
fn hard_links_stay_linked_however_often_a_rollback_is_undone() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh("ln a twin");
        let bed = scene.live();
        let mut to = bed.checkpoint();
        bed.sh("echo guest >>a");
        for last_line in ["20", "guest", "20", "guest"] {
            to = bed.roll_back(&to, OnConflict::Stop).unwrap().undo.unwrap();
            assert_eq!(scene.host.sh("test a -ef twin; tail -n1 twin"), last_line);
        }
    });
}

#[test]
fn a_rollback_that_saves_nothing_still_restores_a_large_file_that_was_moved() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        let before = scene.host.sh("head -c 3M /dev/urandom >big; cksum big");
        let bed = scene.live();
        let start = bed.checkpoint();
        bed.sh("echo more >>big; mv big moved");
        bed.stop();
        let request = RollbackOptions { on_conflict: OnConflict::Stop, without_undo: true };
        assert_eq!(
            bed.timeline().roll_back(&start, request, |_| Ok(())).unwrap().failures,
            [""; 0]
        );
        assert_eq!(scene.host.sh("test ! -e moved; cksum big"), before);
    });
}

#[test]
fn a_hard_link_leads_no_write_out_of_the_share_and_each_name_within_is_restored() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh("for n in 1 2 3 4 5; do echo store >../$n; ln ../$n $n; done; ln b twin");
        let outside = "cat ../[1-5]; stat -c '%a %Y' ../[1-5]";
        let stored = scene.host.sh(outside);
        let before = Snapshot::of(&scene.host);
        let bed = scene.live();
        let start = bed.checkpoint();
        let seen = bed
            .sh("echo x >1; echo x >>2; truncate -s 1 3; chmod 600 4; touch -d 2001-01-01 5
            echo shared >twin; cat 1 2 b");
        assert_eq!(seen, "x\nstore\nx\nshared");
        assert_eq!(scene.host.sh(outside), stored);
        bed.roll_back(&start, OnConflict::Stop).unwrap();
        before.check(&scene.host, "the rollback").unwrap();
        scene.host.sh("test b -ef twin");
    });
}

#[test]
fn whichever_byte_of_the_journal_is_damaged_a_rollback_is_whole_or_says_that_it_is_not() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh("mkdir many; cd many; seq 4000 | split -l 100");
        let before = Files::of(&scene.host.folder);
        let mut random = clawk_oracle::Rng::with_seed(0);
        let mut failed = 0;
        for round in 0..12 {
            let bed = scene.sandbox(&format!("round{round}"), |_| ());
            let start = bed.checkpoint();
            bed.sh("for file in many/*; do echo x >$file; done");
            bed.stop();
            let find = format!(
                "find ../home/undo/round{round}.*/journal/{} -type f -size +1",
                start.number
            );
            let files = scene.host.sh(&find);
            let file =
                scene.host.folder.join(random.choice(files.lines().collect::<Vec<_>>()).unwrap());
            let mut bytes = fs::read(&file).unwrap();
            let at = random.usize(..bytes.len());
            bytes[at] ^= 1 << random.u8(..8);
            fs::write(&file, bytes).unwrap();

            let failures = bed.roll_back(&start, OnConflict::Force).unwrap().failures.join("\n");
            let lost = before.differing(&Files::of(&scene.host.folder));
            assert!(lost.len() <= 1, "byte {at} of {file:?} cost {lost:?}");
            assert!(
                lost.iter().all(|path| failures.contains(path.to_str().unwrap())),
                "{lost:?}: {failures}"
            );
            failed += usize::from(!failures.is_empty());
            scene.host.sh("rm -r many; mkdir many; cd many; seq 4000 | split -l 100");
        }
        assert!(failed > 6, "only {failed} were noticed");
    });
}

#[test]
fn a_full_home_has_a_way_out_and_the_message_gives_it() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        home_of_its_own(&scene);
        let before = Snapshot::of(&scene.host);
        let bed = scene.live();
        let start = bed.checkpoint();
        bed.sh("echo x >a; yes | head -c 60M >big");
        scene.host.attempt("cat /dev/zero >../home/filler");

        let message = bed.roll_back(&start, OnConflict::Stop).unwrap_err().to_string();
        assert!(message.contains("`clawk rollback live --to 2 --no-undo`"), "{message}");
        let request = RollbackOptions { on_conflict: OnConflict::Stop, without_undo: true };
        let done = bed.timeline().roll_back(&start, request, |_| Ok(())).unwrap();
        assert_eq!(done.failures, [""; 0]);
        before.check(&scene.host, "the rollback").unwrap();
        bed.timeline().forget().unwrap();
        bed.sh("true");
        bed.stop();
        unmount(scene.home.path(), UnmountFlags::DETACH).unwrap();
    });
}

#[test]
fn the_journal_grows_by_the_bytes_that_change() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        // There it can hold no reflink, which `du` would count in full.
        home_of_its_own(&scene);
        let before = scene.host.sh("head -c 40M /dev/urandom >big; cksum big");
        let bed = scene.live();
        let start = bed.checkpoint();
        for _ in 0..3 {
            bed.sh(
                "printf xy >>big; printf z | dd of=big bs=1 seek=1000000 conv=notrunc status=none",
            );
            bed.checkpoint();
        }
        let used: u64 = scene.host.sh("du -sk ../home/undo | cut -f1").parse().unwrap();
        assert!(used < 1024, "{used} KiB");
        let inode = || scene.host.folder.join("big").metadata().unwrap().ino();
        let old = inode();
        bed.roll_back(&start, OnConflict::Stop).unwrap();
        assert_eq!((scene.host.sh("cksum big"), inode()), (before, old));
        unmount(scene.home.path(), UnmountFlags::DETACH).unwrap();
    });
}

#[test]
fn a_tag_keeps_its_checkpoint_from_being_pruned_and_says_so() {
    alone(|| {
        let mut scene = Scene::new(Kind::Plain);
        let (sender, events) = std::sync::mpsc::channel();
        scene.home.call = clawk_api::Call::new(scene.home.call.caller, move |event| {
            sender.send(event).ok().and(None)
        });
        let bed = scene.live();
        let tag: clawk_api::Tag = "good".parse().unwrap();
        bed.sandbox.checkpoint(Cause::Request, Some(tag.clone())).unwrap();
        for round in 0..260 {
            if round >= 257 {
                bed.sh("echo x >>a");
            }
            bed.sandbox.checkpoint(Cause::Agent, None).unwrap();
        }
        assert!(bed.timeline().find("good").unwrap().is_some());
        assert!(format!("{:?}", events.try_iter().last()).contains("--untag good"));
        bed.timeline().untag(&tag).unwrap();
        bed.checkpoint();
        assert!(bed.timeline().checkpoints().unwrap().len() <= 256);
    });
}

#[test]
fn the_patch_of_random_work_applies() {
    alone(|| {
        for_each_seed(0..12, |seed| {
            let scene = Scene::new(if seed % 2 == 0 { Kind::Sha256 } else { Kind::Plain });
            let mut steps = Steps::new(seed * 6);
            let mut story = format!("seed {seed}");
            for _ in 0..8 {
                scene.host.attempt(&steps.file_operation("user"));
            }
            scene.host.sh("mkdir -p turns/empty/deep; printf 'a\\0b' >binary; cp -a . ../before");
            let bed = scene.live();
            let start = bed.checkpoint();
            bed.sh("rm -r turns; echo file >turns; printf c >>binary");
            for _ in 0..12 {
                let script = steps.file_operation("guest");
                story += &format!("\n{script}");
                bed.attempt(&script);
            }
            let differences = bed.timeline().differences(&start).unwrap();
            let patches = differences.iter().filter_map(|it| it.patch(PatchStyle::Exact).ok());
            fs::write(scene.top.path().join("patch"), patches.collect::<Vec<_>>().concat())
                .unwrap();

            let texts = |shell: &Shell| {
                let files =
                    Files::of(&shell.folder).0.into_iter().filter(|(_, it)| !it.is_folder());
                files.map(|(path, it)| (path, it.text, it.mode & 0o170_100)).collect::<Vec<_>>()
            };
            let copy = Shell::new(&scene.top.path().join("before"), &user_home());
            let output = copy.attempt("git apply ../patch");
            if !output.status.success() || texts(&copy) != texts(&scene.host) {
                return Err(format!("{story}\n{}", String::from_utf8_lossy(&output.stderr)));
            }
            Ok(())
        });
    });
}
