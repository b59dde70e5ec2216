//! Single packages from Debian: through the host's apt, which knows its proxies and logins and
//! takes security updates, or else straight from the mirror.

use std::path::Path;

use super::apt::{self, Apt};
use super::archive::Archive;
use super::index::Package;
use super::mirror::Mirror;
use crate::error::At;
use crate::progress::Task;
use crate::scratch::Scratch;
use crate::{Cache, Error, Result};

pub(crate) enum Packages {
    Apt(Apt),
    Archive(Archive, Scratch),
}

fn unknown(package: &str) -> Error {
    Error::Host(format!("the Debian mirror has no usable {package}"))
}

impl Packages {
    /// Fetches the lists. `task` is the name under which that shows, and what follows.
    pub fn open<'a>(cache: &'a Cache, task: &str) -> Result<(Self, Task<'a>)> {
        let mirror = Mirror::find(cache)?;
        let task = Task::start(&*cache.progress, task, None);
        if apt::is_usable() {
            return Ok((Self::Apt(Apt::update(&mirror, &task)?), task));
        }
        let scratch = Scratch::new(&cache.scratch_folder())?;
        let archive = Archive::open(mirror.main(), scratch.path(), &task)?;
        Ok((Self::Archive(archive, scratch), task))
    }

    /// The paragraph that describes the newest `package`.
    fn describe<T>(&self, package: &str, read: impl FnOnce(Package) -> Option<T>) -> Result<T> {
        let found = match self {
            Self::Apt(apt) => read(Package::new(&apt.show(package)?)),
            Self::Archive(archive, _) => archive.index().find(package).and_then(read),
        };
        found.ok_or_else(|| unknown(package))
    }

    pub fn version(&self, package: &str) -> Result<String> {
        self.describe(package, |found| Some(found.get("Version").into()))
    }

    /// The dependency of `package` whose name starts with `prefix`.
    pub fn dependency(&self, package: &str, prefix: &str) -> Result<String> {
        self.describe(package, |found| {
            found.dependencies().flatten().find(|name| name.starts_with(prefix)).map(Into::into)
        })
    }

    /// Downloads a package, and unpacks its files into `target` without running any of them.
    pub fn extract(&self, package: &str, target: &Path, task: &Task) -> Result<()> {
        match self {
            Self::Apt(apt) => apt.extract(package, target, task),
            Self::Archive(archive, scratch) => {
                let found = archive.index().find(package).ok_or_else(|| unknown(package))?;
                let files = archive.files(found, scratch.path(), task)?;
                task.detail(&format!("Unpacking {package}"));
                tar::Archive::new(files).unpack(target).at("unpack a package into", target)
            }
        }
    }
}
