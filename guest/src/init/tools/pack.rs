//! Writing files as a tar.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use clawk_guest::protocol::CHUNK;
use clawk_guest::tool::TOP;
use clawk_message::Context;
use tar::{Builder, EntryType, Header, HeaderMode};

use super::layers;

/// The most that Linux gives for the names of a file's attributes, or for one value.
const MAX_XATTR: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Files, folders and links alone.
    Copy,
    Disk,
    /// The upper folder of an overlay filesystem, whose marks become whiteouts.
    Layer,
}

struct Packer {
    kind: Kind,
    tar: Builder<BufWriter<File>>,
    /// The first name of each file that has several.
    linked: BTreeMap<(u64, u64), PathBuf>,
    buffer: Vec<u8>,
}

pub fn file(path: &Path, follow: bool, output: File) -> io::Result<()> {
    let real = if follow { path.canonicalize() } else { Ok(path.into()) };
    let real = real.context(format_args!("read {}", path.display()))?;
    if real.symlink_metadata().is_ok_and(|it| !(it.is_file() || it.is_dir() || it.is_symlink())) {
        return Err(io::Error::other(format!("{} is neither a file nor a folder", path.display())));
    }
    pack(Kind::Copy, &real, TOP.as_ref(), &[], output)
}

pub fn disk(mut except: Vec<OsString>, links: Vec<OsString>, output: File) -> io::Result<()> {
    // This shows the disk without what is mounted on it.
    layers::keep_mounts_private()?;
    rustix::mount::mount_bind("/", "/sys")?;
    rustix::process::chroot("/sys")?;
    except.extend(links.into_iter().filter(|path| Path::new(path).is_symlink()));
    pack(Kind::Disk, "/".as_ref(), ".".as_ref(), &except, output)
}

pub fn layer(folder: &Path, output: File) -> io::Result<()> {
    pack(Kind::Layer, folder, ".".as_ref(), &[], output)
}

fn pack(kind: Kind, top: &Path, name: &Path, except: &[OsString], output: File) -> io::Result<()> {
    let tar = Builder::new(BufWriter::with_capacity(CHUNK, output));
    let mut packer = Packer { kind, tar, linked: BTreeMap::new(), buffer: vec![0; MAX_XATTR] };
    let mut pending = vec![(top.to_owned(), name.to_owned())];
    while let Some((path, name)) = pending.pop() {
        if except.iter().any(|other| path == *other) {
            continue;
        }
        let children = match packer.add(&path, &name) {
            // A program that runs has removed it since its folder was read.
            Err(error) if error.kind() == io::ErrorKind::NotFound && path != top => continue,
            outcome => outcome.context(format_args!("read {}", path.display()))?,
        };
        pending.extend(children.iter().rev().map(|child| (path.join(child), name.join(child))));
    }
    packer.tar.into_inner()?.flush()
}

impl Packer {
    /// Returns the names in it, if it is a folder.
    fn add(&mut self, path: &Path, name: &Path) -> io::Result<Vec<OsString>> {
        let file = path.symlink_metadata()?;
        let kind = file.file_type();
        let is_special = !(kind.is_file() || kind.is_dir() || kind.is_symlink());
        if kind.is_socket() || is_special && self.kind == Kind::Copy {
            return Ok(Vec::new());
        }
        if self.kind == Kind::Layer && kind.is_char_device() && file.rdev() == 0 {
            let mut whiteout = OsString::from(".wh.");
            whiteout.push(name.file_name().unwrap_or_default());
            return self.add_mark(&name.with_file_name(whiteout)).map(|()| Vec::new());
        }
        let mut header = header_of(&file)?;
        if let Some(first) = self.linked.get(&(file.dev(), file.ino())) {
            header.set_entry_type(EntryType::Link);
            header.set_size(0);
            return self.tar.append_link(&mut header, name, first).map(|()| Vec::new());
        }

        // All that can fail comes before the entry's first byte is written.
        let content = kind.is_file().then(|| File::open(path)).transpose()?;
        let target = kind.is_symlink().then(|| path.read_link()).transpose()?;
        let mut children = Vec::new();
        if kind.is_dir() {
            children =
                fs::read_dir(path)?.map(|it| Ok(it?.file_name())).collect::<io::Result<_>>()?;
            children.sort();
        }
        let mut records = if self.kind == Kind::Copy { Vec::new() } else { self.xattrs(path) };
        let is_opaque = records
            .iter()
            .any(|(key, value)| key == "SCHILY.xattr.trusted.overlay.opaque" && value == b"y");
        records.retain(|(key, _)| !key.starts_with("SCHILY.xattr.trusted.overlay."));
        // The `tar` crate would tidy a target, or cut it short.
        if let Some(target) = target.as_ref().map(|it| it.as_os_str().as_bytes())
            && header.set_link_name_literal(target).is_err()
        {
            records.push(("linkpath".into(), target.into()));
        }
        self.tar.append_pax_extensions(records.iter().map(|(key, value)| (&**key, &**value)))?;
        match content {
            // A file that changes meanwhile must still fill the size in its header.
            Some(content) => {
                let content = content.chain(io::repeat(0)).take(file.len());
                self.tar.append_data(&mut header, name, content)?;
                if file.nlink() > 1 {
                    self.linked.insert((file.dev(), file.ino()), name.into());
                }
            }
            None => self.tar.append_data(&mut header, name, io::empty())?,
        }
        if is_opaque && self.kind == Kind::Layer {
            self.add_mark(&name.join(".wh..wh..opq"))?;
        }
        Ok(children)
    }

    fn add_mark(&mut self, name: &Path) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_size(0);
        self.tar.append_data(&mut header, name, io::empty())
    }

    /// As pax records.
    fn xattrs(&mut self, path: &Path) -> Vec<(String, Vec<u8>)> {
        let len = rustix::fs::llistxattr(path, &mut self.buffer[..]).unwrap_or(0);
        let names = self.buffer[..len].to_vec();
        let mut records = Vec::new();
        for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            let name = OsStr::from_bytes(name);
            if let Ok(len) = rustix::fs::lgetxattr(path, name, &mut self.buffer[..]) {
                records
                    .push((format!("SCHILY.xattr.{}", name.display()), self.buffer[..len].into()));
            }
        }
        records
    }
}

fn header_of(file: &Metadata) -> io::Result<Header> {
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(file, HeaderMode::Complete);
    header.set_mode(file.mode() & 0o7777);
    header.set_mtime(file.mtime().try_into().unwrap_or(0));
    header.set_device_major(rustix::fs::major(file.rdev()))?;
    header.set_device_minor(rustix::fs::minor(file.rdev()))?;
    Ok(header)
}
