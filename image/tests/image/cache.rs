//! The cache under sharing, damage and deletion.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, Barrier};
use std::{fs, thread};

use clawk_image::{Cache, Image, Maintenance};

use crate::fixture::{ARCH, Bench, Tar, Tasks, assert_fails, gzip, noise, program, run};
use crate::{child, disk};

fn bench() -> Bench {
    Bench::with(&[Tar::default().file("f", noise(100_000))])
}

#[test]
fn first_runs_at_once_do_the_work_once() {
    let bench = bench();
    let start = Barrier::new(4);
    let fetch = || {
        let tasks = Arc::new(Tasks::default());
        start.wait();
        let image = bench.cache().with_progress(tasks.clone()).image(&bench.reference("oci"));
        (image.unwrap(), tasks.count("Writing the disk"))
    };
    let results = thread::scope(|s| [(); 4].map(|()| s.spawn(fetch)).map(|t| t.join().unwrap()));
    assert!(results.iter().all(|(image, _)| *image == results[0].0));
    assert_eq!(results.iter().map(|(_, writes)| writes).sum::<usize>(), 1);
}

#[test]
fn progress_adds_up_to_its_totals() {
    let bench = bench();
    let tasks = Arc::new(Tasks::default());
    bench.cache().with_progress(tasks.clone()).image(&bench.reference("oci")).unwrap();
    let tasks = tasks.0.lock().unwrap();
    assert_eq!(tasks.len(), 2);
    assert!(tasks.iter().all(|(_, total, done)| *total == Some(*done)), "{tasks:?}");
}

#[test]
fn a_hit_reads_no_layer_and_writes_nothing() {
    let bench = bench();
    assert_eq!(bench.cache().cached_image(&bench.reference("oci")), None);
    assert!(!bench.path("cache").exists());
    let image = bench.convert().unwrap();
    fs::remove_dir_all(bench.path("oci/blobs")).unwrap();
    // Permissions do not stop root, but nothing can be locked below a file.
    fs::remove_dir_all(bench.path("cache/locks")).unwrap();
    fs::write(bench.path("cache/locks"), "").unwrap();
    assert_eq!(bench.convert().unwrap(), image);
    assert_eq!(bench.cache().cached_image(&bench.reference("oci")), Some(image));
}

