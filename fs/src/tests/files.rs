//! Ordinary work with files, as root and as other host users.

use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use super::client::{AGENT, Host, READ_WRITE};
use crate::abi;

/// Runs `test` on a thread that is the host user `uid`.
#[cfg(target_os = "linux")]
fn as_host_user(uid: u32, test: impl FnOnce(&Host) + Send) {
    use std::os::unix::fs::chown;

    use rustix::process::{Gid, Uid, geteuid};
    use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

    assert!(geteuid().is_root(), "this test acts as other users, so it must be run as root");
    let host = Host::new();
    for path in [host.share().parent().unwrap(), &host.share()] {
        chown(path, Some(uid), Some(uid)).unwrap();
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let user = Uid::from_raw(uid);
            let group = Gid::from_raw(uid);
            set_thread_res_gid(group, group, group).unwrap();
            set_thread_res_uid(user, user, user).unwrap();
            test(&host);
        });
    });
}

/// A thread has no user of its own here, and the tests are run by an ordinary one.
#[cfg(target_os = "macos")]
fn as_host_user(_uid: u32, test: impl FnOnce(&Host) + Send) {
    test(&Host::new());
}

#[test]
fn guest_user_and_guest_root_make_files_that_the_host_user_owns() {
    for host_uid in [501, 1000, 1001] {
        as_host_user(host_uid, |host| {
            let mut guest = host.client();
            let host_uid = rustix::process::geteuid().as_raw();
            for (uid, name) in [(AGENT.uid, "user"), (0, "root")] {
                guest.uid = uid;
                let folder = guest.mkdir(guest.top, name, 0o777).unwrap();
                let file = guest.create(folder, "file", 0o666).unwrap();
                let give_away =
                    abi::SetattrIn { valid: 0b110, uid: 7, gid: 7, ..Default::default() };
                let attr = guest.setattr(file, give_away).unwrap();
                assert_eq!((attr.uid, attr.gid), (7, 7));
                for (path, mode) in [(name.to_owned(), 0o777), (format!("{name}/file"), 0o666)] {
                    let meta = host.path(&path).metadata().unwrap();
                    assert_eq!((meta.uid(), meta.mode() & 0o7777), (host_uid, mode));
                }
            }
        });
    }
}

#[test]
fn modes_that_shut_the_host_user_out_do_not_stop_the_guest() {
    as_host_user(1000, |host| {
        let mut guest = host.client();
        let folder = guest.mkdir(guest.top, "folder", 0o555).unwrap();
        for mode in [0, 0o200, 0o444] {
            let name = format!("{mode:o}");
            let file = guest.create(folder, &name, mode).unwrap();
            guest.write(file, 0, "one").unwrap();
            guest.release(file);
            guest.open(file, READ_WRITE).unwrap();
            guest.write(file, 3, " two").unwrap();
            assert_eq!(guest.read(file).unwrap(), "one two");
            assert_eq!(guest.getattr(file).unwrap().mode & 0o7777, mode);
            guest.unlink(folder, &name).unwrap();
        }
        assert_eq!(host.path("folder").metadata().unwrap().mode() & 0o7777, 0o555);
    });
}

#[test]
fn an_open_file_outlives_its_name() {
    let host = Host::new();
    host.write("theirs", "old");
    let mut guest = host.client();
    let mine = guest.create(guest.top, "mine", 0o644).unwrap();
    guest.unlink(guest.top, "mine").unwrap();
    guest.write(mine, 0, "still here").unwrap();
    assert_eq!(guest.read(mine).unwrap(), "still here");
    assert_eq!(guest.getattr(mine).unwrap().nlink, 0);

    let theirs = guest.walk("theirs").unwrap();
    guest.open(theirs, 0).unwrap();
    std::fs::remove_file(host.path("theirs")).unwrap();
    host.write("theirs", "new");
    assert_eq!(guest.read(theirs).unwrap(), "old");
    assert_ne!(guest.walk("theirs").unwrap(), theirs);
}

#[test]
fn hard_links_share_a_node_that_follows_renames() {
    let host = Host::new();
    host.write("a/one", "text");
    std::fs::hard_link(host.path("a/one"), host.path("two")).unwrap();
    let mut guest = host.client();
    let top = guest.top;
    let file = guest.walk("a/one").unwrap();
    assert_eq!(guest.walk("two").unwrap(), file);
    guest.unlink(top, "two").unwrap();
    guest.rename((top, "a"), (top, "b"), 0).unwrap();
    assert_eq!(guest.read(file).unwrap(), "text");
}

#[test]
fn a_forgotten_folder_lasts_as_long_as_a_file_in_it() {
    let host = Host::new();
    host.write("folder/file", "text");
    let mut guest = host.client();
    let folder = guest.walk("folder").unwrap();
    let file = guest.walk("folder/file").unwrap();
    guest.forget(folder, 2);
    assert_eq!(guest.read(file).unwrap(), "text");
    guest.forget(file, 1);
    assert_eq!(guest.getattr(file).err(), Some(Errno::STALE));
    assert_eq!(guest.getattr(folder).err(), Some(Errno::STALE));
}

#[test]
fn a_listing_misses_nothing_while_its_entries_are_removed() {
    let host = Host::new();
    (0..300).for_each(|index| host.write(&format!("file-{index}"), ""));
    let mut guest = host.client();
    let top = guest.top;
    let mut offset = 2;
    assert_eq!(guest.list(top).len(), 300);
    while let batch @ [.., last] = &guest.list_after(top, offset).unwrap()[..] {
        batch.iter().for_each(|(_, name)| guest.unlink(top, name).unwrap());
        offset = last.0;
    }
    assert_eq!(host.share().read_dir().unwrap().count(), 0);
}

#[test]
fn a_path_may_be_longer_than_the_host_allows_in_one_call_but_not_endless() {
    let host = Host::new();
    let mut guest = host.client();
    let name = "n".repeat(255);
    let deep = (0..40).fold(guest.top, |folder, _| guest.mkdir(folder, &name, 0o755).unwrap());
    guest.create(deep, b"\xff\n", 0o644).unwrap();
    assert_eq!(guest.list(deep), ["\u{fffd}\n"]);
    let deeper = (0..60).try_fold(deep, |folder, _| guest.mkdir(folder, &name, 0o755));
    assert_eq!(deeper, Err(Errno::NAMETOOLONG));
}
