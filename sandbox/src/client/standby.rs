//! Taking a standby, to claim it or to end it.

use std::time::Duration;

use crate::client::Connection;
use crate::store::{Home, SOCKET, Standby};
use crate::sys;

const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

impl Standby {
    /// The connection on which its keeper expects a launch, unless another has come first.
    pub(crate) fn take_keeper(&self) -> Option<Connection> {
        self.take().then(|| sys::connect(self.folder(), SOCKET).ok()).flatten().map(Connection::new)
    }
}

impl Connection {
    /// Ends the standby that was taken with this connection, and waits until it has gone.
    pub(crate) fn end_standby(self) {
        self.finish_sending();
        let _ = self.set_timeout(EXIT_TIMEOUT);
        self.wait_for_hangup();
    }
}

impl Home {
    /// Ends those that are ready.
    pub(crate) fn drop_standbys(&self) {
        self.standbys().iter().filter_map(Standby::take_keeper).for_each(Connection::end_standby);
    }

    /// Also removes what killed ones have left. The caller holds the standbys' lock.
    pub(crate) fn clear_standbys(&self) {
        self.drop_standbys();
        self.standbys().iter().filter(|standby| !standby.is_alive()).for_each(Standby::remove);
    }
}
