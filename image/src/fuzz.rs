//! A way in for the fuzz targets. It is no part of the API.

use std::fs::File;
use std::path::Path;

use crate::Result;
use crate::digest::Kind;
use crate::disk::{self, Budget, Layer};
use crate::error::At;
use crate::progress::{Silent, Task};
use crate::region::Region;

/// Reads a layer, merges it with itself, and if asked writes the disk in `scratch`.
pub fn unpack(layer: File, scratch: &Path, writes_disk: bool) -> Result<()> {
    let blob = Region::new(layer).at("read", scratch)?;
    let task = Task::start(&Silent, "", None);
    let read = || Layer::read(blob.clone(), Kind::Sha256, scratch, &Budget::new(), &task);
    let layers = [read()?, read()?];
    if writes_disk {
        disk::write(&layers.each_ref(), &"0".repeat(64), &scratch.join("disk"), &Silent)
    } else {
        disk::check(&layers)
    }
}

/// Reads it as a release, a list of packages, a package and a list of sources.
pub fn debian(file: File) {
    Region::new(file).into_iter().for_each(crate::debian::read_anything);
}
