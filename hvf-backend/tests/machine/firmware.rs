//! How vCPUs start and stop. Function numbers and answers are those of Linux's `uapi/linux/psci.h`.

use applevisor_sys::hv_sys_reg_t as Sys;
use clawk_machine::Exit;
use clawk_machine::aarch64::layout;
use vm_memory::{Bytes, GuestAddress};

use crate::fake::World;
use crate::guest::{CPU_ON, Guest, MPIDR, PC, PSTATE, system, x};

const VERSION: u64 = 0x8400_0000;
const CPU_OFF: u64 = 0x8400_0002;
const AFFINITY_INFO: u64 = 0xc400_0004;
const FEATURES: u64 = 0x8400_000a;
const SMCCC_VERSION: u64 = 0x8000_0000;

#[test]
fn only_the_first_vcpu_boots_with_a_gic_and_without_matrices() {
    let world = World::default();
    let features = [Sys::ID_AA64PFR0_EL1, Sys::ID_AA64PFR1_EL1];
    world.state().model.extend(features.map(system).into_iter().zip([0x11, 0x200_0020]));
    let guest = Guest::start(world, |_| {}).unwrap();
    assert_eq!([guest.get(0, PC), guest.get(0, PSTATE)], [layout::RAM, 0x3c5]);
    let magic = guest.ram.memory().read_obj::<u32>(GuestAddress(guest.get(0, x(0)))).unwrap();
    assert_eq!(u32::from_be(magic), 0xd00d_feed);
    assert_eq!(features.map(|register| guest.get(1, system(register))), [0x100_0011, 0x20]);
    assert_eq!(guest.call(0, &[AFFINITY_INFO, 1, 0]), 1);
    assert!(!guest.world.state().cpus[1].has_run);
}

#[test]
fn a_vcpu_is_started_stopped_and_started_afresh() {
    let guest = Guest::boot(18);
    assert_eq!(guest.get(17, MPIDR), 0x101);
    for entry in [0x4000_1000, 0x1_0000_2000] {
        assert_eq!(guest.call(0, &[CPU_ON, 0x101, entry, !entry]), 0);
        guest.finish(17);
        assert_eq!([PC, x(0), PSTATE].map(|it| guest.get(17, it)), [entry, !entry, 0x3c5]);
        assert_eq!(guest.get(17, system(Sys::SCTLR_EL1)) & 1, 0, "the MMU is off");
        assert_eq!(guest.call(0, &[CPU_ON, 0x101, 0, 0]), -4);
        assert_eq!(guest.call(17, &[AFFINITY_INFO, 0x101, 0]), 0);

        guest.set(17, system(Sys::SCTLR_EL1), 1);
        guest.set(17, x(0), CPU_OFF);
        guest.begin(17, "hvc 0", 0);
        assert!((0..100_000).any(|_| guest.call(0, &[AFFINITY_INFO, 0x101, 0]) == 1));
    }
    assert_eq!(guest.stop(), Exit::Stopped);
}

#[test]
fn queries_are_answered_and_bad_calls_refused() {
    let guest = Guest::boot(2);
    for (arguments, answer) in [
        (&[VERSION][..], 0x1_0000),
        (&[0xffff_ffff_0000_0000 | VERSION], 0x1_0000),
        (&[0x8400_0006], 2),
        (&[0xc400_0001, 0], 0),
        (&[FEATURES, CPU_ON], 0),
        (&[FEATURES, SMCCC_VERSION], -1),
        (&[SMCCC_VERSION], -1),
        (&[0xc400_0008], -1),
        (&[CPU_ON, 2, 0, 0], -2),
        (&[AFFINITY_INFO, 0, 1], -2),
        (&[AFFINITY_INFO, 1 << 32, 0], -2),
        (&[0x8400_0004, 1 << 32, 0], 0),
    ] {
        assert_eq!(guest.call(0, arguments), answer, "{arguments:x?}");
    }
    for instruction in ["smc 0", "hvc 7"] {
        guest.set(0, x(0), VERSION);
        guest.execute(0, instruction, 0);
        assert_eq!(guest.get(0, x(0)), u64::MAX, "{instruction}");
    }
}

#[test]
fn any_vcpu_can_power_off_or_reset_the_machine() {
    for (cpu, function) in [(0, 0x8400_0008), (1, 0x8400_0009)] {
        let guest = Guest::boot(2);
        guest.call(0, &[CPU_ON, 1, layout::RAM, 0]);
        guest.finish(1);
        guest.set(cpu, x(0), function);
        guest.begin(cpu, "hvc 0", 0);
        assert_eq!(guest.wait(), Exit::Halted);
    }
}
