//! From a [`Builder`] to a running [`Vm`], by the quickest way that works: from its own snapshot,
//! from a template, or from the kernel's first instruction.

mod config;
mod handshake;

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::time::{Instant, SystemTime};

use clawk_guest::protocol::{
    FromGuest, Mount, Prepare, Renewal, Setup, ToGuest, UserFile, VERSION,
};
use clawk_message::Context;

use self::config::{Devices, ResolvedConfig};
use self::handshake::{Booting, COMMAND_LINE};
use crate::confine::{self, Paths};
use crate::console::sanitize_message;
use crate::control::Control;
use crate::process::Defaults;
use crate::snapshot::{Contents, DiskState, Shape, Snapshot, Template};
use crate::vm::Parts;
use crate::{BootTimes, Builder, Error, Start, Vm, file, locale, network};

struct Boot<'a> {
    config: &'a ResolvedConfig,
    builder: &'a Builder,
    files: Vec<UserFile>,
    language: Option<String>,
    time_zone: Option<(String, Vec<u8>)>,
    /// What this thread may use beside the VM's own paths, while it has yet to be confined.
    caller: Cell<Option<Paths>>,
    /// Why a quicker way was given up.
    notice: Option<String>,
}

/// A guest that can take commands, its user's shell, and how it came to be.
type Ready = (Booting, String, Start);

pub(crate) fn boot(mut builder: Builder) -> Result<Vm, Error> {
    let files = file::check(std::mem::take(&mut builder.files))?;
    let proxy = std::mem::take(&mut builder.proxy);
    #[cfg(feature = "broker")]
    let proxy = proxy.with_broker(std::mem::take(&mut builder.secrets))?;
    let config = ResolvedConfig::resolve(&mut builder)?;
    let began = Instant::now();
    let language = builder.host_locale.then(locale::language).flatten();
    let time_zone = builder.host_locale.then(locale::time_zone).flatten();
    let caller = builder.caller.take().into();
    let mut boot = Boot {
        config: &config,
        builder: &builder,
        files,
        language,
        time_zone,
        caller,
        notice: None,
    };
    let (booting, shell, start) = boot.run()?;
    boot.confine_caller(&booting)?;

    let Booting { backend, ram, stream, devices, started, init_started } = booting;
    let times = BootTimes {
        machine: started - began,
        kernel: init_started - started,
        setup: init_started.elapsed(),
    };
    let control =
        stream.set_read_timeout(None).and_then(|()| Control::start(stream, &devices.jail));
    let control = control.context("start the control thread")?;
    control
        .announce_changes(devices.host_changes, &devices.jail)
        .context("start the doorbell thread")?;
    let mut defaults = Defaults::new(config.image.env(), shell, builder.workspace.clone());
    boot.language.iter().for_each(|language| defaults.set("LANG", language));
    let notices = boot.notice.into_iter().chain(devices.jail.shortfall().map(String::from));
    let parts = Parts {
        control,
        network: devices.network,
        hider: devices.hider,
        ssh_agent: Default::default(),
        ram: std::sync::Arc::downgrade(&ram),
        scattered: 0.into(),
        defaults: defaults.into(),
        provider: config.provider,
        shape: with_mounts(config.shape(), &devices.mounts),
        disk: config.disk.clone(),
        journal: config.journal.clone(),
        times,
        start,
        notice: notices.reduce(|first, next| first + "\n" + &next),
        _scratch: config.scratch,
    };
    let vm = Vm::new(backend, ram, parts);
    vm.set_credential_proxy(proxy)?;
    Ok(vm)
}

