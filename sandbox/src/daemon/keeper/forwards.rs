//! The host ports that lead into the guest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::Forward;
use clawk_vmm::Listening;

use super::Keeper;
use super::lifecycle::{Lifecycle, Phase};
use crate::client::WorkerRequest;
use crate::lock::Locked;
use crate::store::Record;

const AUTO_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Forwards {
    open: Vec<(Forward, Listening)>,
    /// Why each of the others could not be opened, by its host port.
    pub(super) closed: BTreeMap<u16, String>,
    /// Those of the record.
    fixed: Vec<Forward>,
    is_auto: bool,
    /// A thread looks at what the guest listens on.
    is_watched: bool,
    pub(super) auto_ports: Vec<u16>,
    /// When the guest was last asked what it listens on, and its answer.
    last_seen: Option<(Instant, Vec<SocketAddr>)>,
}

impl Keeper {
    pub(super) fn set_forwards(self: &Arc<Self>, record: &Record) {
        let mut forwards = self.forwards.locked();
        forwards.fixed.clone_from(&record.forwards);
        forwards.is_auto = record.auto_forward;
        forwards.reconcile(&self.lifecycle);
        if forwards.is_auto && !std::mem::replace(&mut forwards.is_watched, true) {
            let keeper = self.clone();
            thread::spawn(move || keeper.watch_for_listeners());
        }
    }

    /// `None` unless the guest runs. Answering is work for the guest, and a client that polls must
    /// not keep it awake, so a recent answer serves again unless the sandbox has been used since.
    pub(super) fn listeners(&self) -> Option<Vec<SocketAddr>> {
        let worker = self.lifecycle.unpaused()?;
        let last_use = self.lifecycle.state().last_use;
        if let Some((time, listeners)) = &self.forwards.locked().last_seen
            && *time > last_use
            && time.elapsed() < AUTO_INTERVAL
        {
            return Some(listeners.clone());
        }
        let time = Instant::now();
        let listeners: Vec<SocketAddr> = worker.call(&WorkerRequest::Listening).ok()?;
        self.forwards.locked().last_seen = Some((time, listeners.clone()));
        Some(listeners)
    }

    /// While the guest sleeps, its ports stay open, and a connection wakes it.
    fn watch_for_listeners(&self) {
        while self.lifecycle.wait_while(|phase| !matches!(phase, Phase::Running(_))).is_ok() {
            let listeners = self.listeners();
            let mut forwards = self.forwards.locked();
            if !forwards.is_auto {
                forwards.is_watched = false;
                return;
            }
            if let Some(listeners) = listeners {
                let reachable = listeners.into_iter().filter(|it| Forward::can_reach(it.ip()));
                forwards.auto_ports = reachable.map(|address| address.port()).collect();
                forwards.reconcile(&self.lifecycle);
            }
            drop(forwards);
            thread::sleep(AUTO_INTERVAL);
        }
    }
}

impl Forwards {
    fn reconcile(&mut self, lifecycle: &Arc<Lifecycle>) {
        self.auto_ports.retain(|_| self.is_auto);
        self.auto_ports = Forward::automatic(std::mem::take(&mut self.auto_ports), &self.fixed);
        let auto = self.auto_ports.iter().map(|&port| Forward { host: port, guest: port });
        let wanted: &Vec<Forward> = &self.fixed.iter().copied().chain(auto).collect();
        self.open.retain(|(forward, _)| wanted.contains(forward));
        self.closed.clear();
        for &forward in wanted {
            if self.open.iter().any(|(open, _)| *open == forward) {
                continue;
            }
            let lifecycle = lifecycle.clone();
            let hand_over = move |client: std::net::TcpStream| {
                drop(lifecycle.wake().and_then(|worker| {
                    worker.begin(&WorkerRequest::Forward(forward.guest), &[client.as_fd()])
                }))
            };
            match Listening::bind(forward.host, hand_over) {
                Ok(listening) => self.open.push((forward, listening)),
                Err(error) => drop(self.closed.insert(forward.host, error.to_string())),
            }
        }
    }
}
