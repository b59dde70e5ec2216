//! Making the files of a tar. The host sends it, and the VM is the boundary, so links are followed.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use clawk_guest::USER;
use clawk_guest::tool::TOP;
use clawk_message::Context;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use tar::{Archive, Entry, EntryType};

use crate::init::setup::accounts::Account;

/// Follows the rules of `docker cp`.
pub fn for_user(path: &Path, name: Option<OsString>, input: impl Read) -> io::Result<()> {
    let user = Account::find(USER).ok_or_else(|| io::Error::other("the guest has no user"))?;
    // A client that goes away then ends the input, and the unfinished file is removed.
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let top = match name {
        Some(name) if path.is_dir() => path.join(name),
        _ => path,
    };
    for entry in Archive::new(input).entries()? {
        let mut entry = entry?;
        let is_folder = entry.header().entry_type().is_dir();
        let name = entry.path()?.into_owned();
        let rest = name.strip_prefix(TOP).map_err(io::Error::other)?;
        let place = if rest.as_os_str().is_empty() { top.clone() } else { top.join(rest) };
        let mut copy = || match place.metadata() {
            // It keeps its owner and its mode: it may be `/tmp`.
            Ok(old) if old.is_dir() && is_folder => Ok(()),
            Ok(old) if old.is_dir() => Err(io::Error::other("a folder is in the way")),
            Ok(_) if is_folder => Err(io::Error::other("a file is in the way")),
            Ok(old) if !old.is_file() && !place.is_symlink() => {
                Err(io::Error::other("a device, a pipe or a socket is in the way"))
            }
            Err(_) if is_folder => make(&mut entry, &place, (user.uid, user.gid)),
            Err(_) if place.as_os_str().as_bytes().ends_with(b"/") => {
                Err(io::Error::other("there is no such folder"))
            }
            _ if entry.header().entry_type().is_hard_link() => {
                let first = entry.link_name()?.unwrap_or_default();
                let first = top.join(first.strip_prefix(TOP).map_err(io::Error::other)?);
                replace(&place, |draft| fs::hard_link(first, draft))
            }
            _ => replace(&place, |draft| make(&mut entry, draft, (user.uid, user.gid))),
        };
        copy().context(format_args!("write {}", place.display()))?;
    }
    Ok(())
}

/// What is at `place` stays until its replacement is whole.
fn replace(place: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = place.with_file_name(format!(".clawk-copy-{}", std::process::id()));
    let outcome = write(&draft).and_then(|()| fs::rename(&draft, place));
    let _ = fs::remove_file(draft);
    outcome
}

/// Applies a layer to the tree at `root` (OCI image specification, layer.md).
pub fn layer(root: &Path, input: impl Read) -> io::Result<()> {
    fs::create_dir_all(root)?;
    rustix::process::chroot(root)?;
    std::env::set_current_dir("/")?;
    let mut folders = Vec::new();
    for entry in Archive::new(input).entries()? {
        let mut entry = entry?;
        let place: PathBuf = Path::new("/").join(entry.path()?).components().collect();
        if entry.header().entry_type().is_dir() {
            folders.push((place.clone(), entry.header().mtime()?));
        }
        apply(&mut entry, &place).context(format_args!("write {}", place.display()))?;
    }
    // Filling a folder has changed its time. A later entry may have taken its place.
    for (folder, time) in folders {
        let _ = set_time(&folder, time);
    }
    Ok(())
}

fn apply(entry: &mut Entry<'_, impl Read>, place: &Path) -> io::Result<()> {
    let parent = place.parent().unwrap_or(place);
    match place.file_name().unwrap_or_default().as_bytes().strip_prefix(b".wh.") {
        // In our own layers, this mark is the first entry of its folder.
        Some(b".wh..opq") => fs::read_dir(parent)?.try_for_each(|old| remove(&old?.path())),
        Some(name) => remove(&parent.join(OsStr::from_bytes(name))),
        None => {
            fs::create_dir_all(parent)?;
            let id = |id: u64| u32::try_from(id).map_err(io::Error::other);
            let owner = (id(entry.header().uid()?)?, id(entry.header().gid()?)?);
            make(entry, place, owner)
        }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(old) if old.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn make(entry: &mut Entry<'_, impl Read>, place: &Path, (uid, gid): (u32, u32)) -> io::Result<()> {
    let header = entry.header().clone();
    let kind = header.entry_type();
    let is_kept = kind.is_dir() && place.symlink_metadata().is_ok_and(|old| old.is_dir());
    if !is_kept {
        remove(place)?;
    }
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let target = Path::new(OsStr::from_bytes(&target));
    let special = |kind| -> io::Result<()> {
        let major = header.device_major()?.unwrap_or(0);
        let device = rustix::fs::makedev(major, header.device_minor()?.unwrap_or(0));
        Ok(rustix::fs::mknodat(CWD, place, kind, Mode::empty(), device)?)
    };
    match kind {
        _ if is_kept => {}
        EntryType::Directory => fs::create_dir(place)?,
        EntryType::Symlink => symlink(target, place)?,
        EntryType::Link => return fs::hard_link(target, place),
        EntryType::Char => special(FileType::CharacterDevice)?,
        EntryType::Block => special(FileType::BlockDevice)?,
        EntryType::Fifo => special(FileType::Fifo)?,
        _ => {
            if io::copy(entry, &mut File::create_new(place)?)? != entry.size() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
    // A change of owner clears the setuid bit and the capabilities, so it comes first.
    lchown(place, Some(uid), Some(gid))?;
    if !kind.is_symlink() {
        fs::set_permissions(place, Permissions::from_mode(header.mode()?))?;
    }
    for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if let Some(name) = record.key_bytes().strip_prefix(b"SCHILY.xattr.") {
            // The image that the host writes has the attribute, even if this kernel refuses it.
            let _ = rustix::fs::lsetxattr(place, name, record.value_bytes(), XattrFlags::empty());
        }
    }
    set_time(place, header.mtime()?)
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds.try_into().unwrap_or(0), tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
