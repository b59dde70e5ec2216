//! Starts a guest by the quickest way that works: from its own snapshot, from a template, or from
//! the kernel's first instruction.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use clawk_guest::protocol::{FromGuest, Identity, Prepare, Renewal, Setup, ToGuest, VERSION};
use clawk_machine::WorkingSet;
use clawk_message::Context;

use super::config::{Devices, ResolvedConfig};
use super::handshake::{Booting, suspect_backend};
use super::mounts::{with_mounts, with_saved_mounts};
use crate::confine::{self, Paths};
use crate::console::sanitize_message;
use crate::snapshot::{Contents, DiskState, Snapshot, Stage, Templates};
use crate::{Builder, Error, Handover, Start, file, locale, network};

/// A guest that has been sent its last step, and has yet to say that it is ready.
pub(super) struct Started {
    pub(super) booting: Booting,
    pub(super) shell: String,
    pub(super) start: Start,
    /// The version that its init speaks.
    pub(super) protocol: u32,
    /// Why a quicker way was given up.
    pub(super) notice: Option<String>,
    pub(super) missed_a_template: bool,
    /// The commands that it goes on with.
    pub(super) handovers: Vec<Handover>,
}

pub(super) struct Sequence<'a> {
    config: &'a ResolvedConfig,
    setup: &'a Setup,
    snapshot: Option<PathBuf>,
    /// Set if the saved guest may be given other shares.
    handovers: Option<Vec<Handover>>,
    is_cold: bool,
    leaves_templates: bool,
    /// The one template to use, with no working set, so that its own can be seen.
    rehearsed: Option<Stage>,
    /// What this thread may use beside the VM's own paths, while it has yet to be confined.
    caller: Option<Paths>,
    notice: Option<String>,
}

/// Takes what the guest is to become out of `builder`. The mounts and the machine id come later.
pub(super) fn describe(builder: &mut Builder) -> Result<Setup, Error> {
    let files = file::check(std::mem::take(&mut builder.files))?;
    Ok(Setup {
        identity: Identity { hostname: builder.hostname.clone(), files },
        machine_id: 0,
        is_disk_new: false,
        mounts: Vec::new(),
        workspace: builder.workspace.clone().map(Into::into),
        locale: builder.host_locale.then(locale::language).flatten(),
        time_zone: builder.host_locale.then(locale::time_zone).flatten(),
    })
}

impl<'a> Sequence<'a> {
    pub(super) fn new(config: &'a ResolvedConfig, builder: &mut Builder, setup: &'a Setup) -> Self {
        Self {
            config,
            setup,
            snapshot: builder.snapshot.take(),
            handovers: builder.handovers.take(),
            is_cold: builder.cold || builder.sets_image_aside,
            leaves_templates: builder.leaves_templates,
            rehearsed: builder.rehearsed,
            caller: builder.caller.take(),
            notice: None,
        }
    }

    pub(super) fn run(mut self) -> Result<Started, Error> {
        if let Some(path) = self.snapshot.take().filter(|path| path.exists()) {
            let snapshot = Snapshot::open(&path);
            let flexible = snapshot.as_ref().ok().filter(|_| self.handovers.is_some());
            let devices = self.config.open_devices_for(flexible)?;
            match snapshot.and_then(|snapshot| self.restore(&path, snapshot, devices)) {
                Ok(restored) => return self.resume(restored),
                Err(error) => {
                    self.notice = Some(format!(
                        "the snapshot cannot be used, so the VM boots afresh from its disk: {error}"
                    ))
                }
            }
            let _ = fs::remove_file(path);
        }
        let is_new = self.config.overlay.metadata().context("look at the disk")?.len() == 0;
        if self.is_cold {
            let booting = self.boot_kernel(is_new)?;
            return self.set_up(booting, Start::Cold, is_new, None);
        }
        self.start_afresh(&self.config.templates(), is_new)
    }

    fn started(&mut self, booting: Booting, shell: String, start: Start) -> Started {
        let notice = self.notice.take();
        Started {
            booting,
            shell,
            start,
            protocol: VERSION,
            notice,
            missed_a_template: false,
            handovers: Vec::new(),
        }
    }

    /// Once is enough. After that this thread can make no other machine.
    fn confine_caller(&mut self, booting: &Booting) -> Result<(), Error> {
        match (self.caller.take(), &booting.devices.jail_paths) {
            (Some(own), Some(vms)) => confine::this_thread(&[own, vms.clone()].concat()),
            _ => Ok(()),
        }
    }

