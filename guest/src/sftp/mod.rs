//! An SFTP server, of version 3 (draft-ietf-secsh-filexfer-02) as OpenSSH speaks it. It runs in the
//! guest as the user, so a client can reach no more than a shell there could.

mod reply;
mod request;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions, ReadDir};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

use self::reply::Reply;
pub use self::request::{Attributes, Request};

/// OpenSSH's own limit.
const MAX_PACKET: usize = 256 << 10;
const NAMES_AT_ONCE: usize = 100;

/// The bits of an open's flags.
const READ: u32 = 1;
const WRITE: u32 = 2;
const APPEND: u32 = 4;
const CREATE: u32 = 8;
const TRUNCATE: u32 = 16;
const EXCLUSIVE: u32 = 32;

#[derive(Default)]
struct Server {
    files: BTreeMap<u32, File>,
    folders: BTreeMap<u32, ReadDir>,
    last_handle: u32,
}

/// Serves one client until its `input` ends.
pub fn serve(mut input: impl Read, mut output: impl Write) -> io::Result<()> {
    let malformed = || io::Error::other("the client sent a malformed packet");
    let mut server = Server::default();
    let mut prefix = [0; 4];
    while input.read_exact(&mut prefix).is_ok() {
        let len = u32::from_be_bytes(prefix) as usize;
        if len > MAX_PACKET {
            return Err(malformed());
        }
        let mut packet = vec![0; len];
        input.read_exact(&mut packet)?;
        let (id, request) = Request::parse(&packet).ok_or_else(malformed)?;
        output.write_all(&server.answer(request).unwrap_or_else(Reply::Failed).encode(id))?;
    }
    Ok(())
}

fn unknown_handle() -> io::Error {
    io::Error::other("there is no such handle")
}

impl Server {
    fn file(&self, handle: u32) -> io::Result<&File> {
        self.files.get(&handle).ok_or_else(unknown_handle)
    }

    fn next_handle(&mut self) -> u32 {
        self.last_handle = self.last_handle.wrapping_add(1);
        self.last_handle
    }

    fn answer(&mut self, request: Request<'_>) -> io::Result<Reply> {
        let name = |path: PathBuf| Reply::Names(vec![(path.into(), None)]);
        match request {
            Request::Init => return Ok(Reply::Version),
            Request::Open { path, flags, attributes } => {
                let file = open(path, flags, attributes.mode.unwrap_or(0o666))?;
                let handle = self.next_handle();
                self.files.insert(handle, file);
                return Ok(Reply::Handle(handle));
            }
            Request::OpenFolder(path) => {
                let handle = self.next_handle();
                self.folders.insert(handle, fs::read_dir(path)?);
                return Ok(Reply::Handle(handle));
            }
            Request::Read { handle, offset, len } => {
                let mut data = vec![0; (len as usize).min(MAX_PACKET - 1024)];
                let len = self.file(handle)?.read_at(&mut data, offset)?;
                data.truncate(len);
                return Ok(if len == 0 { Reply::End } else { Reply::Data(data) });
            }
            Request::ReadFolder(handle) => {
                let folder = self.folders.get_mut(&handle).ok_or_else(unknown_handle)?;
                let mut names = Vec::new();
                for entry in folder.take(NAMES_AT_ONCE) {
                    let entry = entry?;
                    names.push((entry.file_name(), entry.metadata().ok()));
                }
                return Ok(if names.is_empty() { Reply::End } else { Reply::Names(names) });
            }
            Request::Stat { path, follow: true } => return path.metadata().map(Reply::Attributes),
            Request::Stat { path, .. } => return path.symlink_metadata().map(Reply::Attributes),
            Request::StatOpen(handle) => {
                return self.file(handle)?.metadata().map(Reply::Attributes);
            }
            Request::RealPath(path) => return real_path(path).map(name),
            Request::ReadLink(path) => return path.read_link().map(name),
            Request::Close(handle) => {
                let file = self.files.remove(&handle).map(drop);
                file.or(self.folders.remove(&handle).map(drop)).ok_or_else(unknown_handle)
            }
            Request::Write { handle, offset, data } => {
                self.file(handle)?.write_all_at(data, offset)
            }
            Request::SetStat(path, attributes) => change(path, &attributes),
            Request::SetStatOpen(handle, mut attributes) => {
                let file = self.file(handle)?;
                // The file's mode may forbid opening it again.
                attributes.size.take().map(|size| file.set_len(size)).transpose()?;
                let number = std::os::fd::AsRawFd::as_raw_fd(file);
                change(format!("/proc/self/fd/{number}").as_ref(), &attributes)
            }
            Request::Remove(path) => fs::remove_file(path),
            Request::MakeFolder(path, attributes) => {
                DirBuilder::new().mode(attributes.mode.unwrap_or(0o777)).create(path)
            }
            Request::RemoveFolder(path) => fs::remove_dir(path),
            Request::Rename { to, may_replace: false, .. } if to.symlink_metadata().is_ok() => {
                Err(io::ErrorKind::AlreadyExists.into())
            }
            Request::Rename { from, to, .. } => fs::rename(from, to),
            Request::Link { target, path, is_hard: true } => fs::hard_link(target, path),
            Request::Link { target, path, .. } => symlink(target, path),
            Request::Sync(handle) => self.file(handle)?.sync_all(),
            Request::Unsupported => Err(io::ErrorKind::Unsupported.into()),
        }
        .map(|()| Reply::Done)
    }
}

fn open(path: &Path, flags: u32, mode: u32) -> io::Result<File> {
    let has = |flag| flags & flag != 0;
    File::options()
        .read(has(READ))
        .write(has(WRITE))
        .append(has(APPEND))
        .create(has(CREATE))
        .truncate(has(TRUNCATE) && !has(APPEND))
        .create_new(has(EXCLUSIVE))
        .mode(mode)
        .open(path)
}

/// As with OpenSSH, the last name need not exist. Clients ask before they make a folder.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => Ok(Path::new(".").join(parent).canonicalize()?.join(name)),
        None => Err(error),
    })
}

fn change(path: &Path, attributes: &Attributes) -> io::Result<()> {
    if let Some(size) = attributes.size {
        File::options().write(true).open(path)?.set_len(size)?;
    }
    if let Some(mode) = attributes.mode {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    if let Some((accessed, modified)) = attributes.times {
        let time = |seconds: u32| Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
        let times = Timestamps { last_access: time(accessed), last_modification: time(modified) };
        utimensat(CWD, path, &times, AtFlags::empty())?;
    }
    attributes.owner.map_or(Ok(()), |(uid, gid)| chown(path, Some(uid), Some(gid)))
}
