//! Limits a thread to the system calls and the paths that its job needs, so that a fault in a
//! device is not yet a way out of the sandbox.
//!
//! A [`Jail`] is a set of paths. A thread enters it for good, and states its [`Need`]s as it does.
//! The threads that it then starts are born inside. On Linux, Landlock guards the paths and seccomp
//! the calls. A forbidden call fails with `ENOSYS`, which C libraries take as their cue to fall back.

mod sys;

use std::io;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

/// What may be done with a file, or with all that is in a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it.
    Read,
    /// Read it and run it.
    Run,
    /// Keep plain files and folders in it. Without symlinks it cannot mislead whoever comes later.
    Store,
    /// Anything but running programs and making device nodes.
    Write,
}

/// Something that a thread does, beyond what all may: allocate, wait, and use the streams and
/// event sources that are open already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Run a KVM vCPU.
    Vcpu,
    /// Open, read, write, rename and remove files.
    Files,
    /// Serve a folder: links, modes, times, extended attributes and change notices.
    Folders,
    /// Make IPv4 and IPv6 connections, but not listen for them.
    Internet,
    /// Make pairs of stream sockets, and pass descriptors.
    Descriptors,
    /// Start threads, and give them event loops.
    Threads,
    /// Accept connections on a listener that is open already.
    Accept,
    /// Pause, save and end a machine, and confine its threads.
    Supervise,
    /// Be QEMU: be started, compile code, and dial a socket whose name the kernel has chosen.
    Emulate,
}

/// A set of [`Need`]s, from [`needs!`].
pub struct Needs(sys::Filter);

impl Needs {
    /// Compiles their filter, which [`needs!`] has done at build time.
    pub const fn of(needs: &[Need]) -> Self {
        Self(sys::Filter::new(needs))
    }
}

/// The `&'static` [`Needs`] that has these variants of [`Need`].
#[macro_export]
macro_rules! needs {
    ($($need:ident),* $(,)?) => {
        const { &$crate::Needs::of(&[$($crate::Need::$need),*]) }
    };
}

/// Where threads can be confined. The default confines nothing.
#[derive(Clone, Default)]
pub struct Jail(Option<Arc<sys::PathRules>>);

/// A jail and a set of needs, ready to be entered.
pub struct Cell(Option<(Arc<sys::PathRules>, Box<sys::Filter>)>);

impl Jail {
    /// A jail that holds these paths, but for those that do not exist. A path that may be written
    /// must not itself be a symlink.
    pub fn new(paths: &[(PathBuf, Access)]) -> io::Result<Self> {
        sys::PathRules::new(paths).map(|rules| Self(Some(rules.into())))
    }

    /// Whether it is more than the default.
    pub fn confines(&self) -> bool {
        self.0.is_some()
    }

    /// What this host cannot enforce, as a sentence for the user.
    pub fn shortfall(&self) -> Option<&'static str> {
        self.0.as_ref()?.shortfall()
    }

    /// Does all that entering takes but for the system calls.
    pub fn cell(&self, needs: &Needs) -> Cell {
        Cell(self.0.clone().map(|rules| (rules, needs.0.for_this_process().into())))
    }

    /// Starts a thread that does `work` in this jail. It fails if the thread could not enter.
    pub fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        needs: &Needs,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let builder = thread::Builder::new().name(name.into());
        if !self.confines() {
            return builder.spawn(work);
        }
        let cell = self.cell(needs);
        let (report, entered) = mpsc::sync_channel(1);
        let thread = builder.spawn(move || {
            let outcome = cell.enter();
            let is_inside = outcome.is_ok();
            // The receiver waits for this.
            let _ = report.send(outcome);
            drop(cell);
            // Nobody joins a thread that is outside, and this ends it in silence.
            if is_inside { work() } else { resume_unwind(Box::new(())) }
        })?;
        entered.recv().map_err(io::Error::other).flatten().map(|()| thread)
    }
}

/// Confines the calling thread to `paths` and `needs`, for good.
pub fn confine_thread(paths: &[(PathBuf, Access)], needs: &Needs) -> io::Result<()> {
    Jail::new(paths)?.cell(needs).enter()
}

impl Cell {
    /// Confines the calling thread. This allocates nothing, so it may come between fork and exec.
    pub fn enter(&self) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |(rules, filter)| sys::enter(rules, filter))
    }
}
