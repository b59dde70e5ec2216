//! What comes from Debian's archive, through the host's own apt and mirror.

pub(crate) mod apt;
pub(crate) mod bootstrap;
mod mirror;
mod privilege;

use crate::program::Program;

/// Debian 13.
pub(crate) const SUITE: &str = "trixie";

const APT_GET: Program = Program { name: "apt-get", package: "apt" };
const MMDEBSTRAP: Program = Program { name: "mmdebstrap", package: "mmdebstrap" };
