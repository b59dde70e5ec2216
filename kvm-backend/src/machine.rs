//! Assembles the machine and starts it.

use std::io::Write;
use std::sync::Arc;

use clawk_devices::mmio::NOTIFY_OFFSET;
use clawk_devices::vsock::Vsock;
use clawk_devices::{Device, MmioDevice};
use clawk_machine::x86_64::layout::{self, Slot};
use clawk_machine::x86_64::{Bus, load};
use clawk_machine::{Backend, Config, Context, Error, Exit, Uart};
use kvm_ioctls::{IoEventAddress, NoDatamatch};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::vcpu::Vcpus;
use crate::vm::{Vm, open};
use crate::x86_64;

/// A guest that is running on KVM.
pub struct Kvm {
    // Fields drop in order: vCPUs stop before their devices, and both before the memory goes.
    vcpus: Vcpus,
    _devices: Vec<MmioDevice>,
    _vm: Vm,
}

impl Kvm {
    /// Builds the machine and lets its vCPUs run.
    pub fn start(mut config: Config) -> Result<Self, Error> {
        let kvm = open()?;
        // Memory comes first: each later change to a VM waits for all that was set up before it.
        let vm = Vm::new(&kvm, layout::allocate(config.memory)?)?;
        x86_64::create_interrupt_controllers(&vm)?;

        let control = config.control.try_clone().context("share the control stream")?;
        let vsock = Vsock::new(config.control_port, config.control).context("set up vsock")?;
        config.devices.push(Box::new(vsock));
        let devices = config
            .devices
            .into_iter()
            .zip(layout::slots())
            .map(|(device, slot)| plug(&vm, device, slot));
        let devices = devices.collect::<Result<Vec<_>, _>>()?;
        let transports = devices.iter().map(|device| device.transport().clone()).collect();
        let bus = Arc::new(Bus::new(uart(&vm, config.console)?, transports));

        let entry = load(
            &vm.memory,
            &mut config.kernel,
            &config.initrd,
            &config.command_line,
            config.cpus,
            devices.len(),
        )?;
        let vcpus = x86_64::create_vcpus(&kvm, &vm, config.cpus, config.nested, entry)?;
        Ok(Self { vcpus: Vcpus::spawn(vcpus, bus, control)?, _devices: devices, _vm: vm })
    }
}

impl Backend for Kvm {
    fn stop(mut self: Box<Self>) -> Exit {
        self.vcpus.stop()
    }
}

fn plug(vm: &Vm, device: Box<dyn Device>, slot: Slot) -> Result<MmioDevice, Error> {
    let device = MmioDevice::spawn(device, vm.memory.clone()).context("start a device")?;
    let doorbell = IoEventAddress::Mmio(u64::from(slot.address) + NOTIFY_OFFSET);
    vm.fd
        .register_ioevent(device.kick(), &doorbell, NoDatamatch)
        .context("register an ioeventfd")?;
    vm.fd.register_irqfd(device.interrupt(), slot.irq).context("register an irqfd")?;
    Ok(device)
}

fn uart(vm: &Vm, console: Box<dyn Write + Send>) -> Result<Uart, Error> {
    let line = EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).context("create an eventfd")?;
    vm.fd.register_irqfd(&line, layout::UART_IRQ).context("register an irqfd")?;
    Ok(Uart::new(console, move || drop(line.write(1))))
}
