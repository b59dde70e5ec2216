//! What differs between hosts.

#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(not(target_os = "macos"), path = "linux.rs")]
mod host;
// It makes no call that Linux lacks, so it is tested there too.
#[cfg(all(test, not(target_os = "macos")))]
#[allow(dead_code)]
mod macos;

pub(crate) use self::host::{PING_ADVICE, icmp_message, resolver_file, widen};
