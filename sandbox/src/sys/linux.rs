//! Sockets in deep folders, and a clean start for a daemon.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::net::RecvFlags;

pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// A socket's address holds 108 bytes, so its folder is named by a descriptor.
fn at_short_path<T>(
    folder: &Path,
    name: &str,
    action: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    action(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))
}

pub(crate) fn listen(folder: &Path, name: &str) -> io::Result<UnixListener> {
    let listener = at_short_path(folder, name, UnixListener::bind)?;
    // Until now, the private folder around it has kept others out.
    fs::set_permissions(folder.join(name), Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(crate) fn connect(folder: &Path, name: &str) -> io::Result<UnixStream> {
    at_short_path(folder, name, UnixStream::connect)
}

/// Closes every descriptor but the standard three. One that the user's shell leaked to us, such
/// as a pipe that a script waits on, would otherwise stay open for as long as the VM runs.
///
/// # Safety
///
/// Nothing in this process may own a descriptor above 2.
pub(crate) unsafe fn close_inherited() {
    // SAFETY: the caller vouches that nothing uses them. Kernels before 5.9 just fail.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
}
