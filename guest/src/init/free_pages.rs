//! Free memory that is set aside so that the host can take it back, with no balloon device.
//!
//! Init allocates it like any process, and reads where it lies. A pipe pins the newest chunk, since
//! the kernel could otherwise move a page and reuse its place just as the host wipes that.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::unix::fs::FileExt;

use clawk_guest::protocol::BLOCK;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use rustix::pipe::{IoSliceRaw, SpliceFlags, fcntl_setpipe_size, vmsplice};

use crate::init::usage;

const CHUNK: usize = 32 << 20;
const ALIGNMENT: usize = 2 << 20;
/// What is left free, so that nothing in the guest has to be evicted.
const RESERVE: u64 = 128 << 20;
/// In an entry of `/proc/self/pagemap`.
const FRAME_NUMBER: u64 = (1 << 55) - 1;

/// Dropping it frees the memory, which stays uncommitted on the host until it is used.
#[derive(Default)]
pub struct FreePages {
    pin: Option<PipeReader>,
    chunks: Vec<Chunk>,
}

/// A mapping with room for `CHUNK` aligned bytes.
struct Chunk(*mut c_void);

impl FreePages {
    /// Returns the addresses of the whole blocks in one more chunk.
    pub fn extend(&mut self) -> Option<Vec<u64>> {
        self.pin = None;
        // The kernel may take the last one back if it runs short.
        let _ = self.chunks.last().map(|chunk| chunk.advise(Advice::LinuxFree));
        if usage::free_memory() < RESERVE + CHUNK as u64 {
            return None;
        }
        let chunk = Chunk::allocate().ok()?;
        self.pin = Some(chunk.pin().ok()?);
        let blocks = chunk.blocks().ok();
        self.chunks.push(chunk);
        blocks
    }
}

impl Chunk {
    fn allocate() -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses a place that nothing uses.
        let chunk = Self(unsafe {
            mmap_anonymous(std::ptr::null_mut(), CHUNK + ALIGNMENT, access, MapFlags::PRIVATE)
        }?);
        // Without huge pages, fewer blocks are whole.
        let _ = chunk.advise(Advice::LinuxHugepage);
        chunk.advise(Advice::LinuxDontFork)?;
        chunk.advise(Advice::LinuxPopulateWrite).map(|()| chunk)
    }

    fn start(&self) -> *mut c_void {
        self.0.map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }

    fn advise(&self, advice: Advice) -> io::Result<()> {
        // SAFETY: the range is ours, and nothing relies on its contents.
        Ok(unsafe { madvise(self.start(), CHUNK, advice) }?)
    }

    fn pin(&self) -> io::Result<PipeReader> {
        let (reader, writer) = io::pipe()?;
        fcntl_setpipe_size(&writer, CHUNK)?;
        // SAFETY: the range is mapped and initialised, and a pipe's write end only reads from it.
        let len = unsafe {
            let bytes = std::slice::from_raw_parts(self.start().cast(), CHUNK);
            vmsplice(&writer, &[IoSliceRaw::from_slice(bytes)], SpliceFlags::NONBLOCK)?
        };
        (len == CHUNK).then_some(reader).ok_or(io::ErrorKind::WriteZero.into())
    }

    fn blocks(&self) -> io::Result<Vec<u64>> {
        let page = rustix::param::page_size();
        let mut entries = vec![[0; 8]; CHUNK / page];
        let offset = self.start().addr() / page * size_of::<u64>();
        File::open("/proc/self/pagemap")?
            .read_exact_at(entries.as_flattened_mut(), offset as u64)?;
        let mut pages: Vec<u64> = entries
            .into_iter()
            .map(|entry| (u64::from_ne_bytes(entry) & FRAME_NUMBER) * page as u64)
            .collect();
        pages.sort_unstable();
        pages.dedup();
        let by_block = pages.chunk_by(|a, b| a / BLOCK == b / BLOCK);
        Ok(by_block.filter(|pages| pages.len() == ALIGNMENT / page).map(|pages| pages[0]).collect())
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing refers to it.
        let _ = unsafe { munmap(self.0, CHUNK + ALIGNMENT) };
    }
}
