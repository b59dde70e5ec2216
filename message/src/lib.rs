//! The parts of a message that every crate needs: an I/O error that says what was being done, and
//! hostile text made safe to print.

mod context;
mod sanitize;

pub use context::{Context, HostError};
pub use sanitize::{sanitize, sanitize_lines};
