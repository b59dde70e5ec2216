//! The stack between two real kernels' TCP/IP: a guest behind a TAP device, and a test host.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod bed;
mod decide;
mod dns;
mod intercept;
mod policy;
mod proxy;
mod tcp;
mod tie;
