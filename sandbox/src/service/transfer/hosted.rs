//! The remote's side: a sandbox that this machine runs for an owner elsewhere.
//!
//! While it arrives or leaves it is *dormant*. Its record then has another name, so no command sees
//! it. The owner's next call wakes it, if the owner's record says that it is here.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clawk_api::{Call, Code, Error, RuleChange, SandboxName};
use clawk_devices::blk::Base;
use clawk_message::Context;
use clawk_vmm::{Image, ImageRef, KernelRef, Provider, Rule};
use serde::{Deserialize, Serialize};

use super::parts::INCOMING;
use super::{BaseSources, Capabilities, Folder, Owner, Part, Settings};
use crate::checkpoints::remove_all;
use crate::client::Request;
use crate::digest;
use crate::error::vm_error;
use crate::git;
use crate::service::environment::Workshop;
use crate::service::{Local, combine};
use crate::store::{Home, Hosting, Pinned, Record, Sandbox, Stored, resolve};

const MIRRORS: &str = "mirrors";
/// How long a mirror outlives its last sandbox.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// Settings that are older than the last by more than this come from a clock that was set back.
const OVERTAKING: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Dormant(Record);

impl Stored for Dormant {
    const FILE: &str = "dormant.json";
    const VERSION: u32 = Record::VERSION;

    fn is_precious(&self) -> bool {
        true
    }
}

/// When the owner read the settings that a home or a sandbox has.
#[derive(Serialize, Deserialize)]
struct Applied {
    time: SystemTime,
}

impl Stored for Applied {
    const FILE: &str = "applied.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl Applied {
    /// Whether settings of this `time` are the newest for `folder`, which it then notes.
    fn admits(folder: &Path, time: SystemTime) -> Result<bool, Error> {
        let last = Self::load(folder).ok().flatten();
        if last.is_some_and(|last| time < last.time && last.time < time + OVERTAKING) {
            return Ok(false);
        }
        Self { time }.store(folder).map(|()| true)
    }
}

/// What a home must be sent before it can run a sandbox.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct MissingParts {
    pub kernel: bool,
    pub image: bool,
}

/// What a remote has fetched from the [`BaseSources`].
#[derive(Debug, Serialize, Deserialize)]
pub struct FetchedBase {
    pub(super) image: Option<Pinned>,
    pub(super) kernel: Option<Pinned>,
}

/// It need not exist.
pub struct Hosted(Sandbox);

impl MissingParts {
    pub(super) fn in_home(home: &Home, record: &Record) -> Self {
        Self {
            kernel: !home.has_kernel(&record.kernel.id),
            image: !home.has_image(&record.image.id),
        }
    }

    /// Those parts.
    pub fn parts(self) -> impl Iterator<Item = Part> {
        let all = [(self.kernel, Part::Kernel), (self.image, Part::Image)];
        all.into_iter().filter_map(|(is_lacking, part)| is_lacking.then_some(part))
    }
}

impl Local {
    /// The sandboxes that this machine runs for the `owner` with this `id`. Without one, that is the
    /// whole home, as in a pod, which has one sandbox.
    #[must_use]
    pub fn hosting(&self, id: Option<&SandboxName>, owner: Arc<dyn Owner>) -> Self {
        let root = id.map_or(self.root.clone(), |id| self.root.join("hosted").join(id.as_str()));
        Self { root, hosting: Some(Hosting { owner, is_for_one: id.is_none() }), ..self.clone() }
    }

    /// The one of this name among those.
    pub fn hosted(&self, call: &Call, name: &SandboxName) -> Hosted {
        Hosted(self.home(call).handle(name.clone()))
    }

    /// Deletes all of a hosted home but its conversations, unless it has a sandbox. Returns the
    /// folder, if anything is left in it.
    pub fn vacate(&self, call: &Call) -> Result<Option<PathBuf>, Error> {
        let home = self.home(call);
        let is_empty = |name| fs::read_dir(self.root.join(name)).into_iter().flatten().count() == 0;
        let _lock = home.lock()?;
        if self.hosting.is_some() && is_empty("sandboxes") {
            for entry in fs::read_dir(&self.root).context("list the home")?.flatten() {
                if entry.file_name() != "agents" || is_empty("agents") {
                    remove_all(&entry.path())?;
                }
            }
        }
        Ok(fs::remove_dir(&self.root).err().map(|_| self.root.clone()))
    }

