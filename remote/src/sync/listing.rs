//! What a folder holds. A guest may be changing it, so no link is ever followed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use clawk_message::{Context, HostError, sanitize};
use clawk_sandbox::transfer::{self, Kind};
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, openat, readlinkat, seek, statat,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::invalid;
use super::turn::Turn;

/// That of a qcow2 cluster, so that a packed image has the blocks of a raw one.
pub(super) const BLOCK: usize = 64 << 10;
/// Enough for over two million files, or for 500 GiB in a few.
const MAX_LISTING: usize = 256 << 20;
const MAX_PATH: usize = 4096;
const MAX_SIZE: u64 = 1 << 42;

/// The start of a SHA-256.
pub(super) type Hash = [u8; 24];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Entry {
    Folder { mode: u32 },
    Link { target: Vec<u8> },
    File { mode: u32, modified: (i64, u32), contents: Contents },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Contents {
    pub size: u64,
    /// Those that are not zero, by their numbers.
    #[serde(skip)]
    pub blocks: Vec<(u64, Hash)>,
}

/// In a turn, each has its length in front, in two bytes.
#[derive(Serialize, Deserialize)]
pub(super) enum Item {
    /// Its folder has come before it.
    Entry(Vec<u8>, Entry),
    /// Of the last entry, in rising order.
    Block(u64, Hash),
}

/// By relative paths, so that a folder comes before what is in it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Listing(pub BTreeMap<PathBuf, Entry>);

/// Where a block is.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub path: &'a Path,
    pub offset: u64,
    pub len: usize,
}

pub(super) fn hash(bytes: &[u8]) -> Hash {
    let digest = Sha256::digest(bytes);
    std::array::from_fn(|index| digest[index])
}

/// Opens the folder `path` below `root`.
fn open_folder(root: &Path, path: &Path) -> io::Result<OwnedFd> {
    transfer::open_folder(File::open(root)?, path)
}

/// Opens the folder that `path` is in, and returns its name there.
pub(super) fn open_parent<'a>(root: &Path, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open_folder(root, parent)?, name))
}

pub(super) fn open_at(folder: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(openat(folder, name, flags, Mode::empty())?.into())
}

impl Entry {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Folder { .. } => Kind::Folder,
            Self::Link { .. } => Kind::Link,
            Self::File { .. } => Kind::File,
        }
    }

    pub(super) fn contents(&self) -> Option<&Contents> {
        if let Self::File { contents, .. } = self { Some(contents) } else { None }
    }

    /// No setuid bit, and the owner can always read a file and change a folder.
    fn with_safe_mode(mut self) -> Self {
        match &mut self {
            Self::Folder { mode } => *mode = *mode & 0o777 | 0o700,
            Self::File { mode, .. } => *mode = *mode & 0o777 | 0o400,
            Self::Link { .. } => {}
        }
        self
    }

    fn read(folder: &OwnedFd, name: &OsStr, kind: Kind, buffer: &mut [u8]) -> io::Result<Self> {
        if kind == Kind::Link {
            return Ok(Self::Link { target: readlinkat(folder, name, Vec::new())?.into_bytes() });
        }
        let file = open_at(folder, name)?;
        let found = file.metadata()?;
        let mode = found.mode() & 0o7777;
        if found.is_dir() {
            return Ok(Self::Folder { mode });
        }
        let modified = (found.mtime(), found.mtime_nsec().try_into().unwrap_or(0));
        Ok(Self::File { mode, modified, contents: Contents::read(&file, found.len(), buffer)? })
    }
}

impl Contents {
    fn read(file: &File, size: u64, buffer: &mut [u8]) -> io::Result<Self> {
        static ZEROES: [u8; BLOCK] = [0; BLOCK];
        let mut contents = Self { size, blocks: Vec::new() };
        let mut offset = 0;
        while offset < size {
            let number = match seek(file, SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => break,
                start => start? / BLOCK as u64,
            };
            let Place { offset: start, len, .. } = contents.place("".as_ref(), number);
            let bytes = &mut buffer[..len];
            file.read_exact_at(bytes, start)?;
            if *bytes != ZEROES[..len] {
                contents.blocks.push((number, hash(bytes)));
            }
            offset = start + BLOCK as u64;
        }
        Ok(contents)
    }

    fn place<'a>(&self, path: &'a Path, number: u64) -> Place<'a> {
        let offset = number * BLOCK as u64;
        let len =
            usize::try_from(self.size.saturating_sub(offset)).map_or(BLOCK, |it| it.min(BLOCK));
        Place { path, offset, len }
    }

    pub(super) fn places<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (Hash, Place<'a>)> {
        self.blocks.iter().map(move |(number, hash)| (*hash, self.place(path, *number)))
    }
}

