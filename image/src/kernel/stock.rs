//! The `stock` kernel: Debian's build for cloud guests.

use std::fs;
use std::path::Path;

use super::{Kernel, modules, vmlinux};
use crate::debian::{SUITE, apt};
use crate::error::At;
use crate::folder::Draft;
use crate::oci::ARCHITECTURE;
use crate::progress::Task;
use crate::store::Key;
use crate::{Error, Progress, Result};

const PREFIX: &str = "linux-image-";

/// Depends on the package of the current release.
fn metapackage() -> String {
    format!("{PREFIX}cloud-{ARCHITECTURE}")
}

pub(crate) fn key() -> Key {
    let modules = clawk_guest::BOOT_MODULES.join(" ");
    Key::named("stock", &format!("{SUITE} {} {modules}", metapackage()))
}

pub(crate) fn missing() -> Vec<Error> {
    apt::missing().into_iter().chain(modules::DEPMOD.find().err()).collect()
}

pub(crate) fn fetch(parent: &Path, progress: &dyn Progress) -> Result<Kernel> {
    missing().into_iter().next().map_or(Ok(()), Err)?;
    let task = Task::start(progress, "Fetching the stock kernel", None);
    let draft = Draft::new(parent)?;
    let root = draft.scratch().join("package");
    let apt = apt::Apt::update(&task)?;
    let package = apt.dependency(&metapackage(), PREFIX)?;
    apt.extract(&package, &root, &task)?;

    let release = package.trim_start_matches(PREFIX);
    let file = root.join(format!("boot/vmlinuz-{release}"));
    let kernel = vmlinux::unpack(fs::read(&file).at("read", &file)?)?;
    let modules = modules::install(&root.join("usr/lib/modules").join(release), release, &draft)?;
    Kernel::create(draft, "stock", &kernel, modules::for_boot(&modules)?)
}
