//! Reading and changing files. Root does it, and gives what is new to the errand's user.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown, fchown};
use std::path::{Path, PathBuf};

use clawk_guest::errand::{Pairs, Piece, Report, Stream};
use clawk_guest::framing;
use clawk_guest::protocol::CHUNK;
use rustix::fs::{XattrFlags, removexattr, setxattr};

use super::entries::{LABEL, labels};
use super::{User, at, invalid};

pub fn read(path: &Path, output: &File) -> io::Result<()> {
    let mut file = File::open(path).map_err(at(path))?;
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = file.read(&mut buffer).map_err(at(path))? {
        framing::write(output, &Report::Output(Stream::Stdout, buffer[..len].into()))?;
    }
    Ok(())
}

fn make_parents(path: &Path, user: &User) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().skip(1).take_while(|it| !it.exists()).collect();
    for folder in missing.into_iter().rev() {
        match fs::create_dir(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => {
                made.and_then(|()| chown(folder, Some(user.account.uid), Some(user.account.gid)))
            }
        }
        .map_err(at(folder))?;
    }
    Ok(())
}

pub fn make_folder(path: PathBuf, user: &User) -> io::Result<PathBuf> {
    if path.exists() && !path.is_dir() {
        return Err(invalid(format!("{} exists, and is no folder", path.display())));
    }
    make_parents(&path, user)?;
    fs::create_dir(&path)
        .and_then(|()| chown(&path, Some(user.account.uid), Some(user.account.gid)))
        .map_err(at(&path))?;
    Ok(path)
}

pub fn rename(from: &Path, to: PathBuf, user: &User) -> io::Result<PathBuf> {
    from.symlink_metadata().map_err(at(from))?;
    make_parents(&to, user)?;
    match fs::rename(from, &to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => Err(invalid(format!(
            "{} is on another file system than {}; run `mv` instead",
            to.display(),
            from.display()
        ))),
        moved => moved.map_err(at(&to)).map(|()| to),
    }
}

pub fn remove(path: &str, user: &User) -> io::Result<()> {
    // It would mean the whole home.
    if path.is_empty() {
        return Err(invalid("the path is empty".into()));
    }
    let path = user.resolve(path);
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(&path),
        Ok(_) => fs::remove_file(&path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
    .map_err(at(&path))
}

/// Fails unless the pieces come to their end.
pub fn take_pieces(
    mut input: impl Read,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    while let Piece::Bytes(bytes) = framing::read(&mut input)? {
        take(&bytes)?;
    }
    Ok(())
}

pub fn write(path: PathBuf, wanted: &Pairs, user: &User, input: &File) -> io::Result<PathBuf> {
    // A hang-up must leave no half-written file.
    // SAFETY: to ignore a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    make_parents(&path, user)?;
    match File::create_new(&path) {
        Ok(mut file) => fchown(&file, Some(user.account.uid), Some(user.account.gid))
            .and_then(|()| take_pieces(input, |bytes| file.write_all(bytes)))
            .inspect_err(|_| _ = fs::remove_file(&path)),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => overwrite(&path, input),
        Err(error) => Err(error),
    }
    .and_then(|()| set_labels(&path, wanted))
    .map_err(at(&path))?;
    Ok(path)
}

/// The old content stays until all the new has come.
fn overwrite(path: &Path, input: &File) -> io::Result<()> {
    if path.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    let mut draft =
        File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).open("/")?;
    take_pieces(input, |bytes| draft.write_all(bytes))?;
    draft.rewind()?;
    let path = fs::canonicalize(path).unwrap_or(path.into());
    // A shared file outlasts the guest, which can be killed at any moment.
    let disk = draft.metadata()?.dev();
    match path.metadata() {
        Ok(old) if old.is_file() && old.nlink() == 1 && old.dev() != disk => {
            replace(&path, &old, &draft)
        }
        _ => io::copy(&mut draft, &mut File::create(path)?).map(drop),
    }
}

fn replace(path: &Path, old: &Metadata, mut content: &File) -> io::Result<()> {
    let beside = path.with_file_name(format!(".clawk-upload-{}", std::process::id()));
    let mut file = File::create_new(&beside)?;
    io::copy(&mut content, &mut file)
        .and_then(|_| fchown(&file, Some(old.uid()), Some(old.gid())))
        .and_then(|()| file.set_permissions(old.permissions()))
        .and_then(|()| fs::rename(&beside, path))
        .inspect_err(|_| _ = fs::remove_file(&beside))
}

fn set_labels(path: &Path, wanted: &Pairs) -> io::Result<()> {
    for stale in labels(path).keys().filter(|key| !wanted.contains_key(*key)) {
        removexattr(path, format!("{LABEL}{stale}"))?;
    }
    for (key, value) in wanted {
        setxattr(path, format!("{LABEL}{key}"), value.as_bytes(), XattrFlags::empty())?;
    }
    Ok(())
}
