//! Decodes a FUSE request, calls the server, and encodes the reply.

use std::io::{Read, Write};

use clawk_devices::{Reader, Writer};
use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::abi::{self, InHeader, OutHeader, opcode};
use super::jobs::PUT_OFF;
use super::name::Name;
use super::nodes::{Link, ROOT};
use super::server::{New, Server};
use super::{Owner, Result, sys};

/// The longest request that is not a write: an extended attribute of 64 KiB, with its name.
const MAX_ARGUMENTS: usize = 68 * 1024;

// The extended attributes of the device's root, through which the guest talks to the server.
const NEXT_CHANGE: &[u8] = b"trusted.clawk.next";
const PAUSE_REPLAY: &[u8] = b"trusted.clawk.pause";
const WATCHED: &[u8] = b"trusted.clawk.watched";
const REGROUP: &[u8] = b"trusted.clawk.regroup";
const REQUEST_COUNT: &[u8] = b"trusted.clawk.requests";
const REPLY_COUNT: &[u8] = b"trusted.clawk.replies";

/// Answers the request in `input`, and returns how much of `output` that filled, unless it is put off.
pub fn answer(
    server: &mut Server,
    input: &mut Reader<'_>,
    output: &mut Writer<'_>,
    may_put_off: bool,
) -> Option<usize> {
    let Ok(header) = input.read_value::<InHeader>() else { return Some(0) };
    server.requests += 1;
    if matches!(header.opcode, opcode::FORGET | opcode::BATCH_FORGET | opcode::INTERRUPT) {
        forget(server, &header, input);
        return Some(0);
    }
    let Ok(mut head) = output.split_to(size_of::<OutHeader>()) else { return Some(0) };
    let room = output.remaining();
    server.caller = Owner { uid: header.uid, gid: header.gid };
    server.deferrable = may_put_off.then_some(header.unique);
    let outcome = call(server, &header, input, output);
    server.deferrable = None;
    server.finish_request();
    if may_put_off && outcome == Err(PUT_OFF) {
        server.requests -= 1;
        return None;
    }
    server.replies += 1;
    if outcome == Err(Errno::STALE) {
        server.retries.begin(header.pid);
    }
    tracing::trace!(header.opcode, header.node, header.pid, ?outcome);
    let (error, body) = match outcome {
        Ok(()) => (0, room - output.remaining()),
        Err(error) => (-sys::guest_errno(error), 0),
    };
    let written = size_of::<OutHeader>() + body;
    let len = u32::try_from(written).unwrap_or(u32::MAX);
    Some(head.write_value(&OutHeader { len, error, unique: header.unique }).map_or(0, |()| written))
}

/// The requests that take no reply. A request that is put off is not interrupted, but answered in the end.
fn forget(server: &mut Server, header: &InHeader, input: &mut Reader<'_>) {
    if header.opcode == opcode::FORGET {
        server.forget(header.node, input.read_value().unwrap_or(0));
    } else if header.opcode == opcode::BATCH_FORGET {
        let count = input.read_value().map_or(0, |batch: abi::BatchForgetIn| batch.count);
        for one in (0..count).map_while(|_| input.read_value::<abi::ForgetOne>().ok()) {
            server.forget(one.node, one.lookups);
        }
    }
}

