//! What the backend asks of Hypervisor.framework, almost call for call.

use std::io;

use clawk_machine::aarch64::SystemRegister;
use vm_memory::GuestAddress;

/// A virtual machine that has its RAM, and a GIC where the machine's layout says.
pub trait Hypervisor: Send + Sync + 'static {
    /// Its vCPUs.
    type Vcpu: Vcpu;

    /// Makes a vCPU, which only the calling thread may use. It must be dropped before this is.
    fn create_vcpu(&self) -> io::Result<Self::Vcpu>;

    /// Ends the [`Vcpu::run`] of the vCPU with this [id](Vcpu::id), or else its next one.
    fn cancel(&self, vcpu: u64) -> io::Result<()>;

    /// Raises an edge-triggered, shared interrupt.
    fn pulse(&self, interrupt: u32) -> io::Result<()>;

    /// Shows the guest the pages that a part of its RAM has now.
    fn remap(&self, address: GuestAddress, len: usize) -> io::Result<()>;

    /// The host's counter, which a guest's runs in step with.
    fn counter(&self) -> u64;

    /// The GIC's state, but for each vCPU's [`Register::Gic`]. No vCPU may be running.
    fn save_gic(&self) -> io::Result<Vec<u8>>;

    /// Undoes that. All vCPUs must exist, and none may have run.
    fn restore_gic(&self, state: &[u8]) -> io::Result<()>;
}

/// A vCPU.
pub trait Vcpu: 'static {
    /// Names it to other threads.
    fn id(&self) -> u64;

    /// Runs the guest until it needs us.
    fn run(&mut self) -> io::Result<Stop>;

    /// Reads a register.
    fn get(&self, register: Register) -> io::Result<u64>;

    /// Writes a register.
    fn set(&mut self, register: Register, value: u64) -> io::Result<()>;

    /// Reads one of the 32 SIMD registers.
    fn get_vector(&self, index: u32) -> io::Result<u128>;

    /// Writes one.
    fn set_vector(&mut self, index: u32, value: u128) -> io::Result<()>;

    /// Sets how far the guest's counter is behind the [host's](Hypervisor::counter).
    fn set_counter_offset(&mut self, offset: u64) -> io::Result<()>;

    /// Whether the framework holds its timer's interrupt back, as it does after raising it.
    fn is_timer_masked(&self) -> io::Result<bool>;

    /// Sets that.
    fn set_timer_mask(&mut self, is_masked: bool) -> io::Result<()>;

    /// The address of its redistributor, once it has an affinity.
    fn redistributor(&self) -> io::Result<u64>;
}

/// A register, in one of the framework's three numberings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Register {
    /// `hv_reg_t`: `x0` to `x30`, and then `pc`, `fpcr`, `fpsr` and the processor's state.
    Core(u32),
    /// `hv_sys_reg_t`.
    System(SystemRegister),
    /// `hv_gic_icc_reg_t`.
    Gic(SystemRegister),
}

/// Why [`Vcpu::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// [`Hypervisor::cancel`] was called.
    Cancelled,
    /// The guest took an exception to EL2.
    Exception {
        /// `ESR_EL2`.
        syndrome: u64,
        /// For an abort, the guest's physical address.
        address: u64,
    },
    /// Another `hv_exit_reason_t`. The timer's is one, since the GIC delivers its interrupt.
    Other(u32),
}
