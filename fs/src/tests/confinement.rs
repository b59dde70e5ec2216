//! What the guest must never reach or make.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use rustix::io::Errno;

use super::client::{Client, Host, READ_WRITE, fingerprint};
use crate::abi::{self, set};
use crate::nodes::ROOT;
use crate::stat::{FIFO, FILE};
use crate::{Export, Fs};

#[test]
fn names_that_are_not_one_component_are_refused() {
    let host = Host::new();
    host.write("file", "");
    let before = fingerprint(&host.outside());
    let mut guest = host.client();
    let top = guest.top;
    let file = guest.walk("file").unwrap();
    let absolute = host.outside().join("secret");
    for name in ["", ".", "..", "../outside/secret", "../outside/new", absolute.to_str().unwrap()] {
        let outcomes = [
            guest.lookup(top, name).map(drop),
            guest.create(top, name, 0o644).map(drop),
            guest.mkdir(top, name, 0o755).map(drop),
            guest.mknod(top, name, FIFO).map(drop),
            guest.symlink(top, name, "x").map(drop),
            guest.link(file, top, name).map(drop),
            guest.unlink(top, name),
            guest.rmdir(top, name),
            guest.rename((top, "file"), (top, name), 0),
            guest.rename((top, name), (top, "loot"), 0),
        ];
        assert_eq!(outcomes, [Err(Errno::INVAL); 10], "{name}");
    }
    assert_eq!(fingerprint(&host.outside()), before);
}

#[test]
fn a_symlink_is_never_followed() {
    let host = Host::new();
    let before = fingerprint(&host.outside());
    let mut guest = host.client();
    let top = guest.top;
    let folder = guest.symlink(top, "folder", "../outside").unwrap();
    let file = guest.symlink(top, "file", "../outside/secret").unwrap();

    assert_eq!(guest.lookup(folder, "secret").err(), Some(Errno::NOTDIR));
    assert_eq!(guest.create(folder, "new", 0o644), Err(Errno::NOTDIR));
    assert_eq!(guest.list_after(folder, 0), Err(Errno::NOTDIR));
    assert!(guest.create(top, "file", 0o644).is_err());
    assert!(guest.open(file, READ_WRITE | abi::O_TRUNC).is_err());
    assert!(guest.read(file).is_err());
    assert!(guest.write(file, 0, "x").is_err());
    assert!(guest.chmod(file, 0o777).is_err());
    assert!(guest.set_xattr(file, "user.x", "x").is_err());
    let touch = abi::SetattrIn { valid: set::MTIME, mtime: 5, ..Default::default() };
    assert_eq!(guest.setattr(file, touch).unwrap().mtime, 5);
    guest.link(file, top, "again").unwrap();
    assert!(host.path("again").is_symlink());
    assert_eq!(fingerprint(&host.outside()), before);
}

#[test]
fn a_folder_that_was_swapped_for_a_symlink_leads_nowhere() {
    let host = Host::new();
    host.write("a/secret", "mine");
    let mut guest = host.client();
    let folder = guest.walk("a").unwrap();
    let file = guest.walk("a/secret").unwrap();
    fs::rename(host.path("a"), host.outside().join("a")).unwrap();
    symlink(host.outside(), host.path("a")).unwrap();
    let before = fingerprint(&host.outside());

    assert_eq!(guest.read(file), Err(Errno::STALE));
    assert_eq!(guest.write(file, 0, "x"), Err(Errno::STALE));
    assert_eq!(guest.create(folder, "new", 0o644), Err(Errno::STALE));
    assert_eq!(guest.unlink(folder, "secret"), Err(Errno::STALE));
    assert_eq!(fingerprint(&host.outside()), before);
}

#[test]
fn no_setuid_file_or_device_node_can_be_made() {
    let host = Host::new();
    host.write("tool", "old");
    fs::set_permissions(host.path("tool"), Permissions::from_mode(0o6755)).unwrap();
    let mut guest = host.client();
    guest.uid = 0;
    let top = guest.top;
    guest.create(top, "created", 0o6755).unwrap();
    guest.mknod(top, "made", FILE | 0o6755).unwrap();
    let changed = guest.create(top, "changed", 0o644).unwrap();
    guest.chmod(changed, 0o6755).unwrap();
    let tool = guest.walk("tool").unwrap();
    guest.write(tool, 0, "new").unwrap();
    for name in ["created", "made", "changed", "tool"] {
        assert_eq!(host.path(name).metadata().unwrap().mode(), FILE | 0o755, "{name}");
    }
    assert_eq!(guest.mknod(top, "char", 0o020_666), Err(Errno::PERM));
    assert_eq!(guest.mknod(top, "block", 0o060_666), Err(Errno::PERM));
    assert_eq!(guest.rename((top, "made"), (top, "whiteout"), 4), Err(Errno::INVAL));
    assert_eq!(guest.set_xattr(tool, "security.capability", "x"), Err(Errno::NOTSUP));
}

#[test]
fn a_fifo_is_never_opened() {
    let host = Host::new();
    let mut guest = host.client();
    let fifo = guest.mknod(guest.top, "fifo", FIFO | 0o666).unwrap();
    assert_eq!(guest.open(fifo, 0).err(), Some(Errno::INVAL));
    assert_eq!(guest.read(fifo), Err(Errno::INVAL));
    assert_eq!(guest.write(fifo, 0, "x"), Err(Errno::INVAL));
    assert!(guest.create(guest.top, "fifo", 0o644).is_err());
}

#[test]
fn a_read_only_export_refuses_every_change() {
    let host = Host::new();
    let other = Host::new();
    host.write("folder/file", "text");
    other.write("mine", "");
    let before = fingerprint(&host.share());
    let writable = Export::new("other", &other.share()).unwrap();
    let mut guest = Client::new(vec![host.export().read_only(true), writable]);
    let top = guest.top;
    let folder = guest.walk("folder").unwrap();
    let file = guest.walk("folder/file").unwrap();
    let other = guest.lookup(ROOT, "other").unwrap();
    let outcomes = [
        guest.create(top, "new", 0o644).map(drop),
        guest.mkdir(top, "new", 0o755).map(drop),
        guest.mkdir(ROOT, "new", 0o755).map(drop),
        guest.symlink(top, "new", "x").map(drop),
        guest.link(file, top, "new").map(drop),
        guest.unlink(folder, "file"),
        guest.rename((top, "folder"), (other.node, "new"), 0),
        guest.rename((other.node, "mine"), (top, "new"), 0),
        guest.open(file, READ_WRITE).map(drop),
        guest.open(file, abi::O_TRUNC).map(drop),
        guest.write(file, 0, "x"),
        guest.chmod(file, 0o600).map(drop),
        guest.set_xattr(file, "user.x", "x"),
    ];
    assert_eq!(outcomes, [Err(Errno::ROFS); 13]);
    assert_eq!(guest.link(file, other.node, "new"), Err(Errno::XDEV));
    assert_eq!(guest.read(file).unwrap(), "text");
    assert_eq!(fingerprint(&host.share()), before);
}

#[test]
fn bad_exports_are_refused_with_the_reason() {
    let host = Host::new();
    let error = Export::new("a/b", &host.share()).unwrap_err();
    assert!(error.to_string().contains("one path component"), "{error}");
    let error = Export::new("a", &host.path("absent")).unwrap_err();
    assert!(error.to_string().contains("absent: No such file"), "{error}");
    let error = Fs::new(vec![host.export(), host.export()], super::client::AGENT).err().unwrap();
    assert_eq!(error.to_string(), "two shares are named \"share\"");
}
