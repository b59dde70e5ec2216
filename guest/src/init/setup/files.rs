//! Edits to the image's files.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown};
use std::path::Path;

use clawk_guest::HOME;
use clawk_guest::protocol::UserFile;
use clawk_message::Context;

/// A file's text, or nothing if the image lacks it.
pub fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Replaces a file with what `change` makes of it. One that needs no change is not written, so
/// only a disk's first boot pays. A symlink, as `/etc/resolv.conf` often is, is replaced too.
pub fn edit(path: &str, mode: u32, change: impl FnOnce(&str) -> String) -> io::Result<()> {
    let old = read(path);
    let new = change(&old);
    if new == old {
        return Ok(());
    }
    // Replacing a file makes ext4 write it out at once, which a new one can be spared.
    let is_new = fs::symlink_metadata(path).is_err();
    let draft = if is_new { path.into() } else { format!("{path}.clawk") };
    Ok((File::options().write(true).create(true).truncate(true).mode(mode).open(&draft))
        .and_then(|mut file| file.write_all(new.as_bytes()))
        .and_then(|()| if is_new { Ok(()) } else { fs::rename(&draft, path) })
        .context(format_args!("write {path}"))?)
}

/// Gives a file that is ours alone this text. Unlike a rename, that makes ext4 wait for no write.
pub fn overwrite(path: &str, text: &str) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|file| file.is_file()) && read(path) == text {
        return Ok(());
    }
    let _ = fs::remove_file(path);
    Ok(fs::write(path, text).context(format_args!("write {path}"))?)
}

/// Adds `line` to a file, unless it has that line already.
pub fn append_line(path: &str, line: &str) -> io::Result<()> {
    let old = read(path);
    if old.lines().any(|existing| existing == line) {
        return Ok(());
    }
    let gap = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
    append(path, &format!("{gap}{line}\n"))
}

pub fn append(path: &str, text: &str) -> io::Result<()> {
    let file = File::options().append(true).create(true).open(path);
    Ok(file
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .context(format_args!("write {path}"))?)
}

/// `text` with `line` at its end, unless it has that line already.
pub fn with_line(text: &str, line: &str) -> String {
    let missing = text.lines().all(|existing| existing != line);
    text.lines().chain(missing.then_some(line)).flat_map(|line| [line, "\n"]).collect()
}

/// Like `create_dir_all`, but what it makes in the user's home is the user's.
pub fn create_folder(path: &Path, uid: u32) -> io::Result<()> {
    if !path.starts_with(HOME) {
        return fs::create_dir_all(path);
    }
    if !path.is_dir() {
        path.parent().map(|parent| create_folder(parent, uid)).transpose()?;
        fs::create_dir(path)?;
        chown(path, Some(uid), Some(uid))?;
    }
    Ok(())
}

pub fn write_for_user(file: &UserFile, uid: u32) -> io::Result<()> {
    let path = Path::new(&file.path);
    if file.keep_existing && path.symlink_metadata().is_ok() {
        return Ok(());
    }
    path.parent().map(|parent| create_folder(parent, uid)).transpose()?;
    // What is there may be a FIFO, on which every later boot would hang.
    let _ = fs::remove_file(path);
    fs::write(path, &file.contents)?;
    chown(path, Some(uid), Some(uid))?;
    fs::set_permissions(path, Permissions::from_mode(file.mode))
}
