//! What a guest is given at boot beside its workspace. The launching client gathers it, so that
//! the worker reads none of the user's files.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use clawk_vmm::{ByteSize, GuestFile};
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::undo::Recording;
use crate::{CopiedFile, Error, Record, Registries, Sandbox, SharedFolder, runner};

const MAX_FILE: ByteSize = ByteSize::mib(1);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outfit {
    pub(crate) files: Vec<GuestFile>,
    pub(crate) shares: Vec<SharedFolder>,
    pub(crate) recording: Recording,
}

impl Outfit {
    pub(crate) fn gather(
        sandbox: &Sandbox,
        record: &Record,
        for_agents: bool,
    ) -> Result<Self, Error> {
        let (home, furnishing) = (sandbox.home(), &record.furnishing);
        check_paths(record)?;
        let mut outfit = Self { recording: sandbox.prepare_recording(record)?, ..Self::default() };
        if for_agents {
            runner::furnish(sandbox, record, &mut outfit)?;
        }
        sandbox.furnish_git(record, &mut outfit)?;
        outfit.files.extend(Registries::of(home)?.guest_files());
        for file in &furnishing.files {
            outfit.files.push(copy(file)?);
        }
        for share in &furnishing.shares {
            outfit.shares.retain(|earlier| earlier.guest != share.guest);
            outfit.shares.push(share.clone());
        }
        Ok(outfit)
    }
}

/// A path may lie where a guest can write, and be swapped for a link to something of the user's.
pub(crate) fn check_paths(record: &Record) -> Result<(), Error> {
    let trees = record.trees.iter().map(|tree| &tree.path);
    let shares = record.furnishing.shares.iter().map(|share| &share.host);
    let files = record.furnishing.files.iter().map(|file| &file.host);
    trees.chain(shares).chain(files).try_for_each(|path| check_unmoved(path))
}

fn check_unmoved(path: &Path) -> Result<(), Error> {
    let shown = path.display();
    let real = path
        .canonicalize()
        .context(format_args!("find {shown}, which the sandbox was made with"))?;
    if real != path {
        return Err(Error::Invalid(format!(
            "{shown} now leads to {}; put it back, or run `clawk destroy` and start afresh",
            real.display()
        )));
    }
    Ok(())
}

fn copy(file: &CopiedFile) -> Result<GuestFile, Error> {
    let (shown, mut contents) = (file.host.display(), Vec::new());
    let mut read = || {
        let source = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(&file.host)?;
        (&source).take(MAX_FILE.bytes() + 1).read_to_end(&mut contents)?;
        source.metadata()
    };
    let metadata = read().context(format_args!("read {shown}"))?;
    if !metadata.is_file() || contents.len() as u64 > MAX_FILE.bytes() {
        return Err(Error::Invalid(format!(
            "cannot copy {shown} into the guest: it is not a file of at most {MAX_FILE}; share its folder instead"
        )));
    }
    Ok(GuestFile::new(&file.guest, contents)
        .mode(file.mode.unwrap_or(metadata.permissions().mode() & 0o777)))
}
