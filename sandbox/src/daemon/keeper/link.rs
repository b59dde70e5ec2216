//! The keeper's handle on its worker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::Error;
use crate::daemon::messages::{Boot, Job, Order, Report};
use crate::daemon::{Role, spawn};
use crate::error::Context;
use crate::lock::Locked;
use crate::sandbox::VM;
use crate::wire::Connection;

/// How long a worker may outlive the power cut before it is killed.
const GRACE: Duration = Duration::from_millis(1500);

pub(super) struct Worker {
    connection: Connection,
    process: Mutex<Child>,
    pub(super) pid: u32,
}

impl Worker {
    pub(super) fn start(boot: &Boot, lock: &OwnedFd) -> Result<Self, Error> {
        let (process, connection) =
            spawn(Role::Worker, Stdio::inherit(), Some(&Path::new(&boot.folder).join(VM)))
                .context("start the worker")?;
        connection.send_with(boot, &[lock.as_fd()]).context("instruct the worker")?;
        Ok(Self { connection, pid: process.id(), process: process.into() })
    }

    pub(super) fn next_report(&self) -> io::Result<(Report, Vec<OwnedFd>)> {
        self.connection.receive_with()
    }

    /// Hands over a connection on which a [`Job`] waits. It is served once the guest is up.
    pub(super) fn serve(&self, client: BorrowedFd<'_>) -> io::Result<()> {
        self.connection.send_with(&Order::Serve, &[client])
    }

    pub(super) fn begin(&self, job: &Job, fds: &[BorrowedFd<'_>]) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        self.serve(theirs.as_fd())?;
        drop(theirs);
        let connection = Connection::new(ours);
        connection.send_with(job, fds).map(|()| connection)
    }

    pub(super) fn call<T: DeserializeOwned>(&self, job: &Job) -> io::Result<T> {
        self.begin(job, &[])?.receive()
    }

    /// For a job that is answered with a `Result<(), String>`.
    pub(super) fn attempt(&self, job: &Job) -> Result<(), Error> {
        self.call::<Result<(), String>>(job).map_err(|_| Error::Stopped)?.map_err(Error::Daemon)
    }

    pub(super) fn stop(&self, patience: Duration) {
        // Both fail only if the worker has ended already.
        let _ = self.connection.send(&Order::Stop { patience });
        thread::sleep(patience.saturating_add(GRACE));
        let _ = self.process.locked().kill();
    }

    pub(super) fn wait(&self) -> io::Result<ExitStatus> {
        self.process.locked().wait()
    }
}
