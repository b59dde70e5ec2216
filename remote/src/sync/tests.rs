use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::SystemTime;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::listing::{Contents, Entry, Item, hash};
use super::*;

struct End {
    to: mpsc::Sender<Vec<u8>>,
    from: mpsc::Receiver<Vec<u8>>,
    sent: usize,
    /// It breaks once it has sent this much.
    limit: usize,
}

impl Pipe for End {
    fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.sent += frame.len();
        let sent = self.sent <= self.limit && self.to.send(frame.into()).is_ok();
        sent.then_some(()).ok_or_else(Error::stopped)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.from.recv().map_err(|_| Error::stopped())
    }
}

fn folder(root: &Path) -> Folder<'static> {
    fs::create_dir_all(root).unwrap();
    Folder::new(root.into(), root.with_extension("staging"))
}

/// Returns how many bytes the sender has sent, unless it has failed.
fn sync(from: &Path, to: &Path, limit: usize) -> Option<usize> {
    let (there, here) = (mpsc::channel(), mpsc::channel());
    let mut sender = End { to: there.0, from: here.1, sent: 0, limit };
    let mut receiver = End { to: here.0, from: there.1, sent: 0, limit: usize::MAX };
    thread::scope(|scope| {
        let sent =
            scope.spawn(move || send(&folder(from), &mut sender, None).map(|()| sender.sent));
        let received = receive(&folder(to), &mut receiver, None);
        drop(receiver);
        received.and(sent.join().unwrap()).ok()
    })
}

/// What rsync would have to change.
fn differences(from: &Path, to: &Path) -> String {
    let mut rsync = Command::new("rsync");
    rsync.args(["-rlptOJcni", "--modify-window=-1", "--delete"]).arg(from.join("")).arg(to);
    let output = rsync.output().expect("install rsync");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

fn noise(len: usize) -> Vec<u8> {
    (0..len.div_ceil(24)).flat_map(|index| hash(&index.to_le_bytes())).take(len).collect()
}

#[test]
fn only_what_is_missing_is_sent_even_after_a_rename_or_a_broken_link() {
    let top = tempfile::tempdir().unwrap();
    let [from, to] = ["from", "to"].map(|name| top.path().join(name));
    fs::create_dir(&from).unwrap();
    let disk = File::create(from.join("disk")).unwrap();
    disk.write_all_at(&noise(4 << 20), 1 << 30).unwrap();
    disk.set_len(1 << 34).unwrap();

    assert_eq!(sync(&from, &to, 3 << 20), None);
    assert!(!to.join("disk").exists());
    assert!(sync(&from, &to, usize::MAX).unwrap() < 2 << 20);
    assert!(to.join("disk").metadata().unwrap().blocks() * 512 < 5 << 20);

    disk.write_all_at(b"changed", (1 << 30) + 5).unwrap();
    fs::rename(from.join("disk"), from.join("moved")).unwrap();
    assert!(sync(&from, &to, usize::MAX).unwrap() < 2 * BLOCK);
    let all = |root: &Path| Listing::of(root, &|_, _| true, true).unwrap();
    assert_eq!(all(&from), all(&to));
}

#[test]
fn a_change_that_keeps_the_size_and_the_time_is_sent() {
    let top = tempfile::tempdir().unwrap();
    let [from, to] = ["from", "to"].map(|name| top.path().join(name));
    fs::create_dir(&from).unwrap();
    for text in ["1.2.3", "1.2.4"] {
        fs::write(from.join("version"), text).unwrap();
        File::open(from.join("version")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        sync(&from, &to, usize::MAX).unwrap();
        assert_eq!(fs::read_to_string(to.join("version")).unwrap(), text);
    }
}

fn edit(root: &Path, (path, kind): (&str, u8)) {
    let path = root.join(path);
    // A link above it leads out of the folder.
    if path.ancestors().skip(1).any(Path::is_symlink) {
        return;
    }
    let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    let _ = fs::create_dir_all(path.parent().unwrap());
    let _ = match kind {
        0 => fs::create_dir(&path),
        1 => symlink("..", &path),
        2 => fs::write(&path, noise(BLOCK + 7)),
        3 => fs::write(&path, "")
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o751))),
        4 => fs::write(&path, [&[0; BLOCK][..], b"end"].concat()),
        _ => Ok(()),
    };
}

fn paths() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["a", "a/b", "a/b/c", "a.b", "up", "up/kept", "é \n"][..])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(22), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rsync_finds_nothing_left_to_do(rounds in prop::collection::vec(prop::collection::vec((paths(), 0..6u8), 0..6), 1..4)) {
        let top = tempfile::tempdir().unwrap();
        let [from, to] = ["from", "to"].map(|name| top.path().join(name));
        fs::create_dir(&from).unwrap();
        for round in rounds {
            round.into_iter().for_each(|step| edit(&from, step));
            prop_assert!(sync(&from, &to, usize::MAX).is_some());
            prop_assert_eq!(differences(&from, &to), "");
        }
    }

    #[test]
    fn no_listing_changes_anything_outside_the_folder(entries in prop::collection::vec((
        prop_oneof![paths(), prop::sample::select(&["../kept", "/kept", "a/../../kept", "", "."][..])],
        0..3u8,
    ), 1..6)) {
        let mut listing = Vec::new();
        for (path, kind) in entries {
            let entry = match kind {
                0 => Entry::Folder { mode: 0o7777 },
                1 => Entry::Link { target: "..".into() },
                _ => Entry::File { mode: 0o7777, modified: (0, 0), contents: Contents::default() },
            };
            Item::Entry(path.into(), entry).write(&mut listing).unwrap();
        }
        fuzz(&[&u16::try_from(listing.len()).unwrap().to_le_bytes()[..], &listing].concat());
    }
}
