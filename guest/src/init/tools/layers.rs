//! A build's layers, as the folders of an overlay filesystem.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;

use clawk_guest::IMAGE_ASIDE;
use clawk_message::Context;
use rustix::mount::{MountFlags, MountPropagationFlags, mount_change};
use rustix::thread::UnshareFlags;

const LAYERS: &str = "/.layers";

pub fn folder(number: u32) -> PathBuf {
    format!("{LAYERS}/{number}").into()
}

/// From here on, nobody else sees what this process mounts, and that goes when it exits.
pub fn keep_mounts_private() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is a hazard.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// Returns a folder that shows the image with the layers below `number`. What is changed there
/// becomes that layer.
pub fn mount(number: u32) -> io::Result<PathBuf> {
    keep_mounts_private()?;
    let own = folder(number);
    let below = if number > 1 { folder(number - 1) } else { IMAGE_ASIDE.into() }.metadata()?;
    fs::create_dir_all(&own)?;
    fs::set_permissions(&own, below.permissions())?;
    chown(&own, Some(below.uid()), Some(below.gid()))?;
    // The options must fit a page, so the paths in them are relative.
    std::env::set_current_dir(LAYERS)?;
    let work = format!("{number}.work");
    fs::create_dir_all(&work)?;
    fs::create_dir_all("root")?;
    let lower: String = (1..number).rev().map(|number| format!("{number}:")).collect();
    // Without these three, a layer's folder holds whole files, and can be packed as it is.
    let options = format!(
        "lowerdir={lower}{IMAGE_ASIDE},upperdir={number},workdir={work},index=off,metacopy=off,redirect_dir=off"
    );
    rustix::mount::mount(
        "overlay",
        "root",
        "overlay",
        MountFlags::empty(),
        &*CString::new(options)?,
    )
    .context("mount the layers (the kernel needs CONFIG_OVERLAY_FS)")?;
    Ok(format!("{LAYERS}/root").into())
}
