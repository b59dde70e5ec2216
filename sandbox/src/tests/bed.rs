//! A sandbox with no VM. Its guest is a thread that sees the shares at their paths, and no more.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::{env, fs};

use clawk_api::{Cause, Error, OnConflict, RollbackOptions};
use clawk_fs::{Fs, Owner};
use clawk_oracle::{Kind, Mount, Shell, furnish_home, own_mounts, succeeded};
use rustix::mount::{MountFlags, mount, mount_bind};
use tempfile::TempDir;

use crate::checkpoints::{Checkpoint, RollbackOutcome, Timeline};
use crate::git::Files;
use crate::store::{GIT_COPIES, Home, Pinned, Record, Sandbox};

const ALONE: &str = "CLAWK_TEST_ALONE";

/// Runs the calling test in a process of its own, since clawk reads git's settings from `$HOME`.
pub fn alone(test: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let home = TempDir::new().unwrap();
    furnish_home(home.path());
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).current_dir("/");
    command.env(ALONE, "1").env("HOME", home.path()).env("GIT_CONFIG_NOSYSTEM", "1");
    let output = command.env_remove("XDG_CONFIG_HOME").env_remove("GIT_CONFIG_GLOBAL").output();
    let Output { stdout, stderr, .. } = output.unwrap();
    let has_passed = String::from_utf8_lossy(&stdout).contains("1 passed");
    assert!(has_passed, "{}", String::from_utf8_lossy(&stderr));
}

pub fn user_home() -> PathBuf {
    env::home_dir().unwrap()
}

/// A repository, and a clawk home beside it.
pub struct Scene {
    pub host: Shell,
    pub home: Home,
    pub top: TempDir,
}

impl Scene {
    pub fn new(kind: Kind) -> Self {
        let top = TempDir::new().unwrap();
        let host = Shell::new(&kind.make(top.path(), &user_home()), &user_home());
        Self { host, home: Home::for_tests(&top.path().join("home")), top }
    }

    pub fn live(&self) -> Bed {
        self.sandbox("live", |_| ())
    }

    pub fn isolated(&self) -> Bed {
        self.sandbox("copy", |record| record.isolated = true)
    }

    pub fn sandbox(&self, name: &str, shape: impl FnOnce(&mut Record)) -> Bed {
        Bed::new(&self.home, name, &self.host.folder, shape)
    }
}

pub struct Bed {
    pub sandbox: Sandbox,
    guest: RefCell<Option<Guest>>,
}

impl Bed {
    pub fn new(home: &Home, name: &str, workspace: &Path, shape: impl FnOnce(&mut Record)) -> Self {
        let none = Pinned { name: "none".into(), id: "0".into() };
        let mut record = Record::new(workspace.into(), none.clone(), none);
        shape(&mut record);
        let name = name.parse().unwrap();
        let sandbox = home.create_new(&name, &record).unwrap();
        sandbox.prepare_recording(&record).unwrap();
        Self { sandbox, guest: RefCell::default() }
    }

    pub fn timeline(&self) -> Timeline {
        self.sandbox.timeline().unwrap()
    }

    /// The workspace, or its copy.
    pub fn shared_folder(&self) -> PathBuf {
        self.sandbox.prepare_recording(&self.sandbox.record().unwrap()).unwrap().folders.remove(0)
    }

    /// The next script starts it again.
    pub fn stop(&self) {
        self.guest.take();
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeeded(script, &clawk_oracle::Guest::attempt(self, script))
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.sandbox.checkpoint(Cause::Request, None).unwrap()
    }

    pub fn roll_back(
        &self,
        to: &Checkpoint,
        on_conflict: OnConflict,
    ) -> Result<RollbackOutcome, Error> {
        self.stop();
        self.timeline()
            .roll_back(to, RollbackOptions { on_conflict, without_undo: false }, |_| Ok(()))
    }
}

impl clawk_oracle::Guest for Bed {
    fn attempt(&self, script: &str) -> Output {
        let mut guest = self.guest.borrow_mut();
        let guest = guest.get_or_insert_with(|| Guest::start(&self.sandbox));
        guest.mount.settle();
        guest.scripts.as_ref().unwrap().send(script.into()).unwrap();
        let output = guest.outputs.recv().unwrap();
        guest.mount.settle();
        output
    }

    fn apply_held(&self) {
        let timeline = self.timeline();
        let held = timeline.held().unwrap();
        if !held.is_empty() {
            timeline.apply_held(&held).unwrap();
        }
    }
}

struct Guest {
    scripts: Option<Sender<String>>,
    outputs: Receiver<Output>,
    thread: Option<JoinHandle<()>>,
    mount: Mount,
}

impl Guest {
    fn start(sandbox: &Sandbox) -> Self {
        let record = sandbox.record().unwrap();
        let recording = sandbox.prepare_recording(&record).unwrap();
        let share = record.trees[0].share(&recording.folders[0]);
        let git_folder = share.host_folders().unwrap().get(1).cloned();
        let export = share.export("share0").unwrap();
        let git = git_folder.as_ref().map(|_| export.git_folder("git0").unwrap().unwrap());
        let server =
            Fs::new([export].into_iter().chain(git).collect(), Owner { uid: 0, gid: 0 }).unwrap();
        let server = server.record_in(recording.journal()).unwrap();
        let mount =
            Mount::new(server.keep_git_copies_in(&sandbox.folder().join(GIT_COPIES)).unwrap());

        let mut binds = vec![(mount.path().join("share0"), record.workspace.clone())];
        binds.extend(git_folder.map(|folder| (mount.path().join("git0"), folder)));
        let files = Files::gather(sandbox.home(), &record, "").unwrap();
        let (scripts, inbox) = mpsc::channel::<String>();
        let (outbox, outputs) = mpsc::channel();
        let thread = thread::spawn(move || {
            let shell = enter(&binds, &files);
            inbox.iter().for_each(|script| outbox.send(shell.attempt(&script)).unwrap());
        });
        Self { scripts: Some(scripts), outputs, thread: Some(thread), mount }
    }
}

/// Makes this thread see what a guest would. The first of `binds` is the workspace.
fn enter(binds: &[(PathBuf, PathBuf)], files: &Files) -> Shell {
    own_mounts();
    let workspace = &binds[0].1;
    for hidden in [workspace.parent().unwrap(), &user_home(), Path::new("/run")] {
        mount("none", hidden, "tmpfs", MountFlags::empty(), None).unwrap();
    }
    for (share, place) in binds {
        fs::create_dir_all(place).unwrap();
        mount_bind(share, place).unwrap();
    }
    let home = Path::new("/run/home");
    for file in &files.files {
        let path =
            file.path.strip_prefix("/home/agent").map_or(file.path.clone(), |it| home.join(it));
        if path.starts_with("/run") {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, &file.contents).unwrap();
        }
    }
    Shell::new(workspace, home)
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.scripts.take();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