impl Listing {
    /// All below `root` that it `has`. A file that cannot be read is an error if that `is_strict`,
    /// and otherwise differs from every other.
    pub(super) fn of(
        root: &Path,
        has: &dyn Fn(&Path, Kind) -> bool,
        is_strict: bool,
    ) -> io::Result<Self> {
        let mut listing = Self::default();
        let mut pending = vec![PathBuf::new()];
        let mut buffer = vec![0; BLOCK];
        while let Some(above) = pending.pop() {
            let action = |path: &Path| format!("read {}", sanitize(root.join(path).display()));
            let folder = open_folder(root, &above).context(action(&above))?;
            for found in Dir::read_from(&folder)? {
                let found = found?;
                let name = OsStr::from_bytes(found.file_name().to_bytes());
                let Ok(stat) = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
                let kind = match FileType::from_raw_mode(stat.st_mode) {
                    FileType::Directory if name != "." && name != ".." => Kind::Folder,
                    FileType::RegularFile => Kind::File,
                    FileType::Symlink => Kind::Link,
                    _ => continue,
                };
                let path = above.join(name);
                if !has(&path, kind) {
                    continue;
                }
                let entry = match Entry::read(&folder, name, kind, &mut buffer) {
                    Ok(entry) => entry,
                    Err(_) if !is_strict && kind == Kind::File => {
                        let contents = Contents { size: u64::MAX, blocks: Vec::new() };
                        Entry::File { mode: 0, modified: (0, 0), contents }
                    }
                    Err(cause) => return Err(HostError { action: action(&path), cause }.into()),
                };
                pending.extend((entry.kind() == Kind::Folder).then(|| path.clone()));
                listing.0.insert(path, entry);
            }
        }
        Ok(listing)
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = (Hash, Place<'_>)> {
        let files = self.0.iter().filter_map(|(path, entry)| Some((path, entry.contents()?)));
        files.flat_map(|(path, contents)| contents.places(path))
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (path, entry) in &self.0 {
            Item::Entry(path.as_os_str().as_bytes().into(), entry.clone()).write(out)?;
            for (number, hash) in entry.contents().iter().flat_map(|it| &it.blocks) {
                Item::Block(*number, *hash).write(out)?;
            }
        }
        Ok(())
    }

    /// No path in it leads up, or through anything but one of its folders.
    pub(super) fn read(turn: &mut Turn<'_>) -> io::Result<Self> {
        let mut listing = Self::default();
        let mut budget = MAX_LISTING;
        let mut bytes = Vec::new();
        while !turn.is_over()? {
            let mut len = [0; 2];
            turn.read_exact(&mut len)?;
            bytes.resize(u16::from_le_bytes(len).into(), 0);
            turn.read_exact(&mut bytes)?;
            budget = budget
                .checked_sub(bytes.len().max(32))
                .ok_or_else(|| invalid("there are too many files"))?;
            match postcard::from_bytes(&bytes).map_err(invalid)? {
                Item::Entry(path, entry) => listing.add(path, entry)?,
                Item::Block(number, hash) => listing.add_block(number, hash)?,
            }
        }
        Ok(listing)
    }

    fn add(&mut self, bytes: Vec<u8>, entry: Entry) -> io::Result<()> {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        let is_plain = bytes.len() <= MAX_PATH && bytes.split(|&byte| byte == b'/').all(is_name);
        let path = PathBuf::from(OsString::from_vec(bytes));
        let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
        let has_folder =
            parent.is_none_or(|it| self.0.get(it).is_some_and(|it| it.kind() == Kind::Folder));
        let is_next = self.0.last_key_value().is_none_or(|(last, _)| *last < path);
        let is_sane = match &entry {
            Entry::File { modified: (_, nanos), contents, .. } => {
                *nanos < 1_000_000_000 && contents.size <= MAX_SIZE
            }
            _ => true,
        };
        if !(is_plain && has_folder && is_next && is_sane) {
            return Err(invalid(format_args!(
                "{:.200?} cannot be an entry of the folder",
                path.to_string_lossy()
            )));
        }
        self.0.insert(path, entry.with_safe_mode());
        Ok(())
    }

    fn add_block(&mut self, number: u64, hash: Hash) -> io::Result<()> {
        match self.0.values_mut().next_back() {
            Some(Entry::File { contents: Contents { size, blocks }, .. })
                if number < size.div_ceil(BLOCK as u64)
                    && blocks.last().is_none_or(|it| it.0 < number) =>
            {
                blocks.push((number, hash));
                Ok(())
            }
            _ => Err(invalid("a block belongs to no file")),
        }
    }
}

impl Item {
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        let len = u16::try_from(bytes.len()).map_err(|_| invalid("a path is too long"))?;
        out.write_all(&[&len.to_le_bytes()[..], &bytes].concat())
    }
}

/// Reads blocks, and keeps the last file open.
#[derive(Default)]
pub(super) struct Blocks(Option<(PathBuf, File)>);

impl Blocks {
    /// Fails unless the block still has this hash.
    pub(super) fn read<'a>(
        &mut self,
        root: &Path,
        place: &Place<'_>,
        expected: &Hash,
        buffer: &'a mut [u8],
    ) -> io::Result<&'a [u8]> {
        let whole = root.join(place.path);
        let file = match self.0.take().filter(|(path, _)| *path == whole) {
            Some((_, file)) => file,
            None => {
                open_parent(root, place.path).and_then(|(folder, name)| open_at(&folder, name))?
            }
        };
        let bytes = &mut buffer[..place.len];
        if file.read_exact_at(bytes, place.offset).is_err() || hash(bytes) != *expected {
            return Err(io::Error::other(sanitize(format_args!(
                "{} has changed meanwhile, so try again",
                whole.display()
            ))));
        }
        self.0 = Some((whole, file));
        Ok(bytes)
    }
}
