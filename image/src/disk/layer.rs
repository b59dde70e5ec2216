//! Reads one layer: lists its entries, hashes it, and leaves its files where they can be read in
//! any order.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::tar::{self, Header};
use crate::compression::{self, BUFFER, Compression};
use crate::digest::{Digest, Hashing, Kind};
use crate::error::{At, invalid_image};
use crate::progress::Task;
use crate::region::Region;
use crate::{Error, Result};

/// What the layers of one image may still take, all together.
pub(crate) struct Budget {
    content: AtomicU64,
    headers: AtomicU64,
}

impl Budget {
    pub fn new() -> Self {
        Self { content: AtomicU64::new(60 << 30), headers: AtomicU64::new(512 << 20) }
    }

    fn spend(&self, header: &Header) -> io::Result<()> {
        let take = |left: &AtomicU64, amount, excess| {
            left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(amount))
                .map_err(|_| io::Error::other(format!("the layers hold over {excess}")))
        };
        take(&self.content, header.size, "60 GiB of files")?;
        take(&self.headers, header.weight(), "512 MiB of names and attributes").map(drop)
    }
}

pub(crate) struct Layer {
    /// The digest of the uncompressed tar.
    diff_id: Digest,
    /// Each with its content, if it has any.
    entries: Vec<(Header, Option<Region>)>,
}

impl Layer {
    /// A plain tar is used where it lies. A compressed one is spooled to a nameless file in
    /// `scratch`.
    pub fn read(
        blob: Region,
        hash: Kind,
        scratch: &Path,
        budget: &Budget,
        task: &Task,
    ) -> Result<Self> {
        let input = task.meter(blob.clone());
        let Some(compression) = Compression::of_tar(&blob) else {
            let (entries, diff_id) = scan(input, hash, budget, u64::MAX, |_| Ok(()))?;
            return Ok(Self::within(&blob, diff_id, entries));
        };
        let file = tempfile::tempfile_in(scratch).at("write to", scratch)?;
        let mut spool = BufWriter::with_capacity(BUFFER, &file);
        let input = compression.decode(input, blob.len()).map_err(unreadable)?;
        let limit = compression::max_expansion(blob.len());
        let (mut entries, diff_id) =
            scan(input, hash, budget, limit, |data| spool.write_all(data).at("write to", scratch))?;
        spool.flush().at("write to", scratch)?;
        drop(spool);

        let mut end = 0;
        for (header, offset) in &mut entries {
            *offset = end;
            end += header.size;
        }
        Ok(Self::within(&Region::new(file).at("read", scratch)?, diff_id, entries))
    }

    /// Each of the `entries` comes with the offset of its content in `data`.
    fn within(data: &Region, diff_id: Digest, entries: Vec<(Header, u64)>) -> Self {
        let with_content = |(header, offset): (Header, u64)| {
            let content = data.slice(offset, header.size).filter(|content| content.len() > 0);
            (header, content)
        };
        Self::new(diff_id, entries.into_iter().map(with_content).collect())
    }

    pub fn new(diff_id: Digest, entries: Vec<(Header, Option<Region>)>) -> Self {
        Self { diff_id, entries }
    }

    pub fn diff_id(&self) -> &Digest {
        &self.diff_id
    }

    /// Each header, and its content if it has any.
    pub fn entries(&self) -> impl Iterator<Item = (&Header, Option<Region>)> {
        self.entries.iter().map(|(header, content)| (header, content.clone()))
    }
}

fn unreadable(cause: io::Error) -> Error {
    invalid_image(format!("a layer cannot be read: {cause}"))
}

/// Lists a tar, and hands its files' content to `content`, in order.
fn scan(
    input: impl Read,
    hash: Kind,
    budget: &Budget,
    limit: u64,
    mut content: impl FnMut(&[u8]) -> Result<()>,
) -> Result<(Vec<(Header, u64)>, Digest)> {
    let mut input = BufReader::with_capacity(BUFFER, Hashing::new(input, hash));
    let mut entries = Vec::new();
    while let Some(header) = tar::read_header(&mut input).map_err(unreadable)? {
        let offset = input.get_ref().count() - input.buffer().len() as u64;
        budget.spend(&header).map_err(invalid_image)?;
        if offset.saturating_add(header.size) > limit {
            return Err(unreadable(compression::expands_too_far()));
        }
        let mut file = (&mut input).take(header.size);
        while file.limit() > 0 {
            let data = file.fill_buf().map_err(unreadable)?;
            let count = data.len();
            if count == 0 {
                return Err(unreadable(tar::truncated()));
            }
            content(data)?;
            file.consume(count);
        }
        let mut padding = (&mut input).take(tar::padding(header.size));
        io::copy(&mut padding, &mut io::sink()).map_err(unreadable)?;
        entries.push((header, offset));
    }
    Ok((entries, input.into_inner().finish().map_err(unreadable)?))
}
