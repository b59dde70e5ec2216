//! Real clients in a lab's guest, behind the network stack and a broker, and a server beyond them.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod bed;
mod certificate;
mod clients;
mod limits;
mod refusals;
mod streams;
