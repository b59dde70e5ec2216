//! Assembles the machine and starts it.

use std::io::Write;
use std::panic::resume_unwind;
use std::thread;

use clawk_devices::mmio::NOTIFY_OFFSET;
use clawk_devices::vsock::Vsock;
use clawk_devices::{Device, MmioDevice};
use clawk_machine::x86_64::layout::{self, Slot};
use clawk_machine::x86_64::{Bus, load};
use clawk_machine::{Backend, Config, Context, Error, Exit, Uart};
use kvm_ioctls::{IoEventAddress, NoDatamatch};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::vcpu::Vcpus;
use crate::vm::{Vm, open, reserve};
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
    pub fn start(config: Config) -> Result<Self, Error> {
        let Config {
            cpus,
            memory,
            nested,
            mut kernel,
            initrd,
            command_line,
            mut devices,
            control,
            control_port,
            console,
        } = config;
        let hangup = control.try_clone().context("share the control stream")?;
        devices.push(Box::new(Vsock::new(control_port, control).context("set up vsock")?));
        let (kvm, memory, slots) = (open()?, reserve(memory)?, devices.len());

        // Copying the kernel takes as long as all of KVM's set-up, which mostly waits.
        thread::scope(|scope| {
            let loading =
                scope.spawn(|| load(&memory, &mut kernel, &initrd, &command_line, cpus, slots));
            // Memory comes first: each later change to a VM waits for all that was set up before.
            let vm = Vm::new(&kvm, memory.clone())?;
            x86_64::create_interrupt_controllers(&vm)?;
            let devices = devices
                .into_iter()
                .zip(layout::slots())
                .map(|(device, slot)| plug(&vm, device, slot));
            let devices = devices.collect::<Result<Vec<_>, _>>()?;
            let transports = devices.iter().map(|device| device.transport().clone()).collect();
            let bus = Bus::new(uart(&vm, console)?, transports);
            let vcpus = x86_64::create_vcpus(&kvm, &vm, cpus, nested)?;

            let entry = loading.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            // The others wait for the guest to start them.
            vcpus.first().map(|first| x86_64::enter_protected_mode(first, entry)).transpose()?;
            Ok(Self { vcpus: Vcpus::spawn(vcpus, bus, hangup)?, _devices: devices, _vm: vm })
        })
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
