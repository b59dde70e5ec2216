//! The journal's logs: a header, and then records that each follow their length.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Journal, NEWEST, numbers_in, unless_absent};

/// Ends in the format's version. It is followed by the count of bytes that are kept beside the log.
const MAGIC: [u8; 8] = *b"clawkj\0\x01";
const HEADER_LEN: u64 = 16;

/// Which device a log is for.
#[derive(Clone, Copy)]
pub enum Stream {
    Files,
    Disk,
}

impl Stream {
    fn prefix(self) -> &'static str {
        match self {
            Stream::Files => "files.",
            Stream::Disk => "disk.",
        }
    }

    pub(super) fn logs(self, journal: &Journal, checkpoint: u64) -> io::Result<Vec<PathBuf>> {
        let (folder, prefix) = (journal.folder_of(checkpoint), self.prefix());
        Ok(numbers_in(&folder, prefix)?
            .iter()
            .map(|n| folder.join(format!("{prefix}{n}")))
            .collect())
    }

    pub(super) fn size(self, journal: &Journal, checkpoint: u64) -> io::Result<u64> {
        self.logs(journal, checkpoint)?.iter().try_fold(0u64, |sum, path| {
            let Some(mut file) = unless_absent(File::open(path))? else { return Ok(sum) };
            let kept = read_header(&mut file)?.unwrap_or(0);
            Ok(sum.saturating_add(kept).saturating_add(file.metadata()?.len()))
        })
    }

    /// How many bytes it takes in all the checkpoints.
    pub fn total_size(self, journal: &Journal) -> io::Result<u64> {
        let add = |sum: u64, number| Ok(sum.saturating_add(self.size(journal, number)?));
        journal.checkpoints()?.into_iter().try_fold(0, add)
    }

    /// Visits each record since the checkpoint `since`, with the checkpoint that it is under.
    pub fn read<T: DeserializeOwned>(
        self,
        journal: &Journal,
        since: u64,
        mut visit: impl FnMut(u64, T) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut checkpoints = journal.checkpoints()?;
        checkpoints.retain(|&number| number >= since);
        if checkpoints.first() != Some(&since) {
            return Err(io::Error::other(format!("there is no checkpoint {since}")));
        }
        for checkpoint in checkpoints {
            for path in self.logs(journal, checkpoint)? {
                let mut log = BufReader::new(File::open(&path)?);
                read_header(&mut log)?;
                while let Some(bytes) = read_frame(&mut log)? {
                    let damaged = |_| io::Error::other(format!("{} is damaged", path.display()));
                    visit(checkpoint, postcard::from_bytes(&bytes).map_err(damaged)?)?;
                }
            }
        }
        Ok(())
    }
}

/// `None` if the writer died before it had written that much.
fn read_array<const N: usize>(log: &mut impl Read) -> io::Result<Option<[u8; N]>> {
    let mut bytes = [0; N];
    match log.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        outcome => outcome.map(|()| Some(bytes)),
    }
}

fn read_header(log: &mut impl Read) -> io::Result<Option<u64>> {
    if read_array(log)?.is_some_and(|magic| magic != MAGIC) {
        return Err(io::Error::other("the journal is damaged, or from a newer version of clawk"));
    }
    Ok(read_array(log)?.map(u64::from_le_bytes))
}

/// A record that is cut short ends the log: the change that it announces was never made.
fn read_frame(log: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let (len, mut bytes) = (read_array(log)?.map_or(0, u32::from_le_bytes), Vec::new());
    let read = log.take(len.into()).read_to_end(&mut bytes)?;
    Ok((len > 0 && read == len as usize).then_some(bytes))
}

/// The log that one writer adds to.
pub struct Log {
    file: File,
    /// The marker of its checkpoint, unless that was gone already.
    newest: Option<File>,
    len: u64,
    kept: u64,
    /// The folder of its checkpoint.
    pub folder: PathBuf,
    /// Tells it from the other logs there.
    pub number: u64,
}

impl Log {
    /// Starts a log under the newest checkpoint.
    pub fn start(journal: &Journal, stream: Stream) -> io::Result<Self> {
        let none = || io::Error::other("the journal has no checkpoint");
        let folder = journal.folder_of(journal.checkpoints()?.pop().ok_or_else(none)?);
        let newest = unless_absent(File::open(folder.join(NEWEST)))?;
        let number = numbers_in(&folder, stream.prefix())?.pop().unwrap_or(0).saturating_add(1);
        let file = File::create_new(folder.join(format!("{}{number}", stream.prefix())))?;
        file.write_all_at(&[MAGIC, [0; 8]].concat(), 0)?;
        Ok(Self { file, newest, len: HEADER_LEN, kept: 0, folder, number })
    }

    /// Whether the next change belongs here.
    pub fn is_current(&self, journal: &Journal) -> bool {
        match &self.newest {
            Some(marker) => marker.metadata().is_ok_and(|marker| marker.nlink() > 0),
            // Whoever removed the marker may have died before the next checkpoint was in place.
            None => journal.checkpoints().is_ok_and(|numbers| {
                numbers.last().is_some_and(|&last| journal.folder_of(last) == self.folder)
            }),
        }
    }

    /// How many bytes it accounts for.
    pub fn size(&self) -> u64 {
        self.len.saturating_add(self.kept)
    }

    pub fn append<T: Serialize>(&mut self, records: &[T]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for record in records {
            let frame = postcard::to_stdvec(record).map_err(io::Error::other)?;
            bytes.extend(u32::try_from(frame.len()).map_err(io::Error::other)?.to_le_bytes());
            bytes.extend(frame);
        }
        let written = self.file.write_all_at(&bytes, self.len);
        written.inspect_err(|_| _ = self.file.set_len(self.len))?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// Accounts for `bytes` that are kept beside the log.
    pub fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.kept = self.kept.saturating_add(bytes);
        self.file.write_all_at(&self.kept.to_le_bytes(), MAGIC.len() as u64)
    }
}
