//! Runs the machine on KVM: one thread for each vCPU, the interrupt controllers in the kernel,
//! and devices joined to the guest by ioeventfd and irqfd, so that a kick or an interrupt never
//! passes through a vCPU thread.

#![cfg(target_os = "linux")]

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod machine;
mod prefault;
mod vcpu;
mod vm;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as arch;
pub use arch::probe::probe;
pub use machine::Kvm;
pub use vm::{Speed, open};
#[cfg(target_arch = "x86_64")]
use x86_64 as arch;
