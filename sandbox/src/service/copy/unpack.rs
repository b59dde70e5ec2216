//! Making on the host the files of a tar that a guest has written.
//!
//! The host chooses the top entry's name, and opens each folder below it without following a link.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error};
use clawk_guest::tool::TOP;
use clawk_image::stack::{self, Header, Kind};
use clawk_message::{Context, sanitize};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, linkat, mkdirat, openat, renameat, statat, symlinkat,
    unlinkat,
};

use crate::store::open_folder;

pub(super) struct Destination {
    folder: OwnedFd,
    /// That folder's, for messages.
    path: PathBuf,
    /// What the top entry is called in it.
    name: OsString,
    must_be_a_folder: bool,
}

/// What one unpacking has made so far.
#[derive(Default)]
struct Made {
    files: HashSet<PathBuf>,
    /// Each with its mode, which is set last since it may forbid writing.
    folders: Vec<(PathBuf, u32)>,
}

impl Destination {
    /// `path` has no symlink in it. If it is a folder, the source goes into it under its `name`, or
    /// with none, the source's contents do.
    pub(super) fn open(path: &Path, name: Option<&str>, has_slash: bool) -> Result<Self, Error> {
        let is_folder = path.symlink_metadata().is_ok_and(|it| it.is_dir());
        let (folder, name) = match path.parent().zip(path.file_name()) {
            Some(above) if !is_folder => above,
            _ => (path, name.unwrap_or(".").as_ref()),
        };
        let opened = open_folder(CWD, folder)
            .context(format_args!("open {}", sanitize(folder.display())))?;
        Ok(Self {
            folder: opened,
            path: folder.into(),
            name: name.into(),
            must_be_a_folder: has_slash && !is_folder,
        })
    }

    /// Returns a `.git` that was there before, if the tar had something for one.
    pub(super) fn unpack(&self, tar: impl Read) -> Result<Option<PathBuf>, Error> {
        let mut tar = BufReader::with_capacity(64 << 10, tar);
        let mut made = Made::default();
        let mut skipped = None;
        while let Some(header) = stack::read_header(&mut tar).context("read the guest's files")? {
            let place = self.place_of(&header.path)?;
            if self.must_be_a_folder
                && place == Path::new(&self.name)
                && header.kind != Kind::Folder
            {
                let message = format!("there is no folder {}", self.path.join(&place).display());
                return Err(Error::new(Code::NotFound, sanitize(message))
                    .hint("create it, or drop the last /"));
            }
            let mut content = (&mut tar).take(header.size);
            match self.git_folder_above(&place, &made) {
                Some(git) => skipped = Some(self.path.join(git)),
                None => {
                    let shown = sanitize(self.path.join(&place).display());
                    self.make(&place, &header, &mut content, &mut made)
                        .context(format_args!("write {shown}"))?;
                }
            }
            let rest = content.limit() + stack::padding(header.size);
            io::copy(&mut (&mut tar).take(rest), &mut io::sink())
                .context("read the guest's files")?;
        }
        io::copy(&mut tar, &mut io::sink()).context("read the guest's files")?;
        for (folder, mode) in made.folders.iter().rev() {
            let folder = open_folder(&self.folder, folder).map(File::from);
            folder
                .and_then(|it| it.set_permissions(Permissions::from_mode(*mode)))
                .context("set a folder's mode")?;
        }
        Ok(skipped)
    }

    fn place_of(&self, name: &str) -> Result<PathBuf, Error> {
        match stack::components(name).as_deref() {
            Some([TOP, rest @ ..]) => {
                Ok([self.name.as_os_str()].into_iter().chain(rest.iter().map(OsStr::new)).collect())
            }
            _ => Err(Error::new(
                Code::UnsafePath,
                sanitize(format_args!(
                    "the guest has sent {name:?}, which leads out of the destination"
                )),
            )),
        }
    }

