//! The host's git, and the settings that make a guest's git give the same answers.

mod command;
mod guest_files;
mod login;
mod program;
mod remotes;
mod settings;
mod ssh;
mod urls;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::command::{Git, RemoteBranch, local, remote, split_paths};
pub(crate) use self::guest_files::Files;
pub(crate) use self::login::{lent_secrets, lent_variables};
pub(crate) use self::program::lend_program;
pub(crate) use self::remotes::{Asking, Remotes};
pub(crate) use self::urls::is_plain;

/// What changes when a file does.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            inode: file.ino(),
            size: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}
