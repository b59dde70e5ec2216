//! What the worker does for one connection.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, Once};
use std::time::Duration;

use clawk_vmm::{Error, Event, Vm, internal};

use super::outbox::Outbox;
use super::session;
use crate::daemon::messages::{Job, Report, Wiring};
use crate::lock::Locked;
use crate::policy::Compiler;
use crate::sandbox::{DISK, SNAPSHOT};
use crate::undo::FORK_EXTENSION;
use crate::wire::Connection;
use crate::{Denied, Tree};

/// How long a connection waits for the user's decision. Linux gives up after two minutes.
const HOLD: Duration = Duration::from_secs(100);

/// How long clients get to hear that their guest has hibernated.
const FAREWELL: Duration = Duration::from_secs(2);

/// The VM, and what its jobs share.
pub(super) struct Machine {
    pub(super) vm: Vm,
    pub(super) outbox: Outbox,
    compiler: Mutex<Compiler>,
    agent_socket: Once,
    /// The sandbox's, unless it is gone at exit.
    folder: Option<PathBuf>,
    /// As the guest has them, each with the host folder that it gets for that.
    trees: Mutex<Vec<(Tree, PathBuf)>>,
    /// Held while it is being made true.
    has_hibernated: Mutex<bool>,
    /// How many commands have a client.
    clients: Mutex<usize>,
    client_left: Condvar,
}

impl Machine {
    pub(super) fn new(
        vm: Vm,
        folder: Option<PathBuf>,
        trees: Vec<(Tree, PathBuf)>,
        compiler: Compiler,
        outbox: Outbox,
    ) -> Self {
        let events = outbox.clone();
        vm.observe_network(move |event| {
            // Refusals are counted by the VM, and asked for.
            if !matches!(event, Event::Denied(_)) {
                events.post(Report::Network(event), Vec::new());
            }
        });
        Self {
            vm,
            outbox,
            compiler: compiler.into(),
            agent_socket: Once::new(),
            folder,
            trees: trees.into(),
            has_hibernated: Mutex::default(),
            clients: Mutex::default(),
            client_left: Condvar::new(),
        }
    }

    /// Says whether a VM that has stopped has hibernated, once its clients know.
    pub(super) fn finish_hibernating(&self) -> bool {
        let has_hibernated = *self.has_hibernated.locked();
        drop(self.client_left.wait_timeout_while(self.clients.locked(), FAREWELL, |clients| {
            has_hibernated && *clients > 0
        }));
        has_hibernated
    }

    fn hibernate(&self) -> Result<(), String> {
        let folder =
            self.folder.as_ref().ok_or("a sandbox that is gone at exit cannot hibernate")?;
        let mut has_hibernated = self.has_hibernated.locked();
        self.vm.hibernate(folder.join(SNAPSHOT)).map(|()| *has_hibernated = true).map_err(explain)
    }

    fn hold_still(&self, to_fork: bool, client: &Connection) -> io::Result<()> {
        let wait = || {
            if client.send(&Ok::<(), String>(())).is_ok() {
                client.wait_for_hangup();
            }
            Ok(())
        };
        let outcome = match &self.folder {
            _ if !to_fork => internal::while_still(&self.vm, wait),
            Some(folder) => {
                let files = [DISK, SNAPSHOT]
                    .map(|own| folder.join(own).with_added_extension(FORK_EXTENSION));
                let clear = || files.iter().for_each(|file| _ = std::fs::remove_file(file));
                clear();
                self.vm.fork(&files[0], &files[1], wait).inspect_err(|_| clear())
            }
            None => Err(Error::Invalid("a sandbox that is gone at exit cannot be forked".into())),
        };
        outcome.or_else(|error| client.send(&Err::<(), _>(explain(error))))
    }

