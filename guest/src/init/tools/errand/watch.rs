//! Watching a folder with inotify.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clawk_guest::errand::{ChangeKind, Report, Watch};
use clawk_guest::framing;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::entries::{Describer, children};
use super::minder::{self, Register};
use super::{User, at, conclude, invalid, relay};

const WATCHERS: Register = Register { folder: "/run/clawk-errands/watchers", what: "watcher" };
/// How many changes a watcher keeps until it is asked.
const MAX_CHANGES: usize = 100_000;
const KINDS: [(WatchFlags, ChangeKind); 6] = [
    (WatchFlags::CREATE, ChangeKind::Created),
    (WatchFlags::MOVED_TO, ChangeKind::Created),
    (WatchFlags::MODIFY, ChangeKind::Written),
    (WatchFlags::DELETE, ChangeKind::Removed),
    (WatchFlags::MOVED_FROM, ChangeKind::Renamed),
    (WatchFlags::ATTRIB, ChangeKind::Attributes),
];

struct Watcher {
    inotify: OwnedFd,
    top: PathBuf,
    /// By their watch descriptors.
    folders: BTreeMap<i32, PathBuf>,
    is_recursive: bool,
    describer: Option<Describer>,
    changes: Vec<Report>,
    has_overflowed: bool,
}

impl Watcher {
    fn new(user: &User, wanted: &Watch) -> io::Result<Self> {
        let top = user.resolve(&wanted.path);
        if !fs::metadata(&top).map_err(at(&top))?.is_dir() {
            return Err(invalid(format!("{} is no folder", top.display())));
        }
        let mut watcher = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            top: top.clone(),
            folders: BTreeMap::new(),
            is_recursive: wanted.is_recursive,
            describer: wanted.with_entries.then(Describer::default),
            changes: Vec::new(),
            has_overflowed: false,
        };
        watcher.add(top, false).map(|()| watcher)
    }

    /// What is in a folder that `is_new` was made before we could watch it.
    fn add(&mut self, folder: PathBuf, is_new: bool) -> io::Result<()> {
        let flags = KINDS.iter().fold(WatchFlags::ONLYDIR, |all, (flag, _)| all | *flag);
        let mut pending = vec![folder];
        while let Some(folder) = pending.pop() {
            match inotify::add_watch(&self.inotify, &folder, flags) {
                Ok(descriptor) => _ = self.folders.insert(descriptor, folder.clone()),
                Err(Errno::NOENT | Errno::NOTDIR) => continue,
                Err(error) => return Err(at(&folder)(error.into())),
            }
            let inside = self.is_recursive.then(|| children(&folder).unwrap_or_default());
            for (path, is_folder) in inside.into_iter().flatten() {
                if is_new {
                    self.note(&path, ChangeKind::Created);
                }
                pending.extend(is_folder.then_some(path));
            }
        }
        Ok(())
    }

    fn note(&mut self, path: &Path, kind: ChangeKind) {
        self.has_overflowed |= self.changes.len() >= MAX_CHANGES;
        if !self.has_overflowed {
            let is_gone = matches!(kind, ChangeKind::Removed | ChangeKind::Renamed);
            let entry =
                self.describer.as_mut().filter(|_| !is_gone).and_then(|it| it.describe(path).ok());
            let name = path.strip_prefix(&self.top).unwrap_or(path).to_string_lossy();
            self.changes.push(Report::Change(name.into(), kind, entry));
        }
    }

    /// Takes in all that the kernel has queued.
    fn collect(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(self.inotify.try_clone()?, &mut buffer);
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(()),
                event => event?,
            };
            let flags = event.events();
            self.has_overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            if flags.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            let kind = KINDS.iter().find(|(flag, _)| flags.bits() & flag.bits() != 0);
            let (Some(folder), Some(name), Some(&(_, kind))) =
                (self.folders.get(&event.wd()), event.file_name(), kind)
            else {
                continue;
            };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            self.note(&path, kind);
            match kind {
                _ if !self.is_recursive || !flags.contains(ReadFlags::ISDIR) => {}
                ChangeKind::Created => self.add(path, flags.contains(ReadFlags::CREATE))?,
                ChangeKind::Renamed => self.folders.retain(|_, it| !it.starts_with(&path)),
                _ => {}
            }
        }
    }

    fn hand_over(&mut self, output: impl Write) -> io::Result<()> {
        let mut output = BufWriter::new(output);
        self.collect()?;
        self.changes.drain(..).try_for_each(|it| framing::write(&mut output, &it))?;
        output.flush()?;
        match std::mem::take(&mut self.has_overflowed) {
            true => Err(io::Error::other("too much has changed, so some changes are lost")),
            false => Ok(()),
        }
    }

    /// Waits for a change or for `other` to be readable, and says whether it is.
    fn wait(&self, other: impl AsFd) -> io::Result<bool> {
        let mut fds =
            [PollFd::new(&self.inotify, PollFlags::IN), PollFd::new(&other, PollFlags::IN)];
        match poll(&mut fds, None) {
            Ok(_) | Err(Errno::INTR) => Ok(!fds[1].revents().is_empty()),
            Err(error) => Err(error.into()),
        }
    }
}

/// It ends with its stdin, as after a hibernation.
pub fn follow(user: &User, wanted: &Watch, input: &File, output: &File) -> io::Result<()> {
    let mut watcher = Watcher::new(user, wanted)?;
    framing::write(output, &Report::Watching(0))?;
    while !watcher.wait(input)? {
        watcher.hand_over(output)?;
    }
    Ok(())
}

pub fn add(user: &User, wanted: &Watch, streams: [&File; 2]) -> io::Result<()> {
    let mut watcher = Watcher::new(user, wanted)?;
    minder::start(streams, |first| {
        let id = std::process::id();
        let listener = WATCHERS.enter(id)?;
        conclude(&first, framing::write(&first, &Report::Watching(id)))?;
        loop {
            if !watcher.wait(&listener)? {
                watcher.has_overflowed |= watcher.collect().is_err();
                continue;
            }
            let (client, _) = listener.accept()?;
            match framing::read(&client) {
                Ok(true) => _ = conclude(&client, watcher.hand_over(&client)),
                Ok(false) => {
                    WATCHERS.leave(id);
                    return conclude(&client, Ok(()));
                }
                Err(_) => {}
            }
        }
    })
}

/// Asks a watcher for its changes, or ends it.
pub fn ask(id: u32, goes_on: bool, output: &File) -> io::Result<()> {
    let watcher = WATCHERS.connect(id)?;
    framing::write(&watcher, &goes_on)?;
    relay(io::BufReader::new(&watcher), output)
}
