//! Runs the machine on KVM: one thread for each vCPU, the interrupt controllers in the kernel,
//! and devices joined to the guest by ioeventfd and irqfd, so that a kick or an interrupt never
//! passes through a vCPU thread.

mod machine;
mod vcpu;
mod vm;
mod x86_64;

pub use machine::Kvm;
pub use vm::open;
pub use x86_64::probe::{Speed, probe};