    /// The machine is still paused.
    fn restore(
        &mut self,
        path: &Path,
        snapshot: Snapshot,
        devices: Devices,
    ) -> Result<(Started, File), Error> {
        let config = self.config;
        snapshot.check(&match devices.changes {
            Some(_) => with_saved_mounts(config.shape(), &snapshot),
            None => with_mounts(config.shape(), &devices.mounts),
        })?;
        snapshot.contents.disk.check(&config.overlay)?;
        let ram = config.reserve_ram()?;
        snapshot.copy_into(&ram, true)?;
        // From the guest's first instruction on, the disk no longer fits it.
        fs::remove_file(path).context("remove the snapshot")?;
        let protocol = snapshot.protocol();
        let Snapshot { contents: Contents { shell, machine, .. }, file, .. } = snapshot;
        let booting = Booting::start(config, devices, ram, Some(machine), WorkingSet::default())?;
        Ok((Started { protocol, ..self.started(booting, shell, Start::Resumed) }, file))
    }

    fn resume(&mut self, (mut started, file): (Started, File)) -> Result<Started, Error> {
        self.confine_caller(&started.booting)?;
        started.booting = started.booting.run(self.config)?;
        let step = match started.booting.devices.changes.take().filter(|_| started.protocol >= 2) {
            Some(mut changes) => {
                started.handovers = self.handovers.take().unwrap_or_default();
                changes.kept_channels = started.handovers.iter().map(|it| it.id).collect();
                ToGuest::Rearranged(renewal()?, changes)
            }
            None => ToGuest::Restored(renewal()?),
        };
        started.booting.send(&[step])?;
        // The last close of a deleted file frees its blocks, which takes long.
        let _ = std::thread::Builder::new().name("close".into()).spawn(move || drop(file));
        Ok(started)
    }

    fn start_afresh(&mut self, templates: &Templates, is_new: bool) -> Result<Started, Error> {
        let best = match self.rehearsed {
            Some(stage) => stage,
            None if is_new => Stage::WithNewDisk,
            None => Stage::BeforeDisk,
        };
        templates.wait_for_maker(|| templates.has(best) || templates.has(Stage::BeforeDisk));
        if best == Stage::WithNewDisk
            && let Some((booting, shell)) = self.try_template(templates, best)?
        {
            self.confine_caller(&booting)?;
            return Ok(self.started(booting, shell, Start::Warm));
        }
        let warm = self.try_template(templates, Stage::BeforeDisk)?;
        let is_missing =
            (warm.is_none() || best == Stage::WithNewDisk) && templates.can_be_stored();
        // A kernel that has seen a used disk is no longer fit for other sandboxes.
        let lock = (is_missing && is_new && self.leaves_templates).then(|| templates.try_lock());
        let kept = lock.iter().flatten().next().map(|_| templates);
        let started = match warm {
            Some((booting, _)) => self.set_up(booting, Start::Warm, is_new, kept),
            None => {
                let booting = self.boot_kernel(is_new)?;
                self.set_up(booting, Start::Cold, is_new, kept)
            }
        };
        Ok(Started { missed_a_template: is_missing && kept.is_none(), ..started? })
    }

    /// Returns a guest that has shown that it lives, and its user's shell if it has a disk.
    fn try_template(
        &mut self,
        templates: &Templates,
        stage: Stage,
    ) -> Result<Option<(Booting, String)>, Error> {
        if !templates.has(stage) {
            return Ok(None);
        }
        let config = self.config;
        let outcome = match templates.open(stage).and_then(|it| self.take_disk(it, stage)) {
            // A fault in the devices is none of the template's.
            Ok(snapshot) => {
                let devices =
                    config.open_devices().inspect_err(|_| drop(self.put_back_disk(stage)))?;
                self.run_template(snapshot, devices, templates, stage)
            }
            Err(error) => Err(error),
        };
        if let Err(error) = &outcome {
            self.notice =
                Some(format!("the template cannot be used, so it is made again: {error}"));
            templates.discard(stage);
            self.put_back_disk(stage)?;
        }
        Ok(outcome.ok())
    }

    fn take_disk(&self, template: Snapshot, stage: Stage) -> Result<Snapshot, Error> {
        template.check(&self.config.template_shape(stage))?;
        if stage == Stage::WithNewDisk {
            template.contents.disk.write_to(&self.config.overlay).context("write the disk")?;
        }
        Ok(template)
    }

    fn put_back_disk(&self, stage: Stage) -> Result<(), Error> {
        if stage == Stage::WithNewDisk {
            self.config.overlay.set_len(0).context("empty the disk")?;
        }
        Ok(())
    }

