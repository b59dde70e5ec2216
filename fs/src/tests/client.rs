//! The guest's side of the protocol.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clawk_devices::test_driver::Driver;
use rustix::io::Errno;
use tempfile::TempDir;
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::{self, opcode};
use crate::nodes::ROOT;
use crate::{Export, Fs, Owner, Result, sys};

pub const AGENT: Owner = Owner { uid: 1234, gid: 5678 };
pub const READ_WRITE: u32 = 2;

pub struct Client {
    pub fs: Fs,
    driver: Driver,
    pub uid: u32,
    /// The node of the export called `share`.
    pub top: u64,
}

/// A folder to share, beside a file and a folder that must stay out of reach.
pub struct Host(TempDir);

impl Host {
    pub fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        std::fs::create_dir(host.share()).unwrap();
        std::fs::create_dir(host.outside()).unwrap();
        std::fs::write(host.outside().join("secret"), "secret").unwrap();
        host
    }

    pub fn share(&self) -> PathBuf {
        self.0.path().join("share")
    }

    pub fn outside(&self) -> PathBuf {
        self.0.path().join("outside")
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.share().join(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn export(&self) -> Export {
        Export::new("share", &self.share()).unwrap()
    }

    pub fn client(&self) -> Client {
        Client::new(vec![self.export()])
    }
}

/// Everything about the tree at `path` that a change would show in.
pub fn fingerprint(path: &Path) -> String {
    use std::os::unix::fs::MetadataExt;
    let meta = path.symlink_metadata().unwrap();
    let facts = (meta.mode(), meta.nlink(), meta.len(), meta.ctime(), meta.ctime_nsec());
    let mut lines = vec![format!("{path:?} {facts:?}")];
    if meta.is_dir() {
        lines.extend(path.read_dir().unwrap().map(|entry| fingerprint(&entry.unwrap().path())));
    } else if meta.is_file() {
        lines.push(format!("{path:?} {:?}", std::fs::read(path).unwrap()));
    }
    lines.sort();
    lines.join("\n")
}

pub fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [text.as_ref(), b"\0"].concat()
}

fn parse<T: FromBytes>(bytes: Vec<u8>) -> T {
    T::read_from_prefix(&bytes).unwrap().0
}

impl Client {
    pub fn new(exports: Vec<Export>) -> Self {
        Self::of(Fs::new(exports, AGENT).unwrap())
    }

    pub fn of(fs: Fs) -> Self {
        let mut client = Self { fs, driver: Driver::new(2), uid: AGENT.uid, top: 0 };
        let offer = abi::InitIn { major: 7, minor: 41, max_readahead: 1 << 17, flags: !0 };
        client.call(opcode::INIT, 0, &[offer.as_bytes()]).unwrap();
        client.top = client.lookup(ROOT, "share").unwrap().node;
        client
    }

    fn header(&self, opcode: u32, node: u64) -> abi::InHeader {
        abi::InHeader { opcode, node, unique: 7, uid: self.uid, pid: 99, ..Default::default() }
    }

    /// Sends a request, and returns the whole reply, of which there may be none.
    pub fn send(&mut self, opcode: u32, node: u64, parts: &[&[u8]], room: usize) -> Vec<u8> {
        let header = self.header(opcode, node);
        let inputs = [&[header.as_bytes()], parts].concat();
        self.driver.call(&mut self.fs, 1, &inputs, &[size_of::<abi::OutHeader>(), room])
    }

    /// Offers a request, and runs nothing. `number` tells its reply from the others.
    pub fn offer(&mut self, number: u64, opcode: u32, node: u64, parts: &[&[u8]]) {
        let header = abi::InHeader { unique: number, ..self.header(opcode, node) };
        self.driver.offer(1, &[&[header.as_bytes()], parts].concat(), &[8192]);
    }

    /// Runs the device, and returns the number and the error of each reply, in their order.
    pub fn replies(&mut self) -> Vec<(u64, i32)> {
        self.driver.run(&mut self.fs).unwrap();
        let replies = std::iter::from_fn(|| self.driver.collect(1)).map(parse::<abi::OutHeader>);
        replies.map(|reply| (reply.unique, reply.error)).collect()
    }

    pub fn call(&mut self, opcode: u32, node: u64, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let reply = self.send(opcode, node, parts, 8192);
        let (header, body) = abi::OutHeader::read_from_prefix(&reply).unwrap();
        assert_eq!((header.unique, header.len as usize), (7, reply.len()));
        match header.error {
            0 => Ok(body.to_vec()),
            error => {
                let mut known = (1..200).map(Errno::from_raw_os_error);
                Err(known.find(|&known| sys::guest_errno(known) == -error).unwrap())
            }
        }
    }

    pub fn forget(&mut self, node: u64, lookups: u64) {
        let header = self.header(opcode::FORGET, node);
        let reply =
            self.driver.call(&mut self.fs, 0, &[header.as_bytes(), lookups.as_bytes()], &[]);
        assert!(reply.is_empty());
    }

    pub fn lookup(&mut self, folder: u64, name: impl AsRef<[u8]>) -> Result<abi::EntryOut> {
        let entry: abi::EntryOut = parse(self.call(opcode::LOOKUP, folder, &[&string(name)])?);
        if entry.node == 0 { Err(Errno::NOENT) } else { Ok(entry) }
    }

    pub fn walk(&mut self, path: &str) -> Result<u64> {
        path.split('/').try_fold(self.top, |folder, name| Ok(self.lookup(folder, name)?.node))
    }

    pub fn getattr(&mut self, node: u64) -> Result<abi::Attr> {
        Ok(parse::<abi::AttrOut>(self.call(opcode::GETATTR, node, &[&[0; 16]])?).attr)
    }

