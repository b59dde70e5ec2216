//! Making the guest's git give the answers that the host's would.
//!
//! The guest gets some files at each boot, and again when what they were made from has changed.

use std::collections::BTreeMap;
use std::{fs, io};

use clawk_api::Error;
use clawk_vmm::GuestFile;
use serde::{Deserialize, Serialize};

use crate::daemon::BootInputs;
use crate::digest;
use crate::git::{Files, Stamp};
use crate::store::{Record, SNAPSHOT, Sandbox, Stored};

/// What the running guest has been given.
#[derive(Default, Serialize, Deserialize)]
struct GuestGitState {
    sources: BTreeMap<String, Option<Stamp>>,
    digest: String,
    #[serde(default)]
    stand_ins: String,
    /// The warnings that the user has had.
    told: Vec<String>,
    untold: Vec<String>,
}

impl Stored for GuestGitState {
    const FILE: &str = "git.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl GuestGitState {
    fn of(sandbox: &Sandbox) -> Self {
        Self::load(sandbox.folder()).ok().flatten().unwrap_or_default()
    }

    fn is_stale(&self) -> bool {
        let has_changed = |(path, stamp): (&String, _)| {
            Stamp::of(path.as_ref()).as_ref() != Option::as_ref(stamp)
        };
        self.sources.is_empty() || self.sources.iter().any(has_changed)
    }

    fn after(self, files: &Files, stand_ins: String) -> Self {
        let stamped =
            files.sources.iter().map(|path| (path.to_string_lossy().into(), Stamp::of(path)));
        let digests = files.files.iter().map(|file| digest::short(&file.contents));
        let untold = files.warnings.iter().filter(|warning| !self.told.contains(warning));
        Self {
            sources: stamped.collect(),
            digest: digest::short(digests.collect::<String>()),
            stand_ins,
            untold: untold.cloned().collect(),
            told: self.told,
        }
    }
}

impl Sandbox {
    /// A line of `known_hosts` for each ssh server that the keeper stands in for. Beside the real
    /// server, such a line would make ssh take that one for an impostor.
    fn ssh_stand_ins(&self, record: &Record) -> Result<String, Error> {
        let home = self.home();
        let mut servers = record.remotes.iter().filter_map(|remote| remote.ssh.as_ref()).peekable();
        let Some(plan) = servers.peek().map(|_| home.plan(record)).transpose()? else {
            return Ok(String::new());
        };
        let guarded = servers.filter(|it| plan.guards_ssh(&it.name, it.port));
        guarded
            .map(|it| Ok(format!("{} {}\n", it.key_name, home.ssh_guard_key()?.public())))
            .collect()
    }

    pub(crate) fn add_git_files(
        &self,
        record: &Record,
        inputs: &mut BootInputs,
    ) -> Result<(), Error> {
        let stand_ins = self.ssh_stand_ins(record)?;
        let files = Files::gather(self.home(), record, &stand_ins)?;
        for file in &files.files {
            let new = GuestFile::new(&file.path, file.contents.clone()).mode(file.mode);
            inputs.files.push(new.keep_existing(file.keep_existing));
        }
        inputs.shares.extend(files.programs.clone().filter(|it| !inputs.shares.contains(it)));
        // A guest that resumes is given no files. Without this note, it gets them once more.
        if !self.folder().join(SNAPSHOT).exists() {
            let _ = GuestGitState::of(self).after(&files, stand_ins).store(self.folder());
        }
        Ok(())
    }

    /// Whether the host's git settings have changed since the guest was given them.
    pub(super) fn has_stale_git(&self) -> bool {
        GuestGitState::of(self).is_stale()
    }

    /// This sandbox takes over the guest of `other`, and with it what that has been given.
    pub(super) fn adopt_git_state(&self, other: &Sandbox) -> io::Result<()> {
        let file = GuestGitState::FILE;
        fs::rename(other.folder().join(file), self.folder().join(file))
    }

    /// Gives the running guest the host's git settings, if those have changed. The caller hears once
    /// of each that it cannot follow.
    pub fn refresh_git(&self, record: &Record) -> Result<(), Error> {
        let mut state = GuestGitState::of(self);
        let stand_ins = self.ssh_stand_ins(record)?;
        if state.is_stale() || state.stand_ins != stand_ins {
            let files = Files::gather(self.home(), record, &stand_ins)?;
            let before = state.digest.clone();
            state = state.after(&files, stand_ins);
            if state.digest != before {
                for file in &files.files {
                    self.write_in_guest(&file.path, &file.contents, file.mode, file.keep_existing)?;
                }
            }
        } else if state.untold.is_empty() {
            return Ok(());
        }
        state.untold.iter().for_each(|warning| self.home().notice(warning));
        state.told.append(&mut state.untold);
        // It only saves work.
        let _ = state.store(self.folder());
        Ok(())
    }
}
