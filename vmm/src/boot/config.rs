//! A [`Builder`]'s settings, checked and fetched, from which a machine can be made more than once.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use clawk_devices::Device;
use clawk_devices::blk::{Base, Blk, Disk, Durability};
use clawk_fs::{DiskJournal, Fs, Hider, Owner};
use clawk_guest::protocol::{Mount, Rearrangement};
use clawk_jail::Jail;
use clawk_machine::Ram;
use clawk_message::Context;
use clawk_netstack::{Resolver, SystemResolver};
use rustix::fs::OFlags;
use tempfile::TempDir;

use super::handshake::COMMAND_LINE;
use super::mounts;
use crate::advance::check_hostname;
use crate::builder::Source;
use crate::console::Console;
use crate::snapshot::{Shape, Snapshot, Stage, Templates};
use crate::undo::{self, Journal};
use crate::{
    Builder, Cache, Error, Image, Kernel, Layer, Policy, Provider, Share, confine, network, share,
};

pub(super) struct ResolvedConfig {
    pub(super) provider: Provider,
    pub(super) cache: Cache,
    pub(super) image: Image,
    disk_size: u64,
    pub(super) kernel: Kernel,
    pub(super) cpus: u8,
    pub(super) memory: u64,
    pub(super) nested: bool,
    pub(super) sets_image_aside: bool,
    pub(super) uid: u32,
    /// The disk's own file, locked.
    pub(super) overlay: File,
    /// Its path, if it lasts.
    pub(super) disk: Option<PathBuf>,
    pub(super) journal: Option<Journal>,
    pub(super) console: Console,
    pub(super) timeout: Duration,
    /// Holds the guest's copies of git's files, if it is confined and has no lasting disk.
    pub(super) scratch: Option<TempDir>,
    git_copies: Option<PathBuf>,
    is_confined: bool,
    resolver: Arc<dyn Resolver>,
    shares: Vec<Share>,
    policy: Policy,
}

/// One machine's devices, and the handles on them that stay with the host.
pub(super) struct Devices {
    pub(super) all: Vec<Box<dyn Device>>,
    pub(super) network: clawk_netstack::Control,
    /// Gets a message when the file server has host changes for the guest to replay.
    pub(super) host_changes: Receiver<()>,
    pub(super) hider: Hider,
    /// In the order in which init must make them.
    pub(super) mounts: Vec<Mount>,
    /// How a saved guest comes to have those.
    pub(super) changes: Option<Rearrangement>,
    pub(super) jail: Jail,
    pub(super) jail_paths: Option<confine::Paths>,
}

impl ResolvedConfig {
    /// Takes the settings that shape the machine out of `builder`.
    pub(super) fn resolve(builder: &mut Builder) -> Result<Self, Error> {
        let memory = check_shape(builder)?;
        let policy = policy(builder)?;
        let cache = builder.cache.take().map_or_else(Cache::from_env, Ok)?;
        let provider = builder.provider.select(&cache)?.provider;
        let cache = clawk_image::with_installer(cache, provider);
        let image = match &builder.image {
            Source::Default => cache.image(&Default::default())?,
            Source::Reference(text) => cache.image(&text.parse()?)?,
            Source::Prepared(image) => image.clone(),
        };
        let kernel = match &builder.kernel {
            Source::Default => cache.kernel(&Builder::default_kernel(builder.nested))?,
            Source::Reference(text) => cache.kernel(&text.parse()?)?,
            Source::Prepared(kernel) => kernel.clone(),
        };
        let mut shares = std::mem::take(&mut builder.shares);
        let modules = Path::new("/lib/modules").join(kernel.release());
        shares.extend(kernel.modules().map(|folder| Share::new(folder, modules).read_only(true)));
        let is_confined = builder.is_confined;
        let beside_disk = builder.disk.as_ref().map(|disk| disk.with_added_extension("git"));
        let git_copies = builder.git_copies.take().or(beside_disk);
        let scratch = (is_confined && git_copies.is_none()).then(Fs::temporary_folder);
        Ok(Self {
            overlay: open_overlay(builder.disk.as_deref(), &cache, is_confined)?,
            scratch: scratch.transpose().context("create a temporary folder")?,
            git_copies,
            is_confined,
            resolver: resolver(builder).context("start the resolver")?,
            provider,
            cache,
            disk_size: File::open(image.disk())
                .and_then(Base::open)
                .context("open the image's disk")?
                .size(),
            image,
            kernel,
            cpus: builder.cpus,
            memory,
            nested: builder.nested,
            sets_image_aside: builder.sets_image_aside,
            uid: builder.uid.filter(|&uid| uid != 0).unwrap_or_else(Builder::usual_uid),
            disk: builder.disk.take(),
            journal: builder.journal.take().map(undo::begin).transpose()?,
            console: Console::new(std::mem::replace(&mut builder.console, Box::new(io::sink()))),
            timeout: builder.boot_timeout,
            shares,
            policy,
        })
    }

    /// All that a saved machine must agree with, but for its shares.
    pub(super) fn shape(&self) -> Shape {
        self.template_shape(Stage::WithNewDisk)
    }

    pub(super) fn template_shape(&self, stage: Stage) -> Shape {
        let machine = Shape::default()
            .with("provider", self.provider)
            .with("kernel", self.kernel.id())
            .with("number of vCPUs", self.cpus)
            .with("size of memory", self.memory)
            .with("setting for nested guests", self.nested);
        match stage {
            Stage::BeforeDisk => machine.with("size of disk", self.disk_size),
            Stage::WithNewDisk => machine.with("image", self.image.id()).with("user", self.uid),
        }
    }

