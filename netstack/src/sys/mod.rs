//! What differs between hosts.

#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(not(target_os = "macos"), path = "linux.rs")]
mod host;

pub(crate) use self::host::{PING_ADVICE, icmp_message};
