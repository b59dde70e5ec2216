//! The parts that a sandbox travels in, and where a home has each.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use clawk_api::{Code, Error};
use clawk_fs::{Export, Held};
use clawk_image::Maintenance;
use clawk_message::Context;
use clawk_vmm::{Image, ImageRef, Kernel, KernelRef};
use serde::{Deserialize, Serialize};

use super::{Folder, Kind};
use crate::agents::{self, DOWNLOADS};
use crate::checkpoints::remove_all;
use crate::error::vm_error;
use crate::store::{
    AUTHORITY, DISK, GIT_COPIES, HOOKS, Home, LastRun, PROGRAMS, Record, SNAPSHOT, Sandbox,
    SessionList, Stored, VM,
};

/// In a sandbox's folder, what is on its way in.
pub(super) const INCOMING: &str = "incoming";
pub(super) const MACHINE: [&str; 6] =
    [DISK, SNAPSHOT, HOOKS, AUTHORITY, LastRun::FILE, SessionList::FILE];
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST: u64 = 1 << 20;

/// One folder's worth of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Its kernel, with the modules.
    Kernel,
    /// The base of its disk.
    Image,
    /// The programs of its agents, which may be running.
    Programs,
    /// The tree of this number.
    Workspace(usize),
    /// The guest's own versions of guarded files. It comes after the workspace.
    GitCopies,
    /// Its agents' state.
    Conversations,
    /// Its disk and its snapshot.
    Machine,
}

impl Part {
    /// For a message.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Image => "image",
            Self::Programs => "agents",
            Self::Workspace(_) | Self::GitCopies => "workspace",
            Self::Conversations => "conversations",
            Self::Machine => "disk and memory",
        }
    }
}

/// The layout is that of the file server's store. A link anywhere else could lead it out.
fn is_git_copy(path: &Path, kind: Kind) -> bool {
    let names: Vec<_> = path.iter().map(|name| name.to_str().unwrap_or_default()).collect();
    match names[..] {
        ["v1"] | ["v1", _] | ["v1", _, "own" | "base"] => kind == Kind::Folder,
        ["owners"] | ["v1", _, "label"] | ["v1", _, "base", _] => kind == Kind::File,
        ["v1", _, "own", _, ..] => true,
        _ => false,
    }
}

/// When anything below `folder` last changed. No link is followed.
fn last_change(folder: &Path) -> Option<SystemTime> {
    let mut newest = None;
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(found) if found.is_dir() => pending.push(entry.path()),
                Ok(found) => newest = newest.max(found.modified().ok()),
                Err(_) => {}
            }
        }
    }
    newest
}

impl Home {
    /// Pins the image of this id, if the home or its cache has it.
    pub(super) fn has_image(&self, id: &str) -> bool {
        let cached = || {
            let all = Maintenance(&self.cache).images().ok()?.into_iter();
            self.pin_image(&all.map(|it| it.0).find(|it| it.id() == id)?, String::new()).ok()
        };
        Image::open(self.path().join("images").join(id)).is_ok() || cached().is_some()
    }

    pub(super) fn has_kernel(&self, id: &str) -> bool {
        let cached = || {
            let all = Maintenance(&self.cache).kernels().ok()?;
            self.pin_kernel(all.iter().find(|it| it.id() == id)?).ok()
        };
        Kernel::open(self.path().join("kernels").join(id)).is_ok() || cached().is_some()
    }

    /// Has all that was written outlast a power cut.
    pub(super) fn sync(&self) -> Result<(), Error> {
        let folder = File::open(self.path()).context("open clawk's home")?;
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&folder).context("write to the disk")?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        Ok(folder.sync_all().context("write to the disk")?)
    }
}