fn call(
    server: &mut Server,
    header: &InHeader,
    input: &mut Reader<'_>,
    output: &mut Writer<'_>,
) -> Result<()> {
    let node = header.node;
    if header.opcode == opcode::WRITE {
        let write: abi::IoIn = input.read_value().map_err(|_| Errno::INVAL)?;
        let data = input.split_to(write.size as usize).map_err(|_| Errno::INVAL)?;
        return put(output, &size(server.write(node, &write, data)?)?);
    }
    let mut bytes = vec![0; input.remaining().min(MAX_ARGUMENTS)];
    input.read_exact(&mut bytes).map_err(|_| Errno::INVAL)?;
    let mut arguments = Arguments(&bytes);
    if server.replay.is_player(header.pid) && play_along(server, header, Arguments(&bytes), output)?
    {
        return Ok(());
    }
    match header.opcode {
        opcode::INIT => put(output, &server.init(&arguments.value()?)?),
        opcode::DESTROY => {
            server.reset();
            Ok(())
        }
        opcode::STATFS => put(output, &server.statfs(node)?),
        opcode::LOOKUP if server.retries.includes(header.pid) => {
            put(output, &server.lookup_again(&arguments.link(node)?, header.pid)?)
        }
        opcode::LOOKUP => put(output, &server.lookup(&arguments.link(node)?)?),
        opcode::GETATTR => put(output, &server.getattr(node)?),
        opcode::SETATTR => put(output, &server.setattr(node, &arguments.value()?)?),
        opcode::READLINK => put(output, &*server.read_link(node)?),
        opcode::READDIR | opcode::READDIRPLUS => {
            let read: abi::IoIn = arguments.value()?;
            let room = output.remaining().min(read.size as usize);
            let plus = header.opcode == opcode::READDIRPLUS;
            put(output, &*server.read_folder(node, read.offset, room, plus)?)
        }

        opcode::MKNOD => {
            let abi::MknodIn { mode, .. } = arguments.value()?;
            put(output, &server.make(&arguments.link(node)?, New::Node { mode })?)
        }
        opcode::MKDIR => {
            let abi::MkdirIn { mode, .. } = arguments.value()?;
            put(output, &server.make(&arguments.link(node)?, New::Folder { mode })?)
        }
        opcode::SYMLINK => {
            let link = arguments.link(node)?;
            put(output, &server.make(&link, New::Symlink { target: arguments.string()? })?)
        }
        opcode::LINK => {
            let file = arguments.value()?;
            put(output, &server.link(file, &arguments.link(node)?)?)
        }
        opcode::UNLINK => server.remove(&arguments.link(node)?, false),
        opcode::RMDIR => server.remove(&arguments.link(node)?, true),
        opcode::RENAME => {
            let new_folder = arguments.value()?;
            server.rename(&arguments.link(node)?, &arguments.link(new_folder)?, 0)
        }
        opcode::RENAME2 => {
            let abi::Rename2In { new_folder, flags, .. } = arguments.value()?;
            server.rename(&arguments.link(node)?, &arguments.link(new_folder)?, flags)
        }

        opcode::CREATE | opcode::TMPFILE => {
            let create = arguments.value()?;
            let (entry, open) = match header.opcode {
                opcode::CREATE => server.create(&arguments.link(node)?, &create)?,
                _ => server.create_unnamed(node, &create)?,
            };
            put(output, &entry).and_then(|()| put(output, &open))
        }
        opcode::OPEN => {
            put(output, &server.open(node, arguments.value::<abi::OpenIn>()?.flags, header.pid)?)
        }
        opcode::RELEASE => server.release(node),
        opcode::READ => server.read(node, &arguments.value()?, output),
        opcode::FSYNC | opcode::FSYNCDIR => server.sync(node),
        opcode::SYNCFS => server.sync(ROOT),
        opcode::FALLOCATE => server.allocate(node, &arguments.value()?),
        opcode::LSEEK => put(output, &server.seek(node, &arguments.value()?)?),
        opcode::COPY_FILE_RANGE => put(output, &size(server.copy(node, &arguments.value()?)?)?),

        opcode::GETXATTR => {
            let room = arguments.value()?;
            let value = match (node, arguments.string()?) {
                (ROOT, NEXT_CHANGE) if header.pid != 0 => server.next_change(header.pid),
                (ROOT, PAUSE_REPLAY) => {
                    server.replay.pause();
                    Vec::new()
                }
                (ROOT, REQUEST_COUNT) => server.requests.to_string().into_bytes(),
                (ROOT, REPLY_COUNT) => server.replies.to_string().into_bytes(),
                (_, name) => server.get_xattr(node, name)?,
            };
            put_sized(output, room, &value)
        }
        opcode::LISTXATTR => put_sized(output, arguments.value()?, &server.list_xattrs(node)?),
        opcode::SETXATTR => {
            let abi::SetxattrIn { size, flags } = arguments.value()?;
            let name = arguments.string()?;
            let value = arguments.0.get(..size as usize).ok_or(Errno::INVAL)?;
            match (node, name) {
                (ROOT, WATCHED) => server.interests.note_watched(value),
                (ROOT, REGROUP) => server.regroup(),
                _ => server.set_xattr(node, name, value, flags)?,
            }
            Ok(())
        }
        opcode::REMOVEXATTR => server.remove_xattr(node, arguments.string()?),

        // The guest sends no more of a kind once it has heard this. That spares every OPENDIR and
        // RELEASEDIR, since listings are stateless, and every FLUSH, since writes go straight
        // through.
        _ => Err(Errno::NOSYS),
    }
}

