//! Learning from a pack which commits descend from which (gitformat-pack(5)).
//!
//! A commit is known by the hash of its own text, so a guest cannot make up its parents.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, Read};
use std::rc::Rc;

use flate2::bufread::ZlibDecoder;
use ring::digest;

use super::lines::malformed;

const COMMIT: u8 = 1;
const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;
const MAX_COMMIT: usize = 1 << 20;
/// Of all the commits that are kept, each with an allowance for its entries.
const MAX_KEPT: usize = 32 << 20;
const ENTRY_COST: usize = 256;
const MAX_INFLATED: u64 = 256 << 20;
const MAX_OBJECTS: u32 = 1 << 20;

pub(super) struct Ancestry {
    /// In hexadecimal digits.
    id_len: usize,
    by_id: HashMap<String, Rc<[u8]>>,
    by_offset: HashMap<u64, Rc<[u8]>>,
    kept: usize,
    inflated: u64,
}

/// Knows how far it has read.
struct Counted<R> {
    input: R,
    offset: u64,
}

impl<R: BufRead> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&len| self.offset += len as u64)
    }
}

impl<R: BufRead> BufRead for Counted<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.input.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.offset += amount as u64;
        self.input.consume(amount);
    }
}

fn byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte).map(|()| byte[0])
}

/// The bytes of a number of variable length, of which each has seven bits.
fn digits(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    while all.len() < 8 {
        let next = byte(input)?;
        all.push(next & 0x7f);
        if next & 0x80 == 0 {
            return Ok(all);
        }
    }
    Err(malformed())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Ancestry {
    pub(super) fn new(id_len: usize) -> Self {
        Self { id_len, by_id: HashMap::new(), by_offset: HashMap::new(), kept: 0, inflated: 0 }
    }

    /// Reads objects until there are no more, or what is known `is_enough`.
    pub(super) fn learn(
        &mut self,
        input: &mut impl BufRead,
        is_enough: impl Fn(&Self) -> bool,
    ) -> io::Result<()> {
        let mut input = Counted { input, offset: 0 };
        self.by_offset.clear();
        let mut head = [0; 12];
        input.read_exact(&mut head)?;
        let [b'P', b'A', b'C', b'K', 0, 0, 0, 2, count @ ..] = head else {
            return Err(malformed());
        };
        for index in 1..=u32::from_be_bytes(count).min(MAX_OBJECTS) {
            self.read_object(&mut input)?;
            // Commits come first, and asking takes time.
            if index.is_power_of_two() && is_enough(self) {
                break;
            }
        }
        Ok(())
    }

    fn read_object(&mut self, input: &mut Counted<impl BufRead>) -> io::Result<()> {
        let offset = input.offset;
        let kind = digits(input)?.first().map_or(0, |first| first >> 4);
        let base = match kind {
            OFFSET_DELTA => {
                let all = digits(input)?.into_iter().map(u64::from);
                let distance = all.reduce(|sum, digit| (sum + 1) << 7 | digit).unwrap_or_default();
                offset.checked_sub(distance).and_then(|at| self.by_offset.get(&at)).cloned()
            }
            ID_DELTA => {
                let mut id = vec![0; self.id_len / 2];
                input.read_exact(&mut id)?;
                self.by_id.get(&hex(&id)).cloned()
            }
            _ => None,
        };
        let mut data = ZlibDecoder::new(input).take(MAX_INFLATED - self.inflated);
        let mut text = Vec::new();
        if kind == COMMIT || base.is_some() {
            data.by_ref().take(MAX_COMMIT as u64).read_to_end(&mut text)?;
        }
        let dropped = io::copy(&mut data, &mut io::sink())?;
        self.inflated += text.len() as u64 + dropped;
        if data.limit() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        match base {
            _ if dropped > 0 || text.is_empty() => Ok(()),
            Some(base) => self.keep(offset, patch(&base, &text)?),
            None => self.keep(offset, text),
        }
    }

    fn keep(&mut self, offset: u64, commit: Vec<u8>) -> io::Result<()> {
        self.kept += commit.len() + ENTRY_COST;
        if self.kept > MAX_KEPT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let sha1 = &digest::SHA1_FOR_LEGACY_USE_ONLY;
        let mut hash = digest::Context::new(if self.id_len == 40 { sha1 } else { &digest::SHA256 });
        hash.update(format!("commit {}\0", commit.len()).as_bytes());
        hash.update(&commit);
        let commit: Rc<[u8]> = commit.into();
        self.by_id.insert(hex(hash.finish().as_ref()), commit.clone());
        self.by_offset.insert(offset, commit);
        Ok(())
    }

    /// Follows the commits that are known from `new` back to `old`. If they do not lead there, it
    /// fails with the unknown ones that they end at.
    pub(super) fn trace<'a>(&'a self, new: &'a str, old: &str) -> Result<(), Vec<&'a str>> {
        let mut seen = HashSet::new();
        let mut due = vec![new];
        while let Some(id) = due.pop() {
            if id == old {
                return Ok(());
            }
            let Some(commit) = seen.insert(id).then(|| self.by_id.get(id)).flatten() else {
                continue;
            };
            // git heeds only those that follow the tree's line directly.
            let lines = commit.split(|&byte| byte == b'\n').skip(1);
            due.extend(lines.map_while(|line| str::from_utf8(line.strip_prefix(b"parent ")?).ok()));
        }
        Err(seen.into_iter().filter(|id| !self.by_id.contains_key(*id)).collect())
    }
}

fn patch(base: &[u8], mut delta: &[u8]) -> io::Result<Vec<u8>> {
    let input = &mut delta;
    // The sizes of the base and of the result, which the server checks.
    digits(input)?;
    digits(input)?;
    let mut result = Vec::new();
    while let Ok(code) = byte(input) {
        let mut number = |bits: std::ops::Range<u8>| -> io::Result<usize> {
            let mut sum = 0;
            for (place, _) in bits.enumerate().filter(|(_, bit)| code >> bit & 1 == 1) {
                sum |= usize::from(byte(input)?) << (8 * place);
            }
            Ok(sum)
        };
        let piece = if code & 0x80 == 0 {
            input.split_off(..usize::from(code))
        } else {
            let start = number(0..4)?;
            let len = Some(number(4..7)?).filter(|&len| len > 0).unwrap_or(0x10000);
            base.get(start..start + len)
        };
        result.extend(piece.filter(|_| result.len() <= MAX_COMMIT).ok_or_else(malformed)?);
    }
    Ok(result)
}
