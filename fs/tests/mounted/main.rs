//! The file server under this machine's own kernel, through `/dev/fuse`: real programs and a real
//! FUSE client, at native speed. The mount stands in for the guest.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod coherence;
mod git;
mod guest;
mod posix;
mod shares;
mod undo;
