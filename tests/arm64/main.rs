//! The arm64 machine, on both of Linux's backends.
//!
//! `scripts/test arm64` builds this for arm64, and on another host runs it under QEMU's user-mode
//! emulator. It needs root. Each boot is dear there, so one guest goes through everything.

// Fixtures panic when they fail, as tests do.
#![allow(clippy::unwrap_used)]

mod bed;

use std::fs::{self, File};
use std::thread;
use std::time::Duration;

use clawk_lab::Lab;
use clawk_vmm::{Provider, Start, Vm};

use crate::bed::{Bed, sh};

/// Needs each vCPU's timer, and interrupts between them.
const ON_EACH_CPU: &str = "for cpu in 0 1; do taskset -c $cpu sleep 0.1 && echo $cpu; done";
/// Counts in memory, and shows the count in the share.
const COUNTER: &str =
    "(while :; do echo $((++count)) >> /src/counts; sleep 0.2; done) > /dev/null 2>&1 &";

/// The script runs this first, while there is a network.
#[test]
fn the_stock_kernel_is_fetched_as_an_image() {
    let kernel = bed::stock_kernel();
    assert!(kernel.release().ends_with("cloud-arm64"), "{}", kernel.release());
    assert_eq!(&fs::read(kernel.image()).unwrap()[56..60], b"ARM\x64");
}

#[test]
fn a_guest_works_on_qemu() {
    exercise(&Bed::new(), Provider::Qemu);
}

#[test]
fn a_guest_works_on_kvm() {
    let bed = Bed::new();
    if bed.has_kvm() {
        exercise(&bed, Provider::Kvm);
    } else {
        bed.run_in_emulated_machine("a_guest_works_on_kvm");
    }
}

fn exercise(bed: &Bed, provider: Provider) {
    let lab = Lab::enter();
    let server = lab.name("good.test").name("evil.test").serve_http(80, "hello");
    let share = bed.path("share");
    let snapshot = bed.path("snapshot");
    let log = bed.path("log");
    fs::create_dir(&share).unwrap();
    let machine = || bed.machine(provider).share(&share, "/src").allow("good.test");
    let lasting = || machine().disk(bed.path("disk")).resume_from(&snapshot);
    let check_network = |vm: &Vm| {
        let script = "wget -qO- http://good.test/; wget -qO- http://evil.test/ || echo ' refused'";
        assert_eq!(sh(vm, script), "hello refused");
        assert_eq!(vm.denials().len(), 1);
    };

    let vm = lasting().boot().unwrap();
    assert_eq!((vm.provider(), vm.start()), (provider, Start::Cold));
    assert_eq!(sh(&vm, "uname -m; nproc"), "aarch64\n2");
    assert_eq!(sh(&vm, ON_EACH_CPU), "0\n1");
    assert_eq!(vm.shell().args(["-c", "exit 7"]).status().unwrap().code(), Some(7));

    fs::write(share.join("in"), "from the host").unwrap();
    sh(&vm, "tr a-z A-Z < /src/in > /src/out");
    assert_eq!(fs::read_to_string(share.join("out")).unwrap(), "FROM THE HOST");
    check_network(&vm);

    sh(&vm, &format!("echo on disk > /kept; echo in memory > /dev/shm/kept; {COUNTER}"));
    let counts = || fs::read_to_string(share.join("counts")).unwrap_or_default();
    vm.pause().unwrap();
    let paused = counts();
    thread::sleep(Duration::from_secs(1));
    assert_eq!(counts(), paused);
    vm.hibernate(&snapshot).unwrap();
    drop(vm);

    let saved = counts().lines().count();
    let vm = lasting().console(File::create(&log).unwrap()).boot().unwrap();
    assert_eq!((vm.start(), vm.boot_notice()), (Start::Resumed, None));
    assert_eq!(sh(&vm, "cat /kept /dev/shm/kept"), "on disk\nin memory");
    assert_eq!(sh(&vm, ON_EACH_CPU), "0\n1");
    sh(&vm, &format!("until [ $(wc -l < /src/counts) -gt {saved} ]; do sleep 0.1; done"));
    assert!(counts().lines().zip(1..).all(|(line, count)| line.parse() == Ok(count)));
    check_network(&vm);
    assert_eq!(server.connections(), 2);
    assert!(!lab.queries().iter().any(|name| name.contains("evil")), "{:?}", lab.queries());

    // This is longer than the UART's buffer, so it needs the interrupt.
    sh(&vm, "seq -s ' ' 1000 1030 > /dev/console; sleep 1");
    // The guest may be gone before it can answer.
    let _ = vm.shell().as_root().args(["-c", "poweroff -f"]).status();
    vm.wait().unwrap();
    assert!(fs::read_to_string(&log).unwrap().contains("1029 1030"));

    let vm = machine().boot().unwrap();
    assert_eq!((vm.start(), vm.boot_notice()), (Start::Warm, None));
    assert_eq!(sh(&vm, ON_EACH_CPU), "0\n1");
}
