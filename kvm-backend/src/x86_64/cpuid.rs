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
const MORE_FEATURES: u32 = 7;
const PERFORMANCE_COUNTERS: u32 = 0xa;
const TOPOLOGY: u32 = 0xb;
const SAVED_STATE: u32 = 0xd;
const TILES: u32 = 0x1d;
const TILE_MULTIPLIER: u32 = 0x1e;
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
/// AMX's parts of the saved state: its configuration and its data.
const TILE_STATES: [u32; 2] = [17, 18];
/// The saved state up to and with its header.
const LEGACY_STATE_SIZE: u32 = 576;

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
        remove_amx(&mut leaves);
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

/// The bits of a leaf's four registers that announce AMX.
pub(super) fn amx_bits(leaf: &Leaf) -> [u32; 4] {
    match (leaf.function, leaf.index) {
        (MORE_FEATURES, 0) => [0, 0, 0, 1 << 22 | 1 << 24 | 1 << 25],
        (MORE_FEATURES, 1) => [1 << 21, 0, 0, 1 << 8],
        (SAVED_STATE, 0) => [1 << TILE_STATES[0] | 1 << TILE_STATES[1], 0, 0, 0],
        _ => [0; 4],
    }
}

/// AMX's data is offered only to a process that has asked for it. Linux 5.17 to 6.3 offer its
/// configuration all the same, and a guest that turns on the one without the other faults.
fn remove_amx(leaves: &mut Vec<Leaf>) {
    leaves.retain(|leaf| match leaf.function {
        SAVED_STATE => !TILE_STATES.contains(&leaf.index),
        function => ![TILES, TILE_MULTIPLIER].contains(&function),
    });
    // The offset of a supervisor's state is zero.
    let states = leaves.iter().filter(|leaf| leaf.function == SAVED_STATE && leaf.index >= 2);
    let size = states.map(|leaf| leaf.ebx + leaf.eax).fold(LEGACY_STATE_SIZE, u32::max);
    for leaf in leaves {
        let [in_eax, _, _, in_edx] = amx_bits(leaf);
        if leaf.function == SAVED_STATE && leaf.eax & in_eax != 0 {
            leaf.ebx = size;
            leaf.ecx = size;
        }
        leaf.eax &= !in_eax;
        leaf.edx &= !in_edx;
    }
}

fn set_field(register: &mut u32, shift: u32, width: u32, value: u32) {
    let mask = ((1 << width) - 1) << shift;
    *register = *register & !mask | value << shift & mask;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(function: u32, index: u32, [eax, ebx, ecx, edx]: [u32; 4]) -> Leaf {
        Leaf { function, index, eax, ebx, ecx, edx, ..Leaf::default() }
    }

    /// Sapphire Rapids' layout, less what Linux 6.1 withholds: the tiles' data.
    #[test]
    fn amx_is_not_offered_by_halves() {
        let others = [
            leaf(SAVED_STATE, 2, [0x100, 0x240, 0, 0]),
            leaf(SAVED_STATE, 7, [0x400, 0x680, 0, 0]),
            leaf(SAVED_STATE, 9, [8, 0xa80, 0, 0]),
        ];
        let mut leaves = vec![
            leaf(MORE_FEATURES, 0, [1, 0xf1bf_07ab, 0x1a41_5f4e, 0xafc1_4410]),
            leaf(SAVED_STATE, 0, [0x202e7, 0xb00, 0xb00, 0]),
            leaf(SAVED_STATE, 17, [0x40, 0xac0, 2, 0]),
            leaf(TILES, 0, [1, 0, 0, 0]),
            leaf(TILE_MULTIPLIER, 0, [0, 0x4010, 0, 0]),
        ];
        leaves.extend(others);
        remove_amx(&mut leaves);
        assert_eq!(leaves[0], leaf(MORE_FEATURES, 0, [1, 0xf1bf_07ab, 0x1a41_5f4e, 0xac81_4410]));
        assert_eq!(leaves[1], leaf(SAVED_STATE, 0, [0x2e7, 0xa88, 0xa88, 0]));
        assert_eq!(leaves[2..], others);
    }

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
