//! What comes from Debian's archive. The host's apt and mmdebstrap are used where they work, and
//! neither is needed.

mod apt;
mod archive;
mod base;
pub(crate) mod bootstrap;
mod extras;
pub(crate) mod in_guest;
mod index;
mod mirror;
mod packages;
mod privilege;
pub(crate) mod signature;
mod sources;

pub(crate) use self::index::version_numbers;
pub(crate) use self::packages::Packages;
use crate::program::Program;

/// Debian 13.
pub(crate) const SUITE: &str = "trixie";

const APT_GET: Program = Program { name: "apt-get", package: "apt" };
const MMDEBSTRAP: Program = Program { name: "mmdebstrap", package: "mmdebstrap" };

/// Reads a file as each of those that a mirror serves.
#[cfg(feature = "fuzz")]
pub(crate) fn read_anything(mut file: crate::region::Region) {
    use std::io::Read;

    let _ = archive::data_of(file.clone()).and_then(|mut tar| tar.read(&mut [0; 512]));
    let mut bytes = Vec::new();
    let _ = file.read_to_end(&mut bytes);
    let text = String::from_utf8_lossy(&bytes);
    assert!(signature::signed_lines(&text, &signature::RELEASE_KEY).is_none());
    index::Index::parse(&text).with_dependencies(&["a"]);
    sources::addresses(&text);
}
