//! Finds out which files of a filesystem the guest's programs are watching (proc_pid_fdinfo(5)).

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{Dev, major, minor};

/// `PF_KTHREAD`, among the flags in proc_pid_stat(5).
const KERNEL_THREAD: u64 = 0x0020_0000;

/// The processes that are known to have no descriptors, as most of a small guest's are. Each goes
/// by its folder's name and inode, since a process id is used again.
pub type KernelThreads = BTreeSet<(OsString, u64)>;

fn is_kernel_thread(process: &Path) -> Option<bool> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    let flags: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(6)?.parse().ok()?;
    Some(flags & KERNEL_THREAD != 0)
}

/// The inode numbers on `device` that have an inotify watch or a fanotify mark. `None` if any
/// might have one.
pub fn watched_inodes(device: Dev, skipped: &mut KernelThreads) -> Option<BTreeSet<u64>> {
    let device = u64::from(major(device)) << 20 | u64::from(minor(device));
    let mut inodes = BTreeSet::new();
    let known = std::mem::take(skipped);
    for process in fs::read_dir("/proc").ok()? {
        let process = process.ok()?;
        if !process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        let key = (process.file_name(), process.ino());
        if known.contains(&key) || is_kernel_thread(&process.path()) == Some(true) {
            skipped.insert(key);
            continue;
        }
        // A process or a descriptor may go at any moment, and then watches nothing.
        for descriptor in fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten() {
            let target = fs::read_link(descriptor.path()).unwrap_or_default();
            if matches!(target.to_str(), Some("anon_inode:inotify" | "anon_inode:[fanotify]")) {
                let path = process.path().join("fdinfo").join(descriptor.file_name());
                match fs::read_to_string(path) {
                    Ok(text) => add_marks(&text, device, &mut inodes)?,
                    Err(error) if error.kind() == io::ErrorKind::OutOfMemory => return None,
                    Err(_) => {}
                }
            }
        }
    }
    Some(inodes)
}

/// `None` at a mark that covers a whole mount, or the whole of `device`.
fn add_marks(text: &str, device: u64, inodes: &mut BTreeSet<u64>) -> Option<()> {
    for line in text.lines().filter(|it| it.starts_with("inotify ") || it.starts_with("fanotify "))
    {
        let field = |name: &str| {
            let value = line.split(' ').find_map(|word| word.strip_prefix(name))?;
            u64::from_str_radix(value, 16).ok()
        };
        let is_ours = field("sdev:") == Some(device);
        match field("ino:") {
            Some(inode) if is_ours => _ = inodes.insert(inode),
            None if is_ours || field("mnt_id:").is_some() => return None,
            _ => {}
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_on_the_device_count_and_a_mark_on_a_mount_covers_everything() {
        let text = "mnt_id:\t15\nino:\t1057\ninotify wd:1 ino:9e7e sdev:1f mask:2\n\
            inotify wd:2 ino:5 sdev:800013 mask:2\nfanotify flags:10 event-flags:0\n\
            fanotify ino:4f sdev:1f mflags:0 mask:3b\n";
        let mut inodes = BTreeSet::new();
        assert_eq!(add_marks(text, 0x1f, &mut inodes), Some(()));
        assert_eq!(inodes, [0x4f, 0x9e7e].into());
        for wide in ["fanotify mnt_id:12 mflags:0 mask:3b", "fanotify sdev:1f mflags:0 mask:3b"] {
            assert_eq!(add_marks(wide, 0x1f, &mut inodes), None);
        }
    }
}
