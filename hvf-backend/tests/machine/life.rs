//! Pausing, saving, restoring and ending.

use applevisor_sys::{hv_gic_icc_reg_t as Icc, hv_reg_t as Core, hv_sys_reg_t as Sys};
use clawk_hvf_backend::hypervisor::Register;
use clawk_machine::aarch64::{SystemRegister, layout};
use clawk_machine::{Backend, Config, Exit, Ram};

use crate::fake::World;
use crate::guest::{CPU_ON, Guest, system, x};

/// Six breakpoints and four watchpoints, as Apple's CPUs have.
const DEBUG_FEATURES: u64 = 0x1030_5006;

fn world(counter: u64) -> World {
    let world = World::default();
    world.state().model.insert(system(Sys::ID_AA64DFR0_EL1), DEBUG_FEATURES);
    world.state().counter = counter;
    world
}

fn counters(guest: &Guest) -> Vec<u64> {
    let state = guest.world.state();
    state.cpus.iter().map(|cpu| state.counter.wrapping_sub(cpu.counter_offset)).collect()
}

fn save(mut guest: Guest) -> Vec<u8> {
    guest.machine.pause().unwrap();
    let saved = guest.machine.save().unwrap();
    assert_eq!(guest.stop(), Exit::Stopped);
    saved
}

#[test]
fn a_pause_stops_the_vcpus_and_their_counter() {
    let mut guest = Guest::start(world(1000), |_| {}).unwrap();
    guest.call(0, &[CPU_ON, 1, layout::RAM, 0]);
    guest.finish(1);
    guest.world.state().counter += 30;
    for _ in 0..2 {
        guest.machine.pause().unwrap();
        assert!(guest.world.state().cpus.iter().all(|cpu| !cpu.is_in_guest));
        guest.world.state().counter += 5000;
    }
    for count in [30, 31] {
        guest.machine.resume().unwrap();
        assert_eq!(counters(&guest), [count; 2]);
        guest.world.state().counter += 1;
    }
    (0..2).for_each(|cpu| guest.execute(cpu, "wfi", 0));
    assert_eq!(guest.stop(), Exit::Stopped);
}

#[test]
fn a_restored_machine_goes_on_where_it_was() {
    let core = [Core::X0, Core::X30, Core::PC, Core::FPCR, Core::FPSR, Core::CPSR];
    let own = [Sys::SCTLR_EL1, Sys::SP_EL1, Sys::CNTV_CVAL_EL0, Sys::DBGBCR5_EL1, Sys::DBGWVR3_EL1];
    let gic = [Icc::PMR_EL1, Icc::BPR0_EL1, Icc::BPR1_EL1, Icc::AP0R0_EL1, Icc::AP1R0_EL1];
    let gic =
        gic.into_iter().chain([Icc::CTLR_EL1, Icc::SRE_EL1, Icc::IGRPEN0_EL1, Icc::IGRPEN1_EL1]);
    let registers = (core.map(|it| Register::Core(it as u32)).into_iter().chain(own.map(system)))
        .chain(gic.map(|it| Register::Gic(SystemRegister(it as u16))));
    let values: Vec<_> =
        registers.flat_map(|register| [(0, register), (2, register)]).zip(0x100..).collect();
    let status = u64::from(layout::slots().next().unwrap().address) + 0x70;

    let guest = Guest::start(world(9000), |config| config.cpus = 3).unwrap();
    guest.call(0, &[CPU_ON, 2, layout::RAM, 0]);
    guest.finish(2);
    guest.write_uart(7, 42);
    guest.set(0, x(30), 3);
    guest.execute(0, "str w30, [x1]", status);
    values.iter().for_each(|&((cpu, register), value)| guest.set(cpu, register, value));
    guest.world.change(|state| {
        (state.cpus[2].vectors[31], state.pending) = (u128::MAX - 1, vec![40]);
        state.counter += 700;
    });
    let saved = Some(save(guest));

    // The host has rebooted since, so its counter is behind the guest's.
    let guest = Guest::start(world(5), |config| (config.cpus, config.saved) = (3, saved)).unwrap();
    guest.finish(2);
    for ((cpu, register), value) in values {
        assert_eq!(guest.get(cpu, register), value, "{register:?}");
    }
    assert_eq!(counters(&guest), [700; 3]);
    assert_eq!(guest.world.state().cpus[2].vectors[31], u128::MAX - 1);
    assert_eq!(guest.world.state().pending, [40]);
    guest.execute(0, "ldrb w2, [x1]", u64::from(layout::UART) + 7);
    guest.execute(2, "ldr w4, [x1]", status);
    assert_eq!([guest.get(0, x(2)), guest.get(2, x(4))], [42, 3]);
    assert_eq!([1, 2].map(|cpu| guest.call(0, &[CPU_ON, cpu, layout::RAM, 0])), [0, -4]);
}

#[test]
fn a_machine_that_cannot_start_says_why_and_leaves_no_vm() {
    let saved = save(Guest::start(world(0), |_| {}).unwrap());
    let refuse = |world: World, adjust: &dyn Fn(&mut Config), reason: &str| {
        let error = Guest::start(world.clone(), adjust).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
        let state = world.state();
        assert!((state.is_destroyed || state.cpus.is_empty()) && state.faults.is_empty());
    };
    let restore = |config: &mut Config| config.saved = Some(saved.clone());
    refuse(World::default(), &restore, "another kind of CPU");
    refuse(world(0), &|it| (it.cpus, it.saved) = (1, Some(saved.clone())), "other vCPUs");
    refuse(world(0), &|it| it.saved = Some(saved[..200].into()), "damaged");
    refuse(world(0), &|it| it.nested = true, "drop `nested`");
    let small = world(0);
    small.state().max_cpus = Some(1);
    refuse(small, &|_| {}, "cannot create a vCPU: too many");
}

#[test]
fn discarded_ram_is_remapped_while_there_is_a_vm() {
    let guest = Guest::boot(1);
    let ram = guest.ram.clone();
    let world = guest.world.clone();
    ram.discard(Ram::BLOCK).unwrap();
    guest.stop();
    ram.discard(0).unwrap();
    assert_eq!(world.state().remapped, [(layout::RAM + Ram::BLOCK, 2 << 20)]);
}

#[test]
fn a_timers_mask_is_restored_and_a_state_of_version_1_has_none() {
    let guest = Guest::start(world(0), |_| {}).unwrap();
    guest.world.change(|state| state.cpus[1].is_timer_masked = true);
    let saved = save(guest);
    // The version follows the name, and the number of masks and the masks come last.
    let mut first_version = saved[..saved.len() - 3].to_vec();
    first_version[1 + "hvf-arm64".len()] = 1;
    for (saved, expected) in [(saved, [false, true]), (first_version, [false; 2])] {
        let guest = Guest::start(world(0), |config| config.saved = Some(saved)).unwrap();
        let masks: Vec<_> = guest.world.state().cpus.iter().map(|it| it.is_timer_masked).collect();
        assert_eq!(masks, expected);
    }
}
