//! The source of the `fast` kernel: Debian's package of it.

use std::fs;
use std::path::{Path, PathBuf};

use super::arch::GUEST;
use crate::debian::Packages;
use crate::digest::{Hashing, Kind};
use crate::error::At;
use crate::program::{self, Program};
use crate::progress::Task;
use crate::region::Region;
use crate::{Result, folder};

pub(super) const PACKAGE: &str = "linux-source-6.12";
pub(super) const TAR: Program = Program { name: "tar", package: "tar" };

/// In the order in which they are read.
const LICENCES: [&str; 3] =
    ["COPYING", "LICENSES/preferred/GPL-2.0", "LICENSES/exceptions/Linux-syscall-note"];

pub(super) struct Source {
    pub tree: PathBuf,
    /// Where anyone can get the same.
    origin: String,
}

impl Source {
    /// Fills `folder` with what must go with a copy of the kernel that was built in the tree.
    pub fn write_notices(&self, folder: &Path) -> Result<()> {
        let read = |name: &str| fs::read(self.tree.join(name)).at("read", self.tree.join(name));
        let licences = LICENCES.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let strip = if GUEST.is_elf { " && strip vmlinux" } else { "" };
        let notice = format!(
            "This kernel is Linux, under version 2 of the GNU General Public License: see COPYING.\n\n\
             It was built from this source, unchanged:\n\n{}\n\n\
             To build it again, unpack that, copy the file `config` to `.config` in its root, and\n\
             run `make olddefconfig {}{strip}`.\n",
            self.origin, GUEST.goal
        );
        fs::create_dir(folder).at("create", folder)?;
        folder::write_file(&folder.join("COPYING"), &licences.join(&b'\n'))?;
        folder::write_file(&folder.join("config"), &read(".config")?)?;
        folder::write_file(&folder.join("SOURCE"), notice.as_bytes())
    }
}

/// Unpacks the source below `scratch`.
pub(super) fn fetch(packages: &Packages, scratch: &Path, task: &Task) -> Result<Source> {
    packages.extract(PACKAGE, &scratch.join("package"), task)?;
    let file = format!("usr/src/{PACKAGE}.tar.xz");
    let tarball = scratch.join("package").join(&file);
    let version = packages.version(PACKAGE)?;
    let digest =
        Hashing::new(Region::open(&tarball)?, Kind::Sha256).finish().at("read", &tarball)?;
    let origin = format!("  /{file} in Debian's package {PACKAGE}, version {version}\n  {digest}");

    task.detail("Unpacking the source");
    let tree = scratch.join("linux");
    fs::create_dir(&tree).at("create", &tree)?;
    let options = ["--no-same-owner", "--strip-components=1", "-xf"];
    program::output(TAR.command()?.current_dir(&tree).args(options).arg(tarball))?;
    Ok(Source { tree, origin })
}
