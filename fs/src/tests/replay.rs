//! Leases, and what happens when watches or events run out.

use std::fs;
use std::sync::mpsc;

use clawk_devices::Device;

use super::client::{AGENT, Client, Host};
use crate::Fs;
use crate::nodes::ROOT;

/// A guest that has asked for changes, and so may cache.
fn caching(host: &Host) -> Client {
    let mut guest = host.client();
    assert!(guest.changes().is_empty());
    guest.lookup(ROOT, "share").unwrap();
    guest
}

fn leases(guest: &mut Client, folder: u64, name: &str) -> [bool; 2] {
    let entry = guest.lookup(folder, name).unwrap();
    [entry.entry_valid > 0, entry.attr_valid > 0]
}

#[test]
fn nothing_is_leased_to_a_guest_that_does_not_replay() {
    let host = Host::new();
    host.write("file", "");
    let mut guest = host.client();
    let top = guest.top;
    assert_eq!(leases(&mut guest, top, "file"), [false; 2]);
}

#[test]
fn nothing_is_leased_in_a_folder_for_which_no_watch_is_left() {
    let host = Host::new();
    host.write("first/file", "");
    host.write("second/file", "");
    let mut guest = caching(&host);
    guest.fs.server.watches.budget = 2;
    let first = guest.walk("first").unwrap();
    let second = guest.walk("second").unwrap();
    assert_eq!(leases(&mut guest, second, "file"), [false; 2]);
    guest.forget(first, 1);
    guest.walk("second").unwrap();
    assert_eq!(leases(&mut guest, second, "file"), [true; 2]);
}

#[test]
fn the_callback_runs_once_until_the_guest_has_caught_up() {
    let host = Host::new();
    let mut guest = caching(&host);
    let (on_change, rings) = mpsc::channel();
    guest.fs.server.replay.on_change = Some(Box::new(move || on_change.send(()).unwrap()));
    for _ in 0..2 {
        for name in ["a", "b"] {
            host.write(name, "text");
            guest.fs.server.watches.watcher().unwrap().flush();
            assert_eq!(guest.replies(), []);
        }
        assert!(guest.changes().iter().any(|change| change.ends_with(" share/b")));
        assert_eq!(rings.try_iter().count(), 1);
    }
}

#[test]
fn changes_made_while_the_guest_was_saved_are_found() {
    let host = Host::new();
    ["a/grown", "a/removed"].into_iter().for_each(|path| host.write(path, "1"));
    let mut guest = caching(&host);
    ["a/grown", "a/removed"].into_iter().for_each(|path| _ = guest.walk(path).unwrap());
    let state = guest.fs.save().unwrap();
    host.write("a/grown", "12");
    host.write("a/new", "");
    fs::remove_file(host.path("a/removed")).unwrap();

    guest.fs = Fs::new(vec![host.export()], AGENT).unwrap();
    guest.fs.restore(&state).unwrap();
    let changes = guest.changes();
    for change in ["w share/a/grown", "c share/a/new", "r share/a/removed"] {
        assert!(changes.contains(change), "{changes:?}");
    }
    host.write("a/grown", "123");
    assert_eq!(guest.changes(), ["w share/a/grown".to_owned()].into());
}

#[cfg(target_os = "linux")]
#[test]
fn a_change_is_found_though_its_event_was_dropped() {
    let host = Host::new();
    ["a", "b", "quiet/file"].into_iter().for_each(|path| host.write(path, "1"));
    let mut guest = caching(&host);
    guest.walk("quiet/file").unwrap();
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let files =
        ["a", "b"].map(|name| fs::File::options().write(true).open(host.path(name)).unwrap());
    // The kernel merges an event with an equal one just before it.
    for file in files.iter().cycle().take(limit.trim().parse().unwrap()) {
        file.set_len(0).unwrap();
    }
    host.write("quiet/file", "2");
    assert!(guest.changes().contains("w share/quiet/file"));
}

#[test]
fn a_hidden_name_is_never_mentioned() {
    let host = Host::new();
    let mut guest = Client::new(vec![host.export().hide("*.key").unwrap()]);
    guest.changes();
    guest.lookup(ROOT, "share").unwrap();
    host.write("a.key", "");
    fs::rename(host.path("a.key"), host.path("shown")).unwrap();
    let changes = guest.changes();
    assert!(changes.contains("c share/shown"), "{changes:?}");
    assert!(!changes.iter().any(|change| change.contains("key")), "{changes:?}");
}
