//! Turns a freshly booted kernel into the machine that the host describes, in three steps. Each does
//! as much as it can, because a warm start skips the first, and with a new disk the second too.

pub mod accounts;
pub mod files;
mod java;
pub mod kernel;
mod links;
mod locale;
mod mounts;
mod network;
mod programs;
pub mod shares;
pub mod terminfo;
pub mod trust;

use std::panic::resume_unwind;
use std::path::Path;
use std::{io, thread};

use clawk_guest::HOME;
use clawk_guest::protocol::{Identity, Prepare, Setup};
use clawk_guest::replay::Replayer;
use clawk_message::Context;

use crate::init::private::Folders;

pub struct Machine {
    pub uid: u32,
    /// What keeps the shares coherent. A kernel without virtio-fs serves a guest without shares.
    pub replayer: io::Result<Replayer>,
}

/// The inner result is a [`Machine::replayer`].
pub fn prepare(common: &Prepare) -> io::Result<io::Result<Replayer>> {
    thread::scope(|scope| {
        // The disk is waited for while the rest is set up.
        let mounting = common.may_mount.then(|| scope.spawn(mounts::mount_disk));
        mounts::mount_kernel_filesystems()?;
        if common.nested {
            kernel::offer_kvm()?;
        }
        kernel::lift_limits();
        network::configure(&common.network).context("set up the network")?;
        let replayer = shares::mount_device(&common.fs_tag);
        let mounted = mounting.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        mounted.transpose().map(|_| replayer)
    })
}

const MACHINE_ID: &str = "/etc/machine-id";

/// Runs nothing from the disk. Returns the user's shell.
pub fn mount_disk(common: &Prepare, uid: u32, path: &str) -> io::Result<&'static str> {
    if !common.may_mount {
        mounts::mount_disk()?;
    }
    if common.sets_image_aside {
        mounts::set_image_aside().context("set the image aside")?;
    }
    mounts::enter_root()?;
    network::set_resolver(&common.network)?;
    kernel::make_room_for_modules();
    let shell = accounts::add_user(uid).context("add the user")?;
    accounts::allow_sudo().context("set up sudo")?;
    // A disk that is full must still boot.
    let _ = programs::keep_path_at_login(path);
    let _ = programs::let_user_install(uid);
    let _ = links::link(uid);
    // A sandbox's start writes git's settings to these. Made here, they are part of the template.
    for home in [HOME, "/root"] {
        let _ = files::create_folder(&Path::new(home).join(".config/git"), uid);
    }
    Ok(shell)
}

impl Machine {
    /// Returns the private folders.
    pub fn set_up(&self, setup: &Setup) -> io::Result<Folders> {
        let write_id = || files::overwrite(MACHINE_ID, &format!("{:032x}\n", setup.machine_id));
        if setup.is_disk_new {
            write_id()?;
        } else if !std::fs::metadata(MACHINE_ID).is_ok_and(|file| file.len() >= 32) {
            // A disk that is full must still boot.
            let _ = write_id();
        }
        if let (Err(error), [_, ..]) = (&self.replayer, &setup.mounts[..]) {
            return Err(io::Error::other(error.to_string()));
        }
        network::set_name(&setup.identity.hostname).context("name the machine")?;
        let private = shares::bind_all(&setup.mounts, self.uid)?;
        if let Some(workspace) = &setup.workspace {
            accounts::link_workspace(workspace.as_ref()).context("link ~/workspace")?;
        }
        write_files(&setup.identity, self.uid)?;
        // An image that has no room for these still runs, in English and UTC.
        let _ = setup.locale.as_deref().map(locale::provide);
        let _ = setup.time_zone.as_ref().map(|(name, data)| locale::set_time_zone(name, data));
        Ok(private)
    }
}

/// For a machine that is set up already.
pub fn personalise(identity: &Identity, uid: u32) -> io::Result<()> {
    network::change_name(&identity.hostname).context("name the machine")?;
    write_files(identity, uid)
}

fn write_files(identity: &Identity, uid: u32) -> io::Result<()> {
    for file in &identity.files {
        match files::write_for_user(file, uid) {
            // Whatever is in the way counts as existing. It may lie in a share, and outlive the disk.
            Err(_) if file.keep_existing => {}
            outcome => outcome.context(format_args!("write {}", file.path.display()))?,
        }
    }
    Ok(())
}
