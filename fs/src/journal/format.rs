//! The bytes of a log. Numbers are little-endian, and checksums are CRC-32C.
//!
//! ```text
//! Version 2
//!   0   "clawkj", 0, 2, a salt (4 bytes), and the checksum of those
//!   16  the same again
//!   32  the three `Counters` (8 bytes each), and their checksum
//!   60  records: a length (4 bytes), its checksum, the body's checksum, and the body (postcard)
//!
//! Version 1, which is only read
//!   0   "clawkj", 0, 1, and the count of bytes that are kept beside the log
//!   16  records: a length (4 bytes), and the body
//! ```
//!
//! After damage, a reader looks for the next record byte by byte. Checksums start from the salt,
//! so that it cannot take something that the guest wrote into a body for a record.

use std::io::{self, Read};

use crc32c::{crc32c, crc32c_append};

const MAGIC: [u8; 7] = *b"clawkj\0";
const VERSION: u8 = 2;
const LABEL_LEN: usize = 16;
pub(super) const COUNTERS_AT: u64 = 32;
const COUNTERS_LEN: usize = 28;
pub(super) const HEADER_LEN: u64 = 60;
const PREFIX_LEN: usize = 12;

/// What a log says of itself. If they are damaged they read as zero, which loses no record.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    /// Bytes that are kept beside the log.
    pub kept: u64,
    /// Those of them that count against the journal's limit.
    pub charged: u64,
    /// The log is known to be on the host's storage up to here.
    pub synced: u64,
}

impl Counters {
    pub fn encode(&self) -> Vec<u8> {
        sealed([self.kept, self.charged, self.synced].map(u64::to_le_bytes).concat())
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let [kept, charged, synced] = unsealed(bytes)?.as_chunks().0 else { return None };
        Some(Self {
            kept: u64::from_le_bytes(*kept),
            charged: u64::from_le_bytes(*charged),
            synced: u64::from_le_bytes(*synced),
        })
    }
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes
}

fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32c(body) == u32::from_le_bytes(*checksum)).then_some(body)
}

pub(super) fn header(salt: u32) -> Vec<u8> {
    let label = sealed([&MAGIC[..], &[VERSION], &salt.to_le_bytes()].concat());
    [&label[..], &label, &Counters::default().encode()].concat()
}

pub(super) fn push_record(bytes: &mut Vec<u8>, salt: u32, body: &[u8]) -> io::Result<()> {
    let len = u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes();
    bytes.extend(len);
    bytes.extend(crc32c_append(salt, &len).to_le_bytes());
    bytes.extend(crc32c_append(salt, body).to_le_bytes());
    bytes.extend(body);
    Ok(())
}

enum Layout {
    Version1,
    Salted(u32),
    /// There is no header to go by.
    Unknown,
}

/// Reads the bodies of one log's records, and steps over damage.
pub(super) struct Reader<R> {
    input: R,
    layout: Layout,
    position: u64,
    pub counters: Counters,
    /// Where the first bytes are that fail their checksum.
    pub damaged_at: Option<u64>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> io::Result<Self> {
        let mut reader = Self {
            input,
            layout: Layout::Unknown,
            position: 0,
            counters: Counters::default(),
            damaged_at: None,
        };
        // If it is too short, the writer died before it had announced any change.
        let Some(first) = reader.take(LABEL_LEN)? else { return Ok(reader) };
        if let Some([1, kept @ ..]) = first.strip_prefix(&MAGIC)
            && version_2_salt(&first).is_none()
        {
            reader.layout = Layout::Version1;
            reader.counters.kept = kept.try_into().map_or(0, u64::from_le_bytes);
            return Ok(reader);
        }
        let Some(second) = reader.take(LABEL_LEN)? else { return Ok(reader) };
        let Some(counters) = reader.take(COUNTERS_LEN)? else { return Ok(reader) };
        reader.counters = Counters::decode(&counters).unwrap_or_default();
        match unsealed(&first).or(unsealed(&second)).and_then(|label| label.strip_prefix(&MAGIC)) {
            Some(&[VERSION, a, b, c, d]) => {
                reader.layout = Layout::Salted(u32::from_le_bytes([a, b, c, d]));
            }
            Some(_) => return Err(io::Error::other("the journal is from a newer clawk; upgrade")),
            None => reader.damaged_at = Some(0),
        }
        Ok(reader)
    }

