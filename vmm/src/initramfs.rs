//! The initramfs: init, and the modules that it needs to reach the host.

use std::io::{self, Write};

use clawk_guest::MODULE_FOLDER;
use cpio::newc::{Builder, ModeFileType, trailer};

const INIT: &[u8] = include_bytes!(env!("CLAWK_INIT"));

/// An uncompressed cpio archive, which costs the kernel only a copy.
pub(crate) fn build(modules: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let mut archive = Vec::with_capacity(INIT.len() + 4096);
    let mut add = |name: &str, kind: ModeFileType, content: &[u8]| {
        let size = content.len().try_into().map_err(io::Error::other)?;
        let mut entry =
            Builder::new(name).mode(0o755).set_mode_file_type(kind).write(&mut archive, size);
        entry.write_all(content)?;
        entry.finish().map(drop)
    };
    add("init", ModeFileType::Regular, INIT)?;
    add(MODULE_FOLDER, ModeFileType::Directory, &[])?;
    for (index, (name, content)) in modules.iter().enumerate() {
        add(&format!("{MODULE_FOLDER}/{index:03}-{name}"), ModeFileType::Regular, content)?;
    }
    trailer(archive)
}
