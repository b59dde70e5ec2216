//! What the worker does for one connection.

use std::io;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use clawk_vmm::{Error, Vm};

use super::clients::Clients;
use super::opening::set_broker;
use super::outbox::Outbox;
use super::session::{self, Manner};
use crate::checkpoints::FORK_EXTENSION;
use crate::client::{Connection, WorkerRequest};
use crate::lock::Locked;
use crate::policy::Compiler;
use crate::store::{DISK, Denied, SNAPSHOT, Tree};

/// How long a connection waits for the user's decision. Linux gives up after two minutes.
const HOLD: Duration = Duration::from_secs(100);

/// How long clients get to hear that their guest has hibernated.
const CLIENT_GRACE: Duration = Duration::from_secs(2);

/// How long they get to take a command's pending output, before it can be handed over.
const HANDOVER_GRACE: Duration = Duration::from_secs(10);

/// The VM, and what its requests share.
pub(super) struct Machine {
    pub(super) vm: Vm,
    pub(super) outbox: Outbox,
    compiler: Mutex<Compiler>,
    /// The sandbox's, unless it is gone at exit.
    folder: Option<PathBuf>,
    /// As the guest has them, each with the host folder that it gets for that.
    trees: Mutex<Vec<(Tree, PathBuf)>>,
    /// Held while it is being made true.
    has_hibernated: Mutex<bool>,
    pub(super) clients: Clients,
}

impl Machine {
    pub(super) fn new(
        vm: Vm,
        folder: Option<PathBuf>,
        trees: Vec<(Tree, PathBuf)>,
        compiler: Compiler,
        outbox: Outbox,
        clients: Clients,
    ) -> Self {
        Self {
            vm,
            outbox,
            compiler: compiler.into(),
            folder,
            trees: trees.into(),
            has_hibernated: Mutex::default(),
            clients,
        }
    }

    /// Says whether a VM that has stopped has hibernated, once its clients know.
    pub(super) fn finish_hibernating(&self) -> bool {
        let has_hibernated = *self.has_hibernated.locked();
        if has_hibernated {
            self.clients.wait_for_none(if self.clients.is_handing_over() {
                HANDOVER_GRACE
            } else {
                CLIENT_GRACE
            });
        }
        has_hibernated
    }

    fn hibernate(&self) -> Result<(), String> {
        let folder =
            self.folder.as_ref().ok_or("a sandbox that is gone at exit cannot hibernate")?;
        let mut has_hibernated = self.has_hibernated.locked();
        self.vm.hibernate(folder.join(SNAPSHOT)).map(|()| *has_hibernated = true).map_err(explain)
    }

    fn hand_over(&self) -> Result<(), String> {
        // An init that has no tools mounts nothing more either.
        self.vm.tool().map_err(explain)?;
        self.clients.set_handing_over(true);
        self.hibernate().inspect_err(|_| self.clients.set_handing_over(false))
    }

    fn hold_still(&self, to_fork: bool, client: &Connection) -> io::Result<()> {
        let wait = || {
            if client.send(&Ok::<(), String>(())).is_ok() {
                client.wait_for_hangup();
            }
            Ok(())
        };
        let outcome = match &self.folder {
            _ if !to_fork => self.vm.while_still(wait),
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
                    self.vm.hide(host, pattern)?;
                    tree.hide.push(pattern.clone());
                }
            }
            for path in wanted.private.iter().filter(|path| !tree.private.contains(path)) {
                let pattern = path.to_string_lossy().replace(['[', '\\'], "?");
                self.vm.hide(host, &format!("/{pattern}"))?;
                is_all = false;
            }
        }
        Ok(is_all)
    }

    fn report_usage(&self, client: &Connection) -> io::Result<()> {
        let usage = self.vm.usage().map_err(io::Error::other)?;
        client.send(&(usage, self.clients.count()))
    }

    /// An error only means that the client or the VM has gone, which the other will notice.
    pub(super) fn serve(&self, client: &Connection) -> io::Result<()> {
        let vm = &self.vm;
        let (request, mut fds) = client.receive_with()?;
        match request {
            WorkerRequest::Run(spec) => {
                session::describe(vm, spec).run(fds, client, self.clients.enter())
            }
            WorkerRequest::Attach { which, size: (rows, columns) } => {
                let presence = self.clients.enter();
                let child = vm.attach(which, rows, columns).transpose();
                let child = child.unwrap_or(Err(Error::NotFound("session".into())));
                let manner = Manner { has_terminal: true, outlasts_client: true };
                session::begin(child, manner, fds, client, presence)
            }
            WorkerRequest::AttachByKey { key, size: (rows, columns) } => {
                let presence = self.clients.enter();
                let manner = Manner { has_terminal: true, outlasts_client: true };
                session::begin(vm.attach_by_key(key, rows, columns), manner, fds, client, presence)
            }
            WorkerRequest::Sessions => client.send(&vm.sessions().map_err(io::Error::other)?),
            WorkerRequest::Peek(key) => client.send(&vm.peek(key).map_err(explain)),
            WorkerRequest::SignalSession(key, signal) => {
                client.send(&vm.signal_session(key, signal).map(drop).map_err(explain))
            }
            WorkerRequest::TakeOver(parked) => {
                session::take_over(vm, parked, fds, self.clients.enter())
            }
            WorkerRequest::HandOver => client.send(&self.hand_over()),
            WorkerRequest::Listening => client.send(&vm.listeners().unwrap_or_default()),
            WorkerRequest::Forward(port) => {
                let socket = fds.pop().ok_or(io::ErrorKind::InvalidInput)?;
                vm.connect(port).map_err(io::Error::other)?.relay(socket)
            }
            WorkerRequest::HoldStill => self.hold_still(false, client),
            WorkerRequest::Fork => self.hold_still(true, client),
            WorkerRequest::Denials => {
                client.send(&vm.denials().into_iter().map(Denied::from).collect::<Vec<_>>())
            }
            WorkerRequest::SetPlan(plan) => {
                let policy = self.compiler.locked().compile(&plan);
                client.send(
                    &policy.map(|policy| vm.set_policy(policy)).map_err(|error| error.to_string()),
                )
            }
            WorkerRequest::SetBroker(config) => {
                client.send(&set_broker(vm, &config, &self.outbox).map_err(io::Error::other)?)
            }
            WorkerRequest::Pause(pause) => client.send(
                &if pause { vm.pause() } else { vm.resume() }.map_err(|error| error.to_string()),
            ),
            WorkerRequest::Hibernate => client.send(&self.hibernate()),
            WorkerRequest::Usage => self.report_usage(client),
            WorkerRequest::ReleaseMemory => vm
                .release_memory()
                .map_err(io::Error::other)
                .and_then(|_| self.report_usage(client)),
            WorkerRequest::Hold(hold) => client.send(&vm.hold_unlisted(hold.then_some(HOLD))),
            WorkerRequest::Decide(flow, decision) => client.send(&vm.decide(flow, decision)),
            WorkerRequest::Narrow(trees) => {
                client.send(&self.narrow(&trees).map_err(io::Error::other)?)
            }
        }
    }
}

fn explain(error: Error) -> String {
    match error {
        Error::Silent => format!("{error}; `clawk down` cuts its power, and keeps its disk"),
        error => error.to_string(),
    }
}
