//! Fuzz targets. Each takes any bytes, and panics if the code under it does, or breaks a promise.
//! `scripts/fuzz` runs them, and `tests/inputs.rs` replays what is kept in `inputs`.

// A harness that cannot set up must panic, as a test does.
#![allow(clippy::unwrap_used)]

mod control;
mod devices;
mod driver;
mod files;
mod fuse;
mod network;
mod requests;
mod terminal;

use arbitrary::{Arbitrary, Unstructured};

/// What a fuzzer calls.
pub type Target = fn(&[u8]);

/// All of them, by name.
pub const TARGETS: [(&str, Target); 26] = [
    ("blk", devices::blk),
    ("fs", devices::fs),
    ("net", devices::net),
    ("vsock", devices::vsock),
    ("mmio", devices::mmio),
    ("fuse", fuse::requests),
    ("git", clawk_fs::fuzz::git_file),
    ("journal", files::journal),
    ("frames", network::frames),
    ("dns", network::dns),
    ("hello", network::hello),
    ("scope", requests::scope),
    ("push", requests::push),
    ("graphql", requests::graphql),
    ("control", control::both_ways),
    ("layer", files::layer),
    ("debian", |input| clawk_image::fuzz::debian(file_of(input))),
    ("snapshot", files::snapshot),
    ("modfile", files::modfile),
    ("dockerfile", files::dockerfile),
    ("devcontainer", files::devcontainer),
    ("sftp", |input| _ = clawk_guest::sftp::Request::parse(input)),
    ("terminal", terminal::both_ways),
    ("e2b", clawk_server::fuzz),
    ("replies", clawk_remote::fuzz_replies),
    ("sync", clawk_remote::fuzz_sync),
];

/// Reads steps until the input is used up.
fn steps<'a, T: Arbitrary<'a>>(input: &'a [u8]) -> impl Iterator<Item = T> {
    let mut rest = Unstructured::new(input);
    std::iter::from_fn(move || if rest.is_empty() { None } else { rest.arbitrary().ok() })
}

/// A file that has no name, and holds `bytes`.
fn file_of(bytes: &[u8]) -> std::fs::File {
    let file = tempfile::tempfile().unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0).map(|()| file).unwrap()
}
