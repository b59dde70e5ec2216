//! Host folders that the guest sees.

use std::io;
use std::path::{Component, Path, PathBuf};

use clawk_fs::Export;
use clawk_guest::protocol::Mount;

use crate::{Error, Vm};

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
    private_patterns: Vec<String>,
    git_folder: bool,
    is_recorded: bool,
}

impl Share {
    /// Shares the folder `host`, writable, at the absolute path `guest`.
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<PathBuf>) -> Self {
        let host = host.into();
        let guest = guest.into();
        Self {
            host,
            guest,
            read_only: false,
            hidden: vec![],
            private: vec![],
            private_patterns: vec![],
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

    /// Like [`private`](Self::private), for each folder that the guest makes at a matching path,
    /// such as `**/node_modules`. The pattern starts at the top of the share. In it, `*` stands for
    /// any part of one name, and `**` for any number of folders.
    pub fn private_pattern(mut self, pattern: impl Into<String>) -> Self {
        self.private_patterns.push(pattern.into());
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
        self.export("share")?.copy_to(to).map_err(invalid)
    }

    /// Opens the folder as the file server would, with this share's rules, under `name`. Only a
    /// program that also depends on the file server's crate has a use for the result.
    pub fn export(&self, name: &str) -> Result<Export, Error> {
        self.open_export(name).map_err(invalid)
    }

    fn open_export(&self, name: &str) -> io::Result<Export> {
        let export = Export::new(name, &self.host)?.mounted_at(&self.guest);
        let export = export.read_only(self.read_only).recorded(self.is_recorded);
        let export = self.hidden.iter().try_fold(export, |export, pattern| export.hide(pattern))?;
        let export =
            self.private.iter().try_fold(export, |export, path| export.mount_point(path))?;
        self.private_patterns.iter().try_fold(export, |export, pattern| {
            let escaped = pattern.replace('\\', r"\\").replace('?', r"\?").replace('[', r"\[");
            export.mount_pattern(&format!("/{escaped}"))
        })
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
        let name = format!("share{index}");
        let git_name = format!("git{index}");
        let export = self.open_export(&name)?;
        let mount = |export, path: &Path| Mount {
            export,
            path: path.into(),
            read_only: self.read_only,
            private: Vec::new(),
            private_patterns: Vec::new(),
        };
        let git = if self.git_folder { export.git_folder(&git_name)? } else { None };
        let git_mount = git.as_ref().map(|git| mount(git_name, git.host_folder()));
        let own_mount = Mount {
            private: self.private.iter().map(Into::into).collect(),
            private_patterns: self.private_patterns.iter().map(Into::into).collect(),
            ..mount(name, &self.guest)
        };
        let own = (export, own_mount);
        Ok([own].into_iter().chain(git.zip(git_mount)).collect())
    }
}

impl Vm {
    /// Like [`Share::hide`], for the shared host `folder` of a VM that runs already. It holds from
    /// the guest's next command on.
    pub fn hide(&self, folder: &Path, pattern: &str) -> Result<(), Error> {
        self.parts.hider.hide(folder, pattern).map_err(invalid)
    }
}

fn invalid(error: io::Error) -> Error {
    Error::Invalid(error.to_string())
}

pub(crate) fn open_all(shares: &[Share]) -> Result<Vec<(Export, Mount)>, Error> {
    let mut halves = Vec::new();
    for (index, share) in shares.iter().enumerate() {
        share.check_guest_path()?;
        halves.extend(share.open(index).map_err(invalid)?);
    }
    Ok(halves)
}
