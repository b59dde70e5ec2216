//! The calls into Hypervisor.framework. Its headers, `hv_vm.h`, `hv_vcpu.h`, `hv_gic.h` and
//! `hv_gic_state.h`, state the rules that the traits' documentation repeats.

use std::arch::aarch64::uint8x16_t;
use std::arch::asm;
use std::ffi::c_void;
use std::{io, mem, ptr};

use applevisor_sys::{self as hv, hv_error_t as Status, hv_exit_reason_t as Reason, hv_return_t};
use clawk_devices::Memory;
use clawk_machine::aarch64::layout;
use clawk_machine::{Config, Error, Ram};
use clawk_message::Context;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use crate::Machine;
use crate::hypervisor::{Hypervisor, Register, Stop, Vcpu};

// The bindings take registers as closed enums, which cannot be indexed.
unsafe extern "C" {
    fn hv_vcpu_get_reg(vcpu: u64, register: u32, value: &mut u64) -> hv_return_t;
    safe fn hv_vcpu_set_reg(vcpu: u64, register: u32, value: u64) -> hv_return_t;
    fn hv_vcpu_get_sys_reg(vcpu: u64, register: u16, value: &mut u64) -> hv_return_t;
    safe fn hv_vcpu_set_sys_reg(vcpu: u64, register: u16, value: u64) -> hv_return_t;
    fn hv_gic_get_icc_reg(vcpu: u64, register: u16, value: &mut u64) -> hv_return_t;
    safe fn hv_gic_set_icc_reg(vcpu: u64, register: u16, value: u64) -> hv_return_t;
    fn hv_vcpu_get_simd_fp_reg(vcpu: u64, register: u32, value: &mut u128) -> hv_return_t;
    safe fn mach_absolute_time() -> u64;
}

/// `HV_EXISTS`, for which the bindings have x86-64's name.
const EXISTS: hv_return_t = Status::HV_FAULT as hv_return_t;
const ALL_ACCESS: u64 = hv::HV_MEMORY_READ | hv::HV_MEMORY_WRITE | hv::HV_MEMORY_EXEC;

/// A guest that is running on Hypervisor.framework. A process can have one at a time.
pub type Hvf = Machine<Framework>;

impl Hvf {
    /// Builds the machine and lets its vCPUs run.
    pub fn start(config: Config) -> Result<Self, Error> {
        Self::start_in(config, Framework::new)
    }
}

/// Checks that this process may have a VM with a GIC, by making one.
pub fn probe() -> Result<(), Error> {
    Framework::new(layout::ram(Ram::BLOCK)?.memory().clone()).map(drop)
}

fn check(status: hv_return_t) -> io::Result<()> {
    let is = |known: Status| status == known as hv_return_t;
    Err(io::Error::other(match status {
        0 => return Ok(()),
        _ if is(Status::HV_DENIED) => {
            "the program is not signed with the entitlement com.apple.security.hypervisor".into()
        }
        _ if is(Status::HV_BUSY) || status == EXISTS => {
            "Hypervisor.framework is busy; a process can have one VM at a time".into()
        }
        _ if is(Status::HV_UNSUPPORTED) || is(Status::HV_NO_DEVICE) => {
            "this Mac offers no hypervisor, as when it is itself a VM".into()
        }
        _ if is(Status::HV_NO_RESOURCES) => "macOS has no room for it; stop another VM".into(),
        _ => format!("Hypervisor.framework answered {status:#x}"),
    }))
}

/// Returns what `call` has written.
fn output<T: Default>(call: impl FnOnce(&mut T) -> hv_return_t) -> io::Result<T> {
    let mut value = T::default();
    check(call(&mut value)).map(|()| value)
}

/// One of the framework's objects, which we have to release.
struct Object(*mut c_void);

impl Object {
    fn new(pointer: *mut c_void) -> io::Result<Self> {
        let missing = || io::Error::other("Hypervisor.framework returned nothing");
        (!pointer.is_null()).then(|| Self(pointer)).ok_or_else(missing)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this is our one reference.
        unsafe { hv::os_release(self.0) };
    }
}

/// The process's VM. It keeps the RAM mapped for as long as the guest can reach it.
pub struct Framework(Memory);

