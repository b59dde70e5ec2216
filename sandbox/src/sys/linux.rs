//! Sockets in deep folders, a clean start for a daemon, and the host's memory.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::net::RecvFlags;
use rustix::process::Uid;

pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
pub(crate) const CONFINES: bool = true;
pub(crate) const LOSES_SOCKETS_IN_FLIGHT: bool = false;

/// A socket's address holds 108 bytes, so its folder is named by a descriptor.
pub(super) fn at_short_path<T>(
    folder: &Path,
    name: &str,
    action: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    action(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))
}

pub(crate) fn peer_uid(socket: &UnixStream) -> io::Result<Uid> {
    Ok(rustix::net::sockopt::socket_peercred(socket)?.uid)
}

/// Closes every descriptor but the standard three. One that the user's shell leaked to us, such
/// as a pipe that a script waits on, would otherwise stay open for as long as the VM runs.
///
/// # Safety
///
/// Nothing in this process may own a descriptor above 2.
pub unsafe fn close_inherited() {
    // SAFETY: the caller vouches that nothing uses them. Kernels before 5.9 just fail.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
}

/// How many bytes the host could hand out without swapping.
pub(crate) fn available_memory() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    kibibytes.trim_end_matches("kB").trim().parse::<u64>().ok()?.checked_mul(1024)
}

pub(crate) fn max_descriptors(hard_limit: Option<u64>) -> Option<u64> {
    hard_limit
}

/// A command for this very program, even if an upgrade has replaced its file since.
pub(crate) fn this_program() -> io::Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(std::env::current_exe()?);
    Ok(command)
}

/// Started that way, a process would show as `exe`.
pub(crate) fn name_process(name: &CStr) {
    let _ = rustix::thread::set_name(name);
}

/// What tells this kind of CPU from others, and whether it is itself virtual.
pub(crate) fn describe_cpu() -> String {
    const NUMBERS: [&str; 6] =
        ["cpu family", "model", "stepping", "microcode", "CPU implementer", "CPU part"];
    let all = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let fields =
        all.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    let parts = fields.filter_map(|(name, value)| match (name.trim(), value.trim()) {
        ("model name", value) => Some(value.into()),
        ("flags", flags) if flags.split(' ').any(|flag| flag == "hypervisor") => {
            Some("in a VM".into())
        }
        (name, value) => NUMBERS.contains(&name).then(|| format!("{name} {value}")),
    });
    let mut parts: Vec<String> = parts.collect();
    parts
        .sort_by_key(|part| part == "in a VM" || NUMBERS.iter().any(|name| part.starts_with(name)));
    parts.join(", ")
}

/// The distribution's name and version.
pub(crate) fn describe_system() -> String {
    let all = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let name = all.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.unwrap_or("Linux").trim_matches('"').into()
}
