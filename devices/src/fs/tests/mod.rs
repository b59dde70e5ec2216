//! Raw FUSE requests through real virtqueues, as a kernel that need not behave would send them.

mod client;
mod confinement;
mod files;
mod git;
mod properties;
mod replay;
mod snapshot;
