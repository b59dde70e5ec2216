//! Files of a git folder that the guest is shown in another form than the host has.
//!
//! - In an `index`, hidden paths have the skip-worktree bit, so that they do not look deleted.
//! - A `config` lacks `extensions.relativeWorktrees`, which git before 2.48 refuses.
//! - A worktree that the guest's git would take for gone has a `locked` file.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use tempfile::TempDir;

use super::Server;
use super::backlog::Change;
use super::gate::Entry;
use super::resolve::Folder;
use crate::git::config::Config;
use crate::git::index::{MAX_INDEX, with_skip_bits};
use crate::git::{Copies, MAX_TEXT, Repository};
use crate::hidden::{Hidden, MatchState};
use crate::name::Name;
use crate::pinned::{Pinned, fill};
use crate::stat::{Identity, Stat};
use crate::{Result, errno};

/// The folder, beside the guest's copies, that holds them. It can be deleted between two boots.
const FOLDER: &str = "substitutes";
/// When there are more, all are made again as they are needed.
const MAX_COUNT: usize = 4096;
const LOCK_REASON: &[u8] = b"It is in use on the host, where this sandbox cannot see it\n";

struct Substitute {
    /// The host's file, as it was when this was made from it.
    source: Option<Stat>,
    /// The folder that holds it, and which file it is, unless the host's own will do.
    made: Option<(PathBuf, Identity)>,
}

#[derive(Default)]
pub struct Substitutes {
    store: OnceCell<(PathBuf, Option<TempDir>)>,
    by_entry: RefCell<HashMap<(Identity, Name), Substitute>>,
}

impl Substitutes {
    pub fn kept_in(folder: &Path) -> Self {
        Self { store: (folder.join(FOLDER), None).into(), ..Self::default() }
    }

    pub fn clear(&self) {
        self.by_entry.take();
    }

    pub fn includes(&self, file: Identity) -> bool {
        let all = self.by_entry.borrow();
        all.values().filter_map(|it| it.made.as_ref()).any(|(_, identity)| *identity == file)
    }

    /// The folder that holds the substitute for `name`. If `source` has changed, `make` gives its
    /// bytes, or `None` if none is needed.
    fn find(
        &self,
        folder: &Pinned,
        name: &Name,
        source: Option<Stat>,
        make: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Result<Option<Pinned>> {
        let key = (folder.stat.identity, name.clone());
        let facts = |stat: Stat| (stat.identity, stat.size, stat.modified, stat.changed);
        let mut all = self.by_entry.borrow_mut();
        if all.get(&key).is_none_or(|known| known.source.map(facts) != source.map(facts)) {
            if all.len() >= MAX_COUNT {
                all.clear();
            }
            let made = make().map(|bytes| self.write(folder, name, source, &bytes)).transpose()?;
            all.insert(key.clone(), Substitute { source, made });
        }
        let made = all.get(&key).and_then(|known| known.made.as_ref());
        made.map(|(holder, _)| Pinned::root(holder)).transpose()
    }

    fn store(&self) -> Result<&Path> {
        if self.store.get().is_none() {
            let temporary = Copies::temporary_folder().map_err(errno)?;
            self.store.get_or_init(|| (temporary.path().into(), Some(temporary)));
        }
        self.store.get().map(|(path, _)| path.as_path()).ok_or(Errno::IO)
    }

    fn write(
        &self,
        folder: &Pinned,
        name: &Name,
        source: Option<Stat>,
        bytes: &[u8],
    ) -> Result<(PathBuf, Identity)> {
        let Identity { device, inode, .. } = folder.stat.identity;
        let path = self.store()?.join(format!("{device:x}-{inode:x}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(errno)?;
        let holder = Pinned::root(&path)?;
        // The old one goes last, so that the new one cannot get its inode number.
        let draft = Name::new(b"draft")?;
        let _ = holder.remove(&draft, false);
        fill(holder.create(&draft, 0o644)?, bytes)?;
        let file = holder.pin(&draft)?;
        // Git compares the index's time with those of its entries.
        source.map_or(Ok(()), |source| file.copy_metadata_of(&source))?;
        fs::rename(path.join("draft"), path.join(name.as_os_str())).map_err(errno)?;
        Ok((path, file.stat.identity))
    }
}

/// Says which of a worktree's paths are hidden. They come in order, so one folder is remembered.
struct HiddenPaths<'a> {
    hidden: &'a Hidden,
    top: MatchState,
    last: Option<(Vec<u8>, Option<MatchState>)>,
}

impl HiddenPaths<'_> {
    fn includes(&mut self, path: &[u8]) -> bool {
        let path = path.strip_suffix(b"/").unwrap_or(path);
        let start = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (folder, name) = path.split_at(start);
        self.last.take_if(|(last, _)| last != folder);
        let (_, state) = self.last.get_or_insert_with(|| {
            let mut names = folder.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
            let step = |state, name| self.hidden.step(&state, name);
            (folder.into(), names.try_fold(self.top.clone(), step))
        });
        state.as_ref().and_then(|state| self.hidden.step(state, name)).is_none()
    }
}

impl Server {
    /// The folder that holds what the guest is shown in place of the host's `name`, if anything.
    pub(super) fn substitute(&self, folder: &Folder, name: &Name) -> Result<Option<Pinned>> {
        if !matches!(name.as_bytes(), b"index" | b"config" | b"locked") {
            return Ok(None);
        }
        let path = self.export(folder.export)?.host_path(&folder.path);
        if !self.guard.role(&path).can_be_git_folder() {
            return Ok(None);
        }
        let source = folder.host.find(name)?;
        let read = |limit| folder.host.pin(name).ok()?.contents(limit).ok();
        match name.as_bytes() {
            b"index" => self.substitutes.find(&folder.host, name, source, || {
                let mut hidden = self.hidden_in_worktree_of(&path)?;
                with_skip_bits(&read(MAX_INDEX)?, |path, is_set| is_set || hidden.includes(path))
            }),
            b"config" => self.substitutes.find(&folder.host, name, source, || {
                let mut config = Config::parse(&read(MAX_TEXT)?)?;
                config.drop_what_old_gits_refuse().then(|| config.text())
            }),
            _ if source.is_none() && self.needs_lock(folder.export, &folder.path) => {
                self.substitutes.find(&folder.host, name, None, || Some(LOCK_REASON.into()))
            }
            _ => Ok(None),
        }
    }

