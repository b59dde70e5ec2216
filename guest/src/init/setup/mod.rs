//! Turns a freshly booted kernel into the machine that the host describes.

pub mod accounts;
mod files;
mod kernel;
mod locale;
mod mounts;
mod network;
mod shares;
pub mod trust;

use std::io;

use clawk_guest::protocol::Setup;
use clawk_guest::replay::Replayer;

use crate::context::Context;

/// Returns the user's shell, and what keeps the shares coherent if there are any.
pub fn apply(setup: &Setup) -> io::Result<(&'static str, Option<Replayer>)> {
    kernel::set_clock(setup.now).context("set the clock")?;
    kernel::add_entropy(&setup.entropy).context("seed the random number generator")?;
    mounts::enter_root()?;
    kernel::lift_limits();
    network::configure(&setup.network, &setup.hostname).context("set up the network")?;
    let shell = accounts::add_user(setup.uid).context("add the user")?;
    accounts::allow_sudo().context("set up sudo")?;
    let replayer = shares::mount_all(&setup.fs_tag, &setup.mounts, setup.uid)?;
    if let Some(workspace) = &setup.workspace {
        accounts::link_workspace(workspace.as_ref()).context("link ~/workspace")?;
    }
    for file in &setup.files {
        files::write_for_user(file, setup.uid)
            .context(format_args!("write {}", file.path.display()))?;
    }
    // An image that has no room for these still runs, in English and UTC.
    let _ = setup.locale.as_deref().map(locale::provide);
    let _ = setup.time_zone.as_ref().map(|(name, data)| locale::set_time_zone(name, data));
    Ok((shell, replayer))
}
