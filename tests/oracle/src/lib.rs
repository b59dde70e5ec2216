//! The host as the oracle: a seeded sequence of real commands runs natively in one copy of a
//! repository, and in another with each step on the host or in a guest. The two must end alike.
//!
//! The guest is a real one, or a [`Mount`] of the file server under this machine's own kernel.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod compare;
#[cfg(target_os = "linux")]
mod mount;
mod repository;
mod shell;
mod steps;

pub use compare::{Guest, compare};
pub use fastrand::Rng;
#[cfg(target_os = "linux")]
pub use mount::{Mount, own_mounts};
pub use repository::{Kind, furnish_home};
pub use shell::{ENVIRONMENT, Shell, succeeded};
pub use steps::{Step, Steps};

/// The seeds to run: those of `CLAWK_TEST_SEEDS`, such as `7` or `0..2000`, or else `default`.
pub fn seeds(default: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("CLAWK_TEST_SEEDS") else { return default };
    let number = |text: &str| text.parse::<u64>().expect("CLAWK_TEST_SEEDS is N or N..M");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}
