//! QEMU's `microvm` machine.

use std::arch::x86_64::_rdtsc;
use std::thread;
use std::time::{Duration, Instant};

use clawk_machine::saved;

/// The program that this backend runs.
pub const PROGRAM: &str = "qemu-system-x86_64";
/// The Debian package that has it.
pub const PACKAGE: &str = "qemu-system-x86";

pub(crate) const FORMAT: saved::Format = ("qemu-x86-64", 1);

/// Long enough for an error of a few parts per million.
const INTERVAL: Duration = Duration::from_millis(10);

pub(crate) fn machine(nested: bool) -> [&'static str; 6] {
    let cpu = if nested { "EPYC,check=off,svm=on,npt=on" } else { "EPYC,check=off,svm=off" };
    ["-machine", "microvm,acpi=on,memory-backend=ram", "-bios", "qboot.rom", "-cpu", cpu]
}

/// An emulated CPU is too jittery for the kernel to measure its own clock.
pub(crate) fn kernel_options() -> String {
    format!("tsc_early_khz={} tsc=reliable no_timer_check", host_khz())
}

/// Measures the host's time-stamp counter, which QEMU's emulated CPU passes through.
fn host_khz() -> u128 {
    let (start_ticks, start) = sample();
    thread::sleep(INTERVAL);
    let (end_ticks, end) = sample();
    u128::from(end_ticks.wrapping_sub(start_ticks)) * 1_000_000 / (end - start).as_nanos()
}

/// The counter and the clock at one moment: of several tries, the one that was disturbed least.
fn sample() -> (u64, Instant) {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    let ticks = || unsafe { _rdtsc() };
    let attempt = || {
        let before = ticks();
        let now = Instant::now();
        let after = ticks();
        (after.wrapping_sub(before), before, now)
    };
    let (_, before, now) = (0..16).map(|_| attempt()).fold(attempt(), Ord::min);
    (before, now)
}
