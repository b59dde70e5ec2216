//! Random work on both sides, against the same work on a plain folder.

use std::ops::Range;
use std::thread;

use tempfile::TempDir;

use super::bed::{Bed, alone, user_home};
use crate::store::Home;

/// Runs `test` on each seed, and fails with the reports of all that fail.
pub fn for_each_seed(default: Range<u64>, test: fn(u64) -> Result<(), String>) {
    let seeds = clawk_oracle::seeds(default);
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        // Its mounts go with its thread.
        let outcome = thread::spawn(move || test(seed)).join();
        failures.extend(outcome.unwrap_or_else(|_| Err(format!("seed {seed} panicked"))).err());
    }
    assert!(
        failures.is_empty(),
        "{}\n\n{} of {seeds:?} failed",
        failures.join("\n\n"),
        failures.len()
    );
}

#[test]
fn work_on_either_side_ends_as_it_would_on_the_host_alone() {
    alone(|| {
        for_each_seed(0..6, |seed| {
            let top = TempDir::new().unwrap();
            let home = Home::for_tests(&top.path().join("home"));
            let start = |workspace: &_| Bed::new(&home, "live", workspace, |_| ());
            clawk_oracle::compare(seed, 20, [top.path(), &user_home()], start)
        });
    });
}
