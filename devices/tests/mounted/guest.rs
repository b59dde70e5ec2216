//! A mount of the server, with a thread that does what the guest's init does.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use clawk_devices::fs::{Export, Fs, Owner};
use clawk_devices::{Device, Journal};
use clawk_guest::replay::Replayer;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;

/// A folder on the host, with a `share` in it.
pub struct Host(TempDir);

impl Host {
    pub fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        fs::set_permissions(host.top(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(host.path("")).unwrap();
        host
    }

    /// Runs `script` in the share first.
    pub fn with(script: &str) -> Self {
        let host = Self::new();
        host.sh(script);
        host
    }

    pub fn top(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.top().join("share").join(path)
    }

    pub fn export(&self) -> Export {
        Export::new("share", &self.path("")).unwrap()
    }

    /// With a new checkpoint.
    pub fn journal(&self, limit: u64) -> Journal {
        let journal = Journal::new(self.top().join("journal"), limit);
        journal.checkpoint().map(|_| journal).unwrap()
    }

    pub fn guest(&self) -> Guest {
        Guest::new(self, vec![self.export()])
    }

    pub fn attempt(&self, script: &str) -> Output {
        shell(&self.path(""), self.top(), script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeeded(script, self.attempt(script))
    }
}

/// `$TOP` is the folder above the share, on either side.
fn shell(folder: &Path, top: &Path, script: &str) -> Output {
    let mut command = Command::new("timeout");
    command.args(["-k1", "120", "sh", "-euc", &format!("cd \"$0\"\n{script}")]).arg(folder);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("TOP", top);
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_EDITOR", "true");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "t@test");
    }
    command.output().unwrap()
}

#[track_caller]
fn succeeded(script: &str, output: Output) -> String {
    let (stdout, stderr) = (output.stdout.escape_ascii(), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{script}\n{}\n{stdout}\n{stderr}", output.status);
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

enum Errand {
    /// With someone to tell when it is done.
    Settle(Option<Sender<()>>),
    Stop,
}

pub struct Guest {
    top: PathBuf,
    mount: TempDir,
    errands: Sender<Errand>,
    init: Option<JoinHandle<()>>,
}

impl Guest {
    pub fn new(host: &Host, exports: Vec<Export>) -> Self {
        Self::with_journal(host, exports, host.journal(u64::MAX))
    }

    pub fn with_journal(host: &Host, exports: Vec<Export>, journal: Journal) -> Self {
        // The mount then ends with this thread and those that it starts, whatever happens.
        // SAFETY: descriptors stay shared; only the view of the filesystem is split off.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }
            .expect("these tests mount a filesystem, so they must be run as root");
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount::mount_change("/", private).unwrap();

        let (errands, inbox) = mpsc::channel();
        let bell = errands.clone();
        let server =
            Fs::new(exports, Owner { uid: 0, gid: 0 }).unwrap().record_in(journal).unwrap();
        let server = server.keep_git_copies_in(&host.top().join("copies")).unwrap();
        let server = server.on_host_change(move || _ = bell.send(Errand::Settle(None)));

        let device = File::options().read(true).write(true).open("/dev/fuse");
        let device = device.expect("these tests need /dev/fuse");
        let options = "rootmode=40000,user_id=0,group_id=0,default_permissions,allow_other";
        let options = CString::new(format!("fd={},{options}", device.as_raw_fd())).unwrap();
        let mount = TempDir::new().unwrap();
        mount::mount("clawk", mount.path(), "fuse", MountFlags::empty(), &*options).unwrap();
        thread::spawn(move || serve(server, device));

        let replayer = Replayer::start(mount.path()).unwrap();
        let init = thread::spawn(move || {
            while let Ok(Errand::Settle(done)) = inbox.recv() {
                while replayer.settle() {}
                done.iter().for_each(|done| done.send(()).unwrap());
            }
        });
        Self { top: host.top().to_owned(), mount, errands, init: Some(init) }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.mount.path().join("share").join(path)
    }

    /// What init does before it starts a command.
    pub fn settle(&self) {
        let (done, wait) = mpsc::channel();
        self.errands.send(Errand::Settle(Some(done))).unwrap();
        wait.recv().unwrap();
    }

    pub fn attempt(&self, script: &str) -> Output {
        self.settle();
        shell(&self.path(""), &self.top, script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeeded(script, self.attempt(script))
    }

    /// How many FUSE requests `work` takes.
    pub fn requests(&self, work: impl FnOnce()) -> u64 {
        let count = || {
            let mut text = [0; 32];
            let len = rustix::fs::getxattr(self.mount.path(), "trusted.clawk.requests", &mut text);
            str::from_utf8(&text[..len.unwrap()]).unwrap().parse::<u64>().unwrap()
        };
        self.settle();
        let before = count();
        work();
        count() - before - 1
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.errands.send(Errand::Stop).unwrap();
        let _ = self.init.take().map(JoinHandle::join);
        mount::unmount(self.mount.path(), UnmountFlags::FORCE | UnmountFlags::DETACH).unwrap();
    }
}

fn serve(mut server: Fs, mut device: File) {
    let (mut request, mut reply) = (vec![0; 2 << 20], vec![0; 2 << 20]);
    rustix::io::ioctl_fionbio(&device, true).unwrap();
    loop {
        match device.read(&mut request) {
            Ok(len) => match server.answer(&mut request[..len], &mut reply) {
                0 => {}
                // The caller may have been killed in the meantime.
                len => _ = device.write(&reply[..len]),
            },
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return,
            Err(_) => {
                let events = server.host_events().expect("this user has no inotify instance left");
                let mut sources =
                    [PollFd::new(&device, PollFlags::IN), PollFd::new(&events, PollFlags::IN)];
                let _ = poll(&mut sources, None);
                server.run(&mut []).unwrap();
            }
        }
    }
}
