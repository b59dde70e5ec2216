//! The state that KVM keeps: the vCPUs, the interrupt controllers and the clock.

use std::io;

use clawk_machine::Error;
use clawk_message::Context;
use kvm_bindings::nested::KvmNestedStateBuffer;
use kvm_bindings::{
    KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_MAX_CPUID_ENTRIES, Msrs,
    kvm_clock_data, kvm_debugregs, kvm_irqchip, kvm_lapic_state, kvm_mp_state, kvm_msr_entry,
    kvm_regs, kvm_sregs, kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::{Kvm, VcpuFd};
use serde::{Deserialize, Serialize};

use super::cpuid::amx_bits;
use super::registers::MSR_MTRR_DEFAULT_TYPE;
use crate::vm::Vm;

const MSR_TSC: u32 = 0x10;
/// Hours, at any CPU's speed.
const FAR_CYCLES: u64 = 1 << 46;
const MSR_TSC_DEADLINE: u32 = 0x6e0;
/// Hyper-V's registers, which the guest is not told of.
const HYPERV_MSRS: std::ops::Range<u32> = 0x4000_0000..0x4000_0200;
/// The leaves of `cpuid` whose bits are features that a running guest relies on.
const FEATURE_LEAVES: [u32; 3] = [1, 7, 0x8000_0001];
/// Bits of leaves 1 and 7 that reflect what the guest has turned on: OSXSAVE, OSPKE and the like.
const REFLECTED_IN_ECX: u32 = 1 << 27 | 1 << 4 | 1 << 3;

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    vcpus: Vec<Vcpu>,
    controllers: Vec<kvm_irqchip>,
    clock: u64,
}

#[derive(Serialize, Deserialize)]
struct Vcpu {
    features: Vec<u32>,
    tsc_khz: Option<u32>,
    run_state: kvm_mp_state,
    general: kvm_regs,
    special: kvm_sregs,
    extended: Box<kvm_xsave>,
    extended_control: kvm_xcrs,
    debug: kvm_debugregs,
    apic: kvm_lapic_state,
    msrs: Vec<(u32, u64)>,
    nested: Option<Box<KvmNestedStateBuffer>>,
    events: kvm_vcpu_events,
}

impl State {
    pub(crate) fn capture(
        kvm: &Kvm,
        vm: &Vm,
        vcpus: &[VcpuFd],
        nested: bool,
    ) -> Result<Self, Error> {
        let capture = || -> io::Result<Self> {
            let listed = kvm.get_msr_index_list()?;
            let mut msrs: Vec<u32> = listed
                .as_slice()
                .iter()
                .copied()
                .filter(|index| !HYPERV_MSRS.contains(index))
                .collect();
            msrs.push(MSR_MTRR_DEFAULT_TYPE);
            // A deadline is read against the counter, so it is set last.
            msrs.sort_by_key(|&index| index == MSR_TSC_DEADLINE);
            // The controllers come first: an interrupt that is on its way is then in one of the two.
            let controllers = [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC]
                .map(|chip_id| {
                    let mut chip = kvm_irqchip { chip_id, ..Default::default() };
                    vm.fd.get_irqchip(&mut chip).map(|()| chip)
                });
            Ok(Self {
                controllers: controllers.into_iter().collect::<Result<_, _>>()?,
                vcpus: vcpus
                    .iter()
                    .map(|vcpu| Vcpu::capture(vcpu, &msrs, nested))
                    .collect::<io::Result<_>>()?,
                clock: vm.fd.get_clock()?.clock,
            })
        };
        Ok(capture().context("read the vCPUs' state")?)
    }