    /// Fails if it has no provider for a sandbox with these `settings`.
    pub fn capabilities(&self, settings: &Settings) -> Result<Capabilities, Error> {
        let provider: Provider = settings.record.provider;
        Ok(Capabilities {
            architecture: ARCH.into(),
            provider: provider.select(&self.cache).map_err(vm_error)?.provider.to_string(),
            has_default_image: self.cache.cached_image(&ImageRef::Default).is_some(),
            has_default_kernel: self.cache.cached_kernel(&KernelRef::Default).is_some(),
        })
    }

    /// Has the home use the default image and kernel where they are. That is right only if they
    /// never change, as in a container's image.
    pub fn use_defaults_in_place(&self) -> Result<(), Error> {
        let image = self.cache.cached_image(&ImageRef::Default);
        let kernel = self.cache.cached_kernel(&KernelRef::Default);
        let image = image.iter().map(|it| ("images", it.id(), it.folder()));
        for (store, id, folder) in
            image.chain(kernel.iter().map(|it| ("kernels", it.id(), it.folder())))
        {
            let link = self.root.join(store).join(id);
            if link.symlink_metadata().is_err() {
                let made = fs::create_dir_all(self.root.join(store));
                made.and_then(|()| std::os::unix::fs::symlink(folder, &link))
                    .context(format_args!("create {}", link.display()))?;
            }
        }
        Ok(())
    }
}

impl Hosted {
    fn home(&self) -> &Home {
        self.0.home()
    }

    fn dormant(&self) -> Result<Option<Record>, Error> {
        Ok(Dormant::load(self.0.folder())?.map(|it| it.0))
    }

    fn record(&self) -> Result<Record, Error> {
        self.dormant()?.map_or_else(|| self.0.record(), Ok)
    }

    fn mirror_of(&self, tree: &Path) -> PathBuf {
        let name = digest::short(tree.as_os_str().as_encoded_bytes());
        resolve(self.home().path()).join(MIRRORS).join(name)
    }

    /// `record` with the mirrors of its trees.
    fn mirrored(&self, mut record: Record) -> Record {
        record.trees.iter_mut().for_each(|tree| tree.mirror = Some(self.mirror_of(&tree.path)));
        record
    }

    /// Its settings as this machine has them.
    pub fn settings(&self) -> Result<Settings, Error> {
        Settings::new(self.home(), || self.record())
    }

    /// Makes it, dormant. What an interrupted arrival has brought is kept.
    pub fn arrive(&self, settings: &Settings) -> Result<MissingParts, Error> {
        let home = self.home();
        let name = self.0.name();
        settings.stored.store(home)?;
        let record = self.mirrored(settings.record.clone());
        match self.record() {
            Ok(old) if old.created == record.created => self.retire().map(drop)?,
            Ok(_) if self.0.exists() => {
                let message = format!("the remote has another sandbox named {name}");
                return Err(Error::new(Code::AlreadyExists, message).hint(format!(
                    "pick another name, or run `clawk --on REMOTE destroy {name}`"
                )));
            }
            _ => self.discard(None, true)?,
        }
        let lock = home.lock()?;
        self.0.create_folder()?;
        remove_all(&self.0.timeline_folder(&record))?;
        Dormant(record.clone()).store(self.0.folder())?;
        drop(lock);
        Ok(MissingParts::in_home(home, &record))
    }

    /// Fetches what a dormant one's owner has left to this machine.
    pub fn fetch_base(&self, sources: &BaseSources) -> Result<FetchedBase, Error> {
        let home = self.home();
        let mut record = self.record()?;
        let mut fetched = FetchedBase { image: None, kernel: None };
        if let Some(text) = &sources.kernel {
            let reference = if text.is_empty() { Ok(KernelRef::Default) } else { text.parse() };
            record.kernel = home.fetch_kernel(&reference.map_err(vm_error)?)?;
            fetched.kernel = Some(record.kernel.clone());
        }
        if let Some(text) = &sources.image {
            let reference: ImageRef = text.parse().map_err(vm_error)?;
            let is_ours = reference == ImageRef::Default;
            let mut base = home.cache.image(&reference).map_err(vm_error)?;
            if !record.toolchains.is_empty() {
                base = self.unpacked(base)?;
            }
            let workshop = Workshop::new(home, &record)?;
            let (image, name) =
                workshop.install(&record.toolchains, base, is_ours, &record.image.name)?;
            record.image_hosts = workshop.hosts_of(&image, is_ours)?;
            record.image = home.pin_image(&image, name)?;
            fetched.image = Some(record.image.clone());
        }
        Dormant(record).store(self.0.folder()).map(|()| fetched)
    }

