//! KVM, with QEMU as the fallback.

mod advice;

use std::path::{Path, PathBuf};
use std::{fs, io};

use clawk_image::Cache;
use clawk_kvm_backend::{Kvm, Speed};
use clawk_machine::{Backend, Config};
use clawk_message::HostError;
use clawk_qemu_backend::Qemu;

use self::advice::Surroundings;
use crate::{Error, Provider};

pub(crate) const NATIVE: Provider = Provider::Kvm;

pub(crate) const RUNS_ON_MAPPED_FILES: bool = true;

/// The files that a running VM reads, beside its own.
pub(crate) const READ_WHILE_RUNNING: [&str; 1] = ["/proc/self/pagemap"];

/// Where Debian, Red Hat, Arch and SUSE have an administrator put certificates.
const ADDED: [&str; 4] = [
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/ca-certificates/trust-source/anchors",
    "/etc/pki/trust/anchors",
];
const VERDICT_FILE: &str = "kvm-probe-v1";

pub(crate) fn start(provider: Provider, mut config: Config) -> Result<Box<dyn Backend>, Error> {
    if provider == Provider::Kvm {
        return Ok(Box::new(Kvm::new(config)?));
    }
    let (name, value) = clawk_guest::SERIAL_CONTROL;
    config.command_line += &format!(" {name}={value}");
    Ok(Box::new(Qemu::start(&find_qemu()?, config)?))
}

pub(crate) fn find_qemu() -> Result<PathBuf, Error> {
    Ok(clawk_image::find_program(clawk_qemu_backend::PROGRAM, clawk_qemu_backend::PACKAGE)?)
}

/// Says why KVM cannot be used, and what to do about it.
pub(crate) fn check_native(cache: &Cache) -> Result<(), String> {
    let needs_hardware = || Surroundings::find().without_hardware();
    // Access is checked every time: it is cheap, and users mend it without a reboot.
    let kvm = clawk_kvm_backend::open().map_err(|error| match &error {
        clawk_machine::Error::Host(HostError { cause, .. })
            if cause.kind() == io::ErrorKind::PermissionDenied =>
        {
            format!("you may not use /dev/kvm; {}", Surroundings::find().without_access())
        }
        _ => format!("{error}; {}", Surroundings::find().without_device()),
    })?;

    let boot = boot_id();
    let verdict = |speed: Speed| format!("{speed:?} {boot}");
    let path = cache.path().join(VERDICT_FILE);
    let stored = fs::read_to_string(&path).unwrap_or_default();
    let speed = match [Speed::Native, Speed::Interpreted]
        .into_iter()
        .find(|&speed| verdict(speed) == stored)
    {
        Some(speed) => speed,
        None => {
            let speed = clawk_kvm_backend::probe(&kvm)
                .map_err(|error| format!("KVM does not work: {error}; {}", needs_hardware()))?;
            // Without the file, or with half of it, the probe just runs again.
            let _ =
                fs::create_dir_all(cache.path()).and_then(|()| fs::write(&path, verdict(speed)));
            speed
        }
    };
    match speed {
        Speed::Native => Ok(()),
        Speed::Interpreted => Err(format!(
            "this host's KVM only interprets guest code, and cannot boot Linux; {}",
            needs_hardware()
        )),
    }
}

/// Something that differs for hosts that cannot run each other's templates: the CPU and the kernel.
pub(crate) fn host_fingerprint() -> String {
    // The other lines of the first CPU's entry, such as its speed, change by the moment.
    const STEADY: [&str; 8] =
        ["vendor_id", "cpu family", "model", "stepping", "microcode", "flags", "Features", "CPU "];
    let cpus = fs::File::open("/proc/cpuinfo").map(io::BufReader::new).map(io::BufRead::lines);
    let lines = cpus.into_iter().flatten().map_while(Result::ok);
    let first = lines.take_while(|line| !line.is_empty());
    let cpu: String = first.filter(|line| STEADY.iter().any(|it| line.starts_with(it))).collect();
    let kernel = rustix::system::uname();
    format!("{cpu} {:?} {:?}", kernel.release(), kernel.version())
}

/// Something that differs for each build of QEMU.
pub(crate) fn qemu_fingerprint() -> String {
    let program = find_qemu().ok().and_then(|path| path.metadata().ok());
    format!("{:?}", program.map(|file| (file.len(), file.modified().ok())))
}

/// Something that differs for each boot of the host.
fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The authorities that an administrator has added, each as PEM.
pub(crate) fn added_certificates() -> Vec<String> {
    let files = ADDED.into_iter().flat_map(|folder| files(folder.as_ref(), 2));
    files.flat_map(|file| crate::trust::in_file(&file)).collect()
}

fn files(folder: &Path, depth: u8) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .flat_map(
            |path| if depth > 0 && path.is_dir() { files(&path, depth - 1) } else { vec![path] },
        )
        .collect()
}
