//! Raw FUSE requests through real virtqueues, as a kernel that need not behave would send them.

mod client;
mod confinement;
#[cfg(target_os = "linux")]
mod disk;
mod files;
mod git;
#[cfg(target_os = "linux")]
mod power_cut;
mod properties;
#[cfg(target_os = "linux")]
mod release;
mod replay;
mod slow;
mod snapshot;

/// Settings that make a property test quick and repeatable.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
