//! What the keeper does for its clients.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use super::Keeper;
use super::idle::TICK;
use super::life::Phase;
use crate::daemon::messages::{Job, Request};
use crate::lock::Locked;
use crate::wire::Connection;
use crate::{Denied, Error, Live, Status, StopReason, Trouble, sys};

impl Keeper {
    pub(super) fn listen(self: Arc<Self>, listener: &UnixListener) {
        for client in listener.incoming() {
            let keeper = self.clone();
            // An error from `answer` only means that the client or the worker has gone.
            let served = client.and_then(|client| {
                // The socket's mode says so too, but a mode can be changed. Root needs no door.
                let peer = sys::peer_uid(&client)?;
                if peer != rustix::process::geteuid() && !peer.is_root() {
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

    fn answer(&self, client: &Connection) -> io::Result<()> {
        let text = |error: Error| error.to_string();
        match client.receive()? {
            Request::Status => client.send(&self.status()),
            Request::WaitUntilReady => {
                self.life.wake()?;
                self.life.set_paused(false).map_err(io::Error::other)?;
                client.send(&())
            }
            Request::Pause => client.send(&self.life.set_paused(true).map_err(text)),
            Request::Hibernate(reason) => client.send(&self.hibernate(reason).map_err(text)),
            Request::Denials => {
                let current = self.denials();
                let history = self.history.locked().clone();
                client.send(&history.with(current).denials)
            }
            Request::TroubleSince(time) => {
                let denials =
                    self.denials().into_iter().filter(|denied| denied.last >= time).collect();
                client.send(&Trouble { denials, notices: self.vault.notices_since(time) })
            }
            Request::Lend(loan) => {
                client.send(&self.vault.accept(loan, &*self.life.wake()?).map_err(text))
            }
            Request::Forget(name) => client.send(&self.vault.forget(&name)),
            Request::Watch => self.watchers.serve(client, &self.life),
            Request::Decide(flow, decision) => {
                client.send(&self.life.running().is_some_and(|worker| {
                    worker.call(&Job::Decide(flow, decision)).unwrap_or(false)
                }))
            }
            Request::Reload => client.send(&self.reload().map_err(text)),
            Request::Stop { patience } => {
                self.life.stop(patience);
                Ok(())
            }
            Request::Worker => self.life.wake()?.serve(client.as_fd()),
        }
    }

    fn status(&self) -> Status {
        let (provider, idle_for) = (self.launch.provider, self.idle_for());
        let closed_ports = self.forwards.locked().closed.clone();
        let state = self.life.state();
        let boot = match &state.phase {
            Phase::Asleep(reason) => {
                return Status::Stopped { reason: Some(*reason), provider: Some(provider) };
            }
            Phase::Starting => None,
            Phase::Running(boot) | Phase::Saving(boot, _) => Some(boot.clone()),
        };
        let (keeper_pid, worker_pid) =
            (std::process::id(), state.worker.as_ref().map(|worker| worker.pid));
        Status::Running(Live {
            keeper_pid,
            worker_pid,
            provider,
            boot,
            paused: state.is_paused,
            idle_for,
            closed_ports,
            folders: self.folders.locked().clone(),
        })
    }

    fn idle_for(&self) -> Option<Duration> {
        let unused_for = self.life.state().last_use.elapsed();
        self.idleness
            .locked()
            .as_ref()?
            .idle_for()
            .filter(|_| unused_for > TICK)
            .map(|idle_for| idle_for.min(unused_for))
    }

    fn hibernate(&self, reason: StopReason) -> Result<(), Error> {
        let unused_for =
            if reason == StopReason::Snapshot { Some(Duration::ZERO) } else { self.idle_for() };
        match unused_for.map(|unused_for| self.life.hibernate(reason, unused_for)).transpose()? {
            Some(true) => Ok(()),
            _ => Err(Error::Daemon("the sandbox is in use".into())),
        }
    }

    /// Those of the worker that runs.
    fn denials(&self) -> Vec<Denied> {
        self.life.running().and_then(|worker| worker.call(&Job::Denials).ok()).unwrap_or_default()
    }

    fn reload(&self) -> Result<(), Error> {
        // Not under the turn: closing a port waits for a wake that it has caused.
        self.forwards.locked().reconcile(&self.sandbox.record()?.forwards, &self.life);
        let _turn = self.reloading.locked();
        let record = self.sandbox.record()?;
        self.vault.set_keys(record.ssh_keys.clone());
        let job = Job::SetPlan(self.sandbox.home().plan(&record)?);
        let worker = self.life.state().worker.clone();
        match worker.map(|worker| worker.attempt(&job)) {
            // The next worker reads the rules afresh.
            None | Some(Err(Error::Stopped)) => Ok(()),
            Some(outcome) => outcome,
        }
    }
}
