//! Finds a repository's folders and config on the host, as git would, but without running it.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::MAX_TEXT;
use super::config::{Config, Section};

/// Git's own limit on the depth of includes is 10, but one file may include many.
const MAX_CONFIG_FILES: usize = 256;

/// The contents of a regular file.
fn read(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then_some(())?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut text = vec![];
    file.take(MAX_TEXT).read_to_end(&mut text).ok().map(|_| text)
}

/// The path that follows `prefix` in a file of one line.
pub fn pointer_target(text: &[u8], prefix: &str) -> Option<PathBuf> {
    let mut line = text.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = line {
        line = rest;
    }
    (!line.is_empty()).then(|| OsStr::from_bytes(line).into())
}

/// `path` without `.` and `..`, as if it had no links.
pub fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = normal.pop(),
            _ => normal.push(component),
        }
    }
    normal
}

fn follow(folder: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    Some(folder.join(pointer_target(&read(&folder.join(name))?, prefix)?))
}

fn expand(value: &[u8]) -> PathBuf {
    let path = Path::new(OsStr::from_bytes(value));
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// What some config files, with all that they include, say about other files.
#[derive(Clone, Default)]
pub struct References {
    /// The included files, whatever their conditions, and whether or not they exist.
    pub includes: Vec<PathBuf>,
    /// Every `core.hooksPath`. A relative one starts at the worktree.
    pub hooks: Vec<PathBuf>,
}

impl References {
    /// The system's and the user's config, which hold for every repository.
    pub fn global() -> Self {
        let home = env::home_dir();
        let xdg = env::var_os("XDG_CONFIG_HOME").filter(|value| !value.is_empty());
        let xdg = xdg.map(PathBuf::from).or(home.as_ref().map(|home| home.join(".config")));
        let files = [
            Some("/etc/gitconfig".into()),
            Some("/opt/homebrew/etc/gitconfig".into()),
            xdg.map(|xdg| xdg.join("git/config")),
            home.map(|home| home.join(".gitconfig")),
            env::var_os("GIT_CONFIG_SYSTEM").map(PathBuf::from),
            env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from),
        ];
        let files: Vec<_> = files.into_iter().flatten().filter(|f| f.is_absolute()).collect();
        let mut references = Self::in_files(files.clone());
        references.includes.extend(files);
        references
    }

    fn in_files(mut files: Vec<PathBuf>) -> Self {
        let mut references = Self::default();
        while let Some(file) = files.pop() {
            let config = read(&file).and_then(|text| Config::parse(&text)).unwrap_or_default();
            for ((section, name), values) in config.settings() {
                let paths = values.iter().map(|value| expand(value));
                match (section.name.as_str(), name.as_str()) {
                    ("core", "hookspath") => references.hooks.extend(paths),
                    ("include" | "includeif", "path") => {
                        for path in paths.map(|path| file.with_file_name("").join(path)) {
                            if references.includes.len() < MAX_CONFIG_FILES {
                                references.includes.push(path.clone());
                                files.push(path);
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
        references
    }
}

pub struct Repository {
    pub git_folder: PathBuf,
    /// Differs from `git_folder` for a linked worktree.
    pub common_folder: PathBuf,
}

impl Repository {
    /// The repository whose worktree has its top at `folder`.
    pub fn of(folder: &Path) -> Option<Self> {
        let dot_git = folder.join(".git");
        dot_git.symlink_metadata().ok()?;
        Some(Self::at(follow(folder, ".git", "gitdir: ").unwrap_or(dot_git)))
    }

    pub fn at(git_folder: PathBuf) -> Self {
        // A new worktree gets its `commondir` last.
        let implied = git_folder.parent().filter(|parent| parent.ends_with("worktrees"));
        let common_folder = follow(&git_folder, "commondir", "")
            .or_else(|| Some(implied?.parent()?.to_owned()))
            .unwrap_or_else(|| git_folder.clone());
        Self { git_folder, common_folder }
    }

    pub fn config_files(&self) -> Vec<PathBuf> {
        vec![self.common_folder.join("config"), self.git_folder.join("config.worktree")]
    }

    pub fn references(&self) -> References {
        References::in_files(self.config_files())
    }

    /// The worktree that its git folder names, or that its place implies.
    pub fn worktree(&self) -> Option<PathBuf> {
        let git_folder = &self.git_folder;
        if normalise(&self.common_folder) != *git_folder {
            return Some(normalise(follow(git_folder, "gitdir", "")?.parent()?));
        }
        let key = (Section { name: "core".into(), subsection: None }, "worktree".into());
        let configs = self.config_files().into_iter().filter_map(|f| Config::parse(&read(&f)?));
        let values = configs.filter_map(|config| config.settings().remove(&key));
        if let Some(value) = values.flatten().last() {
            return Some(normalise(&git_folder.join(OsStr::from_bytes(&value))));
        }
        if git_folder.ends_with(".git") {
            return git_folder.parent().map(Into::into);
        }
        // A submodule that a guest has set up has no `core.worktree` on the host.
        let modules = git_folder.ancestors().skip(1).find(|folder| folder.ends_with("modules"))?;
        let superproject = Self::at(modules.parent()?.into()).worktree()?;
        Some(superproject.join(git_folder.strip_prefix(modules).ok()?))
    }

    /// This repository with every link resolved, if its git folder names `worktree` as its own.
    /// A `.git` file alone proves nothing, since it could have come with a download.
    pub fn confirmed_for(&self, worktree: &Path) -> Option<Self> {
        let git_folder = self.git_folder.canonicalize().ok()?;
        let common_folder = self.common_folder.canonicalize().ok()?;
        if git_folder != common_folder && git_folder.parent()? != common_folder.join("worktrees") {
            return None;
        }
        let resolved = Self { git_folder, common_folder };
        (resolved.worktree()?.canonicalize().ok()? == worktree).then_some(resolved)
    }
}
