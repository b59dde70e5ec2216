//! What the keeper does for its clients.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{io, thread};

use super::Keeper;
use crate::daemon::messages::{Job, Request};
use crate::lock::Locked;
use crate::wire::Connection;
use crate::{Denied, Error, Live, Trouble};

impl Keeper {
    pub(super) fn listen(self: Arc<Self>, listener: &UnixListener) {
        for client in listener.incoming() {
            let keeper = self.clone();
            // An error from `answer` only means that the client or the worker has gone.
            let served = client.and_then(|client| {
                thread::Builder::new().spawn(move || keeper.answer(&Connection::new(client)))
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
            Request::Status => client.send(&Live {
                keeper_pid: std::process::id(),
                worker_pid: self.worker.pid,
                provider: self.provider,
                boot: self.boot.get().copied(),
                started: self.started,
                closed_ports: self.forwards.locked().closed.clone(),
            }),
            Request::WaitUntilReady => {
                self.boot.wait();
                if self.stopping.load(Ordering::SeqCst) { Ok(()) } else { client.send(&()) }
            }
            Request::Denials => client.send(&self.history.clone().with(self.denials()?).denials),
            Request::TroubleSince(time) => {
                let denials =
                    self.denials()?.into_iter().filter(|denied| denied.last >= time).collect();
                client.send(&Trouble { denials, notices: self.vault.notices_since(time) })
            }
            Request::Lend(loan) => {
                client.send(&self.vault.accept(loan, &self.worker).map_err(text))
            }
            Request::Forget(name) => client.send(&self.vault.forget(&name)),
            Request::Watch => self.watchers.serve(client, &self.worker),
            Request::Decide(flow, decision) => {
                client.send(&self.worker.call::<bool>(&Job::Decide(flow, decision))?)
            }
            Request::Reload => client.send(&self.reload().map_err(text)),
            Request::Stop { patience } => {
                self.stop(patience);
                Ok(())
            }
            Request::Worker => self.worker.serve(client.as_fd()),
        }
    }

    /// Those of this boot.
    fn denials(&self) -> io::Result<Vec<Denied>> {
        if self.boot.get().is_some() { self.worker.call(&Job::Denials) } else { Ok(Vec::new()) }
    }

    fn reload(&self) -> Result<(), Error> {
        let _turn = self.reloading.locked();
        let record = self.sandbox.record()?;
        self.forwards.locked().reconcile(&record.forwards, &self.worker);
        self.vault.set_keys(record.ssh_keys.clone());
        // A worker that has gone has no rules to mend.
        let outcome = self.worker.call(&Job::SetPlan(self.sandbox.home().plan(&record)?));
        outcome.unwrap_or(Ok(())).map_err(Error::Daemon)
    }
}
