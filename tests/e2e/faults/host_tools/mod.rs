//! Faults in which the backend plays little part, so that one of them will do.

mod soak;
mod wrecks;
