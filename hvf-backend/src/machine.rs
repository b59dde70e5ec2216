//! Assembles the machine and starts it, from a kernel or from a saved state.

use std::sync::Arc;

use clawk_devices::mmio::{Transport, TransportState};
use clawk_devices::vsock::Vsock;
use clawk_devices::{Memory, PolledDevice};
use clawk_machine::aarch64::{Bus, layout, load};
use clawk_machine::{Backend, Config, Error, Exit, Slot, Uart, UartState, saved};
use clawk_message::Context;
use serde::{Deserialize, Serialize};

use crate::hypervisor::{Hypervisor, Vcpu};
use crate::persist::VcpuState;
use crate::processor::Board;
use crate::psci::{Power, Psci};
use crate::vcpus::Vcpus;

/// A [`Saved`], and whether each vCPU's timer is masked. Version 1 has only the first.
const FORMAT: saved::Format = ("hvf-arm64", 2);

/// A guest that is running on `H`.
pub struct Machine<H: Hypervisor> {
    // Fields drop in order: vCPUs stop before their devices, and both before the VM goes.
    vcpus: Vcpus<H>,
    devices: Vec<PolledDevice>,
    vm: Arc<H>,
    clock: Clock,
}

/// The guest's counter stands still during a pause, or its watchdogs would see a lock-up.
#[derive(Clone, Copy)]
enum Clock {
    Running { offset: u64 },
    Stopped { count: u64 },
}

#[derive(Serialize, Deserialize)]
struct Saved {
    vcpus: Vec<VcpuState>,
    power: Vec<Power>,
    gic: Vec<u8>,
    count: u64,
    uart: UartState,
    devices: Vec<TransportState>,
}

impl<H: Hypervisor> Machine<H> {
    /// Builds the machine in the VM that `create` makes of its RAM.
    pub fn start_in(
        mut config: Config,
        create: impl FnOnce(Memory) -> Result<H, Error>,
    ) -> Result<Self, Error> {
        if config.nested {
            return Err(Error::Shape("a guest on macOS cannot run guests; drop `nested`".into()));
        }
        let hangup = config.control.try_clone().context("share the control stream")?;
        let vsock = Vsock::new(config.control_port, config.control).context("set up vsock")?;
        config.devices.push(Box::new(vsock));
        let cpus = config.cpus;
        let slots = config.devices.len();
        let memory = config.ram.memory();

        let (saved, timer_masks) = config.saved.as_deref().map(decode).transpose()?.unzip();
        let psci = match &saved {
            Some(saved) if saved.fits(cpus, slots) => Psci::new(saved.power.clone()),
            Some(_) => return Err(Error::State("it has other vCPUs or devices".into())),
            None => {
                let kernel = &mut config.kernel;
                let line = &config.command_line;
                Psci::at_boot(cpus, load(memory, kernel, &config.initrd, line, cpus, slots)?)
            }
        };

        let vm = Arc::new(create(memory.clone())?);
        let weak = Arc::downgrade(&vm);
        config.ram.on_discard(move |at, len| weak.upgrade().map_or(Ok(()), |vm| vm.remap(at, len)));
        let plug = |(device, slot): (_, Slot)| {
            PolledDevice::spawn(device, memory.clone(), line(&vm, slot.irq))
        };
        let devices = config.devices.into_iter().zip(layout::slots()).map(plug);
        let devices = devices.collect::<Result<Vec<_>, _>>().context("start a device")?;
        let at_reset = UartState::default();
        let interrupt = line(&vm, layout::UART_IRQ);
        let uart = saved.as_ref().map_or(&at_reset, |saved| &saved.uart);
        let uart = Uart::new(uart, config.console, interrupt)?;
        let bus = Bus::new(uart, devices.iter().map(|device| device.transport().clone()).collect());

        let board = Board { memory: memory.clone(), bus, psci };
        let vcpus = Vcpus::new(vm.clone(), cpus, board, hangup)?;
        let mut machine = Self { vcpus, devices, vm, clock: Clock::Stopped { count: 0 } };
        saved
            .map(|saved| machine.restore(saved, timer_masks.unwrap_or_default()))
            .transpose()
            .map(|_| machine)
    }

