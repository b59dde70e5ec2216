//! Writing a layer on the host, from files that are copied into a stage.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Read};

use clawk_api::Error;
use clawk_image::stack::{self, Header, Kind};
use clawk_message::{Context, sanitize};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType};

use super::files::{Files, invalid, matches};

/// Linux's limit on a path, in names of one letter.
const MAX_DEPTH: usize = 2048;

/// What is changed of the files on their way.
#[derive(Clone, Default)]
pub(super) struct Changes {
    pub owner: Option<(u32, u32)>,
    pub mode: Option<u16>,
    /// Patterns for what is left out of a folder.
    pub excluded: Vec<String>,
}

pub(super) struct LayerWriter<'a> {
    /// The files that it goes on top of.
    pub below: &'a dyn Files,
    pub changes: Changes,
    tar: Builder<BufWriter<&'a File>>,
    /// Of all but the times, so that a fresh checkout finds the cached steps.
    hash: Sha256,
    folders: HashSet<Vec<String>>,
}

pub(super) fn header(kind: Kind, mode: u16, size: u64) -> Header {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    Header {
        path: String::new(),
        kind,
        size,
        mode,
        uid: 0,
        gid: 0,
        mtime: (now, 0),
        xattrs: Vec::new(),
    }
}

pub(super) fn child(folder: &[String], name: &str) -> Vec<String> {
    folder.iter().cloned().chain([name.into()]).collect()
}

impl<'a> LayerWriter<'a> {
    pub(super) fn new(file: &'a File, below: &'a dyn Files) -> Self {
        let tar = Builder::new(BufWriter::new(file));
        Self {
            below,
            changes: Changes::default(),
            tar,
            hash: Sha256::new(),
            folders: HashSet::new(),
        }
    }

    /// Returns a digest of what it holds.
    pub(super) fn finish(self) -> Result<String, Error> {
        self.tar
            .into_inner()
            .and_then(|mut file| io::Write::flush(&mut file))
            .context("write a layer")?;
        Ok(crate::digest::hex(&self.hash.finalize()))
    }

    /// Makes a folder, and those above it, where they are missing.
    pub(super) fn make_folder(&mut self, path: &[String]) -> Result<(), Error> {
        for len in 1..=path.len() {
            let folder = &path[..len];
            match self.below.header(folder) {
                _ if self.folders.contains(folder) => {}
                Some((old, _)) if old.kind == Kind::Folder => {}
                Some(_) => {
                    return Err(invalid(format_args!("/{} is not a folder", folder.join("/"))));
                }
                None => self.write(folder, header(Kind::Folder, 0o755, 0), io::empty())?,
            }
        }
        Ok(())
    }

    /// Adds one entry, with the folders above it.
    pub(super) fn add(
        &mut self,
        path: &[String],
        mut header: Header,
        content: impl Read,
    ) -> Result<(), Error> {
        let Some((_, above)) = path.split_last() else { return Ok(()) };
        if header.kind != Kind::Folder && self.below.is_folder(path) {
            return Err(invalid(format_args!(
                "a file cannot replace the folder /{}",
                path.join("/")
            )));
        }
        self.make_folder(above)?;
        header.mode = self.changes.mode.unwrap_or(header.mode);
        self.write(path, header, content)
    }

    fn write(
        &mut self,
        path: &[String],
        mut header: Header,
        content: impl Read,
    ) -> Result<(), Error> {
        if let Some((uid, gid)) = self.changes.owner {
            header.uid = uid;
            header.gid = gid;
        }
        if header.kind == Kind::Folder {
            self.folders.insert(path.into());
        }
        header.path = path.join("/");
        self.hash.update(format!("{:?}", Header { mtime: (0, 0), ..header.clone() }));
        let mut content = Hashed { inner: content.take(header.size), hash: &mut self.hash };
        let written = append(&mut self.tar, &header, &mut content).and_then(|()| {
            match content.inner.limit() {
                0 => Ok(()),
                _ => Err(io::Error::other("it became shorter while it was read")),
            }
        });
        Ok(written.context(format_args!("copy /{}", sanitize(&header.path)))?)
    }

    /// Copies a file to `to`, or the contents of a folder into the folder `to`.
    pub(super) fn copy(
        &mut self,
        source: &dyn Files,
        from: &[String],
        to: &[String],
    ) -> Result<(), Error> {
        let mut first_names: HashMap<u64, String> = HashMap::new();
        let mut pending = vec![(from.to_vec(), to.to_vec())];
        while let Some((path, mut place)) = pending.pop() {
            let inner = path[from.len()..].join("/");
            let is_excluded = self.changes.excluded.iter().any(|pattern| matches(pattern, &inner));
            let Some((mut header, identity)) = source.header(&path).filter(|_| !is_excluded) else {
                continue;
            };
            if header.kind == Kind::Folder {
                // The image may have a symlink there, as `/bin` often is.
                let was = std::mem::take(&mut place);
                place = self.below.resolve(&[], &was.join("/"))?;
                if place.len() > MAX_DEPTH {
                    return Err(invalid("folders are nested too deep"));
                }
                let stays = self.below.is_folder(&place) && (path == from || place != was);
                if !stays {
                    self.add(&place, header, io::empty())?;
                }
                let names = source.names(&path)?.into_iter().rev();
                pending.extend(names.map(|name| (child(&path, &name), child(&place, &name))));
            } else if header.kind != Kind::File {
                self.add(&place, header, io::empty())?;
            } else if let Some(first) = first_names.get(&identity) {
                header.kind = Kind::HardLink(first.clone());
                header.size = 0;
                self.add(&place, header, io::empty())?;
            } else {
                first_names.insert(identity, place.join("/"));
                self.add(&place, header, source.content(&path)?)?;
            }
        }
        Ok(())
    }

