//! What `cpuid` tells the guest: the host's features, as one package of single-threaded cores.

use std::io;

use clawk_machine::Error;
use clawk_message::Context;
use kvm_bindings::{
    CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2 as Leaf,
};
use kvm_ioctls::{Cap, Kvm};

const FEATURES: u32 = 1;
const INTEL_CACHES: u32 = 4;
const PERFORMANCE_COUNTERS: u32 = 0xa;
const TOPOLOGY: u32 = 0xb;
const INTEL_TOPOLOGY_V2: u32 = 0x1f;
const AMD_FEATURES: u32 = 0x8000_0001;
const AMD_SIZES: u32 = 0x8000_0008;
const AMD_CACHES: u32 = 0x8000_001d;
const AMD_TOPOLOGY: u32 = 0x8000_001e;
const AMD_TOPOLOGY_V2: u32 = 0x8000_0026;

const VMX: u32 = 1 << 5;
const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
const MULTIPLE_CORES: u32 = 1 << 28;
const SVM: u32 = 1 << 2;

pub(super) struct Model {
    leaves: Vec<Leaf>,
    cores: u32,
}

impl Model {
    pub(super) fn new(kvm: &Kvm, cores: u8, nested: bool) -> Result<Self, Error> {
        let supported = kvm
            .get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)
            .context("read the host's CPU features")?;
        let mut leaves = supported.as_slice().to_vec();
        leaves.retain(|leaf| {
            ![PERFORMANCE_COUNTERS, TOPOLOGY, INTEL_TOPOLOGY_V2, AMD_TOPOLOGY_V2]
                .contains(&leaf.function)
        });
        let mut can_nest = false;
        for leaf in &mut leaves {
            let virtualisation = match leaf.function {
                FEATURES => VMX,
                AMD_FEATURES => SVM,
                _ => continue,
            };
            can_nest |= leaf.ecx & virtualisation != 0;
            if !nested {
                leaf.ecx &= !virtualisation;
            }
            if leaf.function == FEATURES {
                leaf.ecx |= HYPERVISOR
                    | if kvm.check_extension(Cap::TscDeadlineTimer) { TSC_DEADLINE } else { 0 };
            }
        }
        if nested && !can_nest {
            return Err(Error::Shape(
                "this host's KVM does not allow nested guests; load kvm_intel or kvm_amd with nested=1".into(),
            ));
        }
        Ok(Self { leaves, cores: cores.into() })
    }

    pub(super) fn for_vcpu(&self, index: u8) -> Result<CpuId, Error> {
        Ok(CpuId::from_entries(&self.leaves_for(index.into()))
            .map_err(io::Error::other)
            .context("list a vCPU's features")?)
    }

    fn leaves_for(&self, apic_id: u32) -> Vec<Leaf> {
        let ids = self.cores.next_power_of_two();
        let mut leaves = self.leaves.clone();
        for leaf in &mut leaves {
            match leaf.function {
                FEATURES => {
                    set_field(&mut leaf.ebx, 24, 8, apic_id);
                    set_field(&mut leaf.ebx, 16, 8, ids);
                    leaf.edx |= MULTIPLE_CORES;
                }
                INTEL_CACHES | AMD_CACHES => {
                    let level = leaf.eax >> 5 & 7;
                    set_field(&mut leaf.eax, 14, 12, if level < 3 { 0 } else { ids - 1 });
                    if leaf.function == INTEL_CACHES {
                        set_field(&mut leaf.eax, 26, 6, ids - 1);
                    }
                }
                AMD_SIZES => leaf.ecx = ids.ilog2() << 12 | (self.cores - 1),
                AMD_TOPOLOGY => (leaf.eax, leaf.ebx, leaf.ecx) = (apic_id, apic_id, 0),
                _ => {}
            }
        }
        // (bits of the APIC ID, CPUs, kind) for a thread, a core and the end of the list.
        let levels = [(0, 1, 1), (ids.ilog2(), self.cores, 2), (0, 0, 0)];
        leaves.extend(levels.into_iter().zip(0..).map(|((bits, cpus, kind), index)| Leaf {
            function: TOPOLOGY,
            index,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax: bits,
            ebx: cpus,
            ecx: kind << 8 | index,
            edx: apic_id,
            ..Leaf::default()
        }));
        leaves
    }
}

fn set_field(register: &mut u32, shift: u32, width: u32, value: u32) {
    let mask = ((1 << width) - 1) << shift;
    *register = *register & !mask | value << shift & mask;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_leaf_agrees_on_who_a_vcpu_is() {
        let host = [FEATURES, AMD_SIZES, AMD_TOPOLOGY].map(|function| Leaf {
            function,
            ebx: 0x4040_0800,
            ..Leaf::default()
        });
        let leaves = Model { leaves: host.into(), cores: 3 }.leaves_for(2);
        let [features, sizes, amd, thread, core, _] = leaves[..] else { panic!("{leaves:?}") };
        assert_eq!(features.ebx, 0x0204_0800);
        assert_eq!((sizes.ecx, amd.eax), (0x2002, 2));
        assert_eq!((thread.edx, core.edx, core.eax, core.ebx), (2, 2, 2, 3));
    }
}