    /// The guest's monotonic clock goes on from where it stopped.
    pub(crate) fn restore(&self, vm: &Vm, vcpus: &[VcpuFd]) -> Result<(), Error> {
        let first =
            vcpus.first().zip(self.vcpus.first()).filter(|_| vcpus.len() == self.vcpus.len());
        let Some((first, _)) = first.filter(|(vcpu, saved)| has_features(vcpu, &saved.features))
        else {
            return Err(Error::State("it was taken on another kind of CPU".into()));
        };
        let restore = || -> io::Result<()> {
            // Counters that are set to one value are kept in step by KVM.
            let counter = self.vcpus.iter().filter_map(|vcpu| vcpu.msr(MSR_TSC)).max().unwrap_or(0);
            // Before Linux 6.7, KVM takes a value within a second of the last one for such a wish,
            // and drops it. The last one is zero, and a template is not a second old.
            write_msrs(first, &[entry(MSR_TSC, counter.wrapping_add(FAR_CYCLES))])?;
            self.vcpus
                .iter()
                .zip(vcpus)
                .try_for_each(|(saved, vcpu)| saved.restore(vcpu, counter))?;
            self.controllers.iter().try_for_each(|chip| vm.fd.set_irqchip(chip))?;
            Ok(vm.fd.set_clock(&kvm_clock_data { clock: self.clock, ..Default::default() })?)
        };
        Ok(restore().context("set the vCPUs' state")?)
    }
}

impl Vcpu {
    /// Reading the run state may change the APIC's, and any of the others the pending events.
    fn capture(vcpu: &VcpuFd, msrs: &[u32], nested: bool) -> io::Result<Self> {
        let run_state = vcpu.get_mp_state()?;
        let read_nested = || {
            let mut buffer = Box::new(KvmNestedStateBuffer::empty());
            vcpu.nested_state(&mut buffer).map(|_| buffer)
        };
        Ok(Self {
            run_state,
            features: features(vcpu)?,
            tsc_khz: vcpu.get_tsc_khz().ok(),
            general: vcpu.get_regs()?,
            special: vcpu.get_sregs()?,
            extended: vcpu.get_xsave()?.into(),
            extended_control: vcpu.get_xcrs()?,
            debug: vcpu.get_debug_regs()?,
            apic: vcpu.get_lapic()?,
            // KVM also lists registers that this vCPU lacks.
            msrs: msrs.iter().filter_map(|&index| Some((index, read_msr(vcpu, index)?))).collect(),
            nested: nested.then(read_nested).transpose()?,
            events: vcpu.get_vcpu_events()?,
        })
    }

    fn msr(&self, wanted: u32) -> Option<u64> {
        self.msrs.iter().find(|(index, _)| *index == wanted).map(|&(_, value)| value)
    }

    fn restore(&self, vcpu: &VcpuFd, counter: u64) -> io::Result<()> {
        // A host measures its own frequency a little differently at each boot, which KVM allows for.
        if let Some(khz) = self.tsc_khz.filter(|&khz| vcpu.get_tsc_khz() != Ok(khz)) {
            vcpu.set_tsc_khz(khz)?;
        }
        vcpu.set_regs(&self.general)?;
        vcpu.set_sregs(&self.special)?;
        // SAFETY: the state is larger only with features that a process must ask for, as AMX.
        unsafe { vcpu.set_xsave(&self.extended) }?;
        vcpu.set_xcrs(&self.extended_control)?;
        vcpu.set_debug_regs(&self.debug)?;
        vcpu.set_lapic(&self.apic)?;
        let values = self.msrs.iter().map(|&(index, data)| match (index, data) {
            // A timer that fired just as it was saved is in neither place, so it fires again.
            (MSR_TSC, _) | (MSR_TSC_DEADLINE, 0) => entry(index, counter),
            _ => entry(index, data),
        });
        write_msrs(vcpu, &values.collect::<Vec<_>>())?;
        self.nested.as_deref().map(|nested| vcpu.set_nested_state(nested)).transpose()?;
        vcpu.set_mp_state(self.run_state)?;
        vcpu.set_vcpu_events(&self.events)?;
        // See `Chipset::pause`.
        let _ = vcpu.kvmclock_ctrl();
        Ok(())
    }
}