impl Sandbox {
    /// Where `part` is, if `record` is its own.
    pub(super) fn part<'a>(&self, record: &Record, part: Part) -> Result<Folder<'a>, Error> {
        let home = self.home();
        let at = |root| Folder::new(root, self.folder().join(INCOMING).join(format!("{part:?}")));
        let (image, kernel) = home.pinned_folders(record);
        Ok(match part {
            Part::Kernel => at(kernel).with_only(|_, kind| kind != Kind::Link),
            Part::Image => at(image).with_only(|_, kind| kind == Kind::File),
            Part::Programs => {
                let runners: Vec<_> = record.agent_hosts.keys().cloned().collect();
                let last = record.runner.clone();
                let is_used = move |name: &str| {
                    let names = runners.iter().map(String::as_str);
                    let mut names = names.chain(last.iter().map(|it| it.name())).chain(["node"]);
                    names.any(|it| {
                        name.strip_prefix(it)
                            .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
                    })
                };
                let top =
                    |path: &Path| path.iter().next().and_then(|it| it.to_str()).map(String::from);
                let folder = at(home.private_folder(PROGRAMS)?);
                let folder =
                    folder.with_only(move |path, _| top(path).is_some_and(|it| is_used(&it)));
                // Other sandboxes may run other versions.
                Folder { spares: Box::new(|_| true), ..folder }
            }
            Part::Workspace(index) if index < record.trees.len() => {
                at(self.copy_of_tree(record, index))
            }
            Part::Workspace(index) => {
                return Err(Error::new(Code::NotFound, format!("there is no tree {index}")));
            }
            Part::GitCopies => {
                at(home.private_folder(self.folder().join(GIT_COPIES))?).with_only(is_git_copy)
            }
            // A link in place of a shared folder would share what it leads to.
            Part::Conversations => {
                at(home.private_folder(self.agent_state(record))?).with_only(|path, kind| {
                    agents::is_in_shared_folder(path)
                        || kind == Kind::Folder && agents::is_shared_folder(path)
                })
            }
            Part::Machine => at(self.folder().into()).with_only(|path, kind| match kind {
                Kind::Folder => path == Path::new(VM),
                Kind::File => MACHINE.iter().any(|name| path == Path::new(name)),
                Kind::Link => false,
            }),
        })
    }