    /// A build reads the files in its base, which it can do only in a raw one.
    fn unpacked(&self, image: Image) -> Result<Image, Error> {
        let packed = File::open(image.disk()).context("open the image")?;
        if !Base::is_packed(&packed) {
            return Ok(image);
        }
        let folder = self.home().private_folder(self.0.folder().join(INCOMING).join("raw"))?;
        let unpack = || {
            fs::write(
                folder.join("manifest.json"),
                fs::read(image.folder().join("manifest.json"))?,
            )?;
            Base::open(packed)?.unpack(&File::create(folder.join("disk.ext4"))?)
        };
        unpack().context("unpack the image")?;
        Image::open(folder).map_err(vm_error)
    }

    /// Has `fill` take a `part` of a dormant one. A workspace that `is_seed` only makes the real
    /// one quicker to send.
    pub fn receive(
        &self,
        part: Part,
        is_seed: bool,
        fill: impl FnOnce(&Folder<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let record = self.dormant()?.ok_or_else(|| Error::no_such_sandbox(self.0.name()))?;
        let Part::Workspace(index) = part else { return self.0.receive(&record, part, fill) };
        let mut folder = self.0.part(&record, part)?;
        folder.root = self.home().private_folder(record.trees[index].original())?;
        let mirror = File::open(&folder.root).context("open the mirror")?;
        let mirror = self.home().wait_for_lock(mirror, "another sandbox of this workspace");
        let mirror = mirror.context("lock the mirror")?;
        fill(&folder)?;
        let _ = mirror.set_modified(SystemTime::now());
        if is_seed { Ok(()) } else { self.0.copy_tree(&record, index, None) }
    }

    /// Has `send` read a `part`, while the guest stands still.
    pub fn send(
        &self,
        part: Part,
        send: impl FnOnce(&Folder<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let folder = self.0.part(&self.record()?, part)?;
        if self.0.exists() { self.0.timeline()?.hold(|| send(&folder)) } else { send(&folder) }
    }

    /// Returns once all that has come would outlast a power cut.
    pub fn seal(&self) -> Result<(), Error> {
        self.0.remove_incoming()?;
        self.home().sync()
    }

    /// Ends its dormancy, if it has one.
    pub fn activate(&self) -> Result<(), Error> {
        let Some(record) = self.dormant()? else { return Ok(()) };
        let folder = self.0.folder();
        let Some(_stopped) = self.0.try_lock()? else { return Ok(()) };
        self.0.prepare_recording(&record)?;
        let _lock = self.home().lock()?;
        if self.0.exists() {
            return Ok(());
        }
        Ok(fs::rename(folder.join(Dormant::FILE), folder.join(Record::FILE))
            .context("wake the sandbox")?)
    }

    /// Saves its guest, and makes it dormant. Says whether it was running.
    pub fn retire(&self) -> Result<bool, Error> {
        if self.dormant()?.is_some() {
            return Ok(false);
        }
        let frozen = self.0.freeze()?;
        let _lock = self.home().lock()?;
        let folder = self.0.folder();
        fs::rename(folder.join(Record::FILE), folder.join(Dormant::FILE))
            .context("set the sandbox aside")?;
        Ok(frozen.was_running)
    }

    /// Makes a dormant clone of it.
    pub fn fork(
        &self,
        name: &SandboxName,
        at: Option<&str>,
        created: SystemTime,
    ) -> Result<(), Error> {
        self.home().fork_with(self.0.name(), name, at, Some(created), |clone| {
            Self(clone.clone()).retire().map(drop)
        })
    }

    /// Takes on the owner's `settings`. A dormant one stays so, and fails, unless the call `wakes` it.
    pub fn admit(&self, settings: &Settings, wakes: bool) -> Result<(), Error> {
        let sandbox = &self.0;
        if self.record()?.created != settings.record.created {
            return Err(Error::no_such_sandbox(sandbox.name()));
        }
        if wakes {
            self.activate()?;
        } else if !sandbox.exists() {
            return Err(sandbox.not_running());
        }
        let home = self.home();
        let turn = File::open(home.path()).and_then(|it| it.lock().map(|()| it));
        let _turn = turn.context("lock the settings")?;
        let has_changed =
            Applied::admits(home.path(), settings.time)? && settings.stored.store(home)?;
        if Applied::admits(sandbox.folder(), settings.time)? {
            self.follow(self.mirrored(settings.record.clone()))?;
        }
        if has_changed { combine(home.reload_all()?) } else { Ok(()) }
    }

    /// Makes its record the `owners`, but for what only this machine knows.
    fn follow(&self, owners: Record) -> Result<(), Error> {
        let sandbox = &self.0;
        let before = sandbox.record()?;
        let has_machine = !sandbox.status()?.needs_boot();
        sandbox.edit(|record| {
            let own = std::mem::replace(record, owners);
            record.image = own.image;
            record.kernel = own.kernel;
            record.image_hosts = own.image_hosts;
            record.runner = own.runner.or(record.runner.take());
            record.agent_hosts.extend(own.agent_hosts);
            if has_machine {
                record.provider = own.provider;
                record.cpus = own.cpus;
                record.memory = own.memory;
                record.nested = own.nested;
            }
            Ok(())
        })?;
        let now = sandbox.record()?;
        if now.trees != before.trees {
            sandbox.narrow_worker(now.trees.clone())?;
            sandbox.update_timeline(&now)?;
        }
        let secrets = now.all_secrets();
        let changed = before
            .all_secrets()
            .into_iter()
            .filter(|(name, hosts)| secrets.get(name) != Some(hosts));
        let mut gone: Vec<_> = changed.map(|(name, _)| name.to_owned()).collect();
        if now.remotes != before.remotes {
            gone.extend(git::lent_variables(&before));
        }
        for name in gone {
            sandbox.ask::<()>(&Request::Forget(name))?;
        }
        let all = |it: &Record| [it.network.allowed(), it.network.blocked()].concat();
        let only_in = |one: &[Rule], other: &[Rule]| {
            Vec::from_iter(one.iter().filter(|it| !other.contains(it)).cloned())
        };
        sandbox.note_rules(
            RuleChange::Allow,
            &only_in(now.network.allowed(), before.network.allowed()),
        );
        sandbox.note_rules(
            RuleChange::Block,
            &only_in(now.network.blocked(), before.network.blocked()),
        );
        sandbox.note_rules(RuleChange::Remove, &only_in(&all(&before), &all(&now)));
        Ok(())
    }

    /// Deletes all of it, if it has this `stamp` or none is given. Its conversations may stay, for
    /// the next sandbox of its name.
    pub fn discard(&self, stamp: Option<&str>, keeps_conversations: bool) -> Result<(), Error> {
        let record = self.record().ok();
        if record.as_ref().zip(stamp).is_some_and(|(record, stamp)| record.stamp() != stamp) {
            return Ok(());
        }
        if self.0.exists() {
            self.0.destroy()?;
        }
        if let Some(record) = &record {
            remove_all(&self.0.timeline_folder(record))?;
            if !keeps_conversations || record.runner.is_none() {
                remove_all(&self.0.agent_state(record))?;
            }
        }
        self.0.remove_folder()?;
        self.expire_mirrors();
        Ok(())
    }

    fn expire_mirrors(&self) {
        let used = self.home().writable_folders();
        let all =
            fs::read_dir(resolve(self.home().path()).join(MIRRORS)).into_iter().flatten().flatten();
        for mirror in all.filter(|it| !used.contains(&it.path())) {
            let age = mirror
                .metadata()
                .and_then(|it| it.modified())
                .ok()
                .and_then(|it| it.elapsed().ok());
            if age > Some(RETENTION) {
                let _ = remove_all(&mirror.path());
            }
        }
    }
}