    fn run_template(
        &self,
        snapshot: Snapshot,
        devices: Devices,
        templates: &Templates,
        stage: Stage,
    ) -> Result<(Booting, String), Error> {
        let config = self.config;
        let ram = config.reserve_ram()?;
        snapshot.map_into(&ram)?;
        let mut pages = WorkingSet::default();
        if self.rehearsed.is_some() {
            WorkingSet::observe_closely(&ram);
        } else if Snapshot::can_map_into(&ram) {
            pages = templates.working_set(stage).unwrap_or_default();
        }
        let Contents { shell, machine, .. } = snapshot.contents;
        let booting = Booting::start(config, devices, ram, Some(machine), pages)?.run(config)?;
        let mut steps = vec![ToGuest::Renew(renewal()?)];
        if stage == Stage::WithNewDisk {
            steps.push(self.last_step(&booting, true)?);
        }
        booting.send(&steps)?;
        Ok((booting.expect_done(config)?, shell))
    }

    /// Returns a guest that is ready to be told to mount its disk.
    fn boot_kernel(&mut self, is_new: bool) -> Result<Booting, Error> {
        let config = self.config;
        let devices = config.open_devices()?;
        let ram = config.reserve_ram()?;
        let booting = Booting::start(config, devices, ram, None, WorkingSet::default())?;
        if !is_new {
            self.confine_caller(&booting)?;
        }
        let suspect = |error| suspect_backend(config, error);
        let booting = booting.run(config).map_err(suspect)?;
        // With no template to store, it is confined while the kernel boots.
        let stores_none = self.is_cold || !self.leaves_templates || !is_new;
        if stores_none {
            self.confine_caller(&booting)?;
        }
        let is_hello = |answer| (answer == FromGuest::Hello { version: VERSION }).then_some(());
        let (mut booting, ()) = booting.expect(config, is_hello).map_err(suspect)?;
        booting.init_started = Instant::now();
        let common = Prepare {
            network: network::GUEST_SETTINGS,
            fs_tag: clawk_devices::fs::TAG.into(),
            nested: config.nested,
            may_mount: stores_none,
            sets_image_aside: config.sets_image_aside,
        };
        booting.send(&[ToGuest::Renew(renewal()?), ToGuest::Prepare(common)])?;
        booting.expect_done(config)?.expect_done(config)
    }

    /// Has a guest mount its disk, and on the way stores those of the `templates` that are missing.
    fn set_up(
        &mut self,
        mut booting: Booting,
        start: Start,
        is_new: bool,
        templates: Option<&Templates>,
    ) -> Result<Started, Error> {
        let config = self.config;
        let mount = ToGuest::MountDisk {
            uid: config.uid,
            path: crate::process::search_path(config.image.env()),
        };
        let last = self.last_step(&booting, is_new)?;
        let shell_of = |answer| match answer {
            FromGuest::Prepared { shell } => Some(sanitize_message(&shell)),
            _ => None,
        };
        let Some(templates) = templates else {
            self.confine_caller(&booting)?;
            booting.send(&[mount, last])?;
            let (booting, shell) = booting.expect(config, shell_of)?;
            return Ok(self.started(booting, shell, start));
        };
        if !templates.has(Stage::BeforeDisk) {
            booting = self.store(booting, templates, Stage::BeforeDisk, "")?;
        }
        booting.send(&[mount])?;
        let (booting, shell) = booting.expect(config, shell_of)?;
        // So far the guest knows nothing of this sandbox, and has run none of its image's code.
        let booting = self.store(booting, templates, Stage::WithNewDisk, &shell)?;
        self.confine_caller(&booting)?;
        booting.send(&[last])?;
        Ok(self.started(booting, shell, start))
    }

    fn store(
        &self,
        mut booting: Booting,
        templates: &Templates,
        stage: Stage,
        shell: &str,
    ) -> Result<Booting, Error> {
        let config = self.config;
        let mut save = || {
            booting.backend.pause()?;
            let machine = booting.backend.save()?;
            let disk = DiskState::copy_of(&config.overlay).context("read the disk")?;
            let shape = config.template_shape(stage);
            templates.store(
                stage,
                Contents { shape, shell: shell.into(), machine, disk },
                &booting.ram,
            )
        };
        if let Err(error) = save() {
            tracing::warn!("cannot store a template: {error}");
        }
        booting.backend.resume()?;
        booting.send(&[ToGuest::Renew(renewal()?)])?;
        booting.expect_done(config)
    }

    fn last_step(&self, booting: &Booting, is_new: bool) -> Result<ToGuest, Error> {
        Ok(ToGuest::Setup(Setup {
            machine_id: u128::from_ne_bytes(random()?),
            is_disk_new: is_new,
            mounts: booting.devices.mounts.clone(),
            ..self.setup.clone()
        }))
    }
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
