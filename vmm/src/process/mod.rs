//! Processes in the guest, in the image of [`std::process`].

mod child;
mod command;
mod stdio;

pub use child::{Child, Remote, Signal};
pub use command::Command;
pub(crate) use command::Defaults;
pub use stdio::{ChildOutput, ChildStdin, Stdio};
