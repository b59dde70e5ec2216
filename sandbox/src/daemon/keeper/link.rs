//! The keeper's handle on its worker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use clawk_api::{Caller, Error};
use clawk_message::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::{Connection, WorkerRequest};
use crate::daemon::messages::{WorkerControl, WorkerEvent};
use crate::daemon::{Role, spawn};
use crate::error::daemon_error;
use crate::lock::Locked;

/// How long a worker may outlive the power cut before it is killed.
const GRACE: Duration = Duration::from_millis(1500);

pub(super) struct Worker {
    connection: Connection,
    process: Mutex<Child>,
    pub(super) pid: u32,
}

impl Worker {
    /// It waits for its instructions.
    pub(super) fn spawn() -> Result<Self, Error> {
        let spawned = spawn(Role::Worker, &Caller::of_this_process(), Stdio::inherit());
        let (process, connection) = spawned.context("start the worker")?;
        Ok(Self::new(process, connection))
    }

    /// Sends a [`Boot`](crate::daemon::messages::Boot) or a [`WorkerControl::Claim`].
    pub(super) fn instruct(
        self,
        message: &impl Serialize,
        fds: &[BorrowedFd<'_>],
    ) -> Result<Self, Error> {
        self.connection.send_with(message, fds).context("instruct the worker")?;
        Ok(self)
    }

    /// Ends one that holds nothing worth keeping.
    pub(super) fn dismiss(&self) {
        let _ = self.connection.send(&WorkerControl::Stop { timeout: Duration::ZERO });
        let _ = self.wait();
    }

    pub(super) fn new(process: Child, connection: Connection) -> Self {
        Self { connection, pid: process.id(), process: process.into() }
    }

    pub(super) fn next_event(&self) -> io::Result<(WorkerEvent, Vec<OwnedFd>)> {
        self.connection.receive_with()
    }

    /// Hands over a connection on which a [`WorkerRequest`] waits. It is served once the guest is up.
    pub(super) fn serve(&self, client: BorrowedFd<'_>) -> io::Result<()> {
        self.connection.send_with(&WorkerControl::Serve, &[client])
    }

    pub(super) fn begin(
        &self,
        request: &WorkerRequest,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        self.serve(theirs.as_fd())?;
        drop(theirs);
        let connection = Connection::new(ours);
        connection.send_with(request, fds).map(|()| connection)
    }

    pub(super) fn call<T: DeserializeOwned>(&self, request: &WorkerRequest) -> io::Result<T> {
        self.begin(request, &[])?.receive()
    }

    /// For a request that is answered with a `Result<(), String>`.
    pub(super) fn attempt(&self, request: &WorkerRequest) -> Result<(), Error> {
        self.call::<Result<(), String>>(request)
            .map_err(|_| Error::stopped())?
            .map_err(daemon_error)
    }

    pub(super) fn stop(&self, timeout: Duration) {
        // Both fail only if the worker has ended already.
        let _ = self.connection.send(&WorkerControl::Stop { timeout });
        thread::sleep(timeout.saturating_add(GRACE));
        let _ = self.process.locked().kill();
    }

    pub(super) fn wait(&self) -> io::Result<ExitStatus> {
        self.process.locked().wait()
    }
}

/// Readable when the worker has an event, or has gone.
impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
