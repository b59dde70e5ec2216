//! Has the kernel ask init about each `mkdir`, `rmdir` and `rename` (seccomp_unotify(2)).
//!
//! Nothing here is a boundary. The host hides what it has at a private path whatever the guest does.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use clawk_guest::protocol::{Refusal, Spawn};
use libc::{c_long, seccomp_notif, seccomp_notif_resp, sock_filter};

use super::Folders;
use crate::init::spawn::{Process, spawn};

/// `AUDIT_ARCH_*`. Programs of another architecture get the kernel's own answers.
const ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// Offsets in `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const THIRD_ARGUMENT_AT: u32 = 32;
/// The `libc` crate does not name arm64's.
const RENAME_AT: c_long = if cfg!(target_arch = "aarch64") { 38 } else { 264 };
/// Beside `unlinkat` with `AT_REMOVEDIR`.
const CALLS: &[c_long] = &[
    libc::SYS_mkdirat,
    RENAME_AT,
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
];

/// Starts commands from a thread that has the filter, which they and their children inherit.
pub struct Spawner {
    requests: Sender<(Spawn, bool)>,
    processes: Receiver<Result<Process, Refusal>>,
}

impl Spawner {
    /// Fails on a kernel without seccomp.
    pub fn start(folders: Folders, uid: u32) -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let (outbox, processes) = mpsc::channel();
        let (listeners, listener) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let _ = listeners.send(install_filter());
            inbox
                .iter()
                .try_for_each(|(request, is_job)| outbox.send(spawn(request, is_job, uid)).ok())
        })?;
        let listener = listener.recv().map_err(io::Error::other)??;
        thread::Builder::new().spawn(move || serve(&listener, folders))?;
        Ok(Self { requests, processes })
    }

    pub fn spawn(&self, request: Spawn, is_job: bool) -> Result<Process, Refusal> {
        let process =
            self.requests.send((request, is_job)).ok().and_then(|()| self.processes.recv().ok());
        process.unwrap_or_else(|| Err(Refusal::Other("init cannot start commands".into())))
    }
}

fn filter() -> Option<Vec<sock_filter>> {
    let step = |code: u32, k: u32, jt: usize, jf: usize| {
        Some(sock_filter {
            code: code.try_into().ok()?,
            jt: jt.try_into().ok()?,
            jf: jf.try_into().ok()?,
            k,
        })
    };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let equals = |value, yes, no| step(libc::BPF_JMP | libc::BPF_JEQ, value, yes, no);
    // Each jump counts the steps that it skips. The last two allow the call, and ask init.
    let mut program = vec![load(ARCH_AT)?, equals(ARCH, 0, CALLS.len() + 4)?, load(NUMBER_AT)?];
    for (index, &call) in CALLS.iter().enumerate() {
        program.push(equals(call.try_into().ok()?, CALLS.len() - index + 3, 0)?);
    }
    program.extend([
        equals(libc::SYS_unlinkat.try_into().ok()?, 0, 2)?,
        load(THIRD_ARGUMENT_AT)?,
        step(libc::BPF_JMP | libc::BPF_JSET, libc::AT_REMOVEDIR.cast_unsigned(), 1, 0)?,
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0)?,
        step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0)?,
    ]);
    Some(program)
}

/// Filters the calling thread, and returns the descriptor on which its calls are asked about.
fn install_filter() -> io::Result<OwnedFd> {
    let mut steps = filter().ok_or(io::ErrorKind::InvalidInput)?;
    let len = steps.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: steps.as_mut_ptr() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // With the first, which Linux has since 5.19, a signal does not repeat a call that init is at.
    for extra in [libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0] {
        // SAFETY: `program` describes `steps`, which the kernel only reads.
        let listener = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags | extra, &program)
        };
        if let Ok(listener @ 0..) = listener.try_into() {
            // SAFETY: the descriptor is new, and ours alone.
            return Ok(unsafe { OwnedFd::from_raw_fd(listener) });
        }
    }
    Err(io::Error::last_os_error())
}

fn serve(listener: &OwnedFd, mut folders: Folders) {
    loop {
        // SAFETY: all zeroes is valid for this plain struct, and is what the kernel asks for.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request takes a pointer to this type. It fails if the caller has just died.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }
            != 0
        {
            continue;
        }
        let mut reply = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match answer(&call, &mut folders) {
            None => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap_or(1),
            Some(Ok(())) => {}
            Some(Err(error)) => reply.error = -error.raw_os_error().unwrap_or(libc::EIO),
        }
        // SAFETY: as above.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) };
    }
}

/// A path that a thread has passed, with the descriptor that it starts from.
struct Argument {
    thread: u32,
    start: i32,
    path: PathBuf,
}

impl Argument {
    fn read(memory: &File, thread: u32, start: u64, address: u64) -> Option<Self> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let len = memory.read_at(&mut bytes, address).ok()?;
        let end = bytes[..len].iter().position(|&byte| byte == 0)?;
        let start = i32::from_le_bytes(*start.to_le_bytes().first_chunk()?);
        Some(Self { thread, start, path: OsStr::from_bytes(&bytes[..end]).into() })
    }

    fn may_be_among(&self, folders: &Folders) -> bool {
        self.path.file_name().is_some_and(|name| folders.knows(name))
    }

    fn identify(&self, folders: &Folders) -> Option<PathBuf> {
        let (start, rest) = match self.path.strip_prefix("/") {
            Ok(rest) => ("root".into(), rest),
            Err(_) if self.start == libc::AT_FDCWD => ("cwd".into(), &*self.path),
            Err(_) => (format!("fd/{}", self.start), &*self.path),
        };
        let start = Path::new("/proc").join(self.thread.to_string()).join(start);
        folders.identify(&start.join(rest.parent()?), rest.file_name()?)
    }
}

/// `None` if the kernel is to make the call itself.
fn answer(call: &seccomp_notif, folders: &mut Folders) -> Option<io::Result<()>> {
    let memory = File::open(format!("/proc/{}/mem", call.pid)).ok()?;
    #[cfg(target_arch = "x86_64")]
    let here = i64::from(libc::AT_FDCWD).cast_unsigned();
    let [a, b, c, d, e, _] = call.data.args;
    let (number, [from_start, from, to_start, to, flags]) = match c_long::from(call.data.nr) {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mkdir => (libc::SYS_mkdirat, [here, a, 0, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rmdir => (libc::SYS_unlinkat, [here, a, 0, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => (libc::SYS_renameat2, [here, a, here, b, 0]),
        RENAME_AT => (libc::SYS_renameat2, [a, b, c, d, 0]),
        number => (number, [a, b, c, d, e]),
    };
    let from = Argument::read(&memory, call.pid, from_start, from)?;
    if number != libc::SYS_renameat2 {
        let path = from.may_be_among(folders).then(|| from.identify(folders))??;
        return if number == libc::SYS_mkdirat {
            folders.make(&path)
        } else {
            folders.remove(&path)
        };
    }
    let to = Argument::read(&memory, call.pid, to_start, to)?;
    let flags = u32::from_le_bytes(*flags.to_le_bytes().first_chunk()?);
    let is_plain = flags & !libc::RENAME_NOREPLACE == 0;
    (is_plain && (from.may_be_among(folders) || to.may_be_among(folders))).then_some(())?;
    folders.rename(&from.identify(folders)?, &to.identify(folders)?, flags == 0)
}
