//! A kernel of the user's, from a file or a URL.

use std::path::Path;

use super::{Kernel, modules, vmlinux};
use crate::download::{self, PlainHttp};
use crate::error::At;
use crate::folder::Draft;
use crate::progress::Task;
use crate::region::Region;
use crate::{Progress, Result};

pub(crate) fn import(path: &Path, parent: &Path) -> Result<Kernel> {
    let elf = vmlinux::unpack(vmlinux::read_bounded(Region::open(path)?).at("read", path)?)?;
    // A distribution's kernel from /boot has its drivers beside it.
    let installed = Path::new("/lib/modules").join(vmlinux::release(&elf)?);
    let has_modules = installed.join("modules.dep").exists();
    let boot = if has_modules { modules::for_boot(&installed)? } else { Vec::new() };
    Kernel::create(Draft::new(parent)?, "custom", &elf, boot)
}

pub(crate) fn download(url: &str, parent: &Path, progress: &dyn Progress) -> Result<Kernel> {
    let task = Task::start(progress, "Downloading the kernel", None);
    let draft = Draft::new(parent)?;
    let file = tempfile::tempfile_in(draft.scratch()).at("write to", parent)?;
    download::fetch(url, PlainHttp::LoopbackOnly, &file, vmlinux::MAX_SIZE, &task)?;
    let elf =
        vmlinux::unpack(Region::new(file).and_then(vmlinux::read_bounded).at("read", parent)?)?;
    Kernel::create(draft, "custom", &elf, Vec::new())
}
