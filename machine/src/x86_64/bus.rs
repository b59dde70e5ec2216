//! Routes a vCPU's port and memory accesses to devices.

use std::sync::Arc;

use clawk_devices::mmio::Transport;

use super::layout;
use crate::Uart;
use crate::slot::Windows;

/// `SLP_EN` and `SLP_TYPx` in the sleep control register (ACPI 6.5, table 4.19).
const POWER_OFF: u8 = 1 << 5 | layout::SLEEP_TYPE_OFF << 2;

/// Whether the machine goes on after a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Power {
    /// It does.
    On,
    /// The guest has powered it off.
    Off,
}

/// The machine's devices. As on a real bus, an empty address reads as all ones.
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
        self.virtio.read(address, data);
    }

    /// Serves a write to memory that is not RAM.
    pub fn write(&self, address: u64, data: &[u8]) {
        self.virtio.write(address, data);
    }

    /// Serves an `in` instruction.
    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        data.fill(uart_register(port).map_or(0xff, |register| self.uart.read(register)));
    }

    /// Serves an `out` instruction.
    pub fn write_port(&self, port: u16, data: &[u8]) -> Power {
        match (uart_register(port), data) {
            (Some(register), &[value]) => self.uart.write(register, value),
            (None, &[POWER_OFF]) if port == layout::SLEEP_PORT => return Power::Off,
            _ => {}
        }
        Power::On
    }
}

fn uart_register(port: u16) -> Option<u8> {
    Uart::register(port.into(), layout::UART_PORT.into())
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn the_uart_logs_and_only_the_sleep_register_powers_off() {
        let (log, console) = io::pipe().unwrap();
        let bus =
            Bus::new(Uart::new(&Default::default(), Box::new(console), || {}).unwrap(), Vec::new());
        assert_eq!(bus.write_port(layout::UART_PORT, &[POWER_OFF]), Power::On);
        assert_eq!(bus.write_port(layout::SLEEP_PORT, &[0x80]), Power::On);
        assert_eq!(bus.write_port(layout::SLEEP_PORT, &[POWER_OFF]), Power::Off);
        let mut data = [0; 4];
        bus.read(0xd000_0000, &mut data);
        assert_eq!(data, [0xff; 4]);
        drop(bus);
        assert_eq!(io::read_to_string(log).unwrap(), "4");
    }
}
