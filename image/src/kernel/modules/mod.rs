//! Indexes a kernel's modules, and picks those that init must load.

mod index;
mod trie;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::vmlinux;
use crate::error::At;
use crate::folder::Draft;
use crate::{Error, Result};

/// ext4 asks the crypto layer for CRC32C when it mounts, which `modules.dep` does not show.
const IMPLIED: [&str; 1] = ["crc32c_generic"];

pub(super) struct Module {
    pub file_name: String,
    pub elf: Vec<u8>,
}

/// The modules that init may have to load.
#[derive(Default)]
pub(super) struct Early {
    pub boot: Vec<Module>,
    pub kvm: Vec<Module>,
}

/// Indexes the modules in `from`, and moves them into the draft, where they are returned.
pub(super) fn install(from: &Path, draft: &Draft) -> Result<PathBuf> {
    let installed = draft.path().join(super::MODULES);
    fs::rename(from, &installed).at("move", from)?;
    index::write(&installed)?;
    Ok(installed)
}

/// Those of the boot drivers that are modules in `folder`, each after what it depends on.
pub(super) fn for_boot(folder: &Path) -> Result<Vec<Module>> {
    read_all(folder, IMPLIED.iter().chain(clawk_guest::BOOT_MODULES).copied())
}

/// Likewise for KVM. The module of the other vendor declines to load.
pub(super) fn for_kvm(folder: &Path) -> Result<Vec<Module>> {
    read_all(folder, ["kvm_amd", "kvm_intel"].into_iter())
}

pub(super) fn for_overlay(folder: &Path) -> Result<Vec<Module>> {
    read_all(folder, ["overlay"].into_iter())
}

fn read_all(folder: &Path, wanted: impl Iterator<Item = &'static str>) -> Result<Vec<Module>> {
    let index = folder.join("modules.dep");
    let index = fs::read_to_string(&index).at("read", &index)?;
    let read = |path: &str| {
        let file = folder.join(path).canonicalize().at("read", folder.join(path))?;
        // The folder may be a repository's.
        if !file.starts_with(folder.canonicalize().at("read", folder)?) {
            return Err(Error::InvalidKernel(format!("its module {path:?} lies elsewhere")));
        }
        let elf = fs::read(&file).and_then(vmlinux::expand).at("read", &file)?;
        if !elf.starts_with(b"\x7fELF") {
            return Err(Error::InvalidKernel(format!("{} is not a module", file.display())));
        }
        Ok(Module { file_name: format!("{}.ko", module_name(path)), elf })
    };
    load_order(&index, wanted).into_iter().map(read).collect()
}

fn module_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split('.').next().unwrap_or(file).replace('-', "_")
}

/// A line of `modules.dep` lists all that a module needs, to be loaded from right to left.
fn load_order(index: &str, wanted: impl Iterator<Item = &'static str>) -> Vec<&str> {
    let lines: HashMap<_, _> = (index.lines())
        .filter_map(|line| line.split_once(':'))
        .map(|(path, needs)| (module_name(path), (path, needs)))
        .collect();
    let mut order = Vec::new();
    for (path, needs) in wanted.filter_map(|name| lines.get(name)) {
        for path in needs.split_whitespace().rev().chain([*path]) {
            if !order.contains(&path) {
                order.push(path);
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_load_once_and_after_what_they_need() {
        let index = "k/virtio-net.ko.xz: k/net_failover.ko.xz k/failover.ko.xz\n\
                     k/net_failover.ko.xz: k/failover.ko.xz\n\
                     k/failover.ko.xz:\n\
                     k/other.ko: k/failover.ko.xz\n\
                     k/unwanted.ko:\n";
        assert_eq!(
            load_order(index, ["virtio_net", "built_in", "other"].into_iter()),
            ["k/failover.ko.xz", "k/net_failover.ko.xz", "k/virtio-net.ko.xz", "k/other.ko"]
        );
    }
}
