//! Where virtio devices are plugged in.

use std::sync::Arc;

use clawk_devices::mmio::Transport;

/// The place of one device.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The start of its register window.
    pub address: u32,
    /// Its interrupt line.
    pub irq: u32,
}

impl Slot {
    /// The size of a window.
    pub(crate) const WINDOW: u32 = 0x1000;

    /// One slot for each of `lines`, with adjoining windows from `base` on.
    pub(crate) fn row(base: u32, lines: impl Iterator<Item = u32>) -> impl Iterator<Item = Self> {
        lines.zip(0..).map(move |(irq, index)| Self { address: base + index * Self::WINDOW, irq })
    }
}

/// The filled slots. As on a real bus, an empty address reads as all ones.
pub(crate) struct Windows(Vec<(Slot, Arc<Transport>)>);

impl Windows {
    pub(crate) fn new(slots: impl Iterator<Item = Slot>, devices: Vec<Arc<Transport>>) -> Self {
        Self(slots.zip(devices).collect())
    }

    fn find(&self, address: u64) -> Option<(&Transport, u64)> {
        self.0.iter().find_map(|(slot, transport)| {
            let offset = address.checked_sub(slot.address.into())?;
            (offset < Slot::WINDOW.into()).then_some((&**transport, offset))
        })
    }

    pub(crate) fn read(&self, address: u64, data: &mut [u8]) {
        match self.find(address) {
            Some((transport, offset)) => transport.read(offset, data),
            None => data.fill(0xff),
        }
    }

    pub(crate) fn write(&self, address: u64, data: &[u8]) {
        if let Some((transport, offset)) = self.find(address) {
            transport.write(offset, data);
        }
    }
}
