//! From the paths that a file names to the host's own, with no symlink left in them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clawk_api::{Code, Error};
use clawk_config::{Document, GuestEntries, Route, ShareEntry, VmBlock};
use clawk_message::sanitize;
use clawk_vmm::{ImageRef, KernelRef};

use super::text;
use crate::store::{CopiedFile, GUEST_HOME, GuestConfig, Home, SharedFolder, resolve};

pub(super) fn folder_of(home: &Home, file: &Path) -> PathBuf {
    resolve(home.caller().absolute(file).parent().unwrap_or(file))
}

fn below_home(path: &Path) -> Option<&Path> {
    ["~", "$HOME", "${HOME}"].into_iter().find_map(|home| path.strip_prefix(home).ok())
}

pub(super) struct Resolver<'a> {
    /// Relative paths start at its folder. It is empty for what the user has typed.
    pub file: &'a Path,
    pub home: &'a Home,
}

impl Resolver<'_> {
    fn refuse<T>(&self, path: &Path, why: impl Display) -> Result<T, Error> {
        let file = self.file.display();
        let path = path.display();
        if self.file.as_os_str().is_empty() {
            return Err(Error::new(
                Code::UnsafePath,
                sanitize(format_args!("cannot share {path}: {why}")),
            ));
        }
        Err(Error::new(
            Code::InvalidConfig,
            sanitize(format_args!("{file}: cannot use {path}: {why}")),
        ))
    }

    fn expand(&self, path: &Path) -> Result<PathBuf, Error> {
        match (below_home(path), &self.home.caller().user_home) {
            (Some(rest), Some(home)) => Ok(home.join(rest)),
            (Some(_), None) => self.refuse(path, "you have no home folder; set HOME"),
            (None, _) => Ok(folder_of(self.home, self.file).join(path)),
        }
    }

    fn existing(&self, path: &Path, is_folder: bool) -> Result<PathBuf, Error> {
        match self.expand(path)?.canonicalize() {
            Err(cause) => self.refuse(path, format_args!("{cause}; create it, or drop the entry")),
            Ok(real) if real.to_str().is_none() => self.refuse(&real, "its path is not UTF-8"),
            Ok(real) if is_folder && !real.is_dir() => {
                self.refuse(&real, "it is not a folder; a single file goes in `files`")
            }
            Ok(real) if !is_folder && !real.is_file() => {
                self.refuse(&real, "it is not a regular file; a folder goes in `shares`")
            }
            Ok(real) => Ok(real),
        }
    }

    /// A path whose contents may go to the guest.
    fn exposed(&self, path: &Path, is_folder: bool) -> Result<PathBuf, Error> {
        self.check_exposure(self.existing(path, is_folder)?)
    }

    /// Like [`exposed`](Self::exposed), for a file that only some users may have.
    fn copied(&self, path: &Path) -> Result<PathBuf, Error> {
        let real = resolve(&self.expand(path)?);
        let is_plain = real.to_str().is_some() && real.iter().all(|part| part != "..");
        match real.try_exists() {
            Ok(false) if is_plain => self.check_exposure(real),
            _ => self.exposed(path, false),
        }
    }

    fn check_exposure(&self, real: PathBuf) -> Result<PathBuf, Error> {
        // A ticket's worktree lies in the home, and may name its own files.
        let folder = folder_of(self.home, self.file);
        let is_local = |own: &Path| folder.starts_with(own) && real.starts_with(&folder);
        let overlaps =
            |own: &PathBuf| own.starts_with(&real) || (real.starts_with(own) && !is_local(own));
        match self.home.own_folders().iter().map(|own| resolve(own)).find(overlaps) {
            Some(own) => self.refuse(
                &real,
                format_args!("that would expose clawk's own {}; name less", own.display()),
            ),
            None => Ok(real),
        }
    }

    /// The top of the repository that holds `path`.
    pub fn repository(&self, path: &Path) -> Result<PathBuf, Error> {
        match self.home.workspace_at(self.existing(path, true)?).repository() {
            Some(root) => Ok(root.into()),
            None => {
                self.refuse(path, "it is in no git repository; a plain folder goes in `shares`")
            }
        }
    }

    /// By default, what is in the host's home goes to the guest's, and the rest keeps its path.
    fn route(&self, route: &mut Route, is_folder: bool) -> Result<(), Error> {
        let in_guest_home = |rest| Path::new(GUEST_HOME).join(rest);
        let Route { host, guest } = &*route;
        let guest = match guest {
            Some(guest) => Some(below_home(guest).map_or(guest.clone(), in_guest_home)),
            None => below_home(host)
                .or_else(|| host.strip_prefix(self.home.caller().user_home.as_ref()?).ok())
                .map(in_guest_home)
                .or_else(|| host.is_absolute().then(|| host.clone())),
        };
        let host = if is_folder { self.exposed(host, true) } else { self.copied(host) }?;
        *route = Route { host, guest };
        Ok(())
    }

    fn share(&self, share: &mut ShareEntry) -> Result<(), Error> {
        self.route(&mut share.route, true)?;
        if !share.read_only && self.home.holds_user_home(&share.route.host) {
            let why = "the guest could change everything in your home; share less";
            return self.refuse(&share.route.host, why);
        }
        Ok(())
    }

    pub fn guest(&self, guest: &mut GuestEntries) -> Result<(), Error> {
        for file in &mut guest.files {
            self.route(&mut file.route, false)?;
        }
        guest.shares.iter_mut().try_for_each(|share| self.share(share))?;
        for document in guest.instructions.iter_mut().chain(&mut guest.memory) {
            if let Document::File(path) = document {
                *path = self.exposed(path, false)?;
            }
        }
        Ok(())
    }

    /// These need not exist, since a flag may take their place.
    pub fn vm(&self, vm: &mut VmBlock) -> Result<(), Error> {
        let image = vm
            .image
            .as_mut()
            .filter(|text| text.starts_with("~/") || matches!(text.parse(), Ok(ImageRef::Path(_))));
        let kernel =
            vm.kernel.as_mut().filter(|text| matches!(text.parse(), Ok(KernelRef::Path(_))));
        for text in image.into_iter().chain(kernel) {
            *text = resolve(&self.expand(Path::new(text))?).display().to_string();
        }
        Ok(())
    }
}

