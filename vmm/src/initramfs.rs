//! The initramfs: init, and the modules that it needs to reach the host.

use std::io::{self, Write};

use clawk_guest::MODULE_FOLDER;
use cpio::newc::{Builder, ModeFileType, trailer};

const INIT: &[u8] = include_bytes!(env!("CLAWK_INIT"));

/// An uncompressed cpio archive, which costs the kernel only a copy.
pub(crate) fn build(modules: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let mut archive = Vec::with_capacity(INIT.len() + 4096);
    let mut add = |entry: Builder, content: &[u8]| {
        let size = content.len().try_into().map_err(io::Error::other)?;
        let mut entry = entry.write(&mut archive, size);
        entry.write_all(content)?;
        entry.finish().map(drop)
    };
    let entry = |name: &str, kind| Builder::new(name).mode(0o755).set_mode_file_type(kind);
    add(entry("init", ModeFileType::Regular), INIT)?;
    add(entry("dev", ModeFileType::Directory), &[])?;
    // A kernel whose console is not ready starts init with no streams. Rust's runtime then opens
    // `/dev/null`, and aborts if it cannot.
    for (name, major, minor) in [("dev/null", 1, 3), ("dev/console", 5, 1)] {
        add(entry(name, ModeFileType::Char).rdev_major(major).rdev_minor(minor), &[])?;
    }
    add(entry(MODULE_FOLDER, ModeFileType::Directory), &[])?;
    for (index, (name, content)) in modules.iter().enumerate() {
        add(entry(&format!("{MODULE_FOLDER}/{index:03}-{name}"), ModeFileType::Regular), content)?;
    }
    trailer(archive)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn init_survives_a_kernel_that_gives_it_no_console() {
        // Other temporary folders may forbid devices.
        let root = tempfile::tempdir_in("/var/tmp").unwrap();
        std::fs::write(root.path().join("archive"), build(&[]).unwrap()).unwrap();
        let script = "busybox cpio -i <archive && exec chroot . /init <&- >&- 2>&-";
        let output = Command::new("sh").args(["-c", script]).current_dir(&root).output().unwrap();
        assert!(root.path().join("init").exists(), "{output:?}");
        // Under any pid but 1 it is `sudo`, which has been given no command.
        assert_eq!(output.status.code(), Some(1), "{output:?}");
    }
}