    pub(super) fn templates(&self) -> Templates {
        Templates::of(&self.cache, self.provider, |stage| self.template_shape(stage), COMMAND_LINE)
    }

    pub(super) fn reserve_ram(&self) -> Result<Ram, Error> {
        Ok(if self.provider == Provider::Qemu {
            Ram::shared(self.memory)
        } else {
            Ram::private(self.memory)
        }?)
    }

    pub(super) fn open_devices(&self) -> Result<Devices, Error> {
        self.open_devices_for(None)
    }

    /// With a snapshot, the shares may differ from those that its guest has.
    pub(super) fn open_devices_for(&self, saved: Option<&Snapshot>) -> Result<Devices, Error> {
        let base = File::open(self.image.disk()).context("open the image's disk")?;
        let durability =
            if self.disk.is_some() { Durability::Lasting } else { Durability::Scratch };
        let disk =
            self.overlay.try_clone().and_then(|overlay| Disk::open(base, overlay, durability));
        let disk = disk.context(format_args!(
            "open the disk {}",
            self.disk.as_deref().unwrap_or("in the cache".as_ref()).display()
        ))?;

        let shares = share::open_all(&self.shares)?;
        let (renamed, changes) = saved.and_then(|it| mounts::rearrange(&shares, it)).unzip();
        let (exports, mut mounts): (Vec<_>, Vec<_>) = renamed.unwrap_or(shares).into_iter().unzip();
        mounts::sort(&mut mounts);
        let git_copies = self
            .git_copies
            .clone()
            .or_else(|| self.scratch.as_ref().map(|scratch| scratch.path().into()));
        let jail_paths = (git_copies.as_ref().filter(|_| self.is_confined))
            .map(|folder| confine::paths(&exports, folder, self.journal.as_ref()))
            .transpose()?;
        let jail = jail_paths.as_deref().map(Jail::new).transpose().context("confine the VM")?;
        let mut fs = Fs::new(exports, Owner { uid: self.uid, gid: self.uid })
            .context("start the file server")?;
        if let Some(folder) = git_copies {
            fs =
                fs.keep_git_copies_in(&folder).context(format_args!("use {}", folder.display()))?;
        }
        let mut blk = Blk::new(disk);
        if let Some(journal) = &self.journal {
            fs = fs.record_in(journal.clone()).context("open the journal")?;
            if self.disk.is_some() {
                blk = blk.record_in(DiskJournal::new(journal.clone()));
            }
        }
        let (notify, host_changes) = mpsc::sync_channel(1);
        let fs = fs.on_host_change(move || _ = notify.try_send(()));
        let hider = fs.hider();
        let (net, network) = network::device(self.policy.clone(), self.resolver.clone())
            .context("start the network stack")?;
        Ok(Devices {
            all: vec![Box::new(blk), Box::new(fs), Box::new(net)],
            network,
            host_changes,
            hider,
            mounts,
            changes,
            jail: jail.unwrap_or_default(),
            jail_paths,
        })
    }
}

/// Returns the memory's size in bytes.
fn check_shape(builder: &Builder) -> Result<u64, Error> {
    let invalid = |message| Err(Error::Invalid(message));
    if !(1..=Builder::MAX_CPUS).contains(&builder.cpus) {
        return invalid(format!(
            "a guest cannot have {} vCPUs; give it 1 to {}",
            builder.cpus,
            Builder::MAX_CPUS
        ));
    }
    check_hostname(&builder.hostname)?;
    match builder.memory.bytes().checked_next_multiple_of(Ram::BLOCK) {
        Some(bytes) if builder.memory >= Builder::MIN_MEMORY => Ok(bytes),
        _ => invalid(format!(
            "a guest cannot boot in {} of memory; give it at least {}",
            builder.memory,
            Builder::MIN_MEMORY
        )),
    }
}

fn policy(builder: &mut Builder) -> Result<Policy, Error> {
    if let Some(policy) = builder.policy.take() {
        let both = || {
            Error::Invalid(
                "both `allow` and `policy` were used; put the rules in the policy".into(),
            )
        };
        return builder.allowed.is_empty().then_some(policy).ok_or_else(both);
    }
    let mut layer = Layer::default();
    for rule in &builder.allowed {
        layer.allow(
            rule.parse().map_err(|error: crate::RuleError| Error::Invalid(error.to_string()))?,
        );
    }
    Ok(Policy::new([layer]))
}

fn resolver(builder: &mut Builder) -> io::Result<Arc<dyn Resolver>> {
    Ok(match builder.resolver.take() {
        Some(resolver) => resolver,
        None if builder.is_confined => Arc::new(crate::dns::unconfined_resolver()?),
        None => Arc::new(SystemResolver),
    })
}

fn open_overlay(path: Option<&Path>, cache: &Cache, is_confined: bool) -> Result<File, Error> {
    let Some(path) = path else {
        // The temporary folder is the second choice, because it is often in memory.
        return Ok(tempfile::tempfile_in(cache.path())
            .or_else(|_| tempfile::tempfile())
            .context("create a scratch disk")?);
    };
    let open = || {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .custom_flags(if is_confined { OFlags::NOFOLLOW.bits().cast_signed() } else { 0 })
            .open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(io::Error::other("another VM is using it")),
            locked => locked.map(|()| file).map_err(io::Error::from),
        }
    };
    Ok(open().context(format_args!("open the disk {}", path.display()))?)
}
