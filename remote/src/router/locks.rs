//! What the home keeps for a sandbox that travels, beside its folder.
//!
//! ```text
//! away/NAME/lock       held while it is created, moved or destroyed; calls share it as they begin
//! away/NAME/forward*   see `forwarder.rs`
//! ```

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use clawk_api::{Call, Result, SandboxName};
use clawk_message::Context;

pub(crate) fn folder(home: &Path, name: &SandboxName) -> PathBuf {
    home.join("away").join(name.as_str())
}

pub(super) struct Locks(PathBuf, SandboxName);

impl Locks {
    pub(super) fn of(home: &Path, name: &SandboxName) -> Self {
        Self(folder(home, name), name.clone())
    }

    fn mention_wait(&self, call: &Call) {
        call.notice(format_args!(
            "waiting for another clawk that is creating or moving {}",
            self.1
        ));
    }

    fn open(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        File::create(self.0.join("lock"))
    }

    pub(super) fn exclusive(&self, call: &Call) -> Result<File> {
        let lock = || loop {
            let file = self.open()?;
            if file.try_lock().is_err() {
                // A call that begins holds it for a moment.
                std::thread::sleep(std::time::Duration::from_millis(300));
                if file.try_lock().is_err() {
                    self.mention_wait(call);
                    file.lock()?;
                }
            }
            if file.metadata()?.nlink() > 0 {
                return io::Result::Ok(file);
            }
        };
        Ok(lock().context(format_args!("lock {}", self.0.display()))?)
    }

    /// `None` if another has it, or if it cannot be made.
    pub(super) fn try_exclusive(&self) -> Option<File> {
        self.open().ok().filter(|file| file.try_lock().is_ok())
    }

    pub(super) fn is_held(&self) -> bool {
        File::open(self.0.join("lock")).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// `None` if it has never travelled.
    pub(super) fn shared(&self, call: &Call) -> Option<File> {
        let file = File::open(self.0.join("lock")).ok()?;
        if file.try_lock_shared().is_err() {
            self.mention_wait(call);
            file.lock_shared().ok()?;
        }
        Some(file)
    }

    /// The caller holds the exclusive lock.
    pub(super) fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
