//! What a guest boots into, whichever hypervisor runs it: the memory map, the kernel and the
//! tables that describe the machine, the bus, and the [`Backend`] trait.

mod backend;
mod ram;
pub mod saved;
mod sys;
mod uart;
#[cfg(target_arch = "x86_64")]
pub mod x86_64;

pub use backend::{Backend, Config, Context, Error, Exit};
pub use ram::Ram;
pub use uart::{Uart, UartState};
