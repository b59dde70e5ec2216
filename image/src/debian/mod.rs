//! What comes from Debian's archive, through the host's own apt and mirror.

pub(crate) mod apt;
pub(crate) mod bootstrap;
pub(crate) mod in_guest;
mod mirror;
mod privilege;

use crate::program::Program;

/// Debian 13.
pub(crate) const SUITE: &str = "trixie";

/// Whether apt and mmdebstrap can be had on this host.
pub(crate) const HAS_DEBIANS_TOOLS: bool = cfg!(target_os = "linux");

const APT_GET: Program = Program { name: "apt-get", package: "apt" };
const MMDEBSTRAP: Program = Program { name: "mmdebstrap", package: "mmdebstrap" };
