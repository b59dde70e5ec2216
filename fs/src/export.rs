//! What is shared, and on which terms.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::git::{Guard, Repository};
use super::hidden::{Hidden, Pattern};
use super::name::Name;
use super::pinned::Pinned;
use super::stat::{FILE, SYMLINK};
use super::sys;

/// Whom the guest sees as the owner of a file. On the host they belong to the host's user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The guest's user.
    pub uid: u32,
    /// That user's group.
    pub gid: u32,
}

/// One host folder, which the guest finds under its name at the root of the device.
#[derive(Clone, Debug)]
pub struct Export {
    pub(super) name: Name,
    pub(super) path: PathBuf,
    /// Where the guest has it, by which it follows the paths in git's files.
    pub(super) guest_path: PathBuf,
    pub(super) root: Pinned,
    pub(super) read_only: bool,
    pub(super) is_recorded: bool,
    pub(super) hidden: Vec<Pattern>,
    pub(super) mount_points: Vec<Vec<Name>>,
    /// For the paths at which the guest may make more.
    pub(super) mount_patterns: Vec<Pattern>,
    /// In a git folder that several worktrees use, the entry of the one that the guest has.
    pub(super) own_worktree: Option<Name>,
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}

impl Export {
    /// One export for each of `folders`, with no rules. It fails if a path leads through a symlink.
    pub fn of_real_folders(folders: &[PathBuf]) -> io::Result<Vec<Self>> {
        let open = |folder: &PathBuf| match Self::new("share", folder)? {
            export if export.host_folder() == folder => Ok(export),
            _ => Err(io::Error::other(format!("{} now leads elsewhere", folder.display()))),
        };
        folders.iter().map(open).collect()
    }

