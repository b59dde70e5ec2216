//! TCP: the guest's connection ends here, in smoltcp, and its bytes go on through a host socket.

mod dial;
mod endpoint;
mod relay;

pub(crate) use self::dial::{Dial, Progress};
pub(crate) use self::endpoint::{Endpoint, Endpoints};
pub(crate) use self::relay::Relay;
