//! What a confined thread can do, and what really fails.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{ptr, thread};

use clawk_jail::{Access, Jail, Needs, needs};

/// All that a thread of the worker can have.
const MOST: &Needs =
    needs!(Vcpu, Files, Folders, Internet, Descriptors, Threads, Accept, Supervise,);

/// Returns how `attempt` fails in the jail, if it does.
fn failure<T>(
    jail: &Jail,
    needs: &Needs,
    attempt: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Option<ErrorKind> {
    assert_eq!(jail.shortfall(), None);
    let thread = jail.spawn("test", needs, || attempt().err().map(|error| error.kind()));
    thread.unwrap().join().unwrap()
}

fn status(code: impl Into<i64>) -> io::Result<()> {
    if code.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

const NO_CALL: Option<ErrorKind> = Some(ErrorKind::Unsupported);
const NO_PATH: Option<ErrorKind> = Some(ErrorKind::PermissionDenied);

#[test]
fn only_the_jails_paths_are_open_and_each_as_far_as_it_says() {
    let top = tempfile::tempdir().unwrap();
    let folders = [("read", Access::Read), ("store", Access::Store), ("write", Access::Write)];
    for name in ["read", "store", "write", "outside"] {
        fs::create_dir(top.path().join(name)).unwrap();
        fs::write(top.path().join(name).join("file"), "old").unwrap();
    }
    symlink("../outside/file", top.path().join("write/link")).unwrap();
    let jail = Jail::new(&folders.map(|(name, access)| (top.path().join(name), access))).unwrap();
    let outcomes = |name: &str| {
        let [a, b, c] = ["file", "file", "new"].map(|file| top.path().join(name).join(file));
        [
            failure(&jail, MOST, || fs::read(a)),
            failure(&jail, MOST, || fs::write(b, "new")),
            failure(&jail, MOST, || symlink("/", c)),
        ]
    };
    assert_eq!(outcomes("outside"), [NO_PATH; 3]);
    assert_eq!(outcomes("read"), [None, NO_PATH, NO_PATH]);
    assert_eq!(outcomes("store"), [None, None, NO_PATH]);
    assert_eq!(outcomes("write"), [None; 3]);

    let [link, same, stored] =
        ["write/link", "write/link", "store/link"].map(|n| top.path().join(n));
    assert_eq!(failure(&jail, MOST, || fs::read(link)), NO_PATH);
    assert_eq!(failure(&jail, MOST, || fs::rename(same, stored)), NO_PATH);
    assert_eq!(fs::read(top.path().join("outside/file")).unwrap(), b"old");
}

#[test]
fn a_folder_to_write_in_must_not_be_a_symlink() {
    let top = tempfile::tempdir().unwrap();
    symlink(".", top.path().join("link")).unwrap();
    let error = Jail::new(&[(top.path().join("link"), Access::Write)]).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NotADirectory);
}

#[test]
fn no_need_of_a_worker_lets_it_run_code_or_reach_other_processes() {
    let top = tempfile::tempdir().unwrap();
    let jail = Jail::new(&[("/".into(), Access::Run)]).unwrap();
    let path = top.path().join("socket");
    let _daemon = UnixListener::bind(&path).unwrap();
    assert_eq!(failure(&jail, MOST, || UnixStream::connect(path)), NO_CALL);
    assert_eq!(failure(&jail, MOST, UnixDatagram::pair), NO_CALL);
    assert_eq!(failure(&jail, MOST, || TcpListener::bind("127.0.0.1:0")), NO_CALL);
    assert_eq!(failure(&jail, MOST, || Command::new("/bin/true").status()), NO_CALL);
    assert_eq!(failure(&jail, MOST, || Err::<(), _>(Command::new("/bin/false").exec())), NO_CALL);

    let mut other = Command::new("sleep").arg("600").spawn().unwrap();
    let pid = other.id().cast_signed();
    let calls: [fn(i32) -> io::Result<()>; 4] = [
        // SAFETY: no pointers, and signal 0 only asks.
        |pid| status(unsafe { libc::kill(pid, 0) }),
        // SAFETY: likewise.
        |pid| status(unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, 0) }),
        // SAFETY: no pointers.
        |pid| status(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0, 0) }),
        |_| {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the kernel chooses the place.
            status(unsafe { libc::mmap(ptr::null_mut(), 1, libc::PROT_EXEC, flags, -1, 0) } as i64)
        },
    ];
    let outcomes = calls.map(|call| failure(&jail, MOST, move || call(pid)));
    other.kill().and_then(|()| other.wait()).unwrap();
    assert_eq!(outcomes, [NO_CALL; 4]);
}

#[test]
fn a_thread_has_only_what_it_said_that_it_needs() {
    let jail = Jail::new(&[("/".into(), Access::Read)]).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let outcomes = |needs: &Needs| {
        [
            failure(&jail, needs, || File::open("/")),
            failure(&jail, needs, move || TcpStream::connect(address)),
            failure(&jail, needs, || thread::Builder::new().spawn(|| ())),
        ]
    };
    assert_eq!(outcomes(needs!(Vcpu)), [NO_CALL; 3]);
    assert_eq!(outcomes(needs!(Files)), [None, NO_CALL, NO_CALL]);
    assert_eq!(outcomes(needs!(Internet)), [NO_CALL, None, NO_CALL]);
    assert_eq!(outcomes(needs!(Threads)), [NO_CALL, NO_CALL, None]);
    let by_child = || thread::spawn(|| File::open("/")).join().unwrap();
    assert_eq!(failure(&jail, needs!(Threads), by_child), NO_CALL);
    File::open("/").expect("the thread that made the jail is outside");
}

#[test]
fn an_emulator_has_no_network_and_no_daemons_socket() {
    let top = tempfile::tempdir().unwrap();
    let jail = Jail::new(&[]).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = top.path().join("socket");
    let address = server.local_addr().unwrap();
    let _daemon = UnixListener::bind(&path).unwrap();
    let needs = needs!(Emulate, Files, Threads, Descriptors);
    assert_eq!(failure(&jail, needs, move || TcpStream::connect(address)), NO_CALL);
    assert_eq!(failure(&jail, needs, || UdpSocket::bind("127.0.0.1:0")), NO_CALL);
    assert_eq!(failure(&jail, needs, || UnixStream::connect(path)), NO_CALL);
}

#[test]
fn a_host_without_landlock_gets_a_notice() {
    // No need has Landlock's first call, so to a thread in a jail the kernel seems to lack it.
    let make = || Jail::new(&[]).unwrap().shortfall();
    let notice = Jail::new(&[]).unwrap().spawn("test", MOST, make).unwrap().join().unwrap();
    assert!(notice.unwrap().contains("no Landlock"));
}