impl Framework {
    fn new(memory: Memory) -> Result<Self, Error> {
        // SAFETY: the name ends in a zero.
        if unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"hv_gic_create".as_ptr()) }.is_null() {
            return Err(Error::Shape("guests need macOS 15 or newer; update macOS".into()));
        }
        // SAFETY: the pointer is to a `u32`.
        let bits = output(|bits| unsafe { hv::hv_vm_config_get_default_ipa_size(bits) });
        let end = 1u64 << bits.context("ask for the size of a VM")?;
        if memory.last_addr().0 >= end {
            let most = (end - layout::RAM) >> 30;
            return Err(Error::Shape(format!("a guest on macOS can have {most} GiB at most")));
        }
        // SAFETY: null stands for the default configuration.
        check(unsafe { hv::hv_vm_create(ptr::null_mut()) }).context("create a virtual machine")?;
        let vm = Self(memory);
        create_gic().context("create the GIC")?;
        (vm.0.iter().try_for_each(|region| vm.map(region.start_addr(), region.size())))
            .context("give the guest its memory")?;
        Ok(vm)
    }

    fn map(&self, address: GuestAddress, len: usize) -> io::Result<()> {
        let pointer = self.0.get_slice(address, len).map_err(io::Error::other)?.ptr_guard_mut();
        // SAFETY: the range is the guest's RAM, which outlives the VM.
        check(unsafe { hv::hv_vm_map(pointer.as_ptr().cast(), address.0, len, ALL_ACCESS) })
    }
}

/// After the VM, and before any vCPU.
fn create_gic() -> io::Result<()> {
    // SAFETY: the calls take only the configuration, which lives until the end.
    unsafe {
        let config = Object::new(hv::hv_gic_config_create())?;
        check(hv::hv_gic_config_set_distributor_base(config.0, layout::DISTRIBUTOR))?;
        check(hv::hv_gic_config_set_redistributor_base(config.0, layout::REDISTRIBUTORS))?;
        check(hv::hv_gic_create(config.0))
    }
}

impl Drop for Framework {
    fn drop(&mut self) {
        // SAFETY: it takes nothing, and fails if a vCPU is left.
        if let Err(error) = check(unsafe { hv::hv_vm_destroy() }) {
            tracing::error!("cannot destroy the virtual machine: {error}");
        }
    }
}

impl Hypervisor for Framework {
    type Vcpu = FrameworkVcpu;

    fn create_vcpu(&self) -> io::Result<FrameworkVcpu> {
        let mut exit = ptr::null();
        // SAFETY: both pointers are to locals, and null stands for the default configuration.
        let id = output(|id| unsafe { hv::hv_vcpu_create(id, &raw mut exit, ptr::null_mut()) })?;
        let vcpu = FrameworkVcpu { id, exit };
        // SAFETY: they take no pointers. Debuggers in the guest get the CPU's own breakpoints.
        unsafe {
            check(hv::hv_vcpu_set_trap_debug_exceptions(id, false))?;
            check(hv::hv_vcpu_set_trap_debug_reg_accesses(id, false)).map(|()| vcpu)
        }
    }

    fn cancel(&self, vcpu: u64) -> io::Result<()> {
        // SAFETY: the list has one entry.
        check(unsafe { hv::hv_vcpus_exit(&raw const vcpu, 1) })
    }

    fn pulse(&self, interrupt: u32) -> io::Result<()> {
        // SAFETY: it takes no pointers. An edge-triggered line need not be lowered.
        check(unsafe { hv::hv_gic_set_spi(interrupt, true) })
    }

    fn remap(&self, address: GuestAddress, len: usize) -> io::Result<()> {
        // SAFETY: it takes no pointers, and only the guest loses access.
        check(unsafe { hv::hv_vm_unmap(address.0, len) })?;
        self.map(address, len)
    }

    fn counter(&self) -> u64 {
        mach_absolute_time()
    }

