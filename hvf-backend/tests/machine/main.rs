//! The whole backend, on a stand-in for the framework whose guests trap as they are told to.

// Fixtures panic when they fail, as tests do.
#![allow(clippy::unwrap_used)]

mod fake;
mod firmware;
mod guest;
mod life;
mod traps;
