//! Devices, system registers, and what cannot be served.

use std::fs;

use applevisor_sys::hv_sys_reg_t as Sys;
use clawk_hvf_backend::hypervisor::Stop;
use clawk_machine::aarch64::layout;
use clawk_machine::{Backend, Exit};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::guest::{Guest, NOWHERE, PC, PSTATE, system, x};

const UART_INTERRUPT_ENABLE: u64 = 1;
const UART_SCRATCH: u64 = 7;

#[test]
fn a_load_has_its_size_and_sign_and_register() {
    let guest = Guest::boot(1);
    for (instruction, register, expected) in [
        ("ldrb w2, [x1]", 2, 0xff),
        ("ldrh w3, [x1]", 3, 0xffff),
        ("ldr w4, [x1]", 4, 0xffff_ffff),
        ("ldr x30, [x1]", 30, u64::MAX),
        ("ldar w5, [x1]", 5, 0xffff_ffff),
        ("ldrsb w6, [x1]", 6, 0xffff_ffff),
        ("ldrsb x7, [x1]", 7, u64::MAX),
        ("ldrsh w8, [x1]", 8, 0xffff_ffff),
        ("ldrsw x9, [x1]", 9, u64::MAX),
    ] {
        guest.set(0, x(register), 0x1234_5678_9abc_def0);
        guest.execute(0, instruction, NOWHERE);
        assert_eq!(guest.get(0, x(register)), expected, "{instruction}");
    }
    guest.write_uart(UART_SCRATCH, 0x7f);
    guest.execute(0, "ldrsb x7, [x1]", u64::from(layout::UART) + UART_SCRATCH);
    assert_eq!(guest.get(0, x(7)), 0x7f);
}

/// To the framework, register 31 is the program counter.
#[test]
fn the_zero_register_is_neither_read_nor_written() {
    let guest = Guest::boot(1);
    guest.execute(0, "ldr wzr, [x1]", NOWHERE);
    guest.execute(0, "mrs xzr, id_aa64isar2_el1", 0);
    guest.execute(0, "strb wzr, [x1]", layout::UART.into());
    assert_eq!(fs::read(guest.console.path()).unwrap(), [0]);
}

#[test]
fn the_uart_logs_bytes_and_raises_its_line() {
    let guest = Guest::boot(1);
    b"hi".iter().for_each(|&byte| guest.write_uart(0, byte));
    guest.execute(0, "strh w2, [x1]", layout::UART.into());
    assert_eq!(fs::read(guest.console.path()).unwrap(), b"hi");
    assert_eq!(guest.world.state().pending, []);
    guest.write_uart(UART_INTERRUPT_ENABLE, 0b10);
    assert_eq!(guest.world.state().pending, [32]);
}

#[test]
fn a_virtio_device_is_in_the_first_slot() {
    const STATUS: u64 = 0x70;
    let guest = Guest::boot(1);
    let window = u64::from(layout::slots().next().unwrap().address);
    guest.execute(0, "ldr w4, [x1]", window);
    assert_eq!(guest.get(0, x(4)).to_le_bytes(), *b"virt\0\0\0\0");
    guest.set(0, x(30), 0xffff_ffff_0000_0003);
    guest.execute(0, "str w30, [x1]", window + STATUS);
    guest.execute(0, "ldr w4, [x1]", window + STATUS);
    assert_eq!(guest.get(0, x(4)), 3);
}

#[test]
fn what_linux_does_to_start_a_cpu_is_served() {
    let guest = Guest::boot(1);
    guest.set(0, x(2), 1 << 30);
    for register in ["oslar_el1, xzr", "osdlr_el1, x2", "lorc_el1, xzr", "pmuserenr_el0, xzr"] {
        guest.execute(0, &format!("msr {register}"), 0);
    }
    guest.execute(0, "msr mdccint_el1, x2", 0);
    for (register, value) in [("mdccint_el1", 1 << 30), ("oslsr_el1", 8), ("id_aa64isar2_el1", 0)] {
        guest.execute(0, &format!("mrs x3, {register}"), 0);
        assert_eq!(guest.get(0, x(3)), value, "{register}");
    }
    guest.execute(0, "wfi", 0);
}

#[test]
fn another_system_register_is_an_undefined_instruction_to_the_guest() {
    let guest = Guest::boot(1);
    guest.set(0, system(Sys::VBAR_EL1), 0x8000);
    // The second guest has asked for `PAN` and `SSBS` to be set on each exception.
    for (instruction, before, control, vector, after) in [
        ("msr pmcr_el0, x2", 0x6000_0005, 1 << 23, 0x8200, 0x6000_03c5),
        ("mrs x3, pmccntr_el0", 0x8000_0000, 1 << 44, 0x8400, 0x8040_13c5),
    ] {
        guest.set(0, PC, 0x1000);
        guest.set(0, PSTATE, before);
        guest.set(0, system(Sys::SCTLR_EL1), control);
        guest.begin(0, instruction, 0);
        guest.finish(0);
        let saved = [Sys::ELR_EL1, Sys::SPSR_EL1, Sys::ESR_EL1].map(|it| guest.get(0, system(it)));
        assert_eq!(saved, [0x1000, before, 0x200_0000]);
        assert_eq!([guest.get(0, PC), guest.get(0, PSTATE)], [vector, after]);
    }
}

#[test]
fn an_access_to_ram_is_tried_again() {
    let guest = Guest::boot(1);
    guest.begin(0, "ldp x2, x3, [x1]", layout::RAM);
    guest.finish(0);
    assert_eq!(guest.get(0, PC), layout::RAM);
}

#[test]
fn what_cannot_be_served_stops_the_machine_with_the_reason() {
    let failure = |guest: Guest| match guest.wait() {
        Exit::Failed(reason) => reason,
        exit => panic!("{exit:?}"),
    };
    for (instruction, reason) in [
        ("ldp x2, x3, [x1]", "0x30000000 that is no plain load or store"),
        ("ldr w2, [x1], 4", "no plain load or store"),
        ("str q0, [x1]", "no plain load or store"),
        ("br x1", "syndrome 0x82000005, at instruction 0x40000000"),
    ] {
        let guest = Guest::boot(2);
        guest.begin(0, instruction, NOWHERE);
        let found = failure(guest);
        assert!(found.starts_with("vCPU 0 failed") && found.contains(reason), "{found}");
    }
    let guest = Guest::boot(1);
    guest.stop_with(0, Stop::Other(3));
    assert!(failure(guest).contains("reason 3"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_exception_panics(
        class in prop_oneof![Just(0x16u64), Just(0x18), Just(0x24), 0..64u64],
        details: u64,
        address in prop_oneof![any::<u64>(), 0x2000_0000..0x2000_0008u64, 0x2001_0000..0x2001_0200u64],
        value: u64,
    ) {
        let mut guest = Guest::boot(1);
        (0..32).for_each(|index| guest.set(0, x(index), value));
        let syndrome = (details & !(63 << 26)) | (class << 26);
        guest.stop_with(0, Stop::Exception { syndrome, address });
        drop(guest.world.when(|state| state.cpus[0].stop.is_none()));
        // A thread that has panicked does not answer.
        prop_assert!(guest.machine.pause().is_ok());
    }
}
