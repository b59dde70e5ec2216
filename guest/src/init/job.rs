//! Lets Ctrl-Z stop a command that leads its own session.
//!
//! The kernel drops `SIGTSTP` for an orphaned process group: one in which no member has a parent
//! that is in the same session but in another group, as a shell is. So the group gets one more
//! member, whose parent is such a process. Both sleep until the command ends.

use std::ffi::c_long;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    PidfdFlags, Signal, getpid, pidfd_open, set_parent_process_death_signal, setpgid,
};

/// For the command's process, between its `setsid` and its `exec`. It only makes system calls. If
/// one fails, Ctrl-Z does nothing.
pub fn allow_suspension() {
    let command = getpid();
    // Init reaps this child, so the command never meets one that it did not start.
    if fork(libc::CLONE_PARENT) != 0 {
        return;
    }
    // SAFETY: the set is valid, and this process uses none of its descriptors again.
    let is_detached = unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const all, std::ptr::null_mut());
        libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) == 0
    };
    let _ = rustix::thread::set_name(c"clawk-job");
    // The command's folder may be unmounted or removed.
    let _ = rustix::process::chdir(c"/");
    if is_detached && let Ok(command) = pidfd_open(command, PidfdFlags::empty()) {
        if fork(0) == 0 {
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
        } else {
            let _ = setpgid(None, None);
        }
        while poll(&mut [PollFd::new(&command, PollFlags::IN)], None).is_err() {}
    }
    // SAFETY: nothing of init may run in this copy of it.
    unsafe { libc::_exit(0) }
}

/// Returns 0 in the child.
fn fork(flags: i32) -> c_long {
    // SAFETY: with no stack and no shared memory this is `fork`, and the caller has one thread.
    unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) }
}