    pub fn setattr(&mut self, node: u64, new: abi::SetattrIn) -> Result<abi::Attr> {
        Ok(parse::<abi::AttrOut>(self.call(opcode::SETATTR, node, &[new.as_bytes()])?).attr)
    }

    pub fn chmod(&mut self, node: u64, mode: u32) -> Result<abi::Attr> {
        self.setattr(node, abi::SetattrIn { valid: abi::set::MODE, mode, ..Default::default() })
    }

    fn entry(&mut self, opcode: u32, folder: u64, parts: &[&[u8]]) -> Result<u64> {
        Ok(parse::<abi::EntryOut>(self.call(opcode, folder, parts)?).node)
    }

    pub fn create(&mut self, folder: u64, name: impl AsRef<[u8]>, mode: u32) -> Result<u64> {
        let create = abi::CreateIn { flags: READ_WRITE, mode, ..Default::default() };
        self.entry(opcode::CREATE, folder, &[create.as_bytes(), &string(name)])
    }

    pub fn mkdir(&mut self, folder: u64, name: &str, mode: u32) -> Result<u64> {
        let mkdir = abi::MkdirIn { mode, umask: 0 };
        self.entry(opcode::MKDIR, folder, &[mkdir.as_bytes(), &string(name)])
    }

    pub fn mknod(&mut self, folder: u64, name: &str, mode: u32) -> Result<u64> {
        let mknod = abi::MknodIn { mode, rdev: 0x103, ..Default::default() };
        self.entry(opcode::MKNOD, folder, &[mknod.as_bytes(), &string(name)])
    }

    pub fn symlink(&mut self, folder: u64, name: &str, target: &str) -> Result<u64> {
        self.entry(opcode::SYMLINK, folder, &[&string(name), &string(target)])
    }

    pub fn link(&mut self, node: u64, folder: u64, name: &str) -> Result<u64> {
        self.entry(opcode::LINK, folder, &[node.as_bytes(), &string(name)])
    }

    pub fn unlink(&mut self, folder: u64, name: &str) -> Result<()> {
        self.call(opcode::UNLINK, folder, &[&string(name)]).map(drop)
    }

    pub fn rmdir(&mut self, folder: u64, name: &str) -> Result<()> {
        self.call(opcode::RMDIR, folder, &[&string(name)]).map(drop)
    }

    pub fn rename(&mut self, from: (u64, &str), to: (u64, &str), flags: u32) -> Result<()> {
        let rename = abi::Rename2In { new_folder: to.0, flags, pad: 0 };
        self.call(opcode::RENAME2, from.0, &[rename.as_bytes(), &string(from.1), &string(to.1)])
            .map(drop)
    }

    pub fn open(&mut self, node: u64, flags: u32) -> Result<abi::OpenOut> {
        let open = abi::OpenIn { flags, open_flags: 0 };
        self.call(opcode::OPEN, node, &[open.as_bytes()]).map(parse)
    }

    pub fn release(&mut self, node: u64) {
        self.call(opcode::RELEASE, node, &[&[0; 24]]).unwrap();
    }

    pub fn read(&mut self, node: u64) -> Result<String> {
        let read = abi::IoIn { size: 8192, ..Default::default() };
        Ok(String::from_utf8(self.call(opcode::READ, node, &[read.as_bytes()])?).unwrap())
    }

    pub fn write(&mut self, node: u64, offset: u64, text: &str) -> Result<()> {
        let size = text.len().try_into().unwrap();
        let write = abi::IoIn { offset, size, ..Default::default() };
        let reply = self.call(opcode::WRITE, node, &[write.as_bytes(), text.as_bytes()])?;
        assert_eq!(parse::<abi::Size>(reply).size, size);
        Ok(())
    }

    /// Asks for changes as init does, but replays none. Returns each once, as `LETTER PATH`.
    pub fn changes(&mut self) -> BTreeSet<String> {
        let room = abi::Size { size: 8192, pad: 0 };
        let name = string("trusted.clawk.next");
        let next = || self.call(opcode::GETXATTR, ROOT, &[room.as_bytes(), &name]).unwrap();
        let changes = std::iter::repeat_with(next).take_while(|change| !change.is_empty());
        changes.map(|c| format!("{} {}", char::from(c[4]), c[5..].escape_ascii())).collect()
    }

    pub fn set_xattr(&mut self, node: u64, name: &str, value: &str) -> Result<()> {
        let set = abi::SetxattrIn { size: value.len().try_into().unwrap(), flags: 0 };
        self.call(opcode::SETXATTR, node, &[set.as_bytes(), &string(name), value.as_bytes()])
            .map(drop)
    }

    /// One reply's worth of (position, name).
    pub fn list_after(&mut self, folder: u64, offset: u64) -> Result<Vec<(u64, String)>> {
        let read = abi::IoIn { offset, size: 4096, ..Default::default() };
        let reply = self.call(opcode::READDIRPLUS, folder, &[read.as_bytes()])?;
        let mut rest = &reply[..];
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let (dirent, tail) =
                abi::Dirent::read_from_prefix(&rest[size_of::<abi::EntryOut>()..]).unwrap();
            let len = dirent.name_len as usize;
            entries.push((dirent.next, String::from_utf8_lossy(&tail[..len]).into_owned()));
            rest = &tail[len.next_multiple_of(8)..];
        }
        Ok(entries)
    }

    /// The sorted names in `folder`, without `.` and `..`.
    pub fn list(&mut self, folder: u64) -> Vec<String> {
        let mut names = Vec::new();
        let mut offset = 2;
        loop {
            let batch = self.list_after(folder, offset).unwrap();
            let Some(last) = batch.last() else { break };
            offset = last.0;
            names.extend(batch.into_iter().map(|entry| entry.1));
        }
        names.sort();
        names
    }
}