    /// `None` if fewer bytes are left.
    fn take(&mut self, len: usize) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::with_capacity(len.min(128 << 10));
        let read = self.input.by_ref().take(len as u64).read_to_end(&mut bytes)?;
        self.position += read as u64;
        Ok((read == len).then_some(bytes))
    }

    /// Notes that the `len` bytes that were read last make no sense.
    pub fn reject(&mut self, len: usize) {
        self.damaged_at.get_or_insert(self.position.saturating_sub(len as u64));
    }

    /// Whether a power cut could have lost what is at `position`.
    pub fn may_lack(&self, position: u64) -> bool {
        !matches!(self.layout, Layout::Version1) && position >= self.counters.synced
    }

    /// A record that is cut short ends the log: the change that it announces was never made.
    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        match self.layout {
            Layout::Unknown => Ok(None),
            Layout::Salted(salt) => self.next_checked(salt),
            Layout::Version1 => match self.take(4)?.map(|len| word(&len, 0)) {
                None | Some(0) => Ok(None),
                Some(len) => self.take(len as usize),
            },
        }
    }

    fn next_checked(&mut self, salt: u32) -> io::Result<Option<Vec<u8>>> {
        loop {
            let Some(mut prefix) = self.take(PREFIX_LEN)? else { return Ok(None) };
            while crc32c_append(salt, &word(&prefix, 0).to_le_bytes()) != word(&prefix, 1) {
                self.reject(PREFIX_LEN);
                let Some(byte) = self.take(1)? else { return Ok(None) };
                prefix.remove(0);
                prefix.extend(byte);
            }
            let Some(body) = self.take(word(&prefix, 0) as usize)? else { return Ok(None) };
            if crc32c_append(salt, &body) == word(&prefix, 2) {
                return Ok(Some(body));
            }
            self.reject(PREFIX_LEN + body.len());
        }
    }
}

/// The salt of a label that is whole but for its version, which damage may have turned into 1.
fn version_2_salt(label: &[u8]) -> Option<u32> {
    let salt = word(label, 2);
    (header(salt).get(8..LABEL_LEN) == label.get(8..)).then_some(salt)
}

fn word(bytes: &[u8], index: usize) -> u32 {
    bytes.as_chunks().0.get(index).copied().map_or(0, u32::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(log: &[u8]) -> (Vec<Vec<u8>>, bool) {
        let mut reader = Reader::new(log).unwrap();
        let bodies = std::iter::from_fn(|| reader.next().unwrap()).collect();
        (bodies, reader.damaged_at.is_some())
    }

    fn log_of(bodies: &[Vec<u8>]) -> Vec<u8> {
        let mut log = header(0x1234_5678);
        for body in bodies {
            push_record(&mut log, 0x1234_5678, body).unwrap();
        }
        log
    }

    #[test]
    fn a_changed_byte_costs_at_most_one_record_and_that_is_noticed() {
        let mut forged = Vec::new();
        push_record(&mut forged, 0, b"forged").unwrap();
        let bodies = [b"first".to_vec(), forged, b"last".to_vec()];
        for at in 0..log_of(&bodies).len() {
            for flip in [1, 3, 0x80] {
                let mut log = log_of(&bodies);
                log[at] ^= flip;
                let (found, is_damaged) = read(&log);
                assert!(found.iter().all(|body| bodies.contains(body)), "byte {at}");
                let is_in_header = (at as u64) < HEADER_LEN;
                assert_eq!(found.len(), if is_in_header { 3 } else { 2 }, "byte {at}");
                assert_eq!(is_damaged, !is_in_header, "byte {at}");
            }
        }
    }

    #[test]
    fn a_log_that_is_cut_short_is_not_damaged() {
        let log = log_of(&[b"first".to_vec(), b"last".to_vec()]);
        for len in 0..log.len() {
            let (found, is_damaged) = read(&log[..len]);
            assert!(found.len() < 2 && !is_damaged, "{len} bytes");
        }
    }
}
