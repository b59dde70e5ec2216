//! A smoltcp device that is good for one IP packet each way.

use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant as Timestamp;
use smoltcp::wire::ETHERNET_HEADER_LEN;

use crate::address::MTU;
use crate::link::Wire;

pub(super) struct Device<'a, 'w> {
    pub(super) incoming: Option<&'a [u8]>,
    pub(super) outgoing: Option<Outgoing<'a, 'w>>,
}

pub(super) struct Incoming<'a>(&'a [u8]);

pub(super) struct Outgoing<'a, 'w> {
    /// Starts with an Ethernet header.
    pub(super) frame: &'a mut [u8],
    pub(super) wire: &'a mut Wire<'w>,
}

impl<'a, 'w> phy::Device for Device<'a, 'w> {
    type RxToken<'t>
        = Incoming<'a>
    where
        Self: 't;
    type TxToken<'t>
        = Outgoing<'a, 'w>
    where
        Self: 't;

    fn receive(&mut self, _: Timestamp) -> Option<(Incoming<'a>, Outgoing<'a, 'w>)> {
        Some((Incoming(self.incoming.take()?), self.outgoing.take()?))
    }

    fn transmit(&mut self, _: Timestamp) -> Option<Outgoing<'a, 'w>> {
        self.outgoing.take()
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU.into();
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outgoing<'_, '_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let frame = &mut self.frame[..ETHERNET_HEADER_LEN + len];
        let result = fill(&mut frame[ETHERNET_HEADER_LEN..]);
        self.wire.send(frame);
        result
    }
}
