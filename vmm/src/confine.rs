//! The jail of a VM's threads.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread;

use clawk_devices::fs::Export;
use clawk_jail::{Access, Jail, Need};
use clawk_netstack::{Answer, Question, Resolver, SystemResolver};

use crate::error::Context;
use crate::undo::Journal;
use crate::{Error, Vm, sys};

/// What it takes to use every method of a [`Vm`], and to start its vCPUs again.
const CALLER: &[Need] =
    &[Need::Files, Need::Folders, Need::Descriptors, Need::Threads, Need::Supervise, Need::Vcpu];

/// The paths that a VM's devices use.
pub(crate) fn paths(
    exports: &[Export],
    git_copies: &Path,
    journal: Option<&Journal>,
) -> Result<Vec<(PathBuf, Access)>, Error> {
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

/// Confines the calling thread for good, with those that it starts from now on. It can still use
/// `vm`, read in the folders `readable`, and keep files such as snapshots in `writable`. It cannot
/// run a program, open a socket or boot a VM, so it cannot forward a port either.
pub fn confine_thread(vm: &Vm, readable: &[&Path], writable: &[&Path]) -> Result<(), Error> {
    let unconfined = || Error::Invalid("the VM is not confined; use `Builder::confine`".into());
    let mut paths = vm.parts.jail_paths.clone().ok_or_else(unconfined)?;
    paths.extend(readable.iter().map(|&path| (path.into(), Access::Read)));
    paths.extend(writable.iter().map(|&path| (path.into(), Access::Store)));
    Jail::new(&paths).and_then(|jail| jail.cell(CALLER)?.enter()).context("confine a thread")
}

/// The host's resolver, for a confined network stack. A lookup may need any file and any daemon,
/// so it runs on a thread that descends from the one that calls this.
pub(crate) fn outside_resolver() -> io::Result<impl Resolver> {
    let (questions, queue) = mpsc::channel::<(Question, Sender<Answer>)>();
    // The stack bounds how many wait at once. One that gets no thread is dropped, and so fails.
    let serve = || {
        for (question, reply) in queue {
            let _ =
                thread::Builder::new().spawn(move || reply.send(SystemResolver.look_up(&question)));
        }
    };
    thread::Builder::new().name("resolver".into()).spawn(serve)?;
    Ok(move |question: &Question| {
        let (reply, answer) = mpsc::channel();
        let _ = questions.send((question.clone(), reply));
        answer.recv().unwrap_or_else(|_| Answer::failure("no thread is free for it"))
    })
}
