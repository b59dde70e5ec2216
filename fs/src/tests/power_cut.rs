//! The shares' journal, against lost and reordered unsynced writes.
//!
//! The share itself keeps all that the guest did, which is the worst that a power cut can do.

use std::collections::{HashMap, HashSet};
use std::fs;

use clawk_oracle::Rng;

use super::client::{AGENT, Client, Host};
use crate::abi::{self, opcode};
use crate::{Fs, History, RollbackOptions};
use crate::{Journal, test_power};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "big", "large"];

fn original(name: &str) -> String {
    name.repeat(if name.len() == 1 { 3000 } else { 400_000 })
}

/// Returns the names that it has changed: for a rename, the old and the new.
fn change(guest: &mut Client, random: &mut Rng) -> Vec<&'static str> {
    let name = random.choice(NAMES).unwrap();
    let other = random.choice(NAMES).unwrap();
    let Ok(file) = guest.walk(name) else { return Vec::new() };
    let size = guest.getattr(file).unwrap().size;
    match random.u8(..6) {
        0..3 => guest.write(file, random.u64(..=size), "written").unwrap(),
        3 => {
            let cut =
                abi::SetattrIn { valid: abi::set::SIZE, size: size / 4 * 3, ..Default::default() };
            guest.setattr(file, cut).unwrap();
        }
        4 => guest.unlink(guest.top, name).unwrap(),
        _ if name == other => return Vec::new(),
        _ => {
            guest.rename((guest.top, name), (guest.top, other), 0).unwrap();
            return vec![name, other];
        }
    }
    vec![name]
}

#[test]
fn after_a_power_cut_all_that_was_overwritten_before_the_last_fsync_is_restored() {
    for seed in clawk_oracle::seeds(0..24) {
        let mut random = Rng::with_seed(seed);
        let host = Host::new();
        NAMES.iter().for_each(|name| host.write(name, &original(name)));
        let top = host.share().parent().unwrap().to_owned();
        let journal = Journal::new(top.join("journal"), u64::MAX);
        journal.checkpoint().unwrap();
        let mut guest = Client::of(
            Fs::new(vec![host.export()], AGENT).unwrap().record_in(journal.clone()).unwrap(),
        );
        let synced_file = guest.create(guest.top, "synced", 0o644).unwrap();
        test_power::record(&top);

        // For each name, the one that its file began with.
        let mut origins = HashMap::from(NAMES.map(|name| (name, name)));
        let mut before_sync = HashSet::new();
        let mut since_sync = HashSet::new();
        for _ in 0..random.u8(4..12) {
            let names = change(&mut guest, &mut random);
            since_sync.extend(names.iter().flat_map(|name| [*name, origins[name]]));
            if let [from, to] = names[..] {
                origins.insert(to, origins[from]);
            }
            if random.u8(..3) == 0 {
                guest.call(opcode::FSYNC, synced_file, &[&[0; 16]]).unwrap();
                before_sync.extend(since_sync.drain());
            }
        }
        let moment = test_power::moments().pop().unwrap();
        test_power::stop();
        drop(guest);
        let left = tempfile::tempdir().unwrap();
        moment.cut(&mut random, left.path());

        let read = |name| fs::read_to_string(host.path(name)).ok();
        let guests = NAMES.map(read);
        let journal = Journal::new(left.path().join("journal"), u64::MAX);
        journal.checkpoint().unwrap();
        let history = History::read(&journal, vec![host.export()], 1).unwrap();
        let named = history.roll_back_with(RollbackOptions::default()).unwrap();
        for (name, guests) in NAMES.into_iter().zip(guests) {
            let is_named = named.iter().any(|it| it.path.ends_with(name));
            let is_left = read(name) == guests && (is_named || !before_sync.contains(name));
            let is_excused = since_sync.contains(name) && is_left;
            assert!(
                read(name) == Some(original(name)) || is_excused,
                "seed {seed}: {name}, {named:?}"
            );
        }
    }
}
