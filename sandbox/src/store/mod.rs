//! What is kept on disk: a home, its sandboxes' folders, and the files in those. Nothing here
//! talks to a daemon.

mod audit;
mod denials;
mod guest_config;
mod home;
mod host_path;
mod named;
mod namespace;
mod note;
mod owner;
mod preferences;
mod program;
mod record;
mod remote;
mod rules;
mod sandbox;
mod sessions;
mod standby;
mod status;
mod stored;
mod token;
mod workspace;

pub(crate) use audit::{Audit, AuditReader};
pub(crate) use denials::{Denied, DeniedRequest, History, RunWarnings};
pub(crate) use guest_config::{
    CopiedFile, GUEST_HOME, GuestConfig, Hook, SharedFolder, Tree, expand_guest_home,
};
pub(crate) use home::{Home, PROGRAMS, PROGRAMS_IN_GUEST};
pub use host_path::open_folder;
pub(crate) use host_path::{Place, follow};
pub(crate) use named::NamedStore;
pub(crate) use namespace::Namespace;
pub(crate) use owner::{Hosting, Lack};
pub use owner::{Need, Owner};
pub use record::Location;
pub(crate) use record::{Applied, Pinned, Record, Toolchains};
pub(crate) use remote::{Login, Remote, SshHost};
pub(crate) use rules::Rules;
pub(crate) use sandbox::{
    AUTHORITY, DISK, GIT_COPIES, HOOKS, LOCK, SNAPSHOT, SOCKET, Sandbox, UNTRIED_EDIT, VM,
};
pub(crate) use sessions::{SessionList, session_id};
pub(crate) use standby::{Offer, Standby};
pub(crate) use status::{Booted, LastRun, Live, OpenFolder, Status};
pub(crate) use stored::Stored;
pub(crate) use workspace::{Workspace, resolve};
