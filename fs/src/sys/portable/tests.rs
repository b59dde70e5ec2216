use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::io::Errno;
use tempfile::TempDir;

use super::watcher::Notice;
use super::*;
use crate::name::Name;
use crate::pinned::Pinned;
use crate::stat::{FIFO, FILE, SOCKET};
use crate::sys::EventKind::{self, Lost, Touched, Unsure, Written};

fn name(text: &str) -> Name {
    Name::new(text.as_bytes()).unwrap()
}

fn folder() -> (TempDir, Pinned) {
    let folder = TempDir::new_in("/tmp").unwrap();
    let pinned = Pinned::root(&folder.path().canonicalize().unwrap()).unwrap();
    (folder, pinned)
}

#[cfg(target_os = "linux")]
#[test]
fn each_error_has_the_number_that_linux_gives_it() {
    for (error, _) in errno::NUMBERS {
        assert_eq!(guest_errno(error), error.raw_os_error(), "{error}");
    }
    assert_eq!(guest_errno(Errno::CHILD), Errno::IO.raw_os_error());
}

#[test]
fn what_is_held_by_name_is_not_confused_with_what_takes_its_name() {
    let (top, pinned) = folder();
    let secret = top.path().join("secret");
    let path = top.path().join("fifo");
    fs::write(&secret, "").unwrap();
    let before = secret.metadata().unwrap().permissions().mode();
    make_node(&pinned.fd, &name("fifo"), FIFO | 0o600).unwrap();
    let fifo = pinned.pin(&name("fifo")).unwrap();
    assert_eq!(fifo.create(&name("child"), 0o600).err(), Some(Errno::NOTDIR));

    fs::remove_file(&path).and_then(|()| symlink(&secret, &path)).unwrap();
    assert_eq!(set_permissions(&fifo.fd, 0o777), Err(Errno::STALE));
    assert_eq!(link(&fifo.fd, &pinned.fd, &name("twin")), Err(Errno::STALE));
    assert_eq!(secret.metadata().unwrap().permissions().mode(), before);
}

#[test]
fn no_kind_of_node_is_made_through_a_link() {
    let (top, pinned) = folder();
    symlink("elsewhere", top.path().join("link")).unwrap();
    for kind in [FILE, FIFO, SOCKET] {
        assert_eq!(make_node(&pinned.fd, &name("link"), kind | 0o600), Err(Errno::EXIST));
        let fresh = name(&kind.to_string());
        make_node(&pinned.fd, &fresh, kind | 0o600).unwrap();
        assert_eq!(pinned.pin(&fresh).unwrap().stat.kind(), kind);
    }
    assert_eq!(pinned.find(&name("elsewhere")), Ok(None));
}

#[test]
fn an_open_file_is_followed_to_its_new_name_and_not_to_its_successor() {
    let (top, pinned) = folder();
    let [old, new] = ["old", "new"].map(|name| top.path().join(name));
    fs::write(&old, "first").unwrap();
    let file = pinned.pin(&name("old")).unwrap();
    fs::rename(&old, &new).and_then(|()| fs::write(&old, "second")).unwrap();
    crate::pinned::fill(file.open(true).unwrap(), b"written").unwrap();
    assert_eq!([&old, &new].map(|path| fs::read_to_string(path).unwrap()), ["second", "written"]);

    fs::rename(&old, &new).unwrap();
    assert!(file.open(true).is_err());
    assert_eq!(file.contents(100).unwrap(), b"written");
}

#[test]
fn a_path_of_any_length_is_walked_by_way_of_no_link() {
    let (top, pinned) = folder();
    let path = vec![name(&"n".repeat(255)); 9];
    let deepest = path.iter().fold(pinned.clone(), |at, name| {
        rustix::fs::mkdirat(&at.fd, name.as_bytes(), mode(0o700)).unwrap();
        at.pin(name).unwrap()
    });
    assert_eq!(pinned.descend(&path).unwrap().stat.identity, deepest.stat.identity);
    symlink(".", top.path().join("link")).unwrap();
    assert_eq!(pinned.descend(&[name("link"), path[0].clone()]).err(), Some(Errno::LOOP));
}

/// What a watcher of `top` makes of `notice`. Its stream covers another tree, and so is silent.
fn heard(top: &Path, notice: Notice) -> Vec<(Option<Name>, EventKind)> {
    let watcher = Watcher::new(&[]).unwrap();
    let mut events = Vec::new();
    watcher.add(&Pinned::root(top).unwrap().fd).unwrap();
    watcher.inbox.post(Notice { path: top.join(&notice.path), ..notice });
    watcher.read(&mut events);
    events.into_iter().map(|event| (event.name, event.kind)).collect()
}

#[test]
fn our_own_changes_are_only_compared_and_those_of_others_are_replayed() {
    let (top, _) = folder();
    let file = Some(name("file"));
    let notice =
        Notice { path: "file".into(), came_or_went: true, written: true, ..Notice::default() };
    let own = Notice { is_own: true, ..notice.clone() };
    assert_eq!(heard(top.path(), own), [(file.clone(), Unsure)]);
    assert_eq!(
        heard(top.path(), notice),
        [(file.clone(), Unsure), (None, Touched), (file, Written)]
    );
}

#[test]
fn a_path_that_no_longer_leads_anywhere_costs_a_scan_only_in_a_watched_folder() {
    let (top, _) = folder();
    fs::create_dir(top.path().join("unwatched")).unwrap();
    let written = |path: &str| Notice { path: path.into(), written: true, ..Notice::default() };
    assert_eq!(heard(top.path(), written("moved/file")), [(None, Lost)]);
    assert_eq!(heard(top.path(), written("unwatched/moved/file")), []);
}

#[test]
fn a_stream_that_has_gone_deaf_asks_for_a_scan_at_each_flush() {
    let (_top, pinned) = folder();
    let watcher = Watcher::new(&[]).unwrap();
    watcher.add(&pinned.fd).unwrap();
    watcher.inbox.lose(true);
    for _ in 0..2 {
        let mut events = Vec::new();
        watcher.flush();
        watcher.read(&mut events);
        assert!(events.iter().any(|event| event.kind == Lost));
    }
}
