//! Reading a client's packets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// What a client wants changed of a file.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub(super) size: Option<u64>,
    pub(super) owner: Option<(u32, u32)>,
    pub(super) mode: Option<u32>,
    /// Of the last access, and of the last change.
    pub(super) times: Option<(u32, u32)>,
}

/// The bits that say which attributes follow.
pub(super) const HAS_SIZE: u32 = 1;
pub(super) const HAS_OWNER: u32 = 2;
pub(super) const HAS_MODE: u32 = 4;
pub(super) const HAS_TIMES: u32 = 8;

/// One request. The numbers of 32 bits are handles, unless they have a name.
#[derive(Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its packet")]
pub enum Request<'a> {
    Init,
    Open { path: &'a Path, flags: u32, attributes: Attributes },
    Close(u32),
    Read { handle: u32, offset: u64, len: u32 },
    Write { handle: u32, offset: u64, data: &'a [u8] },
    Stat { path: &'a Path, follow: bool },
    StatOpen(u32),
    SetStat(&'a Path, Attributes),
    SetStatOpen(u32, Attributes),
    OpenFolder(&'a Path),
    ReadFolder(u32),
    Remove(&'a Path),
    MakeFolder(&'a Path, Attributes),
    RemoveFolder(&'a Path),
    RealPath(&'a Path),
    Rename { from: &'a Path, to: &'a Path, may_replace: bool },
    ReadLink(&'a Path),
    Link { target: &'a Path, path: &'a Path, is_hard: bool },
    Sync(u32),
    Unsupported,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn offset(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()? as usize;
        self.0.split_off(..len)
    }

    fn path(&mut self) -> Option<&'a Path> {
        let bytes = self.bytes()?;
        Some(OsStr::from_bytes(if bytes.is_empty() { b"." } else { bytes }).as_ref())
    }

    fn handle(&mut self) -> Option<u32> {
        self.bytes()?.try_into().ok().map(u32::from_be_bytes)
    }

    fn attributes(&mut self) -> Option<Attributes> {
        let flags = self.number()?;
        let mut attributes = Attributes::default();
        if flags & HAS_SIZE != 0 {
            attributes.size = Some(self.offset()?);
        }
        if flags & HAS_OWNER != 0 {
            attributes.owner = Some((self.number()?, self.number()?));
        }
        if flags & HAS_MODE != 0 {
            attributes.mode = Some(self.number()? & 0o7777);
        }
        if flags & HAS_TIMES != 0 {
            attributes.times = Some((self.number()?, self.number()?));
        }
        Some(attributes)
    }
}

impl<'a> Request<'a> {
    /// The id and the request in a packet without its length, or `None` if that is malformed.
    pub fn parse(packet: &'a [u8]) -> Option<(u32, Self)> {
        let mut it = Fields(packet);
        let [kind] = it.array()?;
        let id = it.number()?;
        let request = match kind {
            1 => Self::Init,
            3 => Self::Open { path: it.path()?, flags: it.number()?, attributes: it.attributes()? },
            4 => Self::Close(it.handle()?),
            5 => Self::Read { handle: it.handle()?, offset: it.offset()?, len: it.number()? },
            6 => Self::Write { handle: it.handle()?, offset: it.offset()?, data: it.bytes()? },
            7 => Self::Stat { path: it.path()?, follow: false },
            8 => Self::StatOpen(it.handle()?),
            9 => Self::SetStat(it.path()?, it.attributes()?),
            10 => Self::SetStatOpen(it.handle()?, it.attributes()?),
            11 => Self::OpenFolder(it.path()?),
            12 => Self::ReadFolder(it.handle()?),
            13 => Self::Remove(it.path()?),
            14 => Self::MakeFolder(it.path()?, it.attributes()?),
            15 => Self::RemoveFolder(it.path()?),
            16 => Self::RealPath(it.path()?),
            17 => Self::Stat { path: it.path()?, follow: true },
            18 => Self::Rename { from: it.path()?, to: it.path()?, may_replace: false },
            19 => Self::ReadLink(it.path()?),
            // OpenSSH reversed the draft's order, and every client follows it.
            20 => Self::Link { target: it.path()?, path: it.path()?, is_hard: false },
            200 => match it.bytes()? {
                b"posix-rename@openssh.com" => {
                    Self::Rename { from: it.path()?, to: it.path()?, may_replace: true }
                }
                b"hardlink@openssh.com" => {
                    Self::Link { target: it.path()?, path: it.path()?, is_hard: true }
                }
                b"fsync@openssh.com" => Self::Sync(it.handle()?),
                _ => Self::Unsupported,
            },
            _ => Self::Unsupported,
        };
        Some((id, request))
    }
}
