//! What every transport does with a device: offer features, run it, and contain its faults.

use std::time::{Duration, Instant};

use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};

use crate::{Device, Queue};

const RING_FEATURES: u64 =
    1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_EVENT_IDX | 1 << VIRTIO_RING_F_INDIRECT_DESC;

/// Between two full turns, so that whoever waits for the device's lock gets it.
const REST: Duration = Duration::from_millis(1);

pub(crate) struct Engine {
    pub(crate) device: Box<dyn Device>,
    broken: bool,
    /// A guest can break and reset a device forever; only the first time is worth a log line.
    reported: bool,
}

impl Engine {
    pub(crate) fn new(device: Box<dyn Device>) -> Self {
        Self { device, broken: false, reported: false }
    }

    pub(crate) fn features(&self) -> u64 {
        self.device.features() | RING_FEATURES
    }

    /// Copies configuration space into `data`. Bytes past its end read as zero.
    pub(crate) fn read_config(&self, offset: u64, data: &mut [u8]) {
        let config = self.device.config();
        let rest = usize::try_from(offset).ok().and_then(|offset| config.get(offset..));
        let source = rest.unwrap_or_default().iter().copied().chain(std::iter::repeat(0));
        data.iter_mut().zip(source).for_each(|(byte, value)| *byte = value);
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.broken
    }

    pub(crate) fn reset(&mut self) {
        self.device.reset();
        self.broken = false;
    }

    /// Runs the device once, and returns when it wants to run again.
    pub(crate) fn run(&mut self, queues: &mut [Queue<'_>]) -> Option<Instant> {
        if self.broken {
            return None;
        }
        let outcome = self.device.run(queues).and_then(|deadline| {
            queues.iter_mut().try_for_each(Queue::notify)?;
            let next_turn = queues.iter().any(Queue::is_turn_over).then(|| Instant::now() + REST);
            Ok(next_turn.or(deadline))
        });
        outcome.unwrap_or_else(|fault| {
            self.broken = true;
            if !std::mem::replace(&mut self.reported, true) {
                tracing::error!("the {} device stopped: {fault}", self.device.kind().name());
            }
            None
        })
    }
}
