//! Reads tar headers, with their GNU and pax extensions.
//!
//! The `tar` crate decodes the fields. Its archive reader is not used, because that allocates
//! whatever size an extension claims.

use std::collections::BTreeMap;
use std::io::{self, Read};

use ::tar::EntryType;

const BLOCK: u64 = 512;
/// For all the extensions of one entry together.
const MAX_EXTENSIONS: u64 = 1 << 20;

/// What an entry is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the usual kinds of file")]
pub enum Kind {
    File,
    Folder,
    HardLink(String),
    Symlink(String),
    CharDevice { major: u32, minor: u32 },
    BlockDevice { major: u32, minor: u32 },
    Fifo,
}

/// One entry of a tar, without its content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the usual fields of a tar")]
pub struct Header {
    pub path: String,
    pub kind: Kind,
    /// How many bytes of content follow, before the [`padding`].
    pub size: u64,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    /// Seconds and nanoseconds.
    pub mtime: (i64, u32),
    pub xattrs: Vec<(String, Vec<u8>)>,
}

impl Header {
    /// Roughly the memory that this takes.
    pub fn weight(&self) -> u64 {
        let link = match &self.kind {
            Kind::HardLink(target) | Kind::Symlink(target) => target.len(),
            _ => 0,
        };
        let xattrs: usize = self.xattrs.iter().map(|(name, v)| 64 + name.len() + v.len()).sum();
        (size_of::<Self>() + self.path.len() + link + xattrs) as u64
    }
}

/// The zeros that follow `size` bytes of content.
pub fn padding(size: u64) -> u64 {
    size.wrapping_neg() % BLOCK
}

/// The names along a path, from the archive's root whether or not it starts with `/`. `None` if it
/// leaves that root.
pub fn components(path: &str) -> Option<Vec<&str>> {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            _ => names.push(name),
        }
    }
    Some(names)
}

/// Pax records by keyword. GNU long names are kept as `path` and `linkpath`.
type Records = BTreeMap<String, Vec<u8>>;

/// Reads up to the next entry's content. `None` is the end of the archive.
pub fn read_header(input: &mut impl Read) -> io::Result<Option<Header>> {
    let mut records = Records::new();
    let mut allowance = MAX_EXTENSIONS;
    while let Some(raw) = read_block(input)? {
        let kind = raw.entry_type();
        if !matches!(kind.as_byte(), b'L' | b'K' | b'x' | b'g') {
            return decode(&raw, records).map(Some);
        }
        let size = raw.entry_size()?;
        allowance = allowance
            .checked_sub(size.saturating_add(BLOCK))
            .ok_or_else(|| io::Error::other("an entry has over 1 MiB of extended headers"))?;
        let mut data = Vec::new();
        if input.take(size).read_to_end(&mut data)? as u64 != size {
            return Err(truncated());
        }
        io::copy(&mut input.take(padding(size)), &mut io::sink())?;

        let name = || data.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        match kind {
            EntryType::GNULongName => drop(records.insert("path".into(), name())),
            EntryType::GNULongLink => drop(records.insert("linkpath".into(), name())),
            EntryType::XHeader => parse_pax(&data, &mut records)
                .ok_or_else(|| io::Error::other("a pax header is malformed"))?,
            // Container runtimes ignore global headers too.
            _ => {}
        }
    }
    Ok(None)
}

pub(crate) fn truncated() -> io::Error {
    io::Error::other("the tar is cut short")
}

fn read_block(input: &mut impl Read) -> io::Result<Option<::tar::Header>> {
    let mut block = Vec::with_capacity(512);
    input.take(BLOCK).read_to_end(&mut block)?;
    // Some tools leave out the closing blocks.
    if block.iter().all(|byte| *byte == 0) {
        return Ok(None);
    }
    let not_a_tar = || io::Error::other("it is not a tar, or a damaged one");
    if block.len() as u64 != BLOCK {
        return Err(not_a_tar());
    }
    let raw = ::tar::Header::from_byte_slice(&block).clone();
    let mut summed = raw.clone();
    summed.set_cksum();
    if raw.cksum().ok() != summed.cksum().ok() {
        return Err(not_a_tar());
    }
    Ok(Some(raw))
}