/// Each register of the [`FEATURE_LEAVES`], and its bits that announce AMX.
fn feature_registers(vcpu: &VcpuFd) -> io::Result<Vec<(u32, u32)>> {
    let leaves = vcpu.get_cpuid2(KVM_MAX_CPUID_ENTRIES)?;
    let leaves = leaves.as_slice().iter().filter(|leaf| FEATURE_LEAVES.contains(&leaf.function));
    let registers = leaves.flat_map(|leaf| {
        [leaf.eax, leaf.ebx, leaf.ecx & !REFLECTED_IN_ECX, leaf.edx].into_iter().zip(amx_bits(leaf))
    });
    Ok(registers.collect())
}

fn features(vcpu: &VcpuFd) -> io::Result<Vec<u32>> {
    Ok(feature_registers(vcpu)?.into_iter().map(|(value, _)| value).collect())
}

/// Release 0986a7e announced AMX, though no guest could use it.
fn has_features(vcpu: &VcpuFd, saved: &[u32]) -> bool {
    feature_registers(vcpu).is_ok_and(|now| {
        now.len() == saved.len()
            && now.iter().zip(saved).all(|(&(value, amx), saved)| value == saved & !amx)
    })
}

fn entry(index: u32, data: u64) -> kvm_msr_entry {
    kvm_msr_entry { index, data, reserved: 0 }
}

fn read_msr(vcpu: &VcpuFd, index: u32) -> Option<u64> {
    let mut one = Msrs::from_entries(&[entry(index, 0)]).ok()?;
    (vcpu.get_msrs(&mut one) == Ok(1)).then(|| one.as_slice()[0].data)
}

/// KVM stops at the first that it refuses, which does no harm if that has its value already.
fn write_msrs(vcpu: &VcpuFd, mut entries: &[kvm_msr_entry]) -> io::Result<()> {
    loop {
        let written = vcpu.set_msrs(&Msrs::from_entries(entries).map_err(io::Error::other)?)?;
        let Some((refused, rest)) = entries.get(written..).and_then(<[_]>::split_first) else {
            return Ok(());
        };
        if read_msr(vcpu, refused.index).unwrap_or(0) != refused.data {
            return Err(io::Error::other(format!("KVM refuses the register {:#x}", refused.index)));
        }
        entries = rest;
    }
}

#[cfg(test)]
mod tests {
    use clawk_machine::Ram;

    use super::super::Chipset;
    use super::*;

    fn machine() -> (Vec<VcpuFd>, Chipset, Vm) {
        let kvm = crate::vm::open().unwrap();
        let vm = Vm::new(&kvm, Ram::private(1 << 20).unwrap().memory().clone()).unwrap();
        let (chipset, vcpus) = Chipset::new(kvm, &vm, 2, false, || Ok(())).unwrap();
        (vcpus, chipset, vm)
    }

    #[test]
    #[ignore = "needs a KVM from before Linux 6.7, on which `scripts/test kvm` runs it"]
    fn a_counter_that_is_less_than_a_second_old_is_restored() {
        let (vcpus, chipset, vm) = machine();
        let mut state = chipset.capture(&vm, &vcpus).unwrap();
        let young = u64::from(vcpus[0].get_tsc_khz().unwrap()) * 900;
        let msrs = state.vcpus.iter_mut().flat_map(|vcpu| &mut vcpu.msrs);
        msrs.filter(|(index, _)| *index == MSR_TSC).for_each(|(_, value)| *value = young);

        let (vcpus, chipset, vm) = machine();
        chipset.restore(&state, &vm, &vcpus).unwrap();
        for vcpu in &vcpus {
            let counter = read_msr(vcpu, MSR_TSC).unwrap();
            assert!((young..FAR_CYCLES).contains(&counter), "{counter}, after {young} was saved");
        }
    }
}
