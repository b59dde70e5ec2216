//! A kernel of the user's, from a file or a URL.

use std::path::Path;

use super::{Kernel, modules, vmlinux};
use crate::download::{self, PlainHttp};
use crate::error::At;
use crate::folder::Draft;
use crate::progress::Task;
use crate::region::Region;
use crate::{Progress, Result};

pub(crate) fn import(path: &Path, shelf: &Path) -> Result<Kernel> {
    let elf = vmlinux::unpack(vmlinux::read_bounded(Region::open(path)?).at("read", path)?)?;
    // A distribution's kernel from /boot has its drivers beside it.
    let installed = Path::new("/lib/modules").join(vmlinux::release(&elf)?);
    let has_modules = installed.join("modules.dep").exists();
    let boot = if has_modules { modules::for_boot(&installed)? } else { Vec::new() };
    Kernel::create(Draft::new(shelf)?, "custom", &elf, boot)
}

pub(crate) fn download(url: &str, shelf: &Path, progress: &dyn Progress) -> Result<Kernel> {
    let task = Task::start(progress, "Downloading the kernel", None);
    let draft = Draft::new(shelf)?;
    let file = tempfile::tempfile_in(draft.scratch()).at("write to", shelf)?;
    download::fetch(url, PlainHttp::LoopbackOnly, &file, vmlinux::MAX_SIZE, &task)?;
    let elf =
        vmlinux::unpack(Region::new(file).and_then(vmlinux::read_bounded).at("read", shelf)?)?;
    Kernel::create(draft, "custom", &elf, Vec::new())
}
