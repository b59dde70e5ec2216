//! KVM's GICv3 (`Documentation/virt/kvm/devices/arm-vgic-v3.rst`). Register offsets are those of
//! the GIC architecture specification, chapter 12.

use std::io;

use clawk_machine::Error;
use clawk_machine::aarch64::cpu_interface;
use clawk_machine::aarch64::layout::{self, FIRST_SHARED_INTERRUPT};
use clawk_message::Context;
use kvm_bindings::{
    KVM_DEV_ARM_VGIC_CTRL_INIT, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS,
    KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, KVM_DEV_ARM_VGIC_GRP_NR_IRQS,
    KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, KVM_VGIC_V3_ADDR_TYPE_DIST, KVM_VGIC_V3_ADDR_TYPE_REDIST,
    kvm_create_device, kvm_device_attr, kvm_device_type_KVM_DEV_TYPE_ARM_VGIC_V3,
};
use kvm_ioctls::DeviceFd;

use crate::vm::Vm;

const INTERRUPTS: u32 = FIRST_SHARED_INTERRUPT + layout::LINES;

const CONTROL: u32 = 0;
/// Selects the revision of KVM's behaviour, so it is restored first.
const IMPLEMENTER: u32 = 8;
/// A redistributor's second frame has the arrays of its private interrupts.
const PRIVATE_FRAME: u32 = 0x1_0000;

/// Arrays with a field for each interrupt: the offset, and the field's bits. The trigger mode
/// comes before the pending state, whose meaning depends on it.
const GROUP: (u32, u32) = (0x80, 1);
const TRIGGER: (u32, u32) = (0xc00, 2);
const PRIORITY: (u32, u32) = (0x400, 8);
const SET_ENABLED: (u32, u32) = (0x100, 1);
const SET_PENDING: (u32, u32) = (0x200, 1);
const SET_ACTIVE: (u32, u32) = (0x300, 1);
const ARRAYS: [(u32, u32); 6] = [GROUP, TRIGGER, PRIORITY, SET_ENABLED, SET_PENDING, SET_ACTIVE];
/// Only shared interrupts have a route.
const ROUTE: (u32, u32) = (0x6000, 64);
const CLEAR_ENABLED: u32 = 0x180;

/// A group of the device's attributes, and one of them.
#[derive(Clone, Copy)]
struct Attribute(u32, u64);

impl Attribute {
    fn of_cpu(group: u32, cpu: u8, register: u32) -> Self {
        Self(group, (layout::affinity(cpu) << 32) | u64::from(register))
    }
}

pub(super) struct Gic {
    device: DeviceFd,
    cpus: u8,
}

impl Gic {
    /// All vCPUs must exist by now.
    pub(super) fn new(vm: &Vm, cpus: u8) -> Result<Self, Error> {
        let type_ = kvm_device_type_KVM_DEV_TYPE_ARM_VGIC_V3;
        let device = vm.fd.create_device(&mut kvm_create_device { type_, fd: 0, flags: 0 });
        let device = device.context("create a GICv3, which the host must have too")?;
        let gic = Self { device, cpus };
        for (group, attribute, value) in [
            (KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, layout::DISTRIBUTOR),
            (KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, layout::REDISTRIBUTORS),
            (KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, INTERRUPTS.into()),
            (KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, 0),
        ] {
            gic.set(Attribute(group, attribute.into()), value).context("set up the GIC")?;
        }
        Ok(gic)
    }

    pub(super) fn capture(&self) -> io::Result<Vec<u64>> {
        self.registers().into_iter().map(|register| self.get(register)).collect()
    }

    pub(super) fn restore(&self, values: &[u64]) -> io::Result<()> {
        let registers = self.registers();
        if registers.len() != values.len() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // Interrupts between CPUs start out enabled, and writing zero to a `SET` register keeps that.
        for cpu in 0..self.cpus {
            let clear = PRIVATE_FRAME + CLEAR_ENABLED;
            let clear = Attribute::of_cpu(KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, cpu, clear);
            self.set(clear, u32::MAX.into())?;
        }
        registers
            .into_iter()
            .zip(values)
            .try_for_each(|(register, &value)| self.set(register, value))
    }

    /// All that hold state, in the order in which they are restored.
    fn registers(&self) -> Vec<Attribute> {
        let words = |(base, bits): (u32, u32), first: u32, end: u32| {
            (base + first * bits / 8..base + end * bits / 8).step_by(size_of::<u32>())
        };
        let shared = [ROUTE].into_iter().chain(ARRAYS);
        let shared = shared.flat_map(|array| words(array, FIRST_SHARED_INTERRUPT, INTERRUPTS));
        let mut all: Vec<_> = ([IMPLEMENTER, CONTROL].into_iter().chain(shared))
            .map(|offset| Attribute(KVM_DEV_ARM_VGIC_GRP_DIST_REGS, offset.into()))
            .collect();
        for cpu in 0..self.cpus {
            let own = ARRAYS.into_iter().flat_map(|array| words(array, 0, FIRST_SHARED_INTERRUPT));
            all.extend(own.map(|offset| {
                Attribute::of_cpu(KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, cpu, PRIVATE_FRAME + offset)
            }));
            all.extend(cpu_interface().map(|register| {
                Attribute::of_cpu(KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, cpu, register.0.into())
            }));
        }
        all
    }

    // An attribute has 32 or 64 bits. The host is little-endian, so a `u64` serves for both.
    fn get(&self, Attribute(group, attr): Attribute) -> io::Result<u64> {
        let mut value = 0u64;
        let mut request = kvm_device_attr { flags: 0, group, attr, addr: &raw mut value as u64 };
        // SAFETY: KVM writes at most 64 bits to `value`.
        unsafe { self.device.get_device_attr(&mut request) }?;
        Ok(value)
    }

    fn set(&self, Attribute(group, attr): Attribute, value: u64) -> io::Result<()> {
        let request = kvm_device_attr { flags: 0, group, attr, addr: &raw const value as u64 };
        Ok(self.device.set_device_attr(&request)?)
    }
}