    /// Has `fill` receive any part but a workspace.
    pub(super) fn receive(
        &self,
        record: &Record,
        part: Part,
        fill: impl FnOnce(&Folder<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match part {
            Part::Kernel | Part::Image => self.receive_base(record, part, fill),
            Part::Conversations => self.receive_conversations(record, fill),
            Part::GitCopies => {
                fill(&self.part(record, part)?)?;
                self.relocate_git_copies(record)
            }
            _ => fill(&self.part(record, part)?),
        }
    }

    /// It appears whole, under the id that `record` has for it.
    fn receive_base(
        &self,
        record: &Record,
        part: Part,
        fill: impl FnOnce(&Folder<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let home = self.home();
        let mut folder = self.part(record, part)?;
        let draft = home.private_folder(folder.staging.with_added_extension("whole"))?;
        let place = std::mem::replace(&mut folder.root, draft.clone());
        let (id, seed) = if part == Part::Image {
            let usual = home.cache.cached_image(&ImageRef::Default);
            (&record.image.id, usual.map(|it| it.folder().into()))
        } else {
            let usual = home.cache.cached_kernel(&KernelRef::Default);
            (&record.kernel.id, usual.map(|it| it.folder().into()))
        };
        folder.seeds.extend(seed);
        fill(&folder)?;

        let manifest = draft.join(MANIFEST);
        let relabel = || {
            let file = std::io::Read::take(File::open(&manifest)?, MAX_MANIFEST);
            let mut fields: serde_json::Map<_, _> = serde_json::from_reader(file)?;
            fields.insert("id".into(), id.as_str().into());
            fs::remove_file(&manifest)?;
            fs::write(&manifest, serde_json::to_vec_pretty(&fields)?)
        };
        relabel().context(format_args!("read the {} that has come", part.noun()))?;
        if part == Part::Image {
            Image::open(&draft).map(drop)
        } else {
            Kernel::open(&draft).map(drop)
        }
        .map_err(vm_error)?;
        home.sync()?;
        home.private_folder(place.parent().unwrap_or(&place))?;
        // Another sandbox may have brought the same meanwhile.
        let moved = fs::rename(&draft, &place)
            .or_else(|why| if place.exists() { Ok(()) } else { Err(why) });
        Ok(moved.context(format_args!("store the {}", part.noun()))?)
    }

    /// Those that the sender has never had are set aside.
    fn receive_conversations(
        &self,
        record: &Record,
        fill: impl FnOnce(&Folder<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let home = self.home();
        let state = self.agent_state(record);
        let shared =
            state.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let shared = shared.filter(|name| agents::is_shared_folder(name.as_ref()));
        let changed = shared.filter_map(|name| last_change(&state.join(name))).max();
        let since = record.location.departed.unwrap_or(record.created);
        let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let aside = state.with_added_extension(format!("{:x}", since.as_micros()));
        // What an interrupted try has brought is its own.
        let begun = home.private_folder(self.folder().join(INCOMING))?.join("conversations-begun");
        if changed > record.location.departed && !aside.exists() && !begun.exists() {
            fs::rename(&state, &aside).context("move other conversations aside")?;
            let _ = fs::rename(aside.join(DOWNLOADS), home.private_folder(&state)?.join(DOWNLOADS));
            home.notice(format_args!(
                "the conversations of another sandbox of this name are now in {}",
                aside.display()
            ));
        }
        fs::write(begun, "").context("begin to take the conversations")?;
        // The user may have kept these from the remote.
        let logins: Vec<_> = self.own_logins(record)?.into_iter().map(|(_, path)| path).collect();
        let spares =
            Box::new(move |path: &Path| logins.iter().any(|login| login.starts_with(path)));
        fill(&Folder { spares, seeds: vec![aside], ..self.part(record, Part::Conversations)? })
    }

    /// Each agent that has signed in by itself, with the file in its state.
    pub(super) fn own_logins(&self, record: &Record) -> Result<Vec<(String, PathBuf)>, Error> {
        let runners = self.home().runners(Some(record))?.into_iter();
        let signed_in = runners.filter(|it| self.has_own_login(it, record));
        Ok(signed_in
            .filter_map(|it| {
                Some((it.name.to_string(), agents::place_in_state(&it.block.login?.file)))
            })
            .collect())
    }

    /// They were kept for the folders of another copy, or of the workspace itself.
    fn relocate_git_copies(&self, record: &Record) -> Result<(), Error> {
        let copies: Vec<_> =
            (0..record.trees.len()).map(|it| self.copy_of_tree(record, it)).collect();
        let timeline = format!("{}.", self.name());
        let in_copy = |label: &Path| {
            let names: Vec<_> = label.iter().collect();
            let start = names.windows(4).position(|it| {
                it[0] == "undo" && it[1].to_string_lossy().starts_with(&timeline) && it[2] == "copy"
            })?;
            let index: usize = names[start + 3].to_str()?.parse().ok()?;
            Some(copies.get(index)?.join(PathBuf::from_iter(&names[start + 4..])))
        };
        let in_tree = |label: &Path| {
            let trees = record.trees.iter().zip(&copies);
            trees
                .rev()
                .find_map(|(tree, copy)| Some(copy.join(label.strip_prefix(&tree.path).ok()?)))
        };
        let translate = |label: &Path| {
            let is_plain = !label.components().any(|it| it == Component::ParentDir);
            in_copy(label).or_else(|| in_tree(label)).filter(|_| is_plain)
        };
        let exports = Export::of_real_folders(&copies).context("open the copy")?;
        let store = self.folder().join(GIT_COPIES);
        Ok(Held::relocate(&exports, &store, translate)
            .context("take over the guest's git settings")?)
    }

    pub(super) fn remove_incoming(&self) -> Result<(), Error> {
        remove_all(&self.folder().join(INCOMING))
    }
}