/// A folder that the user shares by a command, under the rules for those in a file. `host` exists,
/// and has no symlink in its path.
pub(crate) fn typed_share(
    home: &Home,
    host: PathBuf,
    guest: Option<PathBuf>,
    read_only: bool,
) -> Result<SharedFolder, Error> {
    let mut share = ShareEntry { route: Route { host, guest }, read_only };
    Resolver { file: Path::new(""), home }.share(&mut share)?;
    let guest = share.route.guest().components().collect();
    Ok(SharedFolder { host: share.route.host, guest, read_only })
}

impl GuestConfig {
    /// Reads the documents. The paths have been resolved.
    pub(super) fn add(&mut self, entries: &GuestEntries) -> Result<(), Error> {
        self.files.extend(entries.files.iter().map(|file| CopiedFile {
            host: file.route.host.clone(),
            guest: file.route.guest().into(),
            mode: file.mode,
        }));
        self.shares.extend(entries.shares.iter().map(|share| SharedFolder {
            host: share.route.host.clone(),
            guest: share.route.guest().into(),
            read_only: share.read_only,
        }));
        self.env.extend(entries.env.iter().cloned());
        self.default_runner = entries.default_runner.clone().or(self.default_runner.take());
        read_all(&entries.instructions, &mut self.instructions)?;
        read_all(&entries.memory, &mut self.memory)
    }
}

fn read_all(documents: &[Document], texts: &mut Vec<String>) -> Result<(), Error> {
    let mut total = 0;
    for document in documents {
        let text = match document {
            Document::Text(text) => text.clone(),
            Document::File(path) => text::read(path)?,
        };
        total += text.len() as u64;
        if total > text::MAX_BYTES {
            let message = "the texts of one `agent` directive come to over 1 MiB";
            return Err(Error::new(Code::LimitExceeded, message).hint("shorten them"));
        }
        texts.push(text);
    }
    Ok(())
}