/// Each record is `<length> <keyword>=<value>\n`, and a value may hold any byte (POSIX, pax,
/// "pax Extended Header").
fn parse_pax(mut data: &[u8], records: &mut Records) -> Option<()> {
    while data.first().is_some_and(|byte| *byte != 0) {
        let space = data.iter().position(|byte| *byte == b' ')?;
        let (record, rest) = data.split_at_checked(number(data.get(..space)?)?)?;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let mut parts = record.splitn(2, |byte| *byte == b'=');
        records.insert(String::from_utf8_lossy(parts.next()?).into(), parts.next()?.to_vec());
        data = rest;
    }
    Some(())
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn time(text: &[u8]) -> Option<(i64, u32)> {
    let mut parts = text.splitn(2, |byte| *byte == b'.');
    let seconds = number(parts.next()?)?;
    let fraction = parts.next().unwrap_or_default().iter().chain(&[b'0'; 9]).take(9);
    Some((seconds, number(&fraction.copied().collect::<Vec<_>>())?))
}

fn text(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let name = error.as_bytes().escape_ascii();
        io::Error::other(format!("the name \"{name}\" is not UTF-8: rename or remove that file"))
    })
}

fn decode(raw: &::tar::Header, mut records: Records) -> io::Result<Header> {
    let path = text(records.remove("path").unwrap_or_else(|| raw.path_bytes().into()))?;
    let refuse = |what: &str| io::Error::other(format!("{path:?} {what}"));
    let link = records.remove("linkpath").or_else(|| raw.link_name_bytes().map(Into::into));
    let device = || -> io::Result<_> {
        Ok((raw.device_major()?.unwrap_or(0), raw.device_minor()?.unwrap_or(0)))
    };
    let is_sparse = records.keys().any(|keyword| keyword.starts_with("GNU.sparse."));
    let kind = match raw.entry_type() {
        kind if is_sparse || kind.is_gnu_sparse() => {
            return Err(refuse("is stored sparse: pack the layer without `--sparse`"));
        }
        EntryType::Regular if path.ends_with('/') => Kind::Folder,
        EntryType::Regular | EntryType::Continuous => Kind::File,
        EntryType::Directory => Kind::Folder,
        EntryType::Link => Kind::HardLink(text(link.unwrap_or_default())?),
        EntryType::Symlink => Kind::Symlink(text(link.unwrap_or_default())?),
        EntryType::Char => device().map(|(major, minor)| Kind::CharDevice { major, minor })?,
        EntryType::Block => device().map(|(major, minor)| Kind::BlockDevice { major, minor })?,
        EntryType::Fifo => Kind::Fifo,
        _ => return Err(refuse("has an unknown type")),
    };

    let old = raw.as_old();
    // A field that was never filled in means zero.
    let field = |bytes: &[u8], value: io::Result<u64>| {
        if bytes.iter().all(|byte| matches!(byte, 0 | b' ')) { Some(0) } else { value.ok() }
    };
    let integer = |keyword: &str, plain| records.get(keyword).map_or(plain, |text| number(text));
    let header = || {
        let size = integer("size", field(&old.size, raw.entry_size()))?;
        Some(Header {
            size: if kind == Kind::File { size } else { 0 },
            mode: (field(&old.mode, raw.mode().map(u64::from))? & 0o7777) as u16,
            uid: integer("uid", field(&old.uid, raw.uid()))?.try_into().ok()?,
            gid: integer("gid", field(&old.gid, raw.gid()))?.try_into().ok()?,
            mtime: match records.get("mtime") {
                Some(text) => time(text)?,
                None => (field(&old.mtime, raw.mtime())?.cast_signed(), 0),
            },
            xattrs: (records.iter())
                .filter_map(|(k, v)| Some((k.strip_prefix("SCHILY.xattr.")?.into(), v.clone())))
                .collect(),
            path: path.clone(),
            kind,
        })
    };
    header().ok_or_else(|| refuse("has a malformed header"))
}
