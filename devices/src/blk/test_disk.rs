//! A small disk, and requests for it, for tests.

use std::fs::{self, File};

use tempfile::TempDir;

use super::*;

pub const SECTORS: usize = 2048;

pub fn base_bytes() -> Vec<u8> {
    (0..=250).cycle().take(SECTORS * 512).collect()
}

pub fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("base"), base_bytes()).unwrap();
    folder
}

pub fn open(folder: &TempDir) -> io::Result<Blk> {
    let mut options = File::options();
    let overlay =
        options.read(true).write(true).create(true).open(folder.path().join("overlay"))?;
    Disk::open(File::open(folder.path().join("base"))?, overlay, Durability::Lasting).map(Blk::new)
}

pub fn header(operation: u32, sector: u64) -> Vec<u8> {
    Header { operation: operation.into(), reserved: 0.into(), sector: sector.into() }
        .as_bytes()
        .into()
}

pub fn discard(sector: u64, sectors: u32) -> Vec<u8> {
    let range = Discard { sector: sector.into(), sectors: sectors.into(), flags: 0.into() };
    [&header(VIRTIO_BLK_T_DISCARD, 0), range.as_bytes()].concat()
}