    /// Shares `host_folder`, read-write. `name` must be one path component.
    pub fn new(name: &str, host_folder: &Path) -> io::Result<Self> {
        let name = Name::new(name.as_bytes()).map_err(|_| {
            invalid(format!("{name:?} cannot name a share: it must be one path component"))
        })?;
        let open = || -> io::Result<Self> {
            let path = host_folder.canonicalize()?;
            if sys::SIDE_DOORS.iter().any(|door| path.starts_with(door)) {
                return Err(invalid(
                    "other folders have a second path there; use their first".into(),
                ));
            }
            let root = Pinned::root(&path)?;
            let hidden = Vec::new();
            let mount_points = Vec::new();
            Ok(Self {
                name,
                guest_path: path.clone(),
                path,
                root,
                read_only: false,
                is_recorded: true,
                hidden,
                mount_points,
                mount_patterns: Vec::new(),
                own_worktree: None,
            })
        };
        open().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot share {}: {error}", host_folder.display()))
        })
    }

    /// Shares the git folder that this export needs if it is a linked worktree or a submodule.
    /// What belongs to the repository's other worktrees is read-only there.
    ///
    /// `None` if there is no such folder outside this export, or if it does not point back here.
    pub fn git_folder(&self, name: &str) -> io::Result<Option<Self>> {
        let repository = Repository::of(&self.path).and_then(|r| r.confirmed_for(&self.path));
        let Some(Repository { git_folder, common_folder }) =
            repository.filter(|repository| !repository.common_folder.starts_with(&self.path))
        else {
            return Ok(None);
        };
        let own_worktree = (git_folder.file_name().filter(|_| git_folder != common_folder))
            .and_then(|name| Name::new(name.as_encoded_bytes()).ok());
        Ok(Some(Self {
            own_worktree,
            is_recorded: self.is_recorded,
            ..Self::new(name, &common_folder)?.read_only(self.read_only)
        }))
    }

    /// Says where the guest mounts it. By default that is its path on the host.
    #[must_use]
    pub fn mounted_at(self, guest_path: &Path) -> Self {
        Self { guest_path: guest_path.into(), ..self }
    }

    /// Refuses every change, however the guest mounts the share.
    #[must_use]
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self.root.pliable = !read_only;
        self
    }

    /// Whether the device's journal, if it has one, covers this export. By default it does.
    #[must_use]
    pub fn recorded(self, is_recorded: bool) -> Self {
        Self { is_recorded, ..self }
    }

    /// Makes what `pattern` matches absent in the guest. It is read as a line of a `.gitignore`
    /// at the top of the share, but matches in any letter case.
    pub fn hide(mut self, pattern: &str) -> io::Result<Self> {
        let parsed = Pattern::parse(&self.path, pattern)
            .map_err(|problem| invalid(format!("cannot hide {pattern:?}: {problem}")))?;
        self.hidden.push(parsed);
        Ok(self)
    }

    /// Shows the guest an empty folder at the relative `path`, to mount something of its own on.
    /// Whatever the host has there, or lacks, is hidden and left alone.
    pub fn mount_point(mut self, path: &Path) -> io::Result<Self> {
        let names = path.components().filter(|part| *part != Component::CurDir);
        let names = names.map(|part| Name::new(part.as_os_str().as_encoded_bytes()).ok());
        let names = names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty());
        let names = names.ok_or_else(|| {
            let path = path.display();
            invalid(format!("cannot make {path} private: it must be a relative path in the share"))
        })?;
        self.hidden.push(Pattern::exact(&self.host_path(&names)));
        self.mount_points.push(names);
        Ok(self)
    }

    /// Hides what `pattern` matches, as [`hide`](Self::hide) does. A folder that the guest makes
    /// at such a path is a [mount point](Self::mount_point).
    pub fn mount_pattern(mut self, pattern: &str) -> io::Result<Self> {
        self = self.hide(pattern)?;
        self.mount_patterns.extend(self.hidden.last().cloned());
        Ok(self)
    }

    /// Gives it another name, which must be one path component.
    pub fn renamed(self, name: &str) -> io::Result<Self> {
        Ok(Self { name: Name::new(name.as_bytes())?, ..self })
    }

    /// A test of whether a relative path is hidden or private.
    pub fn hiding(&self) -> impl Fn(&Path) -> bool + use<> {
        let mut hidden = Hidden::default();
        hidden.extend(self.hidden.clone());
        let top = hidden.start(&self.path);
        move |path| {
            let step = |state, name: &OsStr| hidden.step(&state, name.as_encoded_bytes());
            path.iter().try_fold(top.clone(), step).is_none()
        }
    }

    /// Whether a folder at `path` is one for the guest to mount on.
    pub(super) fn is_private(&self, path: &[Name]) -> bool {
        let mut patterns = Hidden::default();
        patterns.extend(self.mount_patterns.clone());
        let step = |state, name: &Name| patterns.step(&state, name.as_bytes());
        self.mount_points.iter().any(|point| point == path)
            || path.iter().try_fold(patterns.start(&self.path), step).is_none()
    }

    /// The shared folder, with every link in its path resolved.
    pub fn host_folder(&self) -> &Path {
        &self.path
    }

    /// Whether every write is refused.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Those of the relative `paths` at which a guest could not put a file on the host: what is
    /// hidden or private, and what the host's git would run or trust.
    pub fn off_limits(&self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        self.off_limits_for(FILE, paths)
    }

    /// Likewise for a symbolic link.
    pub fn off_limits_for_links(&self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        self.off_limits_for(SYMLINK, paths)
    }

    fn off_limits_for(&self, kind: u32, paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut guard = Guard::new([self.host_folder()].into_iter());
        let is_hidden = self.hiding();
        let is_off_limits = |path: &PathBuf| {
            let host_path = self.path.join(path);
            guard.survey(host_path.parent().unwrap_or(&host_path));
            is_hidden(path) || guard.role(&host_path).is_guarded(kind)
        };
        paths.into_iter().filter(is_off_limits).collect()
    }

    /// Copies what a guest can see of the export into the empty folder `to`, by way of no link.
    pub fn copy_to(&self, to: &Path) -> io::Result<()> {
        super::undo::copy_export(self, to)
    }

    pub(super) fn host_path(&self, names: &[Name]) -> PathBuf {
        let mut path = self.path.clone();
        path.extend(names.iter().map(Name::as_os_str));
        path
    }

    /// Whether `path` is the entry, in a git folder, of the worktree that it is shared for.
    pub(super) fn is_own_worktree(&self, path: &[Name]) -> bool {
        matches!(path, [_, name] if Some(name) == self.own_worktree.as_ref())
    }
}
