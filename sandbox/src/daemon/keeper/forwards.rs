//! The host ports that lead into the guest.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;

use clawk_api::Forward;
use clawk_vmm::Listening;

use super::lifecycle::Lifecycle;
use crate::client::WorkerRequest;

#[derive(Default)]
pub(super) struct Forwards {
    open: Vec<(Forward, Listening)>,
    /// Why each of the others could not be opened, by its host port.
    pub(super) closed: BTreeMap<u16, String>,
}

impl Forwards {
    pub(super) fn reconcile(&mut self, wanted: &[Forward], lifecycle: &Arc<Lifecycle>) {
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
