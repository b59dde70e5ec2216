//! What a front end can ask of clawk: the [`Service`] trait, and the requests, replies, events and
//! errors of its methods. Nothing here depends on a VM.
//!
//! `--json` prints the replies as they serialize. So a field may be added, but none is ever renamed
//! or removed. Times are RFC 3339 in UTC, and paths are text.
#![expect(missing_docs, reason = "a field is described only where its name does not say enough")]

mod call;
mod checkpoints;
mod environment;
mod error;
mod events;
mod forward;
mod maintenance;
mod name;
mod network;
mod process;
mod relay;
mod runner;
mod sandboxes;
mod service;
mod sessions;
mod settings;
mod tickets;

pub use call::*;
pub use checkpoints::*;
pub use environment::*;
pub use error::*;
pub use events::*;
pub use forward::*;
pub use maintenance::*;
pub use name::*;
pub use network::*;
pub use process::*;
pub use relay::*;
pub use runner::*;
pub use sandboxes::*;
pub use service::*;
pub use sessions::*;
pub use settings::*;
pub use tickets::*;