    /// The git guard keeps a guest's hooks and settings out of the user's repositories, and so does this.
    fn git_folder_above<'a>(&self, place: &'a Path, made: &Made) -> Option<&'a Path> {
        let is_git =
            |path: &&Path| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        let is_new = |path: &Path| {
            made.files.contains(path) || made.folders.iter().any(|(it, _)| it == path)
        };
        place.ancestors().filter(is_git).find(|path| {
            !is_new(path) && statat(&self.folder, *path, AtFlags::SYMLINK_NOFOLLOW).is_ok()
        })
    }

    fn parent_of<'a>(&self, place: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        match place.parent().zip(place.file_name()) {
            Some((parent, name)) => Ok((open_folder(&self.folder, parent)?, name)),
            None => Ok((self.folder.try_clone()?, ".".as_ref())),
        }
    }

    fn make(
        &self,
        place: &Path,
        header: &Header,
        content: &mut impl Read,
        made: &mut Made,
    ) -> io::Result<()> {
        let (folder, name) = self.parent_of(place)?;
        let old = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let was_folder = old.map(|it| FileType::from_raw_mode(it.st_mode) == FileType::Directory);
        // No setuid bit, and nothing that others could write to.
        let mode = u32::from(header.mode) & 0o755;
        match (header.kind == Kind::Folder, was_folder) {
            (true, Some(true)) => return Ok(()),
            (true, Some(false)) => {
                return Err(io::Error::other("a file or a symlink is in the way"));
            }
            (false, Some(true)) => return Err(io::Error::other("a folder is in the way")),
            (true, None) => {
                made.folders.push((place.into(), mode));
                return Ok(mkdirat(&folder, name, Mode::RWXU)?);
            }
            (false, _) => {}
        }
        // What was there stays until its replacement is whole.
        let draft = format!(".clawk-copy-{}", std::process::id());
        let mut write = || -> io::Result<()> {
            match &header.kind {
                Kind::Symlink(target) => symlinkat(target, &folder, &draft)?,
                Kind::HardLink(first) => {
                    let first =
                        self.place_of(first).ok().filter(|first| made.files.contains(first));
                    let first = first.ok_or_else(|| {
                        io::Error::other("it is a link to a file outside the copy")
                    })?;
                    let (above, first) = self.parent_of(&first)?;
                    linkat(above, first, &folder, &draft, AtFlags::empty())?;
                }
                Kind::File => {
                    write_whole(&folder, &draft, |file| {
                        if io::copy(content, file)? != header.size {
                            return Err(io::Error::other("the guest has sent only a part of it"));
                        }
                        file.set_permissions(Permissions::from_mode(mode))?;
                        let age = Duration::from_secs(header.mtime.0.try_into().unwrap_or(0));
                        SystemTime::UNIX_EPOCH
                            .checked_add(age)
                            .map_or(Ok(()), |time| file.set_modified(time))
                    })?;
                }
                _ => return Err(io::Error::other("it is a device or a pipe")),
            }
            Ok(renameat(&folder, &draft, &folder, name)?)
        };
        let outcome = write();
        let _ = unlinkat(&folder, &draft, AtFlags::empty());
        made.files.insert(place.into());
        outcome
    }
}

/// Where the filesystem allows it, the file gets its name last, so Ctrl-C leaves no part of it behind.
fn write_whole(
    folder: &OwnedFd,
    name: &str,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    if let Ok(unnamed) = openat(folder, ".", flags | OFlags::TMPFILE, Mode::RUSR) {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&unnamed));
        let mut file = File::from(unnamed);
        fill(&mut file)?;
        return Ok(linkat(CWD, path, folder, name, AtFlags::SYMLINK_FOLLOW)?);
    }
    fill(&mut openat(folder, name, flags | OFlags::CREATE | OFlags::EXCL, Mode::RUSR)?.into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;

    /// Each entry is a name, a type and a link's target.
    fn tar_of(entries: &[(&str, u8, &str)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, kind, target) in entries {
            let content = if *kind == b'0' { &b"guest"[..] } else { b"" };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(tar::EntryType::new(*kind));
            header.set_size(content.len() as u64);
            header.set_mode(0o6777);
            header.set_cksum();
            tar.append(&header, content).unwrap();
        }
        tar.into_inner().unwrap()
    }

    #[test]
    fn a_repository_at_the_destination_keeps_its_git_folder() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        fs::create_dir(top.join(".git")).unwrap();
        let tar = tar_of(&[
            ("top", b'5', ""),
            ("top/.git/config", b'0', ""),
            ("top/new", b'5', ""),
            ("top/new/.git", b'5', ""),
            ("top/new/.git/HEAD", b'0', ""),
        ]);
        let skipped = Destination::open(&top, None, false).unwrap().unpack(&tar[..]).unwrap();
        assert_eq!(skipped, Some(top.join(".git")));
        assert!(!top.join(".git/config").exists());
        assert_eq!(
            fs::metadata(top.join("new/.git/HEAD")).unwrap().permissions().mode() & 0o7777,
            0o755
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_tar_changes_anything_outside_the_destination(entries in prop::collection::vec((
            prop::sample::select(&["top", "top/a", "top/a/kept", "top/a/new", "top/old", "top/old/kept", "top/../kept", "../kept", "/top/a", "kept"][..]),
            prop::sample::select(&b"01256"[..]),
            prop::sample::select(&["..", "../kept", "top/a", "top/a/kept", "top/old/kept", "kept"][..]),
        ), 1..6)) {
            let top = tempfile::tempdir().unwrap();
            let top = top.path().canonicalize().unwrap();
            fs::write(top.join("kept"), "mine").unwrap();
            fs::create_dir(top.join("out")).unwrap();
            std::os::unix::fs::symlink("..", top.join("out/old")).unwrap();
            let _ = Destination::open(&top.join("out"), None, false).unwrap().unpack(&tar_of(&entries)[..]);
            prop_assert_eq!(fs::read_dir(&top).unwrap().count(), 2);
            prop_assert_eq!(fs::read_to_string(top.join("kept")).unwrap(), "mine");
            prop_assert_eq!(std::os::unix::fs::MetadataExt::nlink(&fs::metadata(top.join("kept")).unwrap()), 1);
        }
    }
}
