//! Routes a vCPU's memory accesses to devices.

use std::sync::Arc;

use clawk_devices::mmio::Transport;

use super::layout;
use crate::Uart;
use crate::slot::Windows;

/// The machine's devices, but for the GIC, which the hypervisor has.
pub struct Bus {
    uart: Uart,
    virtio: Windows,
}

impl Bus {
    /// Plugs `virtio` into the first of [`layout::slots`].
    pub fn new(uart: Uart, virtio: Vec<Arc<Transport>>) -> Self {
        Self { uart, virtio: Windows::new(layout::slots(), virtio) }
    }

    /// The serial port.
    pub fn uart(&self) -> &Uart {
        &self.uart
    }

    /// Serves a read of memory that is not RAM.
    pub fn read(&self, address: u64, data: &mut [u8]) {
        match (Uart::register(address, layout::UART.into()), data) {
            (Some(register), [value]) => *value = self.uart.read(register),
            (_, data) => self.virtio.read(address, data),
        }
    }

    /// Serves a write to memory that is not RAM.
    pub fn write(&self, address: u64, data: &[u8]) {
        match (Uart::register(address, layout::UART.into()), data) {
            (Some(register), &[value]) => self.uart.write(register, value),
            _ => self.virtio.write(address, data),
        }
    }
}
