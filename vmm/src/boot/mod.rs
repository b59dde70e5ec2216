//! From a [`Builder`] to a running [`Vm`].

mod config;
mod handshake;
mod mounts;
mod rehearsal;
mod sequence;

use std::time::Instant;

use clawk_message::Context;

use self::config::ResolvedConfig;
use self::handshake::{Booting, failure};
use self::mounts::with_mounts;
pub(crate) use self::rehearsal::make_templates;
use self::sequence::{Sequence, Started};
use crate::control::Control;
use crate::process::Defaults;
use crate::vm::Parts;
use crate::{BootTimes, Builder, Error, Vm};

/// Calls `first` while the guest finishes its set-up.
pub(crate) fn boot<T>(
    mut builder: Builder,
    first: impl FnOnce(&Vm) -> T,
) -> Result<(Vm, T), Error> {
    let proxy = std::mem::take(&mut builder.proxy);
    #[cfg(feature = "broker")]
    let proxy = proxy.with_broker(std::mem::take(&mut builder.secrets))?;
    let setup = sequence::describe(&mut builder)?;
    let mut config = ResolvedConfig::resolve(&mut builder)?;
    let began = Instant::now();
    let started = Sequence::new(&config, &mut builder, &setup).run()?;
    let init_started = started.booting.init_started;

    let mut defaults =
        Defaults::new(config.image.env(), started.shell.clone(), builder.workspace.take());
    setup.locale.iter().for_each(|language| defaults.set("LANG", language));
    let mut vm = assemble(&mut config, started, defaults, began)?;
    let outcome = vm.set_credential_proxy(proxy).map(|()| first(&vm));
    match vm.parts.control.wait_until_ready() {
        Ok(ready) => vm.parts.times.setup = ready - init_started,
        Err(error) => return Err(failure(&config, &error, &vm.power_off())),
    }
    Ok((vm, outcome?))
}

fn assemble(
    config: &mut ResolvedConfig,
    started: Started,
    defaults: Defaults,
    began: Instant,
) -> Result<Vm, Error> {
    let Booting { backend, ram, stream, devices, started: running, init_started } = started.booting;
    let control = Control::start(stream, config.timeout, &devices.jail, &started.handovers);
    let control = control.context("start the control thread")?;
    control
        .announce_changes(devices.host_changes, &devices.jail)
        .context("start the doorbell thread")?;
    let notices = started.notice.into_iter().chain(devices.jail.shortfall().map(String::from));
    let times = BootTimes {
        machine: running - began,
        kernel: init_started - running,
        setup: init_started.elapsed(),
    };
    let parts = Parts {
        control,
        protocol: started.protocol,
        network: devices.network,
        hider: devices.hider,
        ssh_agent: Default::default(),
        trusted: Default::default(),
        ram: std::sync::Arc::downgrade(&ram),
        scattered: 0.into(),
        release_rounds: 0.into(),
        defaults: defaults.into(),
        provider: config.provider,
        shape: with_mounts(config.shape(), &devices.mounts),
        disk: config.disk.clone(),
        journal: config.journal.clone(),
        times,
        start: started.start,
        missed_a_template: started.missed_a_template,
        notice: notices.reduce(|first, next| first + "\n" + &next),
        _scratch: config.scratch.take(),
    };
    Ok(Vm::new(backend, ram, parts))
}
