//! Saving and restoring a transport together with its device.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use virtio_queue::{QueueState, QueueT};

use super::Transport;
use super::registers::Setup;
use crate::{SavedState, StateError};

const VERSION: u32 = 1;

/// What [`Transport::save`] returns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransportState {
    registers: SavedState,
    device: SavedState,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "QueueState")]
struct RingFields {
    max_size: u16,
    next_avail: u16,
    next_used: u16,
    event_idx_enabled: bool,
    size: u16,
    ready: bool,
    desc_table: u64,
    avail_ring: u64,
    used_ring: u64,
}

#[derive(Serialize, Deserialize)]
struct Ring(#[serde(with = "RingFields")] QueueState);

#[derive(Serialize, Deserialize)]
struct Saved {
    setup: Setup,
    interrupt_status: u32,
    rings: Vec<Ring>,
}

impl Transport {
    /// Captures the registers, the queues and the device. It and the vCPUs must be paused.
    pub fn save(&self) -> Result<TransportState, StateError> {
        let mut registers = self.registers();
        let saved = Saved {
            setup: registers.setup,
            interrupt_status: self.interrupt_status.load(Ordering::SeqCst),
            rings: registers.rings.iter().map(|ring| Ring(ring.state())).collect(),
        };
        let device = &mut registers.engine.device;
        Ok(TransportState {
            registers: SavedState::encode(device.kind(), VERSION, &saved)?,
            device: device.save()?,
        })
    }

    /// Continues from `state`. Guest memory must already be restored.
    pub fn restore(&self, state: &TransportState) -> Result<(), StateError> {
        let mut registers = self.registers();
        let saved: Saved = state.registers.decode(registers.engine.device.kind(), VERSION)?;
        let usable = |Ring(ring)| {
            virtio_queue::Queue::try_from(ring)
                .ok()
                .filter(|ring| !ring.ready() || ring.is_valid(&self.memory))
        };
        let rings: Option<Vec<_>> = saved.rings.into_iter().map(usable).collect();
        let rings = (rings.filter(|rings| rings.len() == registers.rings.len()))
            .ok_or(StateError::Inconsistent("the queues do not fit this machine"))?;
        registers.engine.device.restore(&state.device)?;
        (registers.rings, registers.setup) = (rings, saved.setup);
        // An edge on either wire may have been in flight when the state was saved.
        if saved.interrupt_status != 0 {
            self.raise(saved.interrupt_status);
        }
        self.wires.kick();
        Ok(())
    }
}
