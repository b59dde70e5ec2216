//! The ports of the host's loopback that lead into a guest.

use std::net::SocketAddr;
use std::time::Duration;

use clawk_api::{Code, Error, Forward, ForwardState, ForwardedPort, Forwards, Listener};
use clawk_vmm::Listening;

use crate::client::Request;
use crate::store::{Sandbox, Status};

const LISTENERS_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn ports(forward: &Forward) -> ForwardedPort {
    ForwardedPort { host_port: forward.host, guest_port: forward.guest }
}

impl Sandbox {
    fn auto_ports(&self) -> Result<Vec<u16>, Error> {
        Ok(match self.status()? {
            Status::Running(live) => live.auto_ports,
            Status::Stopped { .. } => Vec::new(),
        })
    }

    pub(super) fn add_forwards(&self, forwards: &[Forward]) -> Result<(), Error> {
        let auto_ports = self.auto_ports()?;
        self.update(|record| {
            for forward in forwards {
                match record.forwards.iter().find(|old| old.host == forward.host) {
                    Some(old) if old == forward => {}
                    Some(Forward { host, guest }) => {
                        let message =
                            format!("port {host} already leads to port {guest} of the guest");
                        return Err(
                            Error::new(Code::Conflict, message).hint("remove that forward first")
                        );
                    }
                    None if auto_ports.contains(&forward.host) => record.forwards.push(*forward),
                    None => {
                        drop(
                            Listening::bind(forward.host, drop)
                                .map_err(|why| Error::new(Code::Conflict, why))?,
                        );
                        record.forwards.push(*forward);
                    }
                }
            }
            Ok(())
        })?;
        // Also if nothing has changed, since one that was closed at boot is tried again.
        self.reload()?;
        let Status::Running(live) = self.status()? else { return Ok(()) };
        match forwards.iter().find_map(|forward| live.closed_ports.get(&forward.host)) {
            Some(why) => Err(Error::new(Code::Conflict, why)),
            None => Ok(()),
        }
    }

    pub(super) fn remove_forwards(&self, host_ports: &[u16]) -> Result<(), Error> {
        let auto_ports = self.auto_ports()?;
        self.edit(|record| {
            for port in host_ports {
                if auto_ports.contains(port) {
                    let message =
                        format!("port {port} is forwarded for as long as the guest listens on it");
                    return Err(Error::new(Code::Conflict, message)
                        .hint("`clawk forward auto off` ends that"));
                }
                if record.forwards.extract_if(.., |old| old.host == *port).count() == 0 {
                    return Err(Error::new(
                        Code::NotFound,
                        format!("port {port} is not forwarded"),
                    )
                    .hint("`clawk forward list` shows those that are"));
                }
            }
            Ok(())
        })
    }

    pub(super) fn set_auto_forward(&self, is_on: bool) -> Result<(), Error> {
        self.require_current_daemon()?;
        self.edit(|record| {
            record.auto_forward = is_on;
            Ok(())
        })
    }

    pub(super) fn describe_forwards(&self) -> Result<Forwards, Error> {
        let status = self.status()?;
        let record = self.record()?;
        let describe = |forward: &Forward, auto: bool| {
            let problem = match &status {
                Status::Running(live) => live.closed_ports.get(&forward.host).cloned(),
                Status::Stopped { .. } => Some("the sandbox is stopped".into()),
            };
            ForwardState { ports: ports(forward), open: problem.is_none(), auto, problem }
        };
        let mut forwards: Vec<_> = record.forwards.iter().map(|it| describe(it, false)).collect();
        if let Status::Running(live) = &status {
            forwards.extend(
                live.auto_ports
                    .iter()
                    .map(|&port| describe(&Forward { host: port, guest: port }, true)),
            );
        }
        Ok(Forwards { sandbox: self.name().clone(), forwards, auto: record.auto_forward })
    }

    /// A guest that does not answer, or that an older clawk has booted, has none.
    pub(super) fn listeners(&self) -> Result<Vec<Listener>, Error> {
        if !matches!(self.status()?, Status::Running(live) if live.protocol >= 2) {
            return Ok(Vec::new());
        }
        let keeper = self.connect(&Request::Listening)?;
        let answer = keeper
            .and_then(|it| it.set_timeout(LISTENERS_TIMEOUT).and_then(|()| it.receive()).ok());
        let mut addresses: Vec<SocketAddr> = answer.unwrap_or_default();
        addresses.sort_by_key(|address| (address.port(), !Forward::can_reach(address.ip())));
        addresses.dedup_by_key(|address| address.port());
        let forwards = self.describe_forwards()?.forwards;
        let describe = |address: SocketAddr| {
            let forward =
                forwards.iter().find(|it| it.open && it.ports.guest_port == address.port());
            let forward = forward.filter(|_| Forward::can_reach(address.ip()));
            Listener {
                port: address.port(),
                address: address.ip().to_string(),
                host_port: forward.map(|it| it.ports.host_port),
            }
        };
        Ok(addresses.into_iter().map(describe).collect())
    }
}
