//! Processes in the guest, in the image of [`std::process`].

mod child;
mod command;
mod listed;
mod session;
mod stdio;

pub use child::{Child, Remote, Signal};
pub use command::Command;
pub(crate) use command::{Defaults, search_path};
pub use session::Attach;
pub use stdio::{ChildOutput, ChildStdin, Stdio};
