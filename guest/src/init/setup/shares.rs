//! The host's shares.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use clawk_guest::protocol::{Mount, Rearrangement};
use clawk_guest::replay::Replayer;
use clawk_message::Context;
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use super::files;
use super::mounts::NO_SUID_OR_DEVICES;
use crate::init::private::Folders;

/// The fs device's root. Only root may look at it.
const EXPORTS: &str = "/run/clawk/exports/all";
/// The most that one FUSE request carries. The kernel's default is an eighth of that.
const READ_AHEAD_KIB: &str = "1024";

pub fn mount_device(tag: &str) -> io::Result<Replayer> {
    fs::create_dir_all("/run/clawk")?;
    DirBuilder::new().recursive(true).mode(0o700).create(EXPORTS)?;
    mount(tag, EXPORTS, "virtiofs", NO_SUID_OR_DEVICES, None)
        .context("mount the shares (the kernel needs CONFIG_VIRTIO_FS)")?;
    let replayer = Replayer::start(EXPORTS.as_ref())?;
    let device = rustix::fs::minor(rustix::fs::stat(EXPORTS)?.st_dev);
    // Without this, large reads are only slower.
    let _ = fs::write(format!("/sys/class/bdi/0:{device}/read_ahead_kb"), READ_AHEAD_KIB);
    Ok(replayer)
}

pub fn bind_all(shares: &[Mount], uid: u32) -> io::Result<Folders> {
    let mut private = Folders::new(uid);
    for share in shares {
        bind(share, uid).context(format_args!("mount {}", share.path.display()))?;
        for path in share.private.iter().map(|path| Path::new(&share.path).join(path)) {
            private.add(path.clone()).context(format_args!("make {} private", path.display()))?;
        }
        for pattern in &share.private_patterns {
            private.add_pattern(share.path.as_ref(), pattern.as_ref());
        }
    }
    private.restore();
    Ok(private)
}

/// A share that cannot be mounted must not cost the guest its processes, so that is only logged.
pub fn rearrange(changes: &Rearrangement, uid: u32) {
    for path in changes.unmount.iter().rev() {
        if rustix::mount::unmount(path, rustix::mount::UnmountFlags::DETACH).is_ok() {
            // A program would take the empty folder for the share.
            let _ = fs::remove_dir(path);
        }
    }
    for share in &changes.mount {
        if let Err(error) = bind(share, uid) {
            eprintln!("clawk-init: cannot mount {}: {error}", share.path.display());
        }
    }
}

fn bind(share: &Mount, uid: u32) -> io::Result<()> {
    let path = Path::new(&share.path);
    files::create_folder(path, uid)?;
    // A repo in the host's /root must not be hidden from the user by the image's /root.
    for parent in path.ancestors().skip(1) {
        let mode = fs::metadata(parent)?.permissions().mode();
        if mode & 0o001 == 0 && rustix::fs::statfs(parent)?.f_type == libc::EXT4_SUPER_MAGIC {
            fs::set_permissions(parent, Permissions::from_mode(mode | 0o055))?;
        }
    }
    mount_bind(Path::new(EXPORTS).join(&share.export), path)?;
    if share.read_only {
        mount_remount(path, MountFlags::BIND | MountFlags::RDONLY | NO_SUID_OR_DEVICES, "")?;
    }
    Ok(())
}