/// Answers the thread that replays a change of the host's. Returns false for a request that it
/// makes in earnest, such as writing back a dirty page before it drops that.
fn play_along(
    server: &mut Server,
    header: &InHeader,
    mut arguments: Arguments<'_>,
    output: &mut Writer<'_>,
) -> Result<bool> {
    let node = header.node;
    match header.opcode {
        opcode::LOOKUP => put(output, &server.replay_lookup(&arguments.link(node)?)?)?,
        opcode::GETATTR => put(output, &server.replay_getattr(node)?)?,
        opcode::SETATTR => put(output, &server.replay_setattr(node)?)?,
        opcode::OPEN => put(output, &server.replay_open(node)?)?,
        opcode::READDIRPLUS => {
            let read: abi::IoIn = arguments.value()?;
            let room = output.remaining().min(read.size as usize);
            put(output, &*server.replay_listing(node, read.offset, room)?)?;
        }
        opcode::MKNOD => {
            arguments.value::<abi::MknodIn>()?;
            put(output, &server.replay_creation(&arguments.link(node)?)?)?;
        }
        opcode::MKDIR => {
            arguments.value::<abi::MkdirIn>()?;
            put(output, &server.replay_creation(&arguments.link(node)?)?)?;
        }
        opcode::UNLINK | opcode::RMDIR => server.replay_departure(&arguments.link(node)?, None)?,
        opcode::RENAME => {
            let new_folder = arguments.value()?;
            server.replay_departure(&arguments.link(node)?, Some(&arguments.link(new_folder)?))?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// The part of a request that is yet to be decoded, copied out of the guest's reach.
struct Arguments<'a>(&'a [u8]);

impl<'a> Arguments<'a> {
    fn value<T: FromBytes>(&mut self) -> Result<T> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| Errno::INVAL)?;
        self.0 = rest;
        Ok(value)
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let mut parts = self.0.splitn(2, |&byte| byte == 0);
        let (string, rest) = parts.next().zip(parts.next()).ok_or(Errno::INVAL)?;
        self.0 = rest;
        Ok(string)
    }

    fn link(&mut self, folder: u64) -> Result<Link> {
        Ok(Link { folder, name: Name::new(self.string()?)? })
    }
}

fn put<T: IntoBytes + Immutable + ?Sized>(output: &mut Writer<'_>, value: &T) -> Result<()> {
    output.write_all(value.as_bytes()).map_err(|_| Errno::INVAL)
}

fn size(size: usize) -> Result<abi::Size> {
    Ok(abi::Size { size: size.try_into().map_err(|_| Errno::OVERFLOW)?, pad: 0 })
}

/// Replies as `getxattr` does: with the size alone when the caller has no room at all.
fn put_sized(output: &mut Writer<'_>, room: abi::Size, value: &[u8]) -> Result<()> {
    match room.size as usize {
        0 => put(output, &size(value.len())?),
        room if room < value.len() => Err(Errno::RANGE),
        _ => put(output, value),
    }
}
