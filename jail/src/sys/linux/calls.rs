//! The system calls that each [`Need`] stands for.

#[allow(clippy::wildcard_imports)]
use libc::*;

use crate::Need;

/// Holds if the bits `mask` of an argument have `value`.
#[derive(Clone, Copy)]
pub(super) struct Test {
    pub(super) argument: u8,
    pub(super) mask: u32,
    pub(super) value: u32,
}

pub(super) const fn is(argument: u8, value: c_int) -> Test {
    masked(argument, -1, value)
}

const fn masked(argument: u8, mask: c_int, value: c_int) -> Test {
    Test { argument, mask: mask.cast_unsigned(), value: value.cast_unsigned() }
}

/// Calls that may have any arguments, and calls whose arguments must pass all of some tests.
pub(super) type Calls = (&'static [c_long], &'static [(c_long, &'static [Test])]);

const NO_CODE: &[Test] = &[masked(2, PROT_EXEC, 0)];
/// The kind of socket, without its flags. A datagram socket could be aimed at a daemon's.
const STREAM: Test = masked(1, 0xf, SOCK_STREAM);
const DATAGRAM: Test = masked(1, 0xf, SOCK_DGRAM);

// Requests, which have the same numbers on both architectures.
const KVM_RUN: c_int = 0xae80;
const KVM_SET_SIGNAL_MASK: c_int = 0x4004_ae8b;
const ANY_OF_KVMS: Test = masked(1, 0xff00, 0xae00);
const IS_TERMINAL: c_int = 0x5401;
const SET_NONBLOCKING: c_int = 0x5421;
const CLONE_FILE: c_int = 0x4004_9409;
/// The family, a zero, and five digits.
const CHOSEN_NAME_LEN: c_int = 8;

#[rustfmt::skip]
pub(super) const ALWAYS: Calls = (
    &[
        SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise,
        SYS_futex, SYS_sched_yield, SYS_clock_gettime, SYS_clock_nanosleep, SYS_restart_syscall,
        SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_recvfrom, SYS_sendto, SYS_shutdown,
        SYS_close, SYS_ppoll, SYS_epoll_pwait, SYS_epoll_ctl, SYS_timerfd_settime,
        SYS_getrandom, SYS_getpid, SYS_gettid,
        SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_exit, SYS_exit_group,
        // A vCPU that resets the file server ends its watches.
        SYS_inotify_rm_watch,
        #[cfg(target_arch = "x86_64")] SYS_poll,
        #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
    ],
    &[
        (SYS_mmap, NO_CODE), (SYS_mprotect, NO_CODE),
        (SYS_fcntl, &[is(1, F_GETFD)]), (SYS_fcntl, &[is(1, F_SETFD)]),
        (SYS_fcntl, &[is(1, F_DUPFD_CLOEXEC)]),
        (SYS_fcntl, &[is(1, F_GETFL)]), (SYS_fcntl, &[is(1, F_SETFL)]),
        (SYS_ioctl, &[is(1, SET_NONBLOCKING)]), (SYS_prlimit64, &[is(0, 0)]),
    ],
);

#[rustfmt::skip]
pub(super) const fn calls(need: Need) -> Calls {
    match need {
        Need::Vcpu => (
            &[SYS_rt_sigpending, SYS_rt_sigtimedwait],
            const { &[(SYS_ioctl, &[is(1, KVM_RUN)]), (SYS_ioctl, &[is(1, KVM_SET_SIGNAL_MASK)])] },
        ),
        Need::Files => (
            &[
                SYS_openat, SYS_pread64, SYS_preadv, SYS_pwrite64, SYS_pwritev, SYS_lseek,
                SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate, SYS_copy_file_range,
                SYS_fstat, SYS_newfstatat, SYS_statx, SYS_getdents64, SYS_flock, SYS_fchmod,
                SYS_mkdirat, SYS_unlinkat, RENAME_AT, SYS_renameat2,
                #[cfg(target_arch = "x86_64")] SYS_open,
                #[cfg(target_arch = "x86_64")] SYS_mkdir,
                #[cfg(target_arch = "x86_64")] SYS_rmdir,
                #[cfg(target_arch = "x86_64")] SYS_unlink,
                #[cfg(target_arch = "x86_64")] SYS_rename,
            ],
            const { &[(SYS_ioctl, &[is(1, CLONE_FILE)])] },
        ),
        Need::Folders => (
            &[
                SYS_openat2, SYS_readlinkat, SYS_symlinkat, SYS_linkat, SYS_mknodat, SYS_fchmodat,
                SYS_utimensat, SYS_fstatfs, SYS_memfd_create, SYS_inotify_add_watch,
                SYS_getxattr, SYS_listxattr, SYS_setxattr, SYS_removexattr,
                #[cfg(target_arch = "x86_64")] SYS_readlink,
                #[cfg(target_arch = "x86_64")] SYS_symlink,
                #[cfg(target_arch = "x86_64")] SYS_chmod,
            ],
            &[],
        ),
        Need::Internet => (
            &[SYS_connect, SYS_bind, SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername],
            const { &[
                (SYS_socket, &[is(0, AF_INET), STREAM]), (SYS_socket, &[is(0, AF_INET), DATAGRAM]),
                (SYS_socket, &[is(0, AF_INET6), STREAM]), (SYS_socket, &[is(0, AF_INET6), DATAGRAM]),
            ] },
        ),
        Need::Descriptors => (&[SYS_sendmsg, SYS_recvmsg], const { &[(SYS_socketpair, &[STREAM])] }),
        // `clone3` has its flags behind a pointer, so it fails, and `clone` is used.
        Need::Threads => (
            &[
                SYS_set_robust_list, SYS_rseq, SYS_sched_getaffinity,
                SYS_epoll_create1, SYS_eventfd2, SYS_pipe2,
            ],
            const { &[
                (SYS_clone, &[masked(0, CLONE_THREAD, CLONE_THREAD)]),
                (SYS_prctl, &[is(0, PR_SET_NAME)]),
            ] },
        ),
        Need::Accept => (&[SYS_accept4, SYS_getsockopt], &[]),
        Need::Supervise => (
            &[
                SYS_pidfd_send_signal, SYS_wait4, SYS_getsockopt, SYS_setsockopt,
                SYS_seccomp, SYS_landlock_restrict_self,
            ],
            const { &[
                (SYS_ioctl, &[ANY_OF_KVMS]), (SYS_ioctl, &[is(1, IS_TERMINAL)]),
                (SYS_prctl, &[is(0, PR_SET_NO_NEW_PRIVS)]),
            ] },
        ),
        // Once it runs, its own filter takes `execve` away.
        Need::Emulate => (
            &[
                SYS_execve, SYS_mmap, SYS_mprotect, SYS_mlock, SYS_munlock, SYS_msync, SYS_fcntl,
                SYS_set_tid_address, SYS_uname, SYS_sysinfo, SYS_membarrier,
                SYS_faccessat, SYS_readlinkat, SYS_statfs, SYS_fstatfs, SYS_getcwd, SYS_dup, SYS_dup3,
                SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_memfd_create,
                SYS_rt_sigaction, SYS_rt_sigtimedwait, SYS_signalfd4, SYS_seccomp, SYS_prctl,
                SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername,
                #[cfg(target_arch = "x86_64")] SYS_arch_prctl,
                #[cfg(target_arch = "x86_64")] SYS_access,
                #[cfg(target_arch = "x86_64")] SYS_readlink,
                #[cfg(target_arch = "x86_64")] SYS_dup2,
            ],
            const { &[
                (SYS_socket, &[is(0, AF_UNIX), STREAM]), (SYS_connect, &[is(2, CHOSEN_NAME_LEN)]),
            ] },
        ),
    }
}

/// The `libc` crate does not name arm64's.
const RENAME_AT: c_long = if cfg!(target_arch = "aarch64") { 38 } else { 264 };
