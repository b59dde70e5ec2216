//! Name lookups, which the keeper does for its worker. The host's resolver may read any file and
//! ask any daemon, and the worker may not.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use clawk_netstack::{Address, ResolveError, Resolver, SystemResolver};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::wire::Connection;

/// Twice what a worker that is in order asks at once.
const MAX_AT_ONCE: usize = 32;

#[derive(Serialize, Deserialize)]
pub(crate) enum Lookup {
    Addresses(String),
    Records(String, u16),
}

/// The worker's end. The function posts a lookup, with the socket on which it is to be answered.
pub(super) struct Asker<F>(pub(super) F);

impl<F: Fn(Lookup, OwnedFd)> Asker<F> {
    fn ask<T: DeserializeOwned>(&self, lookup: Lookup) -> Result<T, ResolveError> {
        let answer = UnixStream::pair().and_then(|(ours, theirs)| {
            self.0(lookup, theirs.into());
            Connection::new(ours).receive()
        });
        answer.map_err(|error| ResolveError::Failed(error.to_string()))?
    }
}

impl<F: Fn(Lookup, OwnedFd) + Send + Sync> Resolver for Asker<F> {
    fn addresses(&self, name: &str) -> Result<Vec<Address>, ResolveError> {
        self.ask(Lookup::Addresses(name.into()))
    }

    fn records(&self, name: &str, record_type: u16) -> Result<Vec<u8>, ResolveError> {
        self.ask(Lookup::Records(name.into(), record_type))
    }
}

/// The keeper's end. Each lookup under way holds a reference.
#[derive(Default)]
pub(super) struct Answerer(Arc<()>);

impl Answerer {
    pub(super) fn answer(&self, lookup: Lookup, mut fds: Vec<OwnedFd>) -> io::Result<()> {
        let worker = Connection::new(fds.pop().ok_or(io::ErrorKind::InvalidInput)?);
        if Arc::strong_count(&self.0) > MAX_AT_ONCE {
            return Err(io::Error::other("the worker asks for too many names at once"));
        }
        let seat = self.0.clone();
        let answer = move || {
            let _seat = seat;
            match lookup {
                Lookup::Addresses(name) => worker.send(&SystemResolver.addresses(&name)),
                Lookup::Records(name, kind) => worker.send(&SystemResolver.records(&name, kind)),
            }
        };
        thread::Builder::new().name("lookup".into()).spawn(answer).map(drop)
    }
}
