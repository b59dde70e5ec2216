//! The `stock` kernel: Debian's build for cloud guests.

use std::fs;
use std::path::Path;

use super::{Kernel, modules, vmlinux};
use crate::debian::{SUITE, apt};
use crate::error::At;
use crate::folder::Draft;
use crate::progress::Task;
use crate::store::Key;
use crate::{Error, Progress, Result};

/// Depends on the package of the current release.
const METAPACKAGE: &str = "linux-image-cloud-amd64";
const PREFIX: &str = "linux-image-";

pub(crate) fn key() -> Key {
    Key::named("stock", &format!("{SUITE} {METAPACKAGE} {}", clawk_guest::BOOT_MODULES.join(" ")))
}

pub(crate) fn missing() -> Vec<Error> {
    apt::missing().into_iter().chain(modules::DEPMOD.find().err()).collect()
}

pub(crate) fn fetch(shelf: &Path, progress: &dyn Progress) -> Result<Kernel> {
    missing().into_iter().next().map_or(Ok(()), Err)?;
    let task = Task::start(progress, "Fetching the stock kernel", None);
    let draft = Draft::new(shelf)?;
    let root = draft.scratch().join("package");
    let apt = apt::Apt::update(&task)?;
    let package = apt.dependency(METAPACKAGE, PREFIX)?;
    apt.extract(&package, &root, &task)?;

    let release = package.trim_start_matches(PREFIX);
    let bzimage = root.join(format!("boot/vmlinuz-{release}"));
    let elf = vmlinux::unpack(fs::read(&bzimage).at("read", &bzimage)?)?;
    let modules = modules::install(&root.join("usr/lib/modules").join(release), release, &draft)?;
    Kernel::create(draft, "stock", &elf, modules::for_boot(&modules)?)
}
