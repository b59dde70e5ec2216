//! Turns a freshly booted kernel into the machine that the host describes.

pub mod accounts;
mod files;
pub mod kernel;
mod locale;
mod mounts;
mod network;
mod shares;
pub mod trust;

use std::panic::resume_unwind;
use std::{io, thread};

use clawk_guest::protocol::{Prepare, Setup};
use clawk_guest::replay::Replayer;
use clawk_message::Context;

use crate::init::private::Folders;

pub struct Machine {
    pub uid: u32,
    pub shell: &'static str,
    /// What keeps the shares coherent. A kernel without virtio-fs serves a guest without shares.
    pub replayer: io::Result<Replayer>,
}

impl Machine {
    /// As much as possible is done here, because a warm start skips it.
    pub fn prepare(common: &Prepare) -> io::Result<Self> {
        kernel::renew(&common.renewal)?;
        mounts::enter_root()?;
        if common.nested {
            kernel::offer_kvm()?;
        }
        // The card is set up while the disk is waited for.
        let (shell, replayer) = thread::scope(|scope| {
            let devices = scope.spawn(|| {
                kernel::lift_limits();
                network::configure(&common.network).context("set up the network")?;
                io::Result::Ok(shares::mount_device(&common.fs_tag))
            });
            network::set_resolver(&common.network)?;
            kernel::make_room_for_modules();
            let shell = accounts::add_user(common.uid).context("add the user")?;
            accounts::allow_sudo().context("set up sudo")?;
            devices
                .join()
                .unwrap_or_else(|panic| resume_unwind(panic))
                .map(|replayer| (shell, replayer))
        })?;
        Ok(Self { uid: common.uid, shell, replayer })
    }

    /// Returns the private folders.
    pub fn personalise(&self, setup: &Setup) -> io::Result<Folders> {
        kernel::renew(&setup.renewal)?;
        network::set_name(&setup.hostname).context("name the machine")?;
        if let Some(id) = setup.machine_id {
            files::overwrite("/etc/machine-id", &format!("{id:032x}\n"))?;
        }
        if let (Err(error), [_, ..]) = (&self.replayer, &setup.mounts[..]) {
            return Err(io::Error::other(error.to_string()));
        }
        let private = shares::bind_all(&setup.mounts, self.uid)?;
        if let Some(workspace) = &setup.workspace {
            accounts::link_workspace(workspace.as_ref()).context("link ~/workspace")?;
        }
        for file in &setup.files {
            match files::write_for_user(file, self.uid) {
                // Whatever is in the way counts as existing. It may lie in a share, and outlive the disk.
                Err(_) if file.keep_existing => {}
                outcome => outcome.context(format_args!("write {}", file.path.display()))?,
            }
        }
        // An image that has no room for these still runs, in English and UTC.
        let _ = setup.locale.as_deref().map(locale::provide);
        let _ = setup.time_zone.as_ref().map(|(name, data)| locale::set_time_zone(name, data));
        Ok(private)
    }
}