#[test]
fn a_rewritten_file_gives_a_new_image_even_with_its_old_size_and_time() {
    let bench = Bench::new();
    let pack = |name| {
        bench.tag(&[("latest", bench.image(ARCH, &[Tar::default().file(name, "")], gzip))]);
        run(program("tar", "tar").current_dir(bench.path("oci")).args([
            "-cb200",
            "-f../a.tar",
            ".",
        ]));
        let file = fs::File::open(bench.path("a.tar")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        disk::paths(&bench.cache().image(&bench.reference("a.tar")).unwrap())
    };
    assert_eq!([pack("old"), pack("new")], [["old"], ["new"]]);
}

#[test]
fn a_killed_run_leaves_nothing_once_the_next_has_run() {
    let bench = bench();
    let mut command = child::command(&bench, &bench.reference("oci").to_string());
    let status = command.env(child::DIE_IN, "Writing the disk").output().unwrap().status;
    assert_eq!(status.signal(), Some(9));
    let images = || Vec::from_iter(fs::read_dir(bench.path("cache/images")).unwrap().flatten());
    assert_eq!(images().len(), 1);
    assert!(Maintenance(&bench.cache()).images().unwrap().is_empty());

    let image = bench.convert().unwrap();
    assert_eq!(Vec::from_iter(images().iter().map(|entry| entry.path())), [image.folder()]);
}

#[test]
fn a_damaged_entry_is_made_again() {
    let bench = bench();
    let image = bench.convert().unwrap();
    fs::remove_file(image.disk()).unwrap();
    assert_eq!(disk::paths(&bench.convert().unwrap()), ["f"]);
}

#[test]
fn a_kept_image_outlives_the_cache_also_on_another_filesystem() {
    let bench = bench();
    let odd = format!("café 'au' lait {}", "x".repeat(200));
    let cache = Cache::new(bench.path(&odd));
    let image = cache.image(&bench.reference("oci")).unwrap();
    let listing = disk::list(&image);
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    let linked = image.keep_in(bench.path("home").join(&odd)).unwrap();
    let copied = image.keep_in(elsewhere.path()).unwrap();
    assert_eq!(linked.disk().metadata().unwrap().nlink(), 2);
    let copy = copied.disk().metadata().unwrap();
    assert!(copy.nlink() == 1 && copy.blocks() * 512 < 8 << 20, "{copy:?}");

    fs::remove_dir_all(cache.path()).unwrap();
    assert_eq!(image.keep_in(elsewhere.path()).unwrap(), copied);
    for kept in [linked, copied] {
        let reopened = Image::open(kept.folder()).unwrap();
        assert_eq!((reopened.id(), reopened.env()), (image.id(), image.env()));
        assert_eq!(disk::list(&reopened), listing);
    }
}

#[test]
fn images_are_listed_by_name_and_can_be_removed() {
    let bench = bench();
    let name = "oci";
    let cache = bench.cache();
    let image = bench.convert().unwrap();
    let kept = image.keep_in(bench.path("home")).unwrap();
    assert_eq!(
        Maintenance(&cache).images().unwrap(),
        [(image.clone(), vec![bench.reference(name).to_string()])]
    );
    assert!(
        !Maintenance(&cache).remove_image(&kept).unwrap()
            && Maintenance(&cache).remove_image(&image).unwrap()
    );
    assert!(Maintenance(&cache).images().unwrap().is_empty() && !image.folder().exists());
    assert_eq!(disk::paths(&kept), ["f"]);
}

#[test]
fn an_image_that_someone_else_has_in_hand_is_not_removed() {
    let bench = bench();
    let ours = bench.convert().unwrap();
    let theirs = bench.convert().unwrap();
    // Each attempt must leave its own hold in place.
    for image in [&ours, &theirs, &ours] {
        assert!(image.is_in_use() && !Maintenance(&bench.cache()).remove_image(image).unwrap());
    }
    drop(theirs);
    assert!(!ours.is_in_use() && Maintenance(&bench.cache()).remove_image(&ours).unwrap());
    assert_eq!(fs::read_dir(bench.path("cache/images")).unwrap().count(), 0);
}

#[test]
fn lookups_always_get_a_whole_image_while_another_thread_removes_them() {
    let bench = bench();
    thread::scope(|scope| {
        let user = scope.spawn(|| {
            for round in 0..20 {
                let kept = bench.convert().unwrap().keep_in(bench.path(format!("home{round}")));
                assert!(kept.unwrap().disk().exists());
            }
        });
        while !user.is_finished() {
            for (image, _) in Maintenance(&bench.cache()).images().unwrap() {
                Maintenance(&bench.cache()).remove_image(&image).unwrap();
            }
        }
    });
}

#[test]
fn a_folder_from_a_newer_version_says_so() {
    let bench = Bench::new();
    fs::write(bench.path("manifest.json"), r#"{"version": 99}"#).unwrap();
    assert_fails(Image::open(bench.path("")), "upgrade clawk");
}

#[test]
fn the_cache_follows_the_environment() {
    let bench = bench();
    let mut command = child::command(&bench, "oci");
    command.current_dir(bench.path("")).env("CLAWK_CACHE", "");
    child::fetch(&mut command).unwrap();
    child::fetch(command.env("XDG_CACHE_HOME", bench.path("xdg"))).unwrap();
    for path in ["home/.cache/clawk", "xdg/clawk"] {
        assert_eq!(Maintenance(&Cache::new(bench.path(path))).images().unwrap().len(), 1, "{path}");
    }
}
