//! Cloning a running VM.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::snapshot::DiskState;
use crate::{Error, Vm};

impl Vm {
    /// Writes a clone of this VM as the files `disk` and `snapshot`, and runs on. A builder with the
    /// same settings and those two files continues the clone, with all its processes.
    ///
    /// The guest stands still until `copy_shares` returns. The clone may be given copies of the
    /// shares, at the same paths in the guest; see [`Share::copy_to`](crate::Share::copy_to).
    pub fn fork(
        &self,
        disk: impl AsRef<Path>,
        snapshot: impl AsRef<Path>,
        copy_shares: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let own = self.lasting_disk()?;
        let disk = disk.as_ref();
        let copy_disk = || {
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(disk)?;
            io::copy(&mut File::open(own)?, &mut copy).and_then(|_| DiskState::stamp_of(disk))
        };
        self.while_still(|| self.save(snapshot.as_ref(), copy_disk).and_then(|()| copy_shares()))
    }
}
