//! What release 0986a7e stored still opens.
//!
//! The archive was written by that release's devices, in `/mnt`. Its guest overwrote `edited`,
//! removed `src/removed`, moved `moved` into `src`, made `made`, and kept an unlinked file open. It
//! filled the disk's first sector with 1, and after a second checkpoint with 2. The base has 9s.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use clawk_devices::blk::{Blk, Disk, Durability};
use clawk_devices::test_driver::Driver;
use clawk_devices::{Device, SavedState};
use rustix::mount::{MountFlags, mount};

use super::client::Client;
use crate::{DiskJournal, Export, History, Journal};

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/release-0986a7e.tar.gz");
/// The nodes that its guest held.
const EDITED: u64 = 3;
const UNLINKED: u64 = 7;

fn unpack() -> (Export, Journal) {
    let archive = File::open(ARCHIVE).unwrap();
    clawk_oracle::own_mounts();
    mount("none", "/mnt", "tmpfs", MountFlags::empty(), None).unwrap();
    assert!(Command::new("tar").args(["-xz", "-C/mnt"]).stdin(archive).status().unwrap().success());
    let export = Export::new("share", "/mnt/share".as_ref()).unwrap();
    (export, Journal::new("/mnt/journal".into(), u64::MAX))
}

fn state(file: &str) -> SavedState {
    postcard::from_bytes(&fs::read(file).unwrap()).unwrap()
}

#[test]
fn its_journal_rolls_a_share_back_together_with_newer_work() {
    let (export, journal) = unpack();
    let server = crate::Fs::new(vec![export.clone()], super::client::AGENT).unwrap();
    let mut guest = Client::of(server.record_in(journal.clone()).unwrap());
    let file = guest.walk("edited").unwrap();
    guest.write(file, 0, "newer\n").unwrap();
    drop(guest);

    journal.checkpoint().unwrap();
    // A moved file is known by its inode, which no archive keeps. So it is named, and stays.
    let left = History::read(&journal, vec![export], 1).unwrap().roll_back(false).unwrap();
    assert_eq!(left, ["/mnt/share/moved", "/mnt/share/src/moved"].map(Path::new));
    let listing = Command::new("grep").args(["-r", ""]).current_dir("/mnt/share").output().unwrap();
    let mut lines: Vec<_> = str::from_utf8(&listing.stdout).unwrap().lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["edited:old", "src/moved:same", "src/removed:gone"]);
}

#[test]
fn its_file_servers_state_is_restored() {
    let mut guest = Client::new(vec![unpack().0]);
    guest.fs.restore(&state("/mnt/fs.state")).unwrap();
    assert_eq!([EDITED, UNLINKED].map(|node| guest.read(node).unwrap()), ["new\n", "kept"]);
}

#[test]
fn its_disk_opens_and_rolls_back() {
    let (_, journal) = unpack();
    for (since, fill) in [(None, 2), (Some(2), 1), (Some(1), 9)] {
        let overlay = File::options().read(true).write(true).open("/mnt/overlay").unwrap();
        let mut disk =
            Disk::open(File::open("/mnt/base").unwrap(), overlay, Durability::Lasting).unwrap();
        journal.checkpoint().unwrap();
        since.map(|since| DiskJournal::roll_back(&journal, &mut disk, since)).transpose().unwrap();
        let mut blk = Blk::new(disk);
        blk.restore(&state("/mnt/blk.state")).unwrap();
        let read_first_two = Driver::new(1).call(&mut blk, 0, &[&[0; 16]], &[1024, 1]);
        assert_eq!(read_first_two, [&[fill; 512][..], &[9; 512], &[0]].concat());
    }
}
