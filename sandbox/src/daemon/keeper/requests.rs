//! What the keeper does for its clients.

use std::cmp::Reverse;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use clawk_api::{Code, Error, StopReason};

use super::Keeper;
use super::idle::TICK;
use super::lifecycle::Phase;
use super::link::Worker;
use crate::client::{Connection, PROTOCOL, Request, WorkerRequest};
use crate::lock::Locked;
use crate::store::{Denied, Live, RunWarnings, Status};
use crate::sys;

/// The socket's mode says so too, but a mode can be changed. Root needs no door.
pub(super) fn is_owner(client: &UnixStream) -> io::Result<bool> {
    let peer = sys::peer_uid(client)?;
    Ok(peer == rustix::process::geteuid() || peer.is_root())
}

impl Keeper {
    pub(super) fn listen(self: Arc<Self>, listener: &UnixListener) {
        for client in listener.incoming() {
            let keeper = self.clone();
            // An error from `answer` only means that the client or the worker has gone.
            let served = client.and_then(|client| {
                if !is_owner(&client)? {
                    return Ok(None);
                }
                thread::Builder::new()
                    .spawn(move || keeper.answer(&Connection::new(client)))
                    .map(Some)
            });
            if let Err(error) = served {
                tracing::error!("cannot serve a client: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }

    fn answer(self: &Arc<Self>, client: &Connection) -> io::Result<()> {
        let text = |error: Error| error.to_string();
        match client.receive()? {
            Request::Status => client.send(&self.status()),
            Request::WaitUntilReady => {
                self.lifecycle.wake()?;
                self.lifecycle.set_paused(false).map_err(io::Error::other)?;
                client.send(&())
            }
            Request::Pause => {
                self.look_at_sessions();
                client.send(&self.lifecycle.set_paused(true).map_err(text))
            }
            Request::Usage => client.send(&self.usage()),
            Request::Sessions => client.send(&self.look_at_sessions()),
            Request::Hibernate(reason) => client.send(&self.hibernate(reason).map_err(text)),
            Request::ReplaceWorker => client.send(&self.lifecycle.replace_worker().map_err(text)),
            Request::Listening => client.send(&self.listeners().unwrap_or_default()),
            Request::Denials => {
                let current = self.denials();
                let history = self.history.locked().clone();
                client.send(&history.with(current).denials)
            }
            Request::WarningsSince(time) => {
                let denials =
                    self.denials().into_iter().filter(|denied| denied.last >= time).collect();
                client.send(&RunWarnings { denials, notices: self.credentials.notices_since(time) })
            }
            Request::SetCredentials(mut credentials) => {
                if let Some(notifier) = credentials.notifier.take() {
                    self.sessions.locked().notifier = Some(notifier);
                }
                let worker = self.lifecycle.wake()?;
                let tell = |config| worker.call(&WorkerRequest::SetBroker(config));
                client.send(&self.credentials.accept(credentials, tell).map_err(text))
            }
            Request::Forget(name) => client.send(&self.credentials.forget(&name)),
            Request::Watch => self.watchers.serve(client, &self.lifecycle),
            Request::Decide(flow, decision) => {
                client.send(&self.lifecycle.running().is_some_and(|worker| {
                    worker.call(&WorkerRequest::Decide(flow, decision)).unwrap_or(false)
                }))
            }
            Request::Settle(id, may_go) => client.send(&self.watchers.decide(id, may_go)),
            Request::Reload => client.send(&self.reload().map_err(text)),
            Request::Stop { timeout } => {
                self.lifecycle.stop(timeout);
                Ok(())
            }
            Request::Worker => self.lifecycle.wake()?.serve(client.as_fd()),
        }
    }

    fn status(&self) -> Status {
        let provider = self.launch.provider;
        let idle_for = self.idle_for();
        let closed_ports = self.forwards.locked().closed.clone();
        let auto_ports = self.forwards.locked().auto_ports.clone();
        let state = self.lifecycle.state();
        let boot = match &state.phase {
            Phase::Asleep(reason) => {
                return Status::Stopped { reason: Some(*reason), provider: Some(provider) };
            }
            Phase::Starting => None,
            Phase::Running(boot) | Phase::Saving(boot, _) => Some(boot.clone()),
        };
        Status::Running(Live {
            protocol: PROTOCOL,
            keeper_pid: std::process::id(),
            worker_pid: state.worker.as_ref().map(|worker| worker.pid),
            provider,
            boot,
            paused: state.is_paused,
            idle_for,
            closed_ports,
            auto_ports,
            folders: self.folders.locked().clone(),
        })
    }

    fn idle_for(&self) -> Option<Duration> {
        let unused_for = self.lifecycle.state().last_use.elapsed();
        self.idleness
            .locked()
            .as_ref()?
            .idle_for()
            .filter(|_| unused_for > TICK)
            .map(|idle_for| idle_for.min(unused_for))
    }

    fn hibernate(&self, reason: StopReason) -> Result<(), Error> {
        self.look_at_sessions();
        let unused_for =
            if reason == StopReason::Snapshot { Some(Duration::ZERO) } else { self.idle_for() };
        match unused_for
            .map(|unused_for| self.lifecycle.hibernate(reason, unused_for))
            .transpose()?
        {
            Some(true) => Ok(()),
            _ => Err(Error::new(Code::WrongState, "the sandbox is in use")),
        }
    }

    /// Those since the worker that runs was started, newest first.
    pub(super) fn denials(&self) -> Vec<Denied> {
        let worker = self.lifecycle.running();
        let mut denials: Vec<Denied> =
            worker.and_then(|it| it.call(&WorkerRequest::Denials).ok()).unwrap_or_default();
        denials.extend(self.judge.denials());
        denials.sort_by_key(|denied| Reverse(denied.last));
        denials
    }

    fn reload(self: &Arc<Self>) -> Result<(), Error> {
        // Not under the turn: closing a port waits for a wake that it has caused.
        self.set_forwards(&self.sandbox.record()?);
        let _turn = self.reloading.locked();
        let record = self.sandbox.record()?;
        *self.idle_timeout.locked() = record.idle_timeout.filter(|_| !record.ephemeral);
        self.credentials.set_keys(record.ssh_keys.clone());
        let plan = self.sandbox.home().plan(&record)?;
        self.judge.set_plan(plan.clone());
        let names = plan.inspected_names();
        let worker = self.lifecycle.state().worker.clone();
        let tell = |worker: Arc<Worker>| {
            worker.attempt(&WorkerRequest::SetPlan(plan))?;
            self.credentials
                .set_inspected(names, |config| worker.call(&WorkerRequest::SetBroker(config)))
        };
        match worker.map(tell) {
            // The next worker reads the rules afresh.
            None | Some(Err(Error { code: Code::SandboxStopped, .. })) => Ok(()),
            Some(outcome) => outcome,
        }
    }
}
