//! The files that give a guest's git the host's settings.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use clawk_api::{Caller, Error};
use clawk_message::sanitize;
use serde::{Deserialize, Serialize};

use super::remotes::Remotes;
use super::settings::{Settings, config_text};
use super::{lend_program, login, ssh};
use crate::error::vm_error;
use crate::git::Git;
use crate::store::{GUEST_HOME, Home, Lack, Place, Record, SharedFolder, Tree, follow};

/// In the guest's memory, so it is written anew at each boot.
pub(super) const FOLDER: &str = "/run/clawk/git";
const MAX_FILE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct File {
    pub path: PathBuf,
    #[serde(with = "crate::encoded")]
    pub contents: Vec<u8>,
    pub mode: u32,
    /// The guest may have one of its own there, or change this one.
    pub keep_existing: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Files {
    pub files: Vec<File>,
    /// The host's files that they were made from, and those that would have counted.
    #[serde(skip)]
    pub sources: BTreeSet<PathBuf>,
    /// The share that holds `git-lfs`.
    #[serde(skip)]
    pub programs: Option<SharedFolder>,
    uses_lfs: bool,
    /// What the guest's git will get wrong, and what to do.
    pub warnings: Vec<String>,
}

fn user_config_folder(caller: &Caller) -> Option<PathBuf> {
    let folder = caller.variable("XDG_CONFIG_HOME").map(PathBuf::from);
    Some(folder.or_else(|| Some(caller.user_home.as_ref()?.join(".config")))?.join("git"))
}

/// The files that git would read beside a repository's own, whether or not they exist.
pub(super) fn usual_configs(caller: &Caller) -> Vec<PathBuf> {
    let own = [
        user_config_folder(caller).map(|folder| folder.join("config")),
        caller.user_home.as_ref().map(|folder| folder.join(".gitconfig")),
        caller.variable("GIT_CONFIG_GLOBAL").map(PathBuf::from),
    ];
    own.into_iter().flatten().chain(["/etc/gitconfig".into()]).collect()
}

/// `path` as git reads it in the repository `top`, for a user whose home is `home`.
fn expand(path: &str, top: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| top.join(path), |rest| home.join(rest))
}

impl Files {
    /// `stand_ins` are more lines for the guest's `known_hosts`.
    pub fn gather(home: &Home, record: &Record, stand_ins: &str) -> Result<Self, Error> {
        let mut files = match home.ask_owner(|| Lack::Git { stand_ins: stand_ins.into() })? {
            Some(files) => files,
            None => Self::of_settings(home, record, stand_ins)?,
        };
        if files.uses_lfs {
            files.add_lfs(home)?;
        }
        // What is written into a share would be written on the host.
        let shared = record.trees.iter().map(|tree| &tree.path);
        let shared: Vec<_> =
            shared.chain(record.guest_config.shares.iter().map(|it| &it.guest)).collect();
        files.files.retain(|file| !shared.iter().any(|folder| file.path.starts_with(folder)));
        Ok(files)
    }

