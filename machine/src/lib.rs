//! What a guest boots into, whichever hypervisor runs it: the memory map, the kernel and the
//! tables that describe the machine, the bus, and the [`Backend`] trait.

pub mod aarch64;
mod backend;
mod command_line;
mod ram;
pub mod saved;
mod slot;
mod sys;
mod uart;
mod working_set;
#[cfg(target_arch = "x86_64")]
pub mod x86_64;

/// The machine of the host's architecture.
#[cfg(target_arch = "aarch64")]
pub use aarch64 as native;
pub use backend::{Backend, Config, Error, Exit};
pub use ram::Ram;
pub use slot::Slot;
pub use uart::{Uart, UartState};
pub use working_set::WorkingSet;
/// The machine of the host's architecture.
#[cfg(target_arch = "x86_64")]
pub use x86_64 as native;
