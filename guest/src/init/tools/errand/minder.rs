//! Minders: processes that outlast their errand, and that later errands reach by a socket.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use super::relay;

/// The minders of one kind. It is a folder with a socket for each, named by its id.
pub struct Register {
    pub folder: &'static str,
    /// What each minds.
    pub what: &'static str,
}

impl Register {
    fn path(&self, id: u32) -> PathBuf {
        Path::new(self.folder).join(id.to_string())
    }

    pub fn enter(&self, id: u32) -> io::Result<UnixListener> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder)?;
        self.leave(id);
        UnixListener::bind(self.path(id))
    }

    pub fn leave(&self, id: u32) {
        let _ = fs::remove_file(self.path(id));
    }

    pub fn missing(&self, name: impl std::fmt::Debug) -> io::Error {
        io::Error::new(
            ErrorKind::NotFound,
            format!("there is no {} {name:?}; it may have ended", self.what),
        )
    }

    pub fn connect(&self, id: u32) -> io::Result<UnixStream> {
        UnixStream::connect(self.path(id)).map_err(|_| self.missing(id))
    }

    pub fn ids(&self) -> Vec<u32> {
        let entries = fs::read_dir(self.folder).into_iter().flatten().flatten();
        let mut ids: Vec<_> =
            entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        ids.sort_unstable();
        ids
    }
}

/// Does `work` in a process of its own, and passes on what that reports to the stream that it gets.
pub fn start(
    [input, output]: [&File; 2],
    work: impl FnOnce(UnixStream) -> io::Result<()>,
) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: an errand has one thread, so the child can do all that it could.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            drop(ours);
            let outcome = rustix::process::setsid().map_err(Into::into).and_then(|_| {
                release_streams(&null, [input, output]);
                work(theirs)
            });
            // SAFETY: it only ends the process, which must not return into the errand.
            unsafe { libc::_exit(outcome.is_err().into()) }
        }
        _ => {
            drop(theirs);
            relay(&ours, output)
        }
    }
}

/// The errand ends for the host only when nobody holds its pipes any more.
fn release_streams(null: &File, copies: [&File; 2]) {
    for fd in (0..=2).chain(copies.map(File::as_raw_fd)) {
        // SAFETY: each stays open, so whoever owns it can still use and close it.
        unsafe { libc::dup3(null.as_raw_fd(), fd, if fd > 2 { libc::O_CLOEXEC } else { 0 }) };
    }
}
