//! The `stock` kernel: Debian's build for cloud guests.

use std::fs;
use std::path::Path;

use super::{Kernel, modules, vmlinux};
use crate::debian::{Packages, SUITE};
use crate::error::At;
use crate::folder::Draft;
use crate::oci::ARCHITECTURE;
use crate::store::Key;
use crate::{Cache, Result};

const PREFIX: &str = "linux-image-";

/// Depends on the package of the current release.
fn metapackage() -> String {
    format!("{PREFIX}cloud-{ARCHITECTURE}")
}

pub(crate) fn key() -> Key {
    let modules = clawk_guest::BOOT_MODULES.join(" ");
    Key::named("stock", &format!("{SUITE} {} {modules}", metapackage()))
}

/// Returns `current` unless Debian has a newer one.
pub(crate) fn fetch(cache: &Cache, parent: &Path, current: Option<Kernel>) -> Result<Kernel> {
    let (packages, task) = Packages::open(cache, "Fetching the stock kernel")?;
    let package = packages.dependency(&metapackage(), PREFIX)?;
    let release = package.trim_start_matches(PREFIX);
    if let Some(current) = current.filter(|it| !it.is_older_than(release)) {
        return Ok(current);
    }
    let draft = Draft::new(parent)?;
    let root = draft.scratch().join("package");
    packages.extract(&package, &root, &task)?;

    let file = root.join(format!("boot/vmlinuz-{release}"));
    let kernel = vmlinux::unpack(fs::read(&file).at("read", &file)?)?;
    let modules = modules::install(&root.join("usr/lib/modules").join(release), &draft)?;
    let early = modules::Early { boot: modules::for_boot(&modules)?, kvm: Vec::new() };
    Kernel::create(draft, "stock", &kernel, early)
}
