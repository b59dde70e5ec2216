//! A 16550A serial port that carries the boot log out, and nothing in.

use std::convert::Infallible;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use vm_superio::serial::NoEvents;
use vm_superio::{Serial, Trigger};

struct Line(Box<dyn Fn() + Send>);

impl Trigger for Line {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        (self.0)();
        Ok(())
    }
}

type Port = Serial<Line, NoEvents, Box<dyn Write + Send>>;

/// The serial port.
pub struct Uart(Mutex<Port>);

impl Uart {
    /// How many registers it has.
    pub const REGISTERS: u8 = 8;

    /// A port that writes to `console`, and calls `interrupt` to pulse its line.
    pub fn new(console: Box<dyn Write + Send>, interrupt: impl Fn() + Send + 'static) -> Self {
        Self(Mutex::new(Serial::new(Line(Box::new(interrupt)), console)))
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
