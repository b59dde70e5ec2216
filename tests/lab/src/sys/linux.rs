//! Namespaces and TAP devices.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

pub(crate) struct Namespaces {
    pub(crate) network: File,
    mounts: File,
}

impl Namespaces {
    pub(crate) fn current() -> io::Result<Self> {
        let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
        Ok(Self { network: open("net")?, mounts: open("mnt")? })
    }

    pub(crate) fn join(&self) -> io::Result<()> {
        // Joining a mount namespace resets the working directory, which must not be shared.
        let mut path = [0u8; libc::PATH_MAX as usize];
        // SAFETY: the length is that of the buffer.
        let has_path = !unsafe { libc::getcwd(path.as_mut_ptr().cast(), path.len()) }.is_null();
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::FS) }?;
        move_into_link_name_space(self.network.as_fd(), None)?;
        move_into_link_name_space(self.mounts.as_fd(), None)?;
        if has_path && let Ok(path) = std::ffi::CStr::from_bytes_until_nul(&path) {
            rustix::process::chdir(path)?;
        }
        Ok(())
    }
}

pub(crate) fn isolate(etc: &Path, files: &[(&str, String)]) -> io::Result<Namespaces> {
    // SAFETY: the descriptor table stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    for (name, text) in files {
        let ours = etc.join(name);
        let theirs = Path::new("/etc").join(name);
        fs::write(&ours, text)?;
        fs::set_permissions(&ours, fs::Permissions::from_mode(0o644))?;
        if !theirs.exists() {
            // A bind mount needs something to cover, and an empty file means what no file does.
            File::create(&theirs)?;
        }
        mount_bind(&ours, &theirs)?;
    }
    // The C library would ask the real machine's caching daemon first.
    if Path::new("/var/run/nscd").is_dir() {
        mount("tmpfs", "/var/run/nscd", "tmpfs", MountFlags::empty(), None)?;
    }
    Namespaces::current()
}

pub(crate) fn open_tap(name: &str) -> io::Result<File> {
    let mut options = File::options();
    let file =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = libc::c_char::from_ne_bytes([byte]);
    }
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR;
    request.ifr_ifru.ifru_flags = flags.try_into().map_err(io::Error::other)?;
    // SAFETY: the first call takes an `ifreq`, which outlives it, and the second takes flags.
    let failed = unsafe {
        libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) < 0
            || libc::ioctl(
                file.as_raw_fd(),
                libc::TUNSETOFFLOAD,
                libc::c_ulong::from(libc::TUN_F_CSUM),
            ) < 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(file) }
}