    /// Unpacks a tar into the folder `to`.
    pub(super) fn unpack(&mut self, mut tar: impl Read, to: &[String]) -> Result<(), Error> {
        self.make_folder(to)?;
        while let Some(mut header) = stack::read_header(&mut tar).context("read the archive")? {
            let below = self.below;
            let place = |name: &str, follow: bool| {
                let names = stack::components(name)
                    .ok_or_else(|| invalid(format_args!("{name} leads out of its archive")))?;
                match names.split_last() {
                    Some((last, above)) if !follow => {
                        Ok(child(&below.resolve(to, &above.join("/"))?, last))
                    }
                    _ => below.resolve(to, &names.join("/")),
                }
            };
            if let Kind::HardLink(target) = &mut header.kind {
                *target = place(target, false)?.join("/");
            }
            let padding = stack::padding(header.size);
            self.add(&place(&header.path, header.kind == Kind::Folder)?, header, &mut tar)?;
            io::copy(&mut (&mut tar).take(padding), &mut io::sink()).context("read the archive")?;
        }
        Ok(())
    }
}

/// Writes the entry `name` of `folder` as a tar whose one top entry is `top`.
pub(crate) fn pack(
    cache: &clawk_vmm::Cache,
    folder: &super::Context,
    name: &[String],
    to: &File,
) -> Result<(), Error> {
    let empty = stack::Stack::empty(cache);
    let below = empty.view().map_err(crate::error::vm_error)?;
    let mut writer = LayerWriter::new(to, &below);
    writer.copy(folder, name, &[clawk_guest::tool::TOP.into()])?;
    writer.finish().map(drop)
}

struct Hashed<'a, R> {
    inner: R,
    hash: &'a mut Sha256,
}

impl<R: Read> Read for Hashed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.hash.update(&buffer[..len]);
        Ok(len)
    }
}

fn append(
    tar: &mut Builder<impl io::Write>,
    header: &Header,
    content: impl Read,
) -> io::Result<()> {
    let mut raw = tar::Header::new_gnu();
    raw.set_mode(header.mode.into());
    raw.set_uid(header.uid.into());
    raw.set_gid(header.gid.into());
    raw.set_mtime(header.mtime.0.try_into().unwrap_or(0));
    raw.set_size(header.size);
    let mut records: Vec<(String, &[u8])> = header
        .xattrs
        .iter()
        .map(|(name, value)| (format!("SCHILY.xattr.{name}"), &value[..]))
        .collect();
    raw.set_entry_type(match header.kind {
        Kind::File => EntryType::Regular,
        Kind::Folder => EntryType::Directory,
        Kind::HardLink(_) => EntryType::Link,
        Kind::Symlink(_) => EntryType::Symlink,
        Kind::CharDevice { .. } => EntryType::Char,
        Kind::BlockDevice { .. } => EntryType::Block,
        Kind::Fifo => EntryType::Fifo,
    });
    match &header.kind {
        Kind::HardLink(target) | Kind::Symlink(target) => {
            records.push(("linkpath".into(), target.as_bytes()))
        }
        &Kind::CharDevice { major, minor } | &Kind::BlockDevice { major, minor } => {
            raw.set_device_major(major)?;
            raw.set_device_minor(minor)?;
        }
        Kind::File | Kind::Folder | Kind::Fifo => {}
    }
    tar.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), *value)))?;
    tar.append_data(&mut raw, &header.path, content)
}

/// Reads `USER[:GROUP]` as `--chown` does. Without a group, a name has its own, and a number the
/// group of that number.
pub(super) fn owner(files: &dyn Files, text: &str) -> Result<(u32, u32), Error> {
    let field = |file: &str, name: &str, index: usize| {
        let text = files.text(file).unwrap_or_default();
        let line = text.lines().find(|line| line.split(':').next() == Some(name));
        let found = line.and_then(|line| line.split(':').nth(index)?.parse().ok());
        let id = name.parse().ok().or(found).or((name == "root").then_some(0));
        id.ok_or_else(|| invalid(format_args!("the image's {file} has no {name}")))
    };
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    let gid = if group.is_empty() {
        field("/etc/passwd", user, 3)
    } else {
        field("/etc/group", group, 2)
    };
    Ok((field("/etc/passwd", user, 2)?, gid?))
}
