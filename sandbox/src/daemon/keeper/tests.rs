//! The keeper, with a thread in place of its worker, and so with no VM.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use clawk_api::{Error, StopReason};
use clawk_vmm::{Provider, Start};
use tempfile::TempDir;

use super::link::Worker;
use crate::client::{Connection, Request, WorkerRequest};
use crate::daemon::messages::{BootInputs, End, Launch, Launched, WorkerControl, WorkerEvent};
use crate::store::{Home, Live, Pinned, Record, SOCKET, Sandbox, Status};
use crate::sys;

/// A worker for the test to play. Dropping it is its exit.
struct FakeWorker {
    keeper: Connection,
    _input_of_process: Option<std::process::ChildStdin>,
}

impl FakeWorker {
    fn boot(self) -> Self {
        let times = serde_json::from_value(serde_json::json!(vec![Duration::ZERO; 3])).unwrap();
        let booted = WorkerEvent::Booted {
            times,
            start: Start::Cold,
            notice: None,
            from_standby: false,
            missed_a_template: false,
        };
        self.keeper.send(&booted).unwrap();
        self
    }

    /// The next request, and the connection to answer it on.
    fn request(&self) -> (WorkerRequest, Connection) {
        loop {
            let (control, mut fds) = self.keeper.receive_with().unwrap();
            assert!(matches!(control, WorkerControl::Serve));
            let client = Connection::new(fds.pop().unwrap());
            match client.receive().unwrap() {
                WorkerRequest::Usage | WorkerRequest::Sessions => {}
                request => return (request, client),
            }
        }
    }

    fn end(self, end: End) {
        self.keeper.send(&WorkerEvent::Ended { end, denials: Vec::new() }).unwrap();
    }
}

fn start_fake(workers: &Sender<FakeWorker>) -> Worker {
    let mut process = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let fake =
        FakeWorker { keeper: Connection::new(theirs), _input_of_process: process.stdin.take() };
    workers.send(fake).unwrap();
    Worker::new(process, Connection::new(ours))
}

struct Rig {
    sandbox: Sandbox,
    launcher: Connection,
    workers: Receiver<FakeWorker>,
    keeper: JoinHandle<Result<(), Error>>,
    _folder: TempDir,
}

impl Rig {
    fn launch() -> Self {
        let folder = TempDir::new().unwrap();
        let none = Pinned { name: "none".into(), id: "0".into() };
        let record = Record::new(folder.path().canonicalize().unwrap(), none.clone(), none);
        let sandbox =
            Home::for_tests(folder.path()).create_new(&"a".parse().unwrap(), &record).unwrap();
        let launch = Launch {
            home: folder.path().into(),
            name: sandbox.name().clone(),
            cache: folder.path().into(),
            provider: Provider::Qemu,
            launched: SystemTime::now(),
            inputs: BootInputs::default(),
            cold: false,
            first: None,
        };
        let listener = sys::listen(sandbox.folder(), SOCKET).unwrap();
        let lock = OwnedFd::from(File::open("/dev/null").unwrap());
        let [launcher, theirs] = <[_; 2]>::from(UnixStream::pair().unwrap()).map(Connection::new);
        launcher.send_with(&launch, &[listener.as_fd(), lock.as_fd()]).unwrap();
        let (started, workers) = mpsc::channel();
        let keeper = thread::spawn(move || {
            let (launch, fds) = super::receive_launch(&theirs).unwrap();
            super::serve(theirs, launch, fds, Box::new(move |_, _| Ok(start_fake(&started))))
        });
        Self { sandbox, launcher, workers, keeper, _folder: folder }
    }

    fn running() -> (Self, FakeWorker) {
        let rig = Self::launch();
        let worker = rig.workers.recv().unwrap().boot();
        assert_eq!(rig.boot_outcome(), Ok(()));
        (rig, worker)
    }

    fn boot_outcome(&self) -> Result<(), String> {
        self.launcher.receive::<Result<Launched, String>>().unwrap().map(drop)
    }

    fn in_background<T: Send + 'static>(&self, call: fn(&Sandbox) -> T) -> JoinHandle<T> {
        let sandbox = self.sandbox.clone();
        thread::spawn(move || call(&sandbox))
    }

    fn live(&self) -> Live {
        let Status::Running(live) = self.sandbox.status().unwrap() else {
            panic!("it has stopped")
        };
        live
    }

    fn wait_for_exit(self) -> StopReason {
        let _ = self.keeper.join().unwrap();
        self.sandbox.last_run().unwrap().stop_reason
    }
}

fn wake(sandbox: &Sandbox) -> Option<()> {
    sandbox.ask(&Request::WaitUntilReady).unwrap()
}

#[test]
fn a_failed_boot_reaches_the_launcher() {
    let rig = Rig::launch();
    rig.workers.recv().unwrap().keeper.send(&WorkerEvent::BootFailed("no kernel".into())).unwrap();
    assert_eq!(rig.boot_outcome(), Err("no kernel".into()));
    assert_eq!(rig.wait_for_exit(), StopReason::BootFailed);
}

#[test]
fn the_keeper_ends_with_its_worker_and_says_why() {
    let (rig, worker) = Rig::running();
    worker.end(End::Halted);
    assert_eq!(rig.wait_for_exit(), StopReason::GuestExit);

    let (rig, worker) = Rig::running();
    drop(worker);
    assert_eq!(rig.wait_for_exit(), StopReason::Crashed);

    let (rig, worker) = Rig::running();
    let _client = rig.sandbox.connect(&Request::Stop { timeout: Duration::ZERO }).unwrap();
    while !matches!(worker.keeper.receive().unwrap(), WorkerControl::Stop { .. }) {}
    worker.end(End::Halted);
    assert_eq!(rig.wait_for_exit(), StopReason::Down);
}

#[test]
fn a_client_that_comes_during_a_hibernation_gets_a_new_worker() {
    let (rig, worker) = Rig::running();
    let first = rig.live().worker_pid;
    let hibernating = rig.in_background(Sandbox::hibernate);
    assert!(matches!(worker.request().0, WorkerRequest::Hibernate));
    let waking = rig.in_background(wake);
    worker.end(End::Hibernated);
    let _second = rig.workers.recv().unwrap().boot();
    assert_eq!((hibernating.join().unwrap(), waking.join().unwrap()), (Ok(()), Some(())));
    assert_ne!(rig.live().worker_pid, first);
}

#[test]
fn a_hibernation_that_fails_leaves_the_guest_running() {
    let (rig, worker) = Rig::running();
    let hibernating = rig.in_background(Sandbox::hibernate);
    worker.request().1.send(&Err::<(), _>("the disk is full")).unwrap();
    let error = hibernating.join().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the disk is full; the sandbox runs on");
    assert_eq!(wake(&rig.sandbox), Some(()));
    assert!(rig.workers.try_recv().is_err());
}

#[test]
fn a_paused_guest_is_resumed_for_the_next_client() {
    let (rig, worker) = Rig::running();
    let expect_pause = |wanted: bool| {
        let (request, client) = worker.request();
        assert!(matches!(request, WorkerRequest::Pause(pause) if pause == wanted));
        client.send(&Ok::<(), String>(())).unwrap();
    };
    let pausing = rig.in_background(Sandbox::pause);
    expect_pause(true);
    pausing.join().unwrap().unwrap();
    assert!(rig.live().paused);
    let waking = rig.in_background(wake);
    expect_pause(false);
    waking.join().unwrap();
    assert!(!rig.live().paused);
}
