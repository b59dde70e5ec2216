//! Writing the journal's logs, and reading them back.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{self, COUNTERS_AT, Counters, HEADER_LEN, Reader};
use super::{Journal, NEWEST, numbers_in, unless_absent};

/// Which device a log is for.
#[derive(Clone, Copy)]
pub enum Stream {
    Files,
    Disk,
}

/// A log that has lost some of its records.
#[derive(Clone, Debug)]
pub struct Damage {
    pub log: PathBuf,
    /// Only records that were never synced are lost, as after a power cut.
    pub is_unsynced: bool,
}

impl Stream {
    fn prefix(self) -> &'static str {
        match self {
            Stream::Files => "files.",
            Stream::Disk => "disk.",
        }
    }

    pub(super) fn logs(self, journal: &Journal, checkpoint: u64) -> io::Result<Vec<PathBuf>> {
        let folder = journal.folder_of(checkpoint);
        let prefix = self.prefix();
        Ok(numbers_in(&folder, prefix)?
            .iter()
            .map(|n| folder.join(format!("{prefix}{n}")))
            .collect())
    }

    /// Adds up what `measure` makes of each log's counters and length.
    fn sum(
        self,
        journal: &Journal,
        checkpoint: u64,
        measure: impl Fn(Counters, u64) -> u64,
    ) -> io::Result<u64> {
        let mut sum = 0u64;
        for path in self.logs(journal, checkpoint)? {
            if let Some(file) = unless_absent(File::open(path))? {
                let len = file.metadata()?.len();
                sum = sum.saturating_add(measure(Reader::new(file)?.counters, len));
            }
        }
        Ok(sum)
    }

    pub(super) fn size(self, journal: &Journal, checkpoint: u64) -> io::Result<u64> {
        self.sum(journal, checkpoint, |counters, len| counters.kept.saturating_add(len))
    }

    /// How many bytes it takes in all the checkpoints.
    pub fn total_size(self, journal: &Journal) -> io::Result<u64> {
        let add = |sum: u64, number| Ok(sum.saturating_add(self.size(journal, number)?));
        journal.checkpoints()?.into_iter().try_fold(0, add)
    }

    /// Visits each sound record since the checkpoint `since`, with the checkpoint that it is under.
    pub fn read<T: DeserializeOwned>(
        self,
        journal: &Journal,
        since: u64,
        mut visit: impl FnMut(u64, T) -> io::Result<()>,
    ) -> io::Result<Vec<Damage>> {
        let mut checkpoints = journal.checkpoints()?;
        checkpoints.retain(|&number| number >= since);
        if checkpoints.first() != Some(&since) {
            return Err(io::Error::other(format!("there is no checkpoint {since}")));
        }
        let mut damage = Vec::new();
        for checkpoint in checkpoints {
            for log in self.logs(journal, checkpoint)? {
                let mut reader = Reader::new(BufReader::new(File::open(&log)?))?;
                while let Some(body) = reader.next()? {
                    match postcard::from_bytes(&body) {
                        Ok(record) => visit(checkpoint, record)?,
                        Err(_) => reader.reject(body.len()),
                    }
                }
                if let Some(position) = reader.damaged_at {
                    let is_unsynced = reader.may_lack(position);
                    damage.push(Damage { log, is_unsynced });
                }
            }
        }
        Ok(damage)
    }
}

/// The log that one writer adds to.
pub struct Log {
    file: File,
    /// The marker of its checkpoint, unless that was gone already.
    newest: Option<File>,
    salt: u32,
    len: u64,
    counters: Counters,
    /// What earlier logs under its checkpoint count against the limit, and their length.
    earlier_charged: u64,
    earlier_len: u64,
    /// The folder of its checkpoint.
    pub folder: PathBuf,
    /// Tells it from the other logs there.
    pub number: u64,
}

impl Log {
    /// Starts a log under the newest checkpoint.
    pub fn start(journal: &Journal, stream: Stream) -> io::Result<Self> {
        let none = || io::Error::other("the journal has no checkpoint");
        let checkpoint = journal.checkpoints()?.pop().ok_or_else(none)?;
        let folder = journal.folder_of(checkpoint);
        let newest = unless_absent(File::open(folder.join(NEWEST)))?;
        let earlier_charged = stream.sum(journal, checkpoint, |counters, _| counters.charged)?;
        let earlier_len = stream.sum(journal, checkpoint, |_, len| len)?;
        let number = numbers_in(&folder, stream.prefix())?.pop().unwrap_or(0).saturating_add(1);
        let file = File::create_new(folder.join(format!("{}{number}", stream.prefix())))?;
        let [a, b, c, d, ..] = RandomState::new().hash_one(number).to_le_bytes();
        let salt = u32::from_le_bytes([a, b, c, d]);
        file.write_all_at(&format::header(salt), 0)?;
        Ok(Self {
            file,
            newest,
            salt,
            len: HEADER_LEN,
            counters: Counters::default(),
            earlier_charged,
            earlier_len,
            folder,
            number,
        })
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

    /// The length of its stream's logs under its checkpoint.
    pub fn total_len(&self) -> u64 {
        self.earlier_len.saturating_add(self.len)
    }

    /// How many bytes under its checkpoint count against the journal's limit.
    pub fn total_charged(&self) -> u64 {
        self.earlier_charged.saturating_add(self.counters.charged)
    }

    pub fn append<T: Serialize>(&mut self, records: &[T]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for record in records {
            let body = postcard::to_stdvec(record).map_err(io::Error::other)?;
            format::push_record(&mut bytes, self.salt, &body)?;
        }
        let written = self.file.write_all_at(&bytes, self.len);
        written.inspect_err(|_| _ = self.file.set_len(self.len))?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// Accounts for `bytes` that are kept beside the log.
    pub fn count(&mut self, bytes: u64, is_charged: bool) -> io::Result<()> {
        self.counters.kept = self.counters.kept.saturating_add(bytes);
        if is_charged {
            self.counters.charged = self.counters.charged.saturating_add(bytes);
        }
        self.file.write_all_at(&self.counters.encode(), COUNTERS_AT)
    }

    /// Returns once its records would outlast a power cut.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.counters.synced == self.len {
            return Ok(());
        }
        clawk_portable::sync_in_order(&self.file)?;
        if self.counters.synced == 0 {
            sync_folder(&self.folder)?;
            self.folder.parent().map_or(Ok(()), sync_folder)?;
        }
        self.counters.synced = self.len;
        self.file.write_all_at(&self.counters.encode(), COUNTERS_AT)
    }
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
