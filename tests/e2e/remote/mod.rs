//! Sandboxes on another machine.

pub mod host_tools;