    fn save_gic(&self) -> io::Result<Vec<u8>> {
        // SAFETY: the state lives until the end, and the buffer has the size that it asks for.
        unsafe {
            let state = Object::new(hv::hv_gic_state_create())?;
            let mut bytes = vec![0u8; output(|size| hv::hv_gic_state_get_size(state.0, size))?];
            check(hv::hv_gic_state_get_data(state.0, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }

    fn restore_gic(&self, state: &[u8]) -> io::Result<()> {
        // SAFETY: the pointer and the length describe `state`.
        check(unsafe { hv::hv_gic_set_state(state.as_ptr().cast(), state.len()) })
    }
}

/// The pointer keeps it on its thread.
pub struct FrameworkVcpu {
    id: u64,
    exit: *const hv::hv_vcpu_exit_t,
}

impl Drop for FrameworkVcpu {
    fn drop(&mut self) {
        // SAFETY: `exit` is not used again. A failure shows when the VM is destroyed.
        unsafe { hv::hv_vcpu_destroy(self.id) };
    }
}

impl Vcpu for FrameworkVcpu {
    fn id(&self) -> u64 {
        self.id
    }

    fn run(&mut self) -> io::Result<Stop> {
        // SAFETY: the guest reaches only its RAM, and `exit` is valid while the vCPU is. The reason
        // is read as a number, since a later macOS may have more than the bindings' enum.
        let (reason, exception) = unsafe {
            check(hv::hv_vcpu_run(self.id))?;
            ((&raw const (*self.exit).reason).cast::<u32>().read(), (*self.exit).exception)
        };
        Ok(match reason {
            _ if reason == Reason::CANCELED as u32 => Stop::Cancelled,
            _ if reason == Reason::EXCEPTION as u32 => Stop::Exception {
                syndrome: exception.syndrome,
                address: exception.physical_address,
            },
            _ => Stop::Other(reason),
        })
    }

    fn get(&self, register: Register) -> io::Result<u64> {
        // SAFETY: each writes one `u64`.
        output(|value| unsafe {
            match register {
                Register::Core(index) => hv_vcpu_get_reg(self.id, index, value),
                Register::System(name) => hv_vcpu_get_sys_reg(self.id, name.0, value),
                Register::Gic(name) => hv_gic_get_icc_reg(self.id, name.0, value),
            }
        })
    }

    fn set(&mut self, register: Register, value: u64) -> io::Result<()> {
        check(match register {
            Register::Core(index) => hv_vcpu_set_reg(self.id, index, value),
            Register::System(name) => hv_vcpu_set_sys_reg(self.id, name.0, value),
            Register::Gic(name) => hv_gic_set_icc_reg(self.id, name.0, value),
        })
    }

    fn get_vector(&self, index: u32) -> io::Result<u128> {
        // SAFETY: a `u128` has a vector's size and alignment.
        output(|value| unsafe { hv_vcpu_get_simd_fp_reg(self.id, index, value) })
    }

    /// C passes a vector in `v0`, which stable Rust cannot declare: the bindings' `u128` would go
    /// in `x2` and `x3`.
    fn set_vector(&mut self, index: u32, value: u128) -> io::Result<()> {
        let status: hv_return_t;
        // SAFETY: this is a call by the C convention, and any 16 bytes are a vector.
        unsafe {
            asm!(
                "bl {function}",
                function = sym hv::hv_vcpu_set_simd_fp_reg,
                in("x0") self.id,
                in("w1") index,
                in("v0") mem::transmute::<u128, uint8x16_t>(value),
                lateout("w0") status,
                clobber_abi("C"),
            );
        }
        check(status)
    }

    fn set_counter_offset(&mut self, offset: u64) -> io::Result<()> {
        // SAFETY: it takes no pointers.
        check(unsafe { hv::hv_vcpu_set_vtimer_offset(self.id, offset) })
    }

    fn is_timer_masked(&self) -> io::Result<bool> {
        // SAFETY: the pointer is to a `bool`.
        output(|is_masked| unsafe { hv::hv_vcpu_get_vtimer_mask(self.id, is_masked) })
    }

    fn set_timer_mask(&mut self, is_masked: bool) -> io::Result<()> {
        // SAFETY: it takes no pointers.
        check(unsafe { hv::hv_vcpu_set_vtimer_mask(self.id, is_masked) })
    }

    fn redistributor(&self) -> io::Result<u64> {
        // SAFETY: the pointer is to a `u64`.
        output(|address| unsafe { hv::hv_gic_get_redistributor_base(self.id, address) })
    }
}
