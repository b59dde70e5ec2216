//! A folder on the host, and a mount of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use clawk_fs::Journal;
use clawk_fs::{Export, Fs, Owner};
use clawk_oracle::{Mount, succeeded};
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
        succeeded(script, &self.attempt(script))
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

pub struct Guest {
    top: PathBuf,
    pub mount: Mount,
}

impl Guest {
    pub fn new(host: &Host, exports: Vec<Export>) -> Self {
        Self::with_journal(host, exports, host.journal(u64::MAX))
    }

    pub fn with_journal(host: &Host, exports: Vec<Export>, journal: Journal) -> Self {
        let server =
            Fs::new(exports, Owner { uid: 0, gid: 0 }).unwrap().record_in(journal).unwrap();
        let server = server.keep_git_copies_in(&host.top().join("copies")).unwrap();
        Self { top: host.top().to_owned(), mount: Mount::new(server) }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.mount.path().join("share").join(path)
    }

    /// What init does before it starts a command.
    pub fn settle(&self) {
        self.mount.settle();
    }

    pub fn attempt(&self, script: &str) -> Output {
        self.settle();
        shell(&self.path(""), &self.top, script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeeded(script, &self.attempt(script))
    }

    /// How many FUSE requests `work` waits for.
    pub fn requests(&self, work: impl FnOnce()) -> u64 {
        let count = || {
            let mut text = [0; 32];
            let len = rustix::fs::getxattr(self.mount.path(), "trusted.clawk.replies", &mut text);
            str::from_utf8(&text[..len.unwrap()]).unwrap().parse::<u64>().unwrap()
        };
        self.settle();
        let before = count();
        work();
        count() - before - 1
    }
}
