//! A clean start for a daemon, and the host's limits.

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::{fs, io};

use rustix::net::RecvFlags;
use rustix::process::Uid;

pub(super) use super::short_path::at_short_path;

/// There is no `MSG_CMSG_CLOEXEC`.
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

/// macOS has no way to confine a thread.
pub(crate) const CONFINES: bool = false;

/// xnu's `unp_gc` takes a socket that only a message holds for garbage, and shuts it down.
pub(crate) const LOSES_SOCKETS_IN_FLIGHT: bool = true;

pub(crate) fn peer_uid(socket: &UnixStream) -> io::Result<Uid> {
    let mut uid = 0;
    let mut gid = 0;
    // SAFETY: it writes the two numbers.
    match unsafe { libc::getpeereid(socket.as_raw_fd(), &raw mut uid, &raw mut gid) } {
        0 => Ok(Uid::from_raw(uid)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Closes every descriptor but the standard three. One that the user's shell leaked to us, such
/// as a pipe that a script waits on, would otherwise stay open for as long as the VM runs.
///
/// # Safety
///
/// Nothing in this process may own a descriptor above 2.
pub unsafe fn close_inherited() {
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: the caller vouches that nothing uses it. The listing's own is closed already.
        unsafe { libc::close(fd) };
    }
}

/// A sysctl that is a number of 32 or 64 bits.
fn sysctl(name: &CStr) -> Option<u64> {
    let mut value = [0; 8];
    let mut len = 8;
    let output = value.as_mut_ptr().cast();
    let no_input = std::ptr::null_mut();
    // SAFETY: at most `len` bytes are written.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), output, &raw mut len, no_input, 0) };
    (status == 0).then(|| u64::from_le_bytes(value))
}

/// How many bytes the host could hand out, going by the percentage that `memory_pressure` prints.
pub(crate) fn available_memory() -> Option<u64> {
    (sysctl(c"hw.memsize")? / 100).checked_mul(sysctl(c"kern.memorystatus_level")?)
}

/// The hard limit is "unlimited" by default, and this one holds regardless.
pub(crate) fn max_descriptors(hard_limit: Option<u64>) -> Option<u64> {
    hard_limit.into_iter().chain(sysctl(c"kern.maxfilesperproc")).min()
}

/// A command for this program's file, which an upgrade may have replaced.
pub(crate) fn this_program() -> io::Result<Command> {
    std::env::current_exe().map(Command::new)
}

/// The process has its file's name. This names its first thread.
pub(crate) fn name_process(name: &CStr) {
    // SAFETY: the string is copied.
    unsafe { libc::pthread_setname_np(name.as_ptr()) };
}

/// What tells this kind of CPU from others.
pub(crate) fn describe_cpu() -> String {
    sysctl_text("machdep.cpu.brand_string")
}

/// The system's name and version.
pub(crate) fn describe_system() -> String {
    format!("macOS {}", sysctl_text("kern.osproductversion"))
}

fn sysctl_text(name: &str) -> String {
    let output = Command::new("/usr/sbin/sysctl").args(["-n", name]).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).trim().into()).unwrap_or_default()
}
