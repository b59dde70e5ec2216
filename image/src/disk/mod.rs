//! Layers in, one ext4 disk out.
//!
//! Each [`Layer`] is read into a list of entries, the lists are applied to a tree in memory, and
//! the tree is written as a filesystem. No name from an image ever reaches the host's filesystem,
//! so there is no root to escape from, and owners and devices need no privilege.

mod acl;
mod ext4;
mod layer;
mod read;
pub(crate) mod tar;
pub(crate) mod tree;

use std::path::Path;

pub(crate) use layer::{Budget, Layer};

use crate::error::invalid_image;
use crate::{Progress, Result};

/// Part of every image's id. Raise it when the same layers would give a different disk, since an
/// overlay fits only the very bytes that it was made on.
pub(crate) const FORMAT: u32 = 1;
const MAX_TEXT: u64 = 1 << 20;

pub(crate) fn write(
    layers: &[&Layer],
    id: &str,
    path: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    ext4::write(&merge(layers)?, id, path, progress)
}

/// A small text file on a disk that [`write`] has made.
pub(crate) fn read_text(disk: &Path, path: &str) -> Option<String> {
    let filesystem = mkext4::reader::Fs::open(std::fs::File::open(disk).ok()?).ok()?;
    let number = filesystem.resolve(path).ok()?;
    filesystem.inode(number).ok().filter(|inode| inode.size <= MAX_TEXT)?;
    String::from_utf8(filesystem.read_file(number).ok()?).ok()
}

#[cfg(feature = "fuzz")]
pub(crate) fn check(layers: &[Layer]) -> Result<()> {
    merge(&Vec::from_iter(layers)).map(drop)
}

pub(crate) fn merge<'a>(layers: &[&'a Layer]) -> Result<tree::Tree<'a>> {
    let mut tree = tree::Tree::new();
    for layer in layers {
        tree.start_layer();
        for (header, content) in layer.entries() {
            tree.apply(header, content).map_err(|reason| {
                invalid_image(format!("{:?} in layer {} {reason}", header.path, layer.diff_id()))
            })?;
        }
    }
    Ok(tree)
}