    /// Says whether that is all, which it is not if a folder is to become private.
    fn narrow(&self, wanted: &[Tree]) -> Result<bool, Error> {
        let mut is_all = true;
        for (tree, host) in self.trees.locked().iter_mut() {
            let Some(wanted) = wanted.iter().find(|wanted| wanted.path == tree.path) else {
                continue;
            };
            for pattern in &wanted.hide {
                if !tree.hide.contains(pattern) {
                    internal::hide(&self.vm, host, pattern)?;
                    tree.hide.push(pattern.clone());
                }
            }
            for path in wanted.private.iter().filter(|path| !tree.private.contains(path)) {
                let pattern = path.to_string_lossy().replace(['*', '[', '\\'], "?");
                internal::hide(&self.vm, host, &format!("/{pattern}"))?;
                is_all = false;
            }
        }
        Ok(is_all)
    }

    fn with_client(&self, attend: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        *self.clients.locked() += 1;
        let outcome = attend();
        *self.clients.locked() -= 1;
        self.client_left.notify_all();
        outcome
    }

    fn report_usage(&self, client: &Connection) -> io::Result<()> {
        let usage = self.vm.usage().map_err(io::Error::other)?;
        let clients = *self.clients.locked();
        client.send(&(usage, clients))
    }

    /// An error only means that the client or the VM has gone, which the other will notice.
    pub(super) fn serve(&self, client: &Connection) -> io::Result<()> {
        let (vm, (job, mut fds)) = (&self.vm, client.receive_with()?);
        match job {
            Job::Run(spec) => self.with_client(|| {
                let outlasts_client = spec.outlasts_client && spec.terminal.is_some();
                session::attend(session::start(vm, spec), outlasts_client, fds, client)
            }),
            Job::Attach { which, size: (rows, columns) } => self.with_client(|| {
                let child = vm.attach(which, rows, columns).transpose();
                session::attend(
                    child.unwrap_or(Err(Error::NotFound("session".into()))),
                    true,
                    fds,
                    client,
                )
            }),
            Job::Forward(port) => {
                let socket = fds.pop().ok_or(io::ErrorKind::InvalidInput)?;
                vm.connect(port).map_err(io::Error::other)?.relay(socket)
            }
            Job::HoldStill => self.hold_still(false, client),
            Job::Fork => self.hold_still(true, client),
            Job::Denials => {
                client.send(&vm.denials().into_iter().map(Denied::from).collect::<Vec<_>>())
            }
            Job::SetPlan(plan) => {
                let policy = self.compiler.locked().compile(&plan);
                client.send(
                    &policy.map(|policy| vm.set_policy(policy)).map_err(|error| error.to_string()),
                )
            }
            Job::Wire(wiring) => client.send(&self.wire(&wiring).map_err(io::Error::other)?),
            Job::Pause(pause) => client.send(
                &if pause { vm.pause() } else { vm.resume() }.map_err(|error| error.to_string()),
            ),
            Job::Hibernate => client.send(&self.hibernate()),
            Job::Usage => self.report_usage(client),
            Job::ReleaseMemory => vm
                .release_memory()
                .map_err(io::Error::other)
                .and_then(|_| self.report_usage(client)),
            Job::Hold(hold) => client.send(&vm.hold_unlisted(hold.then_some(HOLD))),
            Job::Decide(flow, decision) => client.send(&vm.decide(flow, decision)),
            Job::Narrow(trees) => client.send(&self.narrow(&trees).map_err(io::Error::other)?),
        }
    }

    /// Whatever needs a credential is handed to the keeper.
    fn wire(&self, wiring: &Wiring) -> Result<(), Error> {
        let outbox = self.outbox.clone();
        internal::intercept(&self.vm, &wiring.secrets, move |taken| {
            outbox.post(Report::Intercepted(taken.host), vec![taken.guest, taken.server]);
        });
        let mut outcome = internal::trust(&self.vm, &wiring.certificates);
        if wiring.ssh_agent {
            let outbox = self.outbox.clone();
            self.agent_socket.call_once(|| {
                outcome = internal::serve_ssh_agent(&self.vm, move |client| {
                    if let Ok((ours, theirs)) = UnixStream::pair() {
                        outbox.post(Report::AgentClient, vec![OwnedFd::from(theirs)]);
                        let _ = client.relay(ours);
                    }
                });
            });
        }
        outcome
    }
}

fn explain(error: Error) -> String {
    match error {
        Error::Silent => format!("{error}; `clawk down` cuts its power, and keeps its disk"),
        error => error.to_string(),
    }
}
