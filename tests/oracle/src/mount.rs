//! A mount of the file server through `/dev/fuse`, with a thread that does what a guest's init does.

use std::ffi::CString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use clawk_devices::fs::FileServer;
use clawk_fs::Fs;
use clawk_guest::replay::Replayer;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;

enum Request {
    /// With someone to tell when it is done.
    Settle(Option<Sender<()>>),
    Stop,
}

/// Has a folder for each export. Only the thread that made it, and those that it starts, see it.
pub struct Mount {
    folder: TempDir,
    requests: Sender<Request>,
    busy: Arc<Mutex<()>>,
    init: Option<JoinHandle<()>>,
    server: Option<JoinHandle<()>>,
}

/// Gives this thread mounts of its own, which end with it and those that it starts.
pub fn own_mounts() {
    // SAFETY: descriptors stay shared; only the view of the filesystem is split off.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }
        .expect("these tests mount a filesystem, so they must be run as root");
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
}

impl Mount {
    /// Mounts `server`.
    pub fn new(server: Fs) -> Self {
        own_mounts();
        let (requests, inbox) = mpsc::channel();
        let bell = requests.clone();
        let server = server.on_host_change(move || _ = bell.send(Request::Settle(None)));

        let device = File::options().read(true).write(true).open("/dev/fuse");
        let device = device.expect("these tests need /dev/fuse");
        let options = "rootmode=40000,user_id=0,group_id=0,default_permissions,allow_other";
        let options = CString::new(format!("fd={},{options}", device.as_raw_fd())).unwrap();
        let folder = TempDir::new().unwrap();
        mount::mount("clawk", folder.path(), "fuse", MountFlags::empty(), &*options).unwrap();
        let server = thread::spawn(move || serve(server, device));

        let replayer = Replayer::start(folder.path()).unwrap();
        let busy = Arc::new(Mutex::new(()));
        let turn = busy.clone();
        let init = thread::spawn(move || {
            while let Ok(Request::Settle(done)) = inbox.recv() {
                drop(turn.lock());
                while replayer.settle() {}
                done.iter().for_each(|done| done.send(()).unwrap());
            }
        });
        Self { folder, requests, busy, init: Some(init), server: Some(server) }
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Does `work` while init is too busy to replay anything.
    pub fn while_busy(&self, work: impl FnOnce()) {
        let _busy = self.busy.lock().unwrap();
        work();
    }

    /// What init does before it starts a command.
    pub fn settle(&self) {
        let (done, wait) = mpsc::channel();
        self.requests.send(Request::Settle(Some(done))).unwrap();
        wait.recv().unwrap();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.requests.send(Request::Stop).unwrap();
        let _ = self.init.take().map(JoinHandle::join);
        mount::unmount(self.path(), UnmountFlags::FORCE | UnmountFlags::DETACH).unwrap();
        let _ = self.server.take().map(JoinHandle::join);
    }
}

fn serve(mut server: Fs, mut device: File) {
    let mut request = vec![0; 2 << 20];
    let mut reply = vec![0; 2 << 20];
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
                let events = server.events().expect("this user has no inotify instance left");
                let mut sources =
                    [PollFd::new(&device, PollFlags::IN), PollFd::new(&events, PollFlags::IN)];
                let _ = poll(&mut sources, None);
                server.poll();
            }
        }
    }
}
