//! Assembles the machine and starts it, from a kernel or from a saved state.

use std::io::Write;
use std::panic::resume_unwind;
use std::thread;

use clawk_devices::mmio::{NOTIFY_OFFSET, TransportState};
use clawk_devices::vsock::Vsock;
use clawk_devices::{Device, MmioDevice};
use clawk_jail::Jail;
use clawk_machine::native::{Bus, layout, load};
use clawk_machine::{Backend, Config, Error, Exit, Slot, Uart, UartState, saved};
use clawk_message::Context;
use kvm_ioctls::{IoEventAddress, NoDatamatch};
use serde::{Deserialize, Serialize};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::arch::{self, Chipset, FORMAT};
use crate::prefault::prefault;
use crate::vcpu::Vcpus;
use crate::vm::{Vm, open};

/// A guest on KVM.
pub struct Kvm {
    // Fields drop in order: vCPUs stop before their devices, and both before the memory goes.
    vcpus: Vcpus,
    devices: Vec<MmioDevice>,
    chipset: Chipset,
    vm: Vm,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    processors: arch::State,
    uart: UartState,
    devices: Vec<TransportState>,
}

impl Kvm {
    /// Builds the machine.
    pub fn new(config: Config) -> Result<Self, Error> {
        let Config {
            jail,
            cpus,
            ram,
            saved,
            working_set,
            nested,
            mut kernel,
            initrd,
            command_line,
            mut devices,
            control,
            control_port,
            console,
        } = config;
        let saved: Option<Saved> = saved.map(|bytes| saved::decode(FORMAT, &bytes)).transpose()?;
        let hangup = control.try_clone().context("share the control stream")?;
        devices.push(Box::new(Vsock::new(control_port, control).context("set up vsock")?));
        let kvm = open()?;
        let memory = ram.memory();
        let slots = devices.len();

        // Filling the memory takes as long as all of KVM's set-up, which mostly waits.
        thread::scope(|scope| {
            let load = || load(memory, &mut kernel, &initrd, &command_line, cpus, slots);
            let loading = saved.is_none().then(|| scope.spawn(load));
            let populate = || working_set.populate(&ram);
            let populating = (!working_set.is_empty()).then(|| scope.spawn(populate));
            // Memory comes first: each later change to a VM waits for all that was set up before.
            let vm = Vm::new(&kvm, memory.clone())?;
            let mut plugged = Vec::new();
            let (chipset, vcpus) = Chipset::new(kvm, &vm, cpus, nested, || {
                for (device, slot) in devices.into_iter().zip(layout::slots()) {
                    plugged.push(plug(&vm, device, slot, &jail)?);
                }
                Ok(())
            })?;
            let devices = plugged;

            if let (Some(loading), Some(first)) = (loading, vcpus.first()) {
                // The others wait for the guest to start them.
                let entry = loading.join().unwrap_or_else(|panic| resume_unwind(panic))?;
                arch::enter(first, entry)?;
            }
            if let Some(saved) = &saved {
                // The interrupt controllers come first, or they would lose what the devices raise.
                chipset.restore(&saved.processors, &vm, &vcpus)?;
                devices
                    .iter()
                    .zip(&saved.devices)
                    .try_for_each(|(device, state)| device.transport().restore(state))?;
            }
            if let (Some(populating), Some(first)) = (populating, vcpus.first()) {
                populating.join().unwrap_or_else(|panic| resume_unwind(panic));
                prefault(first, &working_set.guest_ranges(&ram));
            }
            let uart = uart(&vm, &saved.map(|saved| saved.uart).unwrap_or_default(), console)?;
            let bus =
                Bus::new(uart, devices.iter().map(|device| device.transport().clone()).collect());
            Ok(Self { vcpus: Vcpus::new(vcpus, bus, hangup, jail), devices, chipset, vm })
        })
    }
}

impl Backend for Kvm {
    fn pause(&mut self) -> Result<(), Error> {
        self.vcpus.pause();
        self.devices.iter().for_each(|device| device.transport().pause());
        self.chipset.pause(self.vcpus.paused())
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.chipset.resume(self.vcpus.paused())?;
        self.devices.iter().for_each(|device| device.transport().resume());
        self.vcpus.resume()
    }

    fn save(&mut self) -> Result<Vec<u8>, Error> {
        let devices = self
            .devices
            .iter()
            .map(|device| device.transport().save())
            .collect::<Result<_, _>>()?;
        let processors = self.chipset.capture(&self.vm, self.vcpus.pause())?;
        saved::encode(FORMAT, &Saved { processors, uart: self.vcpus.bus().uart().save(), devices })
    }

    fn stop(mut self: Box<Self>) -> Exit {
        self.vcpus.stop()
    }
}

fn plug(vm: &Vm, device: Box<dyn Device>, slot: Slot, jail: &Jail) -> Result<MmioDevice, Error> {
    let device = MmioDevice::spawn(device, vm.memory.clone(), jail).context("start a device")?;
    let doorbell = IoEventAddress::Mmio(u64::from(slot.address) + NOTIFY_OFFSET);
    vm.fd
        .register_ioevent(device.kick(), &doorbell, NoDatamatch)
        .context("register an ioeventfd")?;
    vm.fd.register_irqfd(device.interrupt(), slot.irq).context("register an irqfd")?;
    Ok(device)
}

fn uart(vm: &Vm, state: &UartState, console: Box<dyn Write + Send>) -> Result<Uart, Error> {
    let line = EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).context("create an eventfd")?;
    vm.fd.register_irqfd(&line, layout::UART_IRQ).context("register an irqfd")?;
    Uart::new(state, console, move || drop(line.write(1)))
}
