//! A 16550A serial port that carries the boot log out, and nothing in.

use std::convert::Infallible;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use vm_superio::serial::{NoEvents, SerialState};
use vm_superio::{Serial, Trigger};

use crate::Error;

struct Line(Box<dyn Fn() + Send>);

impl Trigger for Line {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        (self.0)();
        Ok(())
    }
}

type Port = Serial<Line, NoEvents, Box<dyn Write + Send>>;

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
struct Registers {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

/// What [`Uart::save`] returns. The default is that of a port at power-on.
#[derive(Default, Serialize, Deserialize)]
pub struct UartState(#[serde(with = "Registers")] SerialState);

/// The serial port.
pub struct Uart(Mutex<Port>);

impl Uart {
    /// How many registers it has.
    pub const REGISTERS: u8 = 8;

    /// The register at `address`, of a port whose first is at `base`.
    pub(crate) fn register(address: u64, base: u64) -> Option<u8> {
        u8::try_from(address.checked_sub(base)?).ok().filter(|&index| index < Self::REGISTERS)
    }

    /// A port that writes to `console`, and calls `interrupt` to pulse its line.
    pub fn new(
        state: &UartState,
        console: Box<dyn Write + Send>,
        interrupt: impl Fn() + Send + 'static,
    ) -> Result<Self, Error> {
        let port = Serial::from_state(&state.0, Line(Box::new(interrupt)), NoEvents, console);
        port.map(|port| Self(port.into())).map_err(|error| Error::State(error.to_string()))
    }

    /// Captures its registers.
    pub fn save(&self) -> UartState {
        UartState(self.port().state())
    }

    fn port(&self) -> MutexGuard<'_, Port> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves a guest's read.
    pub fn read(&self, register: u8) -> u8 {
        self.port().read(register)
    }

    /// Serves a guest's write.
    pub fn write(&self, register: u8, value: u8) {
        // A log that cannot be written is no reason to stop the guest.
        let _ = self.port().write(register, value);
    }
}
