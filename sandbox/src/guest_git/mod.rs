//! Making the guest's git give the answers that the host's would.
//!
//! The guest gets some files at each boot, and again when what they were made from has changed.

mod files;
mod lfs;
mod settings;

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use clawk_vmm::GuestFile;
use serde::{Deserialize, Serialize};

use self::files::File;
pub(crate) use self::files::Files;
use crate::outfit::Outfit;
use crate::sandbox::SNAPSHOT;
use crate::stored::Stored;
use crate::{CommandSpec, Error, Pipes, Program, Record, Sandbox, digest};

/// Writes its input to the file `$1` with the mode `$2`, but keeps one that is there if `$3` is set.
const WRITE: &str =
    r#"[ "$3" ] && [ -e "$1" ] || { mkdir -p "${1%/*}" && cat >"$1" && chmod "$2" "$1"; }"#;

/// What changes when a file does.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            inode: file.ino(),
            size: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

/// What the running guest has been given.
#[derive(Default, Serialize, Deserialize)]
struct Given {
    sources: BTreeMap<String, Option<Stamp>>,
    digest: String,
    /// The warnings that the user has had.
    told: Vec<String>,
    untold: Vec<String>,
}

impl Stored for Given {
    const FILE: &str = "git.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl Given {
    fn of(sandbox: &Sandbox) -> Self {
        Self::load(sandbox.folder()).ok().flatten().unwrap_or_default()
    }

    fn is_stale(&self) -> bool {
        let has_changed = |(path, stamp): (&String, _)| {
            Stamp::of(path.as_ref()).as_ref() != Option::as_ref(stamp)
        };
        self.sources.is_empty() || self.sources.iter().any(has_changed)
    }

    fn after(self, files: &Files) -> Self {
        let stamped =
            files.sources.iter().map(|path| (path.to_string_lossy().into(), Stamp::of(path)));
        let digests = files.files.iter().map(|file| digest::short(&file.contents));
        let untold = files.warnings.iter().filter(|warning| !self.told.contains(warning));
        Self {
            sources: stamped.collect(),
            digest: digest::short(digests.collect::<String>()),
            untold: untold.cloned().collect(),
            told: self.told,
        }
    }
}

impl File {
    fn mode(&self) -> u32 {
        if self.is_program { 0o755 } else { 0o644 }
    }
}

impl Sandbox {
    pub(crate) fn furnish_git(&self, record: &Record, outfit: &mut Outfit) -> Result<(), Error> {
        let files = Files::gather(self.home(), record)?;
        for file in &files.files {
            let new = GuestFile::new(&file.path, file.contents.clone()).mode(file.mode());
            outfit.files.push(new.keep_existing(file.keep_existing));
        }
        outfit.shares.extend(files.programs.clone().filter(|it| !outfit.shares.contains(it)));
        // A guest that resumes is given no files. Without this note, it gets them once more.
        if !self.folder().join(SNAPSHOT).exists() {
            let _ = Given::of(self).after(&files).store(self.folder());
        }
        Ok(())
    }

    /// Gives the running guest the host's git settings, if those have changed. `notify` hears once
    /// of each that it cannot follow.
    pub fn refresh_git(&self, record: &Record, notify: impl Fn(String)) -> Result<(), Error> {
        let mut given = Given::of(self);
        if given.is_stale() {
            let files = Files::gather(self.home(), record)?;
            let before = given.digest.clone();
            given = given.after(&files);
            if given.digest != before {
                files.files.iter().try_for_each(|file| self.write_in_guest(file))?;
            }
        } else if given.untold.is_empty() {
            return Ok(());
        }
        given.untold.iter().cloned().for_each(notify);
        given.told.append(&mut given.untold);
        // It only saves work.
        let _ = given.store(self.folder());
        Ok(())
    }

    fn write_in_guest(&self, file: &File) -> Result<(), Error> {
        let mut spec = CommandSpec::new(Program::Named("/bin/sh".into()), "/");
        let keep = if file.keep_existing { "keep" } else { "" };
        spec.args = ["-c", WRITE, "sh"].map(Into::into).into();
        spec.args.extend([
            file.path.clone().into(),
            format!("{:o}", file.mode()).into(),
            keep.into(),
        ]);
        spec.as_root = !file.path.starts_with(files::GUEST_HOME);
        match self.run(spec) {
            Ok((running, Pipes { mut stdin, .. })) => {
                // It reads nothing if the file is kept.
                let _ = stdin.write_all(&file.contents);
                drop(stdin);
                running.wait().map(drop)
            }
            // An image without a shell gets them at its next boot.
            Err(Error::CommandNotFound(_) | Error::CommandNotExecutable(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
