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
    // A distribution's kernel has its drivers on the host, or in the tree whose `boot` it lies in.
    let release = vmlinux::release(&elf)?;
    let tree = path.parent().filter(|folder| folder.ends_with("boot")).and_then(Path::parent);
    let roots = tree.into_iter().chain([Path::new("/")]);
    let mut folders = roots.map(|root| root.join("lib/modules").join(&release));
    let mut early = modules::Early::default();
    if let Some(folder) = folders.find(|folder| folder.join("modules.dep").exists()) {
        early.boot = modules::for_boot(&folder)?;
        early.kvm = modules::for_kvm(&folder)?;
        early.kvm.retain(|module| early.boot.iter().all(|it| it.file_name != module.file_name));
    }
    Kernel::create(Draft::new(parent)?, "custom", &elf, early)
}

pub(crate) fn download(url: &str, parent: &Path, progress: &dyn Progress) -> Result<Kernel> {
    let task = Task::start(progress, "Downloading the kernel", None);
    let draft = Draft::new(parent)?;
    let file = tempfile::tempfile_in(draft.scratch()).at("write to", parent)?;
    download::fetch(url, PlainHttp::LoopbackOnly, &file, vmlinux::MAX_SIZE, &task)?;
    let elf =
        vmlinux::unpack(Region::new(file).and_then(vmlinux::read_bounded).at("read", parent)?)?;
    Kernel::create(draft, "custom", &elf, Default::default())
}