    /// All that comes from the user's own machine.
    pub fn of_settings(home: &Home, record: &Record, stand_ins: &str) -> Result<Self, Error> {
        let caller = home.caller();
        let mut files = Self::default();
        files.sources.extend(usual_configs(caller));
        let writable = home.writable_folders();
        let mut general = Vec::new();
        let mut includes = Vec::new();
        for (index, tree) in record.trees.iter().enumerate() {
            let settings = Settings::of(&Git::new(home, tree.original()));
            files.sources.extend(settings.0.iter().map(|setting| setting.origin.clone()));
            files.sources.insert(Remotes::file_of(home, tree));
            files.warn(tree, &settings);
            files.uses_lfs |=
                settings.0.iter().any(|setting| setting.key.starts_with("filter.lfs."));
            let mut allowed = settings.allowed();
            for (key, name) in
                [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")]
            {
                let copy = Path::new(FOLDER).join(format!("{index}.{name}"));
                let path = files.add_list(caller, &settings, (key, name), tree, copy, &writable);
                allowed.extend(path.map(|path| (key.into(), path.to_string_lossy().into())));
            }
            if index == 0 {
                general = allowed;
                continue;
            }
            let own = format!("{FOLDER}/{index}.config");
            files.add(own.clone().into(), config_text(&allowed).into());
            for folder in tree.share(&tree.path).host_folders().map_err(vm_error)? {
                let pattern = folder.to_string_lossy().replace(['*', '[', '\\', '\n'], "?");
                includes.push((format!("includeIf.gitdir:{pattern}/.path"), own.clone()));
            }
        }
        for remote in &record.remotes {
            general.extend(remote.rewrites.iter().cloned());
            general.extend(login::settings(remote));
        }
        for (path, text) in ssh::guest_files(&record.remotes, stand_ins) {
            files.add(path.into(), text.into());
        }
        general.extend(includes);
        let config = format!("{FOLDER}/config");
        files.add(config.clone().into(), config_text(&general).into());
        let include = config_text(&[("include.path".into(), config)]).into_bytes();
        files.add(Path::new(GUEST_HOME).join(".config/git/config"), include.clone());
        // For other users, and for root even if the image has the first.
        for path in ["/etc/gitconfig", "/root/.config/git/config"] {
            files.add(path.into(), include.clone()).keep_existing = true;
        }
        // With this, `git config --global` leaves the first of them alone.
        files.add(Path::new(GUEST_HOME).join(".gitconfig"), Vec::new()).keep_existing = true;
        Ok(files)
    }

    fn add(&mut self, path: PathBuf, contents: Vec<u8>) -> &mut File {
        let index = self.files.len();
        self.files.push(File { path, contents, mode: 0o644, keep_existing: false });
        &mut self.files[index]
    }

    /// Copies the ignore or attributes file that `key` names, by default the user's file `name`, to
    /// `copy`. Returns the value that `key` is to have in the guest.
    fn add_list(
        &mut self,
        caller: &Caller,
        settings: &Settings,
        (key, name): (&str, &str),
        tree: &Tree,
        copy: PathBuf,
        writable: &[PathBuf],
    ) -> Option<PathBuf> {
        let setting = settings.get(key);
        let path = match setting {
            Some(setting) => expand(&setting.value, &tree.path, caller.user_home.as_ref()?),
            None => user_config_folder(caller)?.join(name),
        };
        self.sources.insert(path.clone());
        let file = match follow(&path, writable)? {
            Place::Writable(path) => return Some(path),
            Place::Host(file) => Some(file).filter(|file| file.is_file())?,
        };
        let mut contents = Vec::new();
        fs::File::open(&file).ok()?.take(MAX_FILE + 1).read_to_end(&mut contents).ok()?;
        if contents.len() as u64 > MAX_FILE {
            let file = sanitize(file.display());
            self.warnings.push(format!("the guest's git does without {file}, which is over 1 MiB"));
            return None;
        }
        // The repository's own setting wins in the guest too, so the file goes where that looks.
        let local = setting.filter(|setting| setting.is_local);
        let place = local.map_or(copy, |it| expand(&it.value, &tree.path, GUEST_HOME.as_ref()));
        self.add(place.clone(), contents);
        Some(place)
    }

    fn add_lfs(&mut self, home: &Home) -> Result<(), Error> {
        let programs = home.programs()?;
        let Some(command) = lend_program(home, "git-lfs", &programs) else { return Ok(()) };
        self.programs = Some(programs);
        let script = format!("#!/bin/sh\nexec {command} \"$@\"\n");
        self.add(format!("{FOLDER}/lfs").into(), script.into()).mode = 0o755;
        let script = format!(
            "#!/bin/sh\n[ -x /usr/bin/git-lfs ] && exec /usr/bin/git-lfs \"$@\"\nexec /bin/sh {FOLDER}/lfs \"$@\"\n"
        );
        let launcher = self.add("/usr/local/bin/git-lfs".into(), script.into());
        launcher.mode = 0o755;
        launcher.keep_existing = true;
        Ok(())
    }

    fn warn(&mut self, tree: &Tree, settings: &Settings) {
        let place = sanitize(tree.path.display());
        if settings.has("extensions.refstorage", "reftable") {
            self.warnings.push(format!(
                "{place} keeps its refs in a reftable, which git before 2.45 refuses; if the guest's does, use an image with a newer git, or run `git refs migrate --ref-format=files`"
            ));
        }
        let has_limits = !tree.hide.is_empty() || !tree.private.is_empty();
        if has_limits && settings.has("core.splitindex", "true") {
            self.warnings.push(format!(
                "{place} has a split index, so its hidden files look deleted in the guest; run `git config core.splitIndex false && git update-index --no-split-index`"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_that_a_guest_could_have_made_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir(top.join("dotfiles")).unwrap();
        symlink("dotfiles/../dotfiles/ignore", top.join(".gitignore")).unwrap();
        symlink("../secret", top.join("dotfiles/ignore")).unwrap();
        let path = top.join(".gitignore");
        assert!(
            matches!(follow(&path, &[]), Some(Place::Host(file)) if file == top.join("secret"))
        );
        assert!(matches!(follow(&path, &[top.join("dotfiles")]), Some(Place::Writable(_))));
    }
}
