//! TCP: the guest's connection ends here, in smoltcp, and its bytes go on through a host socket.

mod device;
mod dial;
mod endpoint;
mod host;
mod relay;
mod sockets;

pub(crate) use self::dial::{Dial, DialState};
pub(crate) use self::endpoint::{Endpoint, Endpoints};
pub(crate) use self::relay::Relay;
