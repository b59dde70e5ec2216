//! Host folders that the guest sees.

use std::io;
use std::path::{Component, Path, PathBuf};

use clawk_devices::fs::{Blob, Export, Held};
use clawk_guest::protocol::Mount;

use crate::Error;

/// A host folder, live in the guest. Whoever writes there, the files belong to you on the host.
///
/// In every git repository in it, the guest gets its own copy of the hooks, the config and
/// whatever else makes git run code, so your own git runs nothing that the guest wrote there.
///
/// ```no_run
/// # use clawk_vmm::{Share, Vm};
/// let repo = Share::new(".", "/src").hide(".env").hide("secrets/**").private("node_modules");
/// let vm = Vm::builder().mount(repo).mount(Share::new("/data", "/data").read_only(true)).boot()?;
/// # Ok::<(), clawk_vmm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Share {
    host: PathBuf,
    guest: PathBuf,
    read_only: bool,
    hidden: Vec<String>,
    private: Vec<PathBuf>,
    git_folder: bool,
    is_recorded: bool,
}

impl Share {
    /// Shares the folder `host`, writable, at the absolute path `guest`.
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<PathBuf>) -> Self {
        let (host, guest) = (host.into(), guest.into());
        Self {
            host,
            guest,
            read_only: false,
            hidden: vec![],
            private: vec![],
            git_folder: false,
            is_recorded: true,
        }
    }

    /// Refuses every write, on the host's side, so that not even the guest's root can lift it.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Makes what `pattern` matches absent in the guest, even for its root. The pattern is read as
    /// a line of a `.gitignore` at the top of the share, but matches in any letter case.
    pub fn hide(mut self, pattern: impl Into<String>) -> Self {
        self.hidden.push(pattern.into());
        self
    }

    /// Gives the guest a folder of its own, on its disk, at the relative `path`. Whatever the host
    /// has there is hidden and left alone. The guest can remove, rename and remake it.
    pub fn private(mut self, path: impl Into<PathBuf>) -> Self {
        self.private.push(path.into());
        self
    }

    /// If the folder is a linked worktree or a submodule, also shares the git folder that it
    /// needs, at its host path, provided that this points back at the folder.
    pub fn with_git_folder(mut self, git_folder: bool) -> Self {
        self.git_folder = git_folder;
        self
    }

    /// Whether the VM's journal, if it has one, covers this share. By default it does.
    pub fn recorded(mut self, is_recorded: bool) -> Self {
        self.is_recorded = is_recorded;
        self
    }

    /// The host folders that the guest gets: the folder, and then its git folder if that is apart.
    pub fn host_folders(&self) -> Result<Vec<PathBuf>, Error> {
        let halves = self.open(0).map_err(invalid)?;
        Ok(halves.iter().map(|(export, _)| export.host_folder().into()).collect())
    }

    /// Copies what the guest would see of the folder into the empty folder `to`. No link is
    /// followed, and where the filesystem can, the copy shares its blocks with the original.
    pub fn copy_to(&self, to: &Path) -> Result<(), Error> {
        self.export("share").and_then(|export| export.copy_to(to)).map_err(invalid)
    }

    fn export(&self, name: &str) -> io::Result<Export> {
        let export = Export::new(name, &self.host)?.mounted_at(&self.guest);
        let export = export.read_only(self.read_only).recorded(self.is_recorded);
        let export = self.hidden.iter().try_fold(export, |export, pattern| export.hide(pattern))?;
        self.private.iter().try_fold(export, |export, path| export.mount_point(path))
    }

    fn check_guest_path(&self) -> Result<(), Error> {
        let mut parts = self.guest.components();
        if parts.next() != Some(Component::RootDir)
            || self.guest.parent().is_none()
            || parts.any(|part| part == Component::ParentDir)
        {
            let path = self.guest.display();
            return Err(Error::Invalid(format!(
                "cannot share at {path}; give an absolute path below /, such as /src"
            )));
        }
        Ok(())
    }

    /// Each export's two halves: what the device serves, and what init mounts.
    fn open(&self, index: usize) -> io::Result<Vec<(Export, Mount)>> {
        let (name, git_name) = (format!("share{index}"), format!("git{index}"));
        let export = self.export(&name)?;
        let mount = |export, path: &Path, private: &[PathBuf]| Mount {
            export,
            path: path.into(),
            read_only: self.read_only,
            private: private.iter().map(Into::into).collect(),
        };
        let git = if self.git_folder { export.git_folder(&git_name)? } else { None };
        let git_mount = git.as_ref().map(|git| mount(git_name, git.host_folder(), &[]));
        let own = (export, mount(name, &self.guest, &self.private));
        Ok([own].into_iter().chain(git.zip(git_mount)).collect())
    }
}

/// Those of the relative `paths` at which the guest could not put a file on the host: what is
/// hidden or private, and what the host's git would run or trust.
pub fn off_limits(
    share: &Share,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<Vec<PathBuf>, Error> {
    Ok(share.export("share").map_err(invalid)?.off_limits(paths))
}

/// For each of `shares`, what the guest has made of its guarded files outside git folders, by the
/// copies in the folder `store`.
pub fn held(shares: &[Share], store: &Path) -> Result<Vec<Vec<Held>>, Error> {
    let exports = shares.iter().map(|share| share.export("share"));
    let exports = exports.collect::<io::Result<Vec<_>>>().map_err(invalid)?;
    Held::prepare(&exports, store);
    exports.iter().map(|export| export.held(store).map_err(invalid)).collect()
}

/// The file or link at the relative `path` in `share`, reached through no link.
pub fn blob(share: &Share, path: &Path) -> Result<Option<Blob>, Error> {
    share.export("share").and_then(|export| export.blob(path)).map_err(invalid)
}

/// What a file server would be given for `shares`.
pub fn exports(shares: &[Share]) -> Result<Vec<Export>, Error> {
    open_all(shares).map(|(exports, _)| exports)
}

fn invalid(error: io::Error) -> Error {
    Error::Invalid(error.to_string())
}

/// The mounts come in the order in which init must make them.
pub(crate) fn open_all(shares: &[Share]) -> Result<(Vec<Export>, Vec<Mount>), Error> {
    let mut halves = Vec::new();
    for (index, share) in shares.iter().enumerate() {
        share.check_guest_path()?;
        halves.extend(share.open(index).map_err(invalid)?);
    }
    let (exports, mut mounts): (_, Vec<Mount>) = halves.into_iter().unzip();
    // A share may lie inside another, which must then be mounted first.
    mounts.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
    Ok((exports, mounts))
}
