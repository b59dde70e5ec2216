//! Requests that have to wait for a copy, a checksum or a sync.

use std::fs;

use clawk_devices::fs::FileServer;
use zerocopy::IntoBytes;

use super::client::{AGENT, Client, Host, string};
use crate::abi::{self, opcode};
use crate::{Fs, History, Journal, RollbackOptions};

/// Long enough that no job ends before the device has turned to its next request.
const SIZE: usize = 48 << 20;

fn recorded(host: &Host) -> (Client, Journal) {
    let journal = Journal::new(host.outside().join("journal"), u64::MAX);
    journal.checkpoint().unwrap();
    let fs = Fs::new(vec![host.export()], AGENT).unwrap().record_in(journal.clone()).unwrap();
    (Client::of(fs), journal)
}

fn roll_back(host: &Host, guest: Client, journal: &Journal) {
    drop(guest);
    let history = History::read(journal, vec![host.export()], 1).unwrap();
    journal.checkpoint().unwrap();
    assert!(history.roll_back_with(RollbackOptions::default()).unwrap().is_empty());
}

fn cut_off() -> abi::SetattrIn {
    abi::SetattrIn { valid: abi::set::SIZE, size: 0, ..Default::default() }
}

#[test]
fn a_request_that_waits_for_the_journal_holds_up_no_other_and_loses_nothing() {
    let host = Host::new();
    let names = ["cut", "patched", "removed"];
    let original = |name: &str| name[..1].repeat(SIZE);
    names.iter().for_each(|name| host.write(name, &original(name)));
    let (mut guest, journal) = recorded(&host);
    let [cut, patched, _] = names.map(|name| guest.walk(name).unwrap());
    let write = abi::IoIn { offset: 5, size: 3, ..Default::default() };

    guest.offer(1, opcode::SETATTR, cut, &[cut_off().as_bytes()]);
    guest.offer(
        2,
        opcode::MKDIR,
        guest.top,
        &[abi::MkdirIn { mode: 0o755, umask: 0 }.as_bytes(), &string("new")],
    );
    guest.offer(3, opcode::WRITE, patched, &[write.as_bytes(), b"one"]);
    guest.offer(4, opcode::WRITE, patched, &[write.as_bytes(), b"two"]);
    guest.offer(5, opcode::UNLINK, guest.top, &[&string("removed")]);
    guest.offer(6, opcode::FSYNC, guest.top, &[&[0; 16]]);
    let mut replies = guest.replies();
    assert_eq!(replies[0], (2, 0));
    replies.sort_unstable();
    assert_eq!(replies, [1, 2, 3, 4, 5, 6].map(|number| (number, 0)));
    assert!(host.read("cut").is_empty() && !host.path("removed").exists());
    assert!(["one", "two"].contains(&&host.read("patched")[5..8]));

    roll_back(&host, guest, &journal);
    assert!(names.iter().all(|name| host.read(name) == original(name)));
}

#[test]
fn a_copy_that_the_host_has_outdated_is_made_again() {
    let host = Host::new();
    host.write("file", &"a".repeat(SIZE));
    let (mut guest, journal) = recorded(&host);
    let file = guest.walk("file").unwrap();
    let header = abi::InHeader { opcode: opcode::SETATTR, node: file, ..Default::default() };
    let serve = |fs: &mut Fs| {
        let mut request = [header.as_bytes(), cut_off().as_bytes()].concat();
        fs.serve(&mut (&mut request[..]).into(), &mut (&mut [0; 512][..]).into(), true)
    };
    assert_eq!(serve(&mut guest.fs), None);
    while guest.fs.jobs_ended() == 0 {
        std::thread::yield_now();
    }
    let newer = "b".repeat(SIZE + 1);
    host.write("file", &newer);
    assert!(serve(&mut guest.fs).is_some() && host.read("file").is_empty());

    let kept = fs::read_dir(journal.folder_of(1).join("kept")).unwrap();
    let kept: Vec<_> = kept.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    assert!(kept == [newer.as_bytes()]);
}
