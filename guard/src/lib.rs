//! Judges a guest's requests by its rules, and keeps a strict guest from publishing what it reads.
//!
//! A [`Guard`] is the broker's [`Filter`](clawk_broker::Filter) for each host that has request rules.
//! [`Strict`] lists what the policy `strict` allows. Its rules can say no more than a method and a
//! path, so the guard also looks into each request that only they allow: at a push's branches, at a
//! GraphQL document, at the key that a model's host is given. For git over ssh it stands in the
//! connection itself.

#![forbid(unsafe_code)]

mod git;
mod github;
mod guard;
mod harm;
mod model;
mod refusal;
mod ssh;
mod strict;

pub use git::Push;
pub use github::Operation;
pub use guard::{Guard, Owner, Rules};
pub use refusal::Refusal;
pub use ssh::HostKey;
pub use strict::{Repository, SshServer, Strict};
