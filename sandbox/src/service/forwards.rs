//! The ports of the host's loopback that lead into a guest.

use clawk_api::{Code, Error, Forward, ForwardState, ForwardedPort, Forwards};
use clawk_vmm::Listening;

use crate::store::{Sandbox, Status};

pub(super) fn ports(forward: &Forward) -> ForwardedPort {
    ForwardedPort { host_port: forward.host, guest_port: forward.guest }
}

impl Sandbox {
    pub(super) fn add_forwards(&self, forwards: &[Forward]) -> Result<(), Error> {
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
        self.edit(|record| {
            for port in host_ports {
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

    pub(super) fn describe_forwards(&self) -> Result<Forwards, Error> {
        let status = self.status()?;
        let describe = |forward: &Forward| {
            let problem = match &status {
                Status::Running(live) => live.closed_ports.get(&forward.host).cloned(),
                Status::Stopped { .. } => Some("the sandbox is stopped".into()),
            };
            ForwardState { ports: ports(forward), open: problem.is_none(), problem }
        };
        let forwards = self.record()?.forwards.iter().map(describe).collect();
        Ok(Forwards { sandbox: self.name().clone(), forwards })
    }
}