impl Boot<'_> {
    fn run(&mut self) -> Result<Ready, Error> {
        let config = self.config;
        if let Some(path) = self.builder.snapshot.as_deref().filter(|path| path.exists()) {
            let devices = config.open_devices()?;
            match self.restore(path, devices) {
                Ok((booting, shell)) => return Ok((self.resume(booting)?, shell, Start::Resumed)),
                Err(error) => {
                    self.notice = Some(format!(
                        "the snapshot cannot be used, so the VM boots afresh from its disk: {error}"
                    ))
                }
            }
            let _ = fs::remove_file(path);
        }
        let is_new = config.overlay.metadata().context("look at the disk")?.len() == 0;
        let template = (is_new && !self.builder.cold)
            .then(|| Template::of(&config.cache, &config.shape(), COMMAND_LINE));
        if let Some(template) = template.as_ref().filter(|template| template.exists()) {
            match self.start_warm(template) {
                Ok(ready) => return Ok(ready),
                // A fault that is not the template's shows again below.
                Err(error) => {
                    self.notice =
                        Some(format!("the template cannot be used, so it is made again: {error}"))
                }
            }
            config.overlay.set_len(0).context("empty the disk")?;
        }
        self.start_cold(is_new, template)
    }

    /// Once is enough. After that this thread can make no other machine.
    fn confine_caller(&self, booting: &Booting) -> Result<(), Error> {
        match (self.caller.take(), &booting.devices.jail_paths) {
            (Some(own), Some(vms)) => confine::this_thread(&[own, vms.clone()].concat()),
            _ => Ok(()),
        }
    }

    /// Returns the paused machine, and its user's shell.
    fn restore(&self, path: &Path, devices: Devices) -> Result<(Booting, String), Error> {
        let config = self.config;
        let snapshot = Snapshot::open(path)?;
        snapshot.check(&with_mounts(config.shape(), &devices.mounts))?;
        snapshot.contents.disk.check(&config.overlay)?;
        let ram = config.reserve_ram()?;
        snapshot.copy_into(&ram, true)?;
        // From the guest's first instruction on, the disk no longer fits it.
        fs::remove_file(path).context("remove the snapshot")?;
        let Contents { shell, machine, .. } = snapshot.contents;
        Ok((Booting::start(config, devices, ram, Some(machine))?, shell))
    }

    fn resume(&self, booting: Booting) -> Result<Booting, Error> {
        self.confine_caller(&booting)?;
        let booting = booting.run(self.config)?;
        let news = ToGuest::Restored(renewal()?);
        Ok(booting.exchange(self.config, Some(&news), is_ready)?.0)
    }

    fn start_warm(&self, template: &Template) -> Result<Ready, Error> {
        let config = self.config;
        let snapshot = template.open()?;
        snapshot.check(&config.shape())?;
        snapshot.contents.disk.write_to(&config.overlay).context("write the disk")?;
        let devices = config.open_devices()?;
        let ram = config.reserve_ram()?;
        snapshot.map_into(&ram)?;
        let Contents { shell, machine, .. } = snapshot.contents;
        let booting = Booting::start(config, devices, ram, Some(machine))?.run(config)?;
        Ok((self.set_up(booting, true)?, shell, Start::Warm))
    }

    fn start_cold(&self, is_new: bool, template: Option<Template>) -> Result<Ready, Error> {
        let config = self.config;
        let booting = Booting::start(config, config.open_devices()?, config.reserve_ram()?, None)?;
        if !is_new {
            self.confine_caller(&booting)?;
        }
        let (mut booting, ()) = booting.run(config)?.exchange(config, None, |answer| {
            (answer == FromGuest::Hello { version: VERSION }).then_some(())
        })?;
        booting.init_started = Instant::now();
        let common = Prepare {
            renewal: renewal()?,
            uid: config.uid,
            network: network::GUEST_SETTINGS,
            fs_tag: clawk_devices::fs::TAG.into(),
            nested: config.nested,
        };
        let (mut booting, shell) =
            booting.exchange(config, Some(&ToGuest::Prepare(common)), |answer| match answer {
                FromGuest::Prepared { shell } => Some(sanitize_message(&shell)),
                _ => None,
            })?;
        // So far the guest knows nothing of this sandbox, and has run none of its image's code.
        if let Some(template) = template.filter(Template::make_room) {
            let mut save = || {
                booting.backend.pause()?;
                let machine = booting.backend.save()?;
                let disk = DiskState::copy_of(&config.overlay).context("read the disk")?;
                template.store(
                    Contents { shape: config.shape(), shell: shell.clone(), machine, disk },
                    &booting.ram,
                )
            };
            if let Err(error) = save() {
                tracing::warn!("the next start will be cold too: {error}");
            }
            booting.backend.resume()?;
        }
        Ok((self.set_up(booting, is_new)?, shell, Start::Cold))
    }

    fn set_up(&self, booting: Booting, is_new: bool) -> Result<Booting, Error> {
        let setup = Setup {
            hostname: self.builder.hostname.clone(),
            renewal: renewal()?,
            machine_id: is_new.then(random).transpose()?.map(u128::from_ne_bytes),
            mounts: booting.devices.mounts.clone(),
            workspace: self.builder.workspace.clone().map(Into::into),
            files: self.files.clone(),
            locale: self.language.clone(),
            time_zone: self.time_zone.clone(),
        };
        booting
            .exchange(self.config, Some(&ToGuest::Setup(setup)), is_ready)
            .map(|(booting, ())| booting)
    }
}

fn is_ready(answer: FromGuest) -> Option<()> {
    (answer == FromGuest::Ready).then_some(())
}

/// What the guest has mounted must be served again, though perhaps from other folders.
fn with_mounts(shape: Shape, mounts: &[Mount]) -> Shape {
    let describe = |mount: &Mount| {
        let private: String =
            mount.private.iter().map(|path| format!("\0{}", path.display())).collect();
        format!("{}\0{}\0{}{private}\n", mount.export, mount.path.display(), mount.read_only)
    };
    shape.with("set of shares", mounts.iter().map(describe).collect::<String>())
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let filled =
        getrandom::getrandom(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()));
    filled.context("get random bytes")?;
    Ok(bytes)
}

fn renewal() -> Result<Renewal, Error> {
    Ok(Renewal { now: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), entropy: random()? })
}
