//! Ways in for the fuzz targets. They are no part of the API.

use std::fs::File;
use std::path::Path;

use clawk_machine::Ram;
use clawk_message::Context;

use crate::Error;
use crate::control::Control;
use crate::snapshot::{Shape, Snapshot};

/// Takes `stream` as all that a guest says, while the host has a few channels open.
pub fn hear_from_guest(stream: &[u8]) {
    Control::hear(stream);
}

/// Uses a snapshot in each way that a boot can, whatever comes of it.
pub fn load_snapshot(path: &Path, overlay: &File) -> Result<(), Error> {
    let snapshot = Snapshot::open(path)?;
    let ram = Ram::private(2 * Ram::BLOCK)?;
    let disk = &snapshot.contents.disk;
    [
        snapshot.check(&Shape::default()),
        disk.check(overlay),
        Ok(disk.write_to(overlay).context("write the disk")?),
        snapshot.copy_into(&ram, true),
        snapshot.map_into(&ram),
    ]
    .into_iter()
    .collect()
}
