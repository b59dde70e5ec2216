//! The root disk and the kernel's filesystems.

use std::ffi::CStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chroot, symlink};

use clawk_message::Context;
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_move};

pub const NO_SUID_OR_DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const KERNEL_FILESYSTEMS: [(&str, &str, MountFlags, &CStr); 7] = [
    ("proc", "/proc", NO_SUID_OR_DEVICES, c""),
    ("sysfs", "/sys", NO_SUID_OR_DEVICES, c""),
    ("cgroup2", "/sys/fs/cgroup", NO_SUID_OR_DEVICES, c""),
    ("devpts", "/dev/pts", MountFlags::NOSUID, c"gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", NO_SUID_OR_DEVICES, c"mode=1777"),
    ("mqueue", "/dev/mqueue", NO_SUID_OR_DEVICES, c""),
    ("tmpfs", "/run", NO_SUID_OR_DEVICES, c"mode=755"),
];
const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// These go along to the disk, with all that is mounted below them.
const MOVED: [&str; 4] = ["/dev", "/proc", "/sys", "/run"];
/// What programs take for granted, and an image may lack.
const FOLDERS: [(&str, u32); 3] = [("/etc", 0o755), ("/home", 0o755), ("/tmp", 0o1777)];

/// Mounts them in the initramfs.
pub fn mount_kernel_filesystems() -> io::Result<()> {
    for (kind, path, flags, options) in KERNEL_FILESYSTEMS {
        // A kernel of the user's own may lack some, and with cgroups, their mount point too.
        match fs::create_dir_all(path).map(|()| mount(kind, path, kind, flags, options)) {
            Ok(Ok(()) | Err(Errno::NODEV)) => {}
            Err(_) if path.starts_with("/sys/") => {}
            Ok(Err(error)) => Err(error).context(format_args!("mount {path}"))?,
            Err(error) => Err(error).context(format_args!("create {path}"))?,
        }
    }
    LINKS.into_iter().try_for_each(|(path, target)| symlink(target, path))?;
    provide_folder("/run/lock", 0o1777)
}

/// Mounts it in the initramfs.
pub fn mount_disk() -> io::Result<()> {
    fs::create_dir("/disk")?;
    // The base's unused inode tables are holes; zeroing them would only fill the overlay. With
    // `discard`, the host gets back the room of deleted files.
    Ok(mount("/dev/vda", "/disk", "ext4", MountFlags::NOATIME, c"noinit_itable,discard")
        .context("mount the root disk")?)
}

/// Moves all that is on the disk into one folder, where the rest of the set-up does not touch it.
pub fn set_image_aside() -> io::Result<()> {
    let entries = fs::read_dir("/disk")?.collect::<io::Result<Vec<_>>>()?;
    let aside = std::path::PathBuf::from(format!("/disk{}", clawk_guest::IMAGE_ASIDE));
    fs::create_dir(&aside)?;
    fs::set_permissions(&aside, fs::metadata("/disk")?.permissions())?;
    for entry in entries.iter().filter(|entry| entry.file_name() != "lost+found") {
        fs::rename(entry.path(), aside.join(entry.file_name()))?;
    }
    Ok(())
}

/// Leaves the initramfs for the disk.
pub fn enter_root() -> io::Result<()> {
    let initramfs = File::open("/")?;
    chroot("/disk")?;
    // From here an absolute path, with any link of the image's in it, leads to the disk, and a
    // relative one to the initramfs.
    rustix::process::fchdir(&initramfs)?;
    for path in MOVED {
        fs::create_dir_all(path).context(format_args!("create {path}"))?;
        match mount_move(&path[1..], path) {
            // The kernel lacks that filesystem.
            Ok(()) | Err(Errno::INVAL) => {}
            Err(error) => Err(error).context(format_args!("mount {path}"))?,
        }
    }
    mount_move("/", ".")?;
    std::env::set_current_dir("/")?;
    FOLDERS.into_iter().try_for_each(|(path, mode)| provide_folder(path, mode))
}

fn provide_folder(path: &str, mode: u32) -> io::Result<()> {
    match fs::create_dir(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(mode)),
        Err(_) => Ok(()),
    }
}
