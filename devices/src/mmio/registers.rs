//! The registers through which a driver sets a device up (virtio 1.2, section 4.2.2).

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FAILED, VIRTIO_CONFIG_S_FEATURES_OK,
    VIRTIO_CONFIG_S_NEEDS_RESET, VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use virtio_queue::QueueT;

use crate::engine::Engine;
use crate::{Device, Kind, Memory};

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VERSION: u32 = 2;
const VENDOR: u32 = u32::from_le_bytes(*b"clwk");

/// What the driver has written, apart from the queues.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Setup {
    status: u32,
    accepted_features: u64,
    offered_page: u32,
    accepted_page: u32,
    selected_queue: u32,
}

pub(super) struct Registers {
    pub(super) engine: Engine,
    pub(super) rings: Vec<virtio_queue::Queue>,
    pub(super) setup: Setup,
}

/// Linux fills a receive queue to the brim while it boots, so no queue is larger than it must be.
fn queue_size(kind: Kind) -> u16 {
    match kind {
        Kind::Vsock => 128,
        Kind::Blk | Kind::Net => 256,
        // A request may not have more pages than its queue has entries.
        Kind::Fs => 1024,
    }
}

impl Registers {
    pub(super) fn new(device: Box<dyn Device>) -> Self {
        let ring = |_| {
            virtio_queue::Queue::new(queue_size(device.kind())).expect("sizes are powers of two")
        };
        let rings = (0..device.queue_count()).map(ring).collect();
        Self { engine: Engine::new(device), rings, setup: Setup::default() }
    }

    pub(super) fn is_live(&self) -> bool {
        let ready = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
        self.setup.status & (ready | VIRTIO_CONFIG_S_FAILED) == ready && !self.engine.is_broken()
    }

    pub(super) fn read(&self, register: u32) -> u32 {
        let ring = self.rings.get(self.setup.selected_queue as usize);
        match register {
            VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            VIRTIO_MMIO_VERSION => VERSION,
            VIRTIO_MMIO_DEVICE_ID => self.engine.device.kind().id(),
            VIRTIO_MMIO_VENDOR_ID => VENDOR,
            VIRTIO_MMIO_DEVICE_FEATURES => match self.setup.offered_page {
                0 => (self.engine.features() & 0xffff_ffff) as u32,
                1 => (self.engine.features() >> 32) as u32,
                _ => 0,
            },
            VIRTIO_MMIO_QUEUE_NUM_MAX => ring.map_or(0, |ring| ring.max_size().into()),
            VIRTIO_MMIO_QUEUE_READY => ring.is_some_and(QueueT::ready).into(),
            VIRTIO_MMIO_STATUS if self.engine.is_broken() => {
                self.setup.status | VIRTIO_CONFIG_S_NEEDS_RESET
            }
            VIRTIO_MMIO_STATUS => self.setup.status,
            // A length of all ones says that there is no shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW | VIRTIO_MMIO_SHM_LEN_HIGH => u32::MAX,
            _ => 0,
        }
    }

    pub(super) fn write(&mut self, register: u32, value: u32, memory: &Memory) {
        let setup = &mut self.setup;
        match register {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => setup.offered_page = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => setup.accepted_page = value,
            VIRTIO_MMIO_DRIVER_FEATURES
                if setup.status & VIRTIO_CONFIG_S_FEATURES_OK == 0 && setup.accepted_page < 2 =>
            {
                let shift = 32 * setup.accepted_page;
                setup.accepted_features &= !(0xffff_ffff << shift);
                setup.accepted_features |= u64::from(value) << shift;
            }
            VIRTIO_MMIO_QUEUE_SEL => setup.selected_queue = value,
            _ => self.write_queue(register, value, memory),
        }
    }

    fn write_queue(&mut self, register: u32, value: u32, memory: &Memory) {
        let Some(ring) = self.rings.get_mut(self.setup.selected_queue as usize) else { return };
        match register {
            VIRTIO_MMIO_QUEUE_READY => {
                ring.set_event_idx(
                    self.setup.accepted_features & 1 << VIRTIO_RING_F_EVENT_IDX != 0,
                );
                ring.set_ready(value == 1);
                ring.set_ready(value == 1 && ring.is_valid(memory));
            }
            // A queue was checked when it became ready, so it cannot be moved afterwards.
            _ if ring.ready() => {}
            VIRTIO_MMIO_QUEUE_NUM => ring.set_size(value.try_into().unwrap_or(0)),
            VIRTIO_MMIO_QUEUE_DESC_LOW => ring.set_desc_table_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_DESC_HIGH => ring.set_desc_table_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_AVAIL_LOW => ring.set_avail_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_AVAIL_HIGH => ring.set_avail_ring_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_USED_LOW => ring.set_used_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_USED_HIGH => ring.set_used_ring_address(None, Some(value)),
            _ => {}
        }
    }

    /// Zero resets the device. Anything else only adds bits (virtio 1.2, section 2.1.1).
    pub(super) fn set_status(&mut self, value: u32) {
        if value == 0 {
            self.engine.reset();
            self.rings.iter_mut().for_each(QueueT::reset);
            self.setup = Setup::default();
            return;
        }
        let mut added = value & !self.setup.status;
        if added & VIRTIO_CONFIG_S_FEATURES_OK != 0 {
            let accepted = self.setup.accepted_features;
            if accepted & !self.engine.features() == 0 && accepted & 1 << VIRTIO_F_VERSION_1 != 0 {
                self.engine.device.negotiate(accepted);
            } else {
                added &= !VIRTIO_CONFIG_S_FEATURES_OK;
            }
        }
        self.setup.status |= added;
    }
}
