//! Saving and restoring.

use clawk_devices::Device;
use rustix::io::Errno;

use super::client::{AGENT, Client, Host};
use crate::nodes::ROOT;
use crate::{Export, Fs};

fn restore_onto(guest: &mut Client, exports: Vec<Export>) {
    let state = guest.fs.save().unwrap();
    guest.fs = Fs::new(exports, AGENT).unwrap();
    guest.fs.restore(&state).unwrap();
}

#[test]
fn nodes_and_unlinked_open_files_survive() {
    let host = Host::new();
    host.write("a/b/file", "text");
    let mut guest = host.client();
    let file = guest.walk("a/b/file").unwrap();
    let unlinked = guest.create(guest.top, "scratch", 0o600).unwrap();
    guest.write(unlinked, 0, "kept").unwrap();
    guest.write(unlinked, 1 << 40, "far").unwrap();
    guest.unlink(guest.top, "scratch").unwrap();

    restore_onto(&mut guest, vec![host.export()]);
    guest.write(file, 0, "n").unwrap();
    assert_eq!(host.read("a/b/file"), "next");
    assert_eq!(guest.walk("a/b/file").unwrap(), file);
    assert!(guest.read(unlinked).unwrap().starts_with("kept\0"));
    assert_eq!(guest.getattr(unlinked).unwrap().size, (1 << 40) + 3);
    assert!(guest.create(guest.top, "new", 0o644).unwrap() > unlinked);
}

#[test]
fn a_restored_guest_follows_its_export_to_a_copy() {
    let host = Host::new();
    let copy = Host::new();
    host.write("a/file", "original");
    copy.write("a/file", "copy");
    let mut guest = host.client();
    let file = guest.walk("a/file").unwrap();
    restore_onto(&mut guest, vec![copy.export()]);
    assert_eq!(guest.read(file).unwrap(), "copy");
}

#[test]
fn exports_may_come_and_go_across_a_restore() {
    let host = Host::new();
    let other = Host::new();
    host.write("file", "text");
    other.write("file", "other");
    let mut guest = host.client();
    let file = guest.walk("file").unwrap();
    restore_onto(&mut guest, vec![Export::new("other", &other.share()).unwrap()]);
    assert_eq!(guest.read(file), Err(Errno::STALE));
    assert_eq!(guest.list(ROOT), ["other"]);
}
