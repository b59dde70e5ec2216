//! The source of the `fast` kernel: Debian's, or kernel.org's where there is no apt.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::debian::apt::{self, Apt};
use crate::digest::{Hashing, Kind};
use crate::error::At;
use crate::program::{self, Program};
use crate::progress::Task;
use crate::region::Region;
use crate::{Error, Progress, Result, http};

pub(super) const PACKAGE: &str = "linux-source-6.12";
pub(super) const TAR: Program = Program { name: "tar", package: "tar" };

const UPSTREAM_URL: &str = "https://cdn.kernel.org/pub/linux/kernel/v6.x/linux-6.12.114.tar.xz";
const UPSTREAM_SHA256: &str = "7a8589912bd7a8adb07fed074283652cf482a35facef8954554654f0154b4af3";
const MAX_TARBALL: u64 = 256 << 20;

/// Unpacks the source below `scratch`, and returns its root.
pub(super) fn fetch(scratch: &Path, progress: &dyn Progress) -> Result<PathBuf> {
    let task = Task::start(progress, "Fetching the kernel's source", None);
    let tarball = if apt::missing().is_empty() {
        Apt::update(&task)?.extract(PACKAGE, &scratch.join("package"), &task)?;
        scratch.join(format!("package/usr/src/{PACKAGE}.tar.xz"))
    } else {
        download(UPSTREAM_URL, UPSTREAM_SHA256, scratch, &task)?
    };

    task.detail("Unpacking the source");
    let tree = scratch.join("linux");
    fs::create_dir(&tree).at("create", &tree)?;
    let options = ["--no-same-owner", "--strip-components=1", "-xf"];
    program::output(TAR.command()?.current_dir(&tree).args(options).arg(tarball))?;
    Ok(tree)
}

fn download(url: &str, sha256: &str, scratch: &Path, task: &Task) -> Result<PathBuf> {
    let path = scratch.join("linux.tar.xz");
    let file = File::create(&path).at("create", &path)?;
    let client = http::Client::new();
    http::download(url, &file, MAX_TARBALL, task, |headers| client.get(url, headers))?;
    let actual = Hashing::new(Region::open(&path)?, Kind::Sha256).finish().at("read", &path)?;
    if actual.hex() != sha256 {
        let reason = format!("its digest is {actual}, not sha256:{sha256}");
        return Err(Error::Download { url: url.into(), reason });
    }
    Ok(path)
}
