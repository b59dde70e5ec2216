//! What differs between host operating systems.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod host;
#[cfg(any(target_os = "macos", test))]
mod short_path;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

pub use host::close_inherited;
pub(crate) use host::{
    CONFINES, LOSES_SOCKETS_IN_FLIGHT, RECEIVE_FLAGS, available_memory, describe_cpu,
    describe_system, max_descriptors, name_process, peer_uid, this_program,
};

pub(crate) fn listen(folder: &Path, name: &str) -> io::Result<UnixListener> {
    let listener = host::at_short_path(folder, name, UnixListener::bind)?;
    // Until now, the private folder around it has kept others out.
    fs::set_permissions(folder.join(name), Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(crate) fn connect(folder: &Path, name: &str) -> io::Result<UnixStream> {
    host::at_short_path(folder, name, UnixStream::connect)
}

pub(crate) fn has_less_memory_than(bytes: u64) -> bool {
    available_memory().is_some_and(|available| available < bytes)
}

/// The home folder in this user's account, whatever `$HOME` says.
pub(crate) fn account_home() -> Option<std::path::PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    let mut text = vec![0; 16 << 10];
    let mut entry = std::mem::MaybeUninit::uninit();
    let mut found = std::ptr::null_mut();
    // SAFETY: the buffers are ours and have these sizes. A result that is not null points to `entry`,
    // whose strings lie in `text`.
    let folder = unsafe {
        libc::getpwuid_r(
            libc::getuid(),
            entry.as_mut_ptr(),
            text.as_mut_ptr(),
            text.len(),
            &raw mut found,
        );
        std::ffi::CStr::from_ptr(found.as_ref()?.pw_dir)
    };
    Some(std::ffi::OsStr::from_bytes(folder.to_bytes()).into())
}