    fn hidden_in_worktree_of(&self, git_folder: &Path) -> Option<HiddenPaths<'_>> {
        self.has_hidden_paths.then_some(())?;
        let worktree = Repository::at(git_folder.into()).worktree()?;
        Some(HiddenPaths { hidden: &self.hidden, top: self.hidden.start(&worktree), last: None })
    }

    /// If `source` is about to become an index, takes out the bits that the guest was shown.
    /// Returns what the guest had written, if it is to be shown a substitute for that.
    pub(super) fn unmask_index(
        &mut self,
        source: &Entry,
        target: &Entry,
    ) -> Result<Option<Vec<u8>>> {
        let name = &target.link.name;
        let git_folder = target.host_path.parent().filter(|folder| {
            name.as_bytes() == b"index" && self.guard.role(folder).can_be_git_folder()
        });
        let Some(mut hidden) = git_folder.and_then(|it| self.hidden_in_worktree_of(it)) else {
            return Ok(None);
        };
        let file = source.pin()?;
        let Ok(written) = file.contents(MAX_INDEX) else { return Ok(None) };
        let mut hosts_own = HashSet::new();
        if let Ok(old) = target.folder.host.pin(name).and_then(|old| old.contents(MAX_INDEX)) {
            with_skip_bits(&old, |path, is_set| {
                if is_set && hidden.includes(path) {
                    hosts_own.insert(path.to_vec());
                }
                is_set
            });
        }
        let unmasked = with_skip_bits(&written, |path, is_set| match hidden.includes(path) {
            true => hosts_own.contains(path),
            false => is_set,
        });
        if let Some(unmasked) = unmasked {
            // With another name, it could be a file outside the share.
            (file.stat.links == 1).then_some(()).ok_or(Errno::XDEV)?;
            self.record_overwrite(source)?;
            fill(file.open(true)?, &unmasked)?;
            file.copy_metadata_of(&file.stat)?;
        }
        Ok(Some(written))
    }

    /// Has the guest's node for the index that it has just `written` stand for the substitute.
    pub(super) fn mask_index(&mut self, entry: &Entry, written: &[u8]) -> Result<()> {
        let Some(id) = self.nodes.child(&entry.link) else { return Ok(()) };
        let shown = self.holder(&entry.folder, &entry.link.name)?.pin(&entry.link.name)?;
        self.nodes.rebind(id, shown.stat);
        self.descriptors.close(id);
        if shown.contents(MAX_INDEX)? != written {
            self.replay.push(Change::Written(entry.link.clone()));
        }
        Ok(())
    }
}
