//! The jail of a VM's threads.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use clawk_devices::fs::Export;
use clawk_jail::{Access, Jail, Need};

use crate::error::Context;
use crate::undo::Journal;
use crate::{Builder, Error, sys};

pub(crate) type Paths = Vec<(PathBuf, Access)>;

/// What it takes to use every method of a [`Vm`](crate::Vm), and to start its vCPUs again.
const CALLER: &[Need] =
    &[Need::Files, Need::Folders, Need::Descriptors, Need::Threads, Need::Supervise, Need::Vcpu];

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

/// If the VM is confined, so is the thread that boots it, for good, with those that it starts from
/// then on. That happens before a guest runs from a snapshot or a used disk, and otherwise before
/// `boot` returns.
///
/// The thread can still use the VM, read in the folders `readable`, and keep files such as snapshots
/// in `writable`. It cannot run a program, open a socket or boot a VM, so it cannot forward a port.
pub fn confine_caller(builder: Builder, readable: &[&Path], writable: &[&Path]) -> Builder {
    let readable = readable.iter().map(|&path| (path.into(), Access::Read));
    let writable = writable.iter().map(|&path| (path.into(), Access::Store));
    Builder { caller: Some(readable.chain(writable).collect()), ..builder }
}

/// Leaves the calling thread nothing to do but pass messages and descriptors on.
pub fn confine_to_messages() -> Result<(), Error> {
    enter(&[], &[Need::Descriptors])
}

pub(crate) fn this_thread(paths: &[(PathBuf, Access)]) -> Result<(), Error> {
    enter(paths, CALLER)
}

fn enter(paths: &[(PathBuf, Access)], needs: &[Need]) -> Result<(), Error> {
    Jail::new(paths).and_then(|jail| jail.cell(needs)?.enter()).context("confine a thread")
}
