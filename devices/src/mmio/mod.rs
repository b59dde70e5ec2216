//! The virtio-mmio transport (virtio 1.2, section 4.2): the registers that a guest driver
//! programs, in front of one [`Device`].

mod persist;
mod registers;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use virtio_bindings::virtio_mmio::{
    VIRTIO_MMIO_CONFIG, VIRTIO_MMIO_INT_CONFIG, VIRTIO_MMIO_INT_VRING, VIRTIO_MMIO_INTERRUPT_ACK,
    VIRTIO_MMIO_INTERRUPT_STATUS, VIRTIO_MMIO_QUEUE_NOTIFY, VIRTIO_MMIO_STATUS,
};

pub use self::persist::TransportState;
use self::registers::Registers;
use crate::{Device, Memory, Queue};

/// The offset of the register through which a driver kicks a queue. A backend can short-cut
/// writes to it straight to whatever [`Wires::kick`] does.
pub const NOTIFY_OFFSET: u64 = VIRTIO_MMIO_QUEUE_NOTIFY as u64;

/// The two signals that leave a transport.
pub trait Wires: Send + Sync {
    /// Pulses the device's interrupt line.
    fn interrupt(&self);

    /// Makes the device's thread call [`Transport::run`].
    fn kick(&self);
}

/// One device's register window. vCPU threads read and write it; the device's thread runs it.
pub struct Transport {
    memory: Memory,
    wires: Box<dyn Wires>,
    /// Outside the lock, so that an interrupt handler never waits for the device's I/O.
    interrupt_status: AtomicU32,
    paused: AtomicBool,
    registers: Mutex<Registers>,
}

impl Transport {
    /// Puts `device` behind registers.
    pub fn new(device: Box<dyn Device>, memory: Memory, wires: Box<dyn Wires>) -> Self {
        let registers = Mutex::new(Registers::new(device));
        Self {
            memory,
            wires,
            interrupt_status: AtomicU32::new(0),
            paused: AtomicBool::new(false),
            registers,
        }
    }

    fn registers(&self) -> MutexGuard<'_, Registers> {
        self.registers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves a guest's read at `offset` in the window. What is not a register reads as zero.
    pub fn read(&self, offset: u64, data: &mut [u8]) {
        if let Some(offset) = offset.checked_sub(VIRTIO_MMIO_CONFIG.into()) {
            return self.registers().engine.read_config(offset, data);
        }
        let value = match u32::try_from(offset) {
            Ok(VIRTIO_MMIO_INTERRUPT_STATUS) => self.interrupt_status.load(Ordering::SeqCst),
            Ok(register) => self.registers().read(register),
            Err(_) => 0,
        };
        match <&mut [u8; 4]>::try_from(&mut *data) {
            Ok(word) => *word = value.to_le_bytes(),
            Err(_) => data.fill(0),
        }
    }

    /// Serves a guest's write at `offset` in the window. What is not a register ignores it.
    pub fn write(&self, offset: u64, data: &[u8]) {
        let (Ok(register), Ok(word)) = (u32::try_from(offset), data.try_into()) else { return };
        let value = u32::from_le_bytes(word);
        match register {
            VIRTIO_MMIO_QUEUE_NOTIFY => self.wires.kick(),
            VIRTIO_MMIO_INTERRUPT_ACK => {
                self.interrupt_status.fetch_and(!value, Ordering::SeqCst);
            }
            VIRTIO_MMIO_STATUS => {
                let mut registers = self.registers();
                registers.set_status(value);
                if value == 0 {
                    self.interrupt_status.store(0, Ordering::SeqCst);
                } else if registers.is_live() {
                    // Kicks and host events that came before the driver was ready were ignored.
                    self.wires.kick();
                }
            }
            _ => self.registers().write(register, value, &self.memory),
        }
    }

    /// Returns once the device has stopped touching the guest's memory.
    pub fn pause(&self) {
        self.paused.store(true, Ordering::SeqCst);
        drop(self.registers());
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.paused.store(false, Ordering::SeqCst);
        self.wires.kick();
    }

    /// Runs the device if its driver is ready, and returns when it wants to run again.
    pub fn run(&self) -> Option<Instant> {
        let mut registers = self.registers();
        if !registers.is_live() || self.paused.load(Ordering::SeqCst) {
            return None;
        }
        let Registers { engine, rings, .. } = &mut *registers;
        let queues = rings
            .iter_mut()
            .map(|ring| Queue::new(ring, &self.memory, || self.raise(VIRTIO_MMIO_INT_VRING)));
        let deadline = engine.run(&mut queues.collect::<Vec<_>>());
        if engine.is_broken() {
            self.raise(VIRTIO_MMIO_INT_CONFIG);
        }
        deadline
    }

    fn raise(&self, cause: u32) {
        self.interrupt_status.fetch_or(cause, Ordering::SeqCst);
        self.wires.interrupt();
    }
}
