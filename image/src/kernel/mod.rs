//! Guest kernels: Debian's, our own, or the user's.

mod arch;
pub(crate) mod custom;
pub(crate) mod fast;
pub(crate) mod kata;
mod modules;
mod source;
pub(crate) mod stock;
mod vmlinux;

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::debian::version_numbers;
use crate::digest::short_hash;
use crate::error::At;
use crate::folder::{self, Draft, Manifest};
use crate::hold::Hold;
use crate::store::Stored;

const VMLINUX: &str = "vmlinux";
const BOOT: &str = "boot";
const MODULES: &str = "modules";

/// A Linux kernel that is ready to load, with its modules. For as long as this value or a clone
/// lives, no other can be used to remove its folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    folder: PathBuf,
    image: PathBuf,
    manifest: Manifest<Details>,
    hold: Hold,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    name: String,
    release: String,
    /// File names in `boot/`, in load order.
    boot_modules: Vec<String>,
    /// Likewise for a nested guest, if the kernel's other modules are not kept.
    #[serde(default)]
    kvm_modules: Vec<String>,
    has_modules: bool,
}

impl Kernel {
    /// Opens what [`folder`](Self::folder) returned.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::load(folder.as_ref().into())
    }

    /// The content address.
    pub fn id(&self) -> &str {
        &self.manifest.id
    }

    /// `fast`, `stock`, `kata` or `custom`.
    pub fn name(&self) -> &str {
        &self.manifest.details.name
    }

    /// What `uname -r` prints in the guest.
    pub fn release(&self) -> &str {
        &self.manifest.details.release
    }

    /// The uncompressed kernel: an ELF `vmlinux` on x86-64, an `Image` on arm64.
    pub fn image(&self) -> &Path {
        &self.image
    }

    /// The folder that holds the kernel, its modules and its manifest.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The names and contents of the modules that init needs to reach the host, and `with_kvm` to
    /// make `/dev/kvm`, in load order. Drivers that are built in are left out.
    #[doc(hidden)]
    pub fn boot_modules(&self, with_kvm: bool) -> Result<Vec<(String, Vec<u8>)>> {
        let read = |name: &String| {
            // The manifest may have come from a remote.
            if name.contains('/') {
                return Err(crate::Error::InvalidKernel(format!(
                    "its module {name:?} lies elsewhere"
                )));
            }
            let file = self.folder.join(BOOT).join(name);
            Ok((name.clone(), fs::read(&file).at("read", &file)?))
        };
        let mut all: Vec<_> =
            self.manifest.details.boot_modules.iter().map(read).collect::<Result<_>>()?;
        if let Some(folder) = self.modules().filter(|_| with_kvm) {
            all.extend(modules::for_kvm(&folder)?.into_iter().map(|it| (it.file_name, it.elf)));
        } else if with_kvm {
            for name in &self.manifest.details.kvm_modules {
                all.push(read(name)?);
            }
        }
        Ok(all)
    }

    /// Likewise, those that make the overlay filesystem.
    #[doc(hidden)]
    pub fn overlay_modules(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let found = self.modules().map(|folder| modules::for_overlay(&folder)).transpose()?;
        Ok(found.into_iter().flatten().map(|it| (it.file_name, it.elf)).collect())
    }

    /// The folder to show the guest as `/lib/modules/<release>`, indexed for `modprobe`.
    #[doc(hidden)]
    pub fn modules(&self) -> Option<PathBuf> {
        self.manifest.details.has_modules.then(|| self.folder.join(MODULES))
    }

    /// Returns this kernel as `store/<id>`, where it outlives the cache. It is hard-linked, or
    /// else copied. Safe to repeat, also from several processes at once.
    pub fn keep_in(&self, store: impl AsRef<Path>) -> Result<Self> {
        folder::keep(&self.folder, self.id(), store.as_ref(), Self::load)
    }

    /// Whether another value, in any process, stands for the same folder.
    #[doc(hidden)]
    pub fn is_in_use(&self) -> bool {
        self.hold.is_shared()
    }

    /// Compares only the three numbers of Linux's own version.
    pub(crate) fn is_older_than(&self, version: &str) -> bool {
        let upstream = |version| version_numbers(version).into_iter().take(3);
        upstream(self.release()).lt(upstream(version))
    }

    /// Completes a draft, which may already hold a `modules` folder.
    fn create(draft: Draft, name: &str, elf: &[u8], early: modules::Early) -> Result<Self> {
        folder::write_file(&draft.path().join(VMLINUX), elf)?;
        let folder = draft.path().join(BOOT);
        fs::create_dir(&folder).at("create", &folder)?;
        let mut parts = vec![name.to_owned(), short_hash(elf)];
        for module in early.boot.iter().chain(&early.kvm) {
            folder::write_file(&folder.join(&module.file_name), &module.elf)?;
            parts.push(short_hash(&module.elf));
        }
        let details = Details {
            name: name.into(),
            release: vmlinux::release(elf)?,
            boot_modules: early.boot.into_iter().map(|module| module.file_name).collect(),
            kvm_modules: early.kvm.into_iter().map(|module| module.file_name).collect(),
            has_modules: draft.path().join(MODULES).exists(),
        };
        draft.publish(&short_hash(parts.join(" ")), details, Self::load)
    }
}

impl Stored for Kernel {
    const FOLDER: &str = "kernels";
    const NOUN: &str = "kernel";

    fn load(folder: PathBuf) -> Result<Self> {
        let hold = Hold::take(&folder)?;
        let image = folder.join(VMLINUX);
        Ok(Self { manifest: folder::read(&folder, &image)?, folder, image, hold })
    }

    fn stored_id(&self) -> &str {
        self.id()
    }

    fn place(&self) -> (&Path, &Hold) {
        (&self.folder, &self.hold)
    }
}
