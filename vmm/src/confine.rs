//! The jail of a VM's threads.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use clawk_fs::Export;
use clawk_jail::{Access, Needs, needs};
use clawk_message::Context;

use crate::undo::Journal;
use crate::{Error, sys};

pub(crate) type Paths = Vec<(PathBuf, Access)>;

/// What it takes to use every method of a [`Vm`](crate::Vm), and to start its vCPUs again.
const CALLER: &Needs = needs!(Files, Folders, Descriptors, Threads, Supervise, Vcpu);

/// The paths that a VM's devices use.
pub(crate) fn paths(
    exports: &[Export],
    git_copies: &Path,
    journal: Option<&Journal>,
) -> Result<Paths, Error> {
    // Only a folder that exists can be let in.
    let made = DirBuilder::new().recursive(true).mode(0o700).create(git_copies);
    made.context(format_args!("create {}", git_copies.display()))?;
    let shares = exports.iter().map(|export| {
        let access = if export.is_read_only() { Access::Read } else { Access::Write };
        (export.host_folder(), access)
    });
    let own = [git_copies].into_iter().chain(journal.map(Journal::path));
    let all = shares
        .chain(own.map(|folder| (folder, Access::Write)))
        .chain(sys::READ_WHILE_RUNNING.map(|file| (file.as_ref(), Access::Read)));
    Ok(all.map(|(path, access)| (path.into(), access)).collect())
}

pub(crate) fn this_thread(paths: &[(PathBuf, Access)]) -> Result<(), Error> {
    Ok(clawk_jail::confine_thread(paths, CALLER).context("confine a thread")?)
}
