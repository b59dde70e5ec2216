//! The source of the `fast` kernel: Debian's, or kernel.org's where there is no apt.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::arch::GUEST;
use crate::debian::apt::{self, Apt};
use crate::digest::{Digest, Hashing, Kind};
use crate::download::{self, PlainHttp};
use crate::error::At;
use crate::program::{self, Program};
use crate::progress::Task;
use crate::region::Region;
use crate::{Error, Progress, Result, folder};

pub(super) const PACKAGE: &str = "linux-source-6.12";
pub(super) const TAR: Program = Program { name: "tar", package: "tar" };

const UPSTREAM_URL: &str = "https://cdn.kernel.org/pub/linux/kernel/v6.x/linux-6.12.114.tar.xz";
const UPSTREAM_SHA256: &str = "7a8589912bd7a8adb07fed074283652cf482a35facef8954554654f0154b4af3";
const MAX_TARBALL: u64 = 1 << 30;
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
pub(super) fn fetch(scratch: &Path, progress: &dyn Progress) -> Result<Source> {
    let task = Task::start(progress, "Fetching the kernel's source", None);
    let (tarball, place) = if apt::missing().is_empty() {
        let version = Apt::update(&task)?.extract(PACKAGE, &scratch.join("package"), &task)?;
        let file = format!("usr/src/{PACKAGE}.tar.xz");
        let place = format!("/{file} in Debian's package {PACKAGE}, version {version}");
        (scratch.join("package").join(file), place)
    } else {
        (download(UPSTREAM_URL, UPSTREAM_SHA256, scratch, &task)?, UPSTREAM_URL.into())
    };
    let origin = format!("  {place}\n  {}", digest(&tarball)?);

    task.detail("Unpacking the source");
    let tree = scratch.join("linux");
    fs::create_dir(&tree).at("create", &tree)?;
    let options = ["--no-same-owner", "--strip-components=1", "-xf"];
    program::output(TAR.command()?.current_dir(&tree).args(options).arg(tarball))?;
    Ok(Source { tree, origin })
}

fn digest(path: &Path) -> Result<Digest> {
    Hashing::new(Region::open(path)?, Kind::Sha256).finish().at("read", path)
}

/// Fetches an archive into `scratch`, and checks its digest.
pub(super) fn download(url: &str, sha256: &str, scratch: &Path, task: &Task) -> Result<PathBuf> {
    let path = scratch.join("archive");
    let file = File::create(&path).at("create", &path)?;
    download::fetch(url, PlainHttp::LoopbackOnly, &file, MAX_TARBALL, task)?;
    let actual = digest(&path)?;
    if actual.hex() != sha256 {
        let reason = format!("its digest is {actual}, not sha256:{sha256}");
        return Err(Error::Download { url: url.into(), reason });
    }
    Ok(path)
}