    fn restore(&mut self, saved: Saved, timer_masks: Vec<bool>) -> Result<(), Error> {
        let Saved { vcpus, gic, count, devices, .. } = saved;
        // The GIC comes first, or it would lose what the devices raise.
        self.vm.restore_gic(&gic).map_err(|error| {
            Error::State(format!("this version of macOS does not take its GIC's state: {error}"))
        })?;
        self.clock = Clock::Stopped { count };
        // With a deadline and the wrong counter, a timer would fire.
        self.set_counter(count)?;
        self.vcpus.on_each(move |vcpu, index| vcpus[index].restore(vcpu))?;
        self.vcpus.on_each(move |vcpu, index| {
            let is_masked = timer_masks.get(index) == Some(&true);
            Ok(vcpu.set_timer_mask(is_masked).context("restore the timer")?)
        })?;
        Ok(self.transports().zip(&devices).try_for_each(|(device, state)| device.restore(state))?)
    }

    fn transports(&self) -> impl Iterator<Item = &Transport> {
        self.devices.iter().map(|device| &**device.transport())
    }

    /// Returns the offset that makes the guest's counter go on from `count`.
    fn set_counter(&self, count: u64) -> Result<u64, Error> {
        let offset = self.vm.counter().wrapping_sub(count);
        let set = move |vcpu: &mut H::Vcpu, _| {
            Ok(vcpu.set_counter_offset(offset).context("set the clock")?)
        };
        self.vcpus.on_each(set).map(|_| offset)
    }

    fn count(&self) -> u64 {
        match self.clock {
            Clock::Running { offset } => self.vm.counter().wrapping_sub(offset),
            Clock::Stopped { count } => count,
        }
    }
}

impl<H: Hypervisor> Backend for Machine<H> {
    fn pause(&mut self) -> Result<(), Error> {
        self.vcpus.set_paused(true)?;
        self.clock = Clock::Stopped { count: self.count() };
        self.transports().for_each(Transport::pause);
        Ok(())
    }

    fn resume(&mut self) -> Result<(), Error> {
        if let Clock::Stopped { count } = self.clock {
            self.clock = Clock::Running { offset: self.set_counter(count)? };
        }
        self.transports().for_each(Transport::resume);
        self.vcpus.set_paused(false)
    }

    fn save(&mut self) -> Result<Vec<u8>, Error> {
        let board = self.vcpus.board();
        let saved = Saved {
            vcpus: self.vcpus.on_each(|vcpu, _| VcpuState::capture(vcpu))?,
            power: board.psci.power().clone(),
            gic: self.vm.save_gic().context("read the GIC's state")?,
            count: self.count(),
            uart: board.bus.uart().save(),
            devices: self.transports().map(Transport::save).collect::<Result<_, _>>()?,
        };
        let timer_masks = self
            .vcpus
            .on_each(|vcpu, _| Ok(vcpu.is_timer_masked().context("read the timer")?))?;
        saved::encode(FORMAT, &(saved, timer_masks))
    }

    fn stop(mut self: Box<Self>) -> Exit {
        self.vcpus.stop()
    }
}

fn decode(bytes: &[u8]) -> Result<(Saved, Vec<bool>), Error> {
    let first_version = saved::decode((FORMAT.0, 1), bytes);
    first_version.map(|saved| (saved, Vec::new())).or_else(|_| saved::decode(FORMAT, bytes))
}

impl Saved {
    fn fits(&self, cpus: u8, devices: usize) -> bool {
        [self.vcpus.len(), self.power.len()] == [usize::from(cpus); 2]
            && self.devices.len() == devices
    }
}

/// Returns what pulses an interrupt line.
fn line<H: Hypervisor>(vm: &Arc<H>, irq: u32) -> impl Fn() + Send + Sync + use<H> {
    let vm = vm.clone();
    move || {
        if let Err(error) = vm.pulse(layout::FIRST_SHARED_INTERRUPT + irq) {
            tracing::error!("cannot raise interrupt line {irq}: {error}");
        }
    }
}
