//! Making one folder the same as another, by sending only the blocks that it lacks.
//!
//! The two sides take three turns. The sender lists its entries, with a hash of each block that is
//! not zero. The receiver names the hashes that it finds nowhere. The sender sends those blocks.
//! Nothing goes by a file's time or size, which a guest can choose. Hard links become files of
//! their own, and sockets, pipes and devices are left out.

mod apply;
mod listing;
pub(crate) mod peer;
mod receive;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::HashMap;
use std::io::{self, Read};

use clawk_api::{Call, Code, Error, Event, Result};
use clawk_message::HostError;
use clawk_sandbox::transfer::Folder;

use self::listing::{BLOCK, Blocks, Hash, Listing};
pub(crate) use self::receive::receive;
use self::turn::{Turn, take_turn};

/// Less than this goes too quickly to be worth a word.
const WORTH_SHOWING: u64 = 1 << 20;

/// Carries frames to the other side, in order.
pub(crate) trait Pipe {
    fn send(&mut self, frame: &[u8]) -> Result<()>;
    fn receive(&mut self) -> Result<Vec<u8>>;
}

/// Who hears how it goes, and what the task is called.
pub(crate) type Progress<'a> = Option<(&'a Call, &'a str)>;

struct Task<'a>(Option<&'a Call>);

impl<'a> Task<'a> {
    fn start(progress: Progress<'a>, bytes: u64) -> Self {
        let progress = progress.filter(|_| bytes >= WORTH_SHOWING);
        if let Some((call, name)) = progress {
            let name = format!("{name} ({} MiB)", bytes.div_ceil(1 << 20));
            call.send(Event::TaskStarted { name, total_bytes: Some(bytes) });
        }
        Self(progress.map(|it| it.0))
    }

    fn advance(&self, bytes: usize) {
        self.0.inspect(|call| call.send(Event::TaskAdvanced(bytes as u64)));
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        self.0.inspect(|call| call.send(Event::TaskFinished));
    }
}

fn invalid(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, clawk_message::sanitize(why))
}

/// A pipe's own error comes out as it went in.
fn explain(error: io::Error, action: &str) -> Error {
    match error.downcast::<Error>() {
        Ok(error) => error,
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            Error::new(Code::UnreadableData, format!("cannot {action}: {cause}"))
        }
        Err(cause) => HostError { action: action.into(), cause }.into(),
    }
}

pub(crate) fn send(folder: &Folder<'_>, pipe: &mut dyn Pipe, progress: Progress<'_>) -> Result<()> {
    send_listed(folder, pipe, progress).map_err(|error| explain(error, "send the files"))
}

fn send_listed(folder: &Folder<'_>, pipe: &mut dyn Pipe, progress: Progress<'_>) -> io::Result<()> {
    let listing = Listing::of(&folder.root, &|path, kind| folder.has(path, kind), true)?;
    take_turn(pipe, |out| listing.write(out))?;

    let mut unsent: HashMap<_, _> = listing.blocks().collect();
    let mut wanted = Vec::new();
    let mut wishes = Turn::read(pipe)?;
    while !wishes.is_over()? {
        let mut hash = Hash::default();
        wishes.read_exact(&mut hash)?;
        let place = unsent
            .remove(&hash)
            .ok_or_else(|| invalid("a block is asked for that was not offered"))?;
        wanted.push((hash, place));
    }

    let task = Task::start(progress, wanted.iter().map(|(_, place)| place.len as u64).sum());
    let mut blocks = Blocks::default();
    let mut buffer = vec![0; BLOCK];
    take_turn(pipe, |out| {
        for (hash, place) in wanted {
            out.write_all(blocks.read(&folder.root, &place, &hash, &mut buffer)?)?;
            task.advance(place.len);
        }
        Ok(())
    })
}

/// Stands between a sender and a receiver that cannot reach each other.
pub(crate) fn relay(sender: &mut dyn Pipe, receiver: &mut dyn Pipe) -> Result<()> {
    fn pass(from: &mut dyn Pipe, to: &mut dyn Pipe) -> Result<()> {
        loop {
            let frame = from.receive()?;
            to.send(&frame)?;
            if frame.is_empty() {
                return Ok(());
            }
        }
    }
    pass(sender, receiver)?;
    pass(receiver, sender)?;
    pass(sender, receiver)
}

/// Receives a listing and then blocks, which are the two parts of `input`, into a new folder.
/// Panics if that changes anything beside the folder.
#[expect(clippy::unwrap_used, reason = "this is test code")]
pub fn fuzz(input: &[u8]) {
    struct Script(std::collections::VecDeque<Vec<u8>>);
    impl Pipe for Script {
        fn send(&mut self, _: &[u8]) -> Result<()> {
            Ok(())
        }

        fn receive(&mut self) -> Result<Vec<u8>> {
            self.0.pop_front().ok_or_else(Error::stopped)
        }
    }
    let Some((len, rest)) = input.split_first_chunk() else { return };
    let (listing, blocks) = rest.split_at(usize::from(u16::from_le_bytes(*len)).min(rest.len()));
    let turns = [listing, blocks].map(|bytes| [zstd::encode_all(bytes, 1).unwrap(), Vec::new()]);
    let top = tempfile::tempdir().unwrap();
    let root = top.path().join("root");
    std::fs::create_dir(&root).unwrap();
    std::os::unix::fs::symlink("..", root.join("up")).unwrap();
    let folder = Folder::new(root, top.path().join("staging"));
    let _ = receive(&folder, &mut Script(turns.into_iter().flatten().collect()), None);
    let mut names = top.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.all(|name| name == "root" || name == "staging"));
}
