//! Cloning a running sandbox.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use clawk_api::{Cause, Error};
use clawk_message::{Context, sanitize};
use clawk_vmm::undo::roll_back_disk_for_good;
use clawk_vmm::{Image, Share};

use super::isolate::copy_folder;
use super::retention::remove_all;
use super::{Checkpoint, Timeline};
use crate::client::WorkerRequest;
use crate::error::vm_error;
use crate::store::{
    AUTHORITY, DISK, GIT_COPIES, HOOKS, Record, SNAPSHOT, Sandbox, Status, resolve,
};

/// What a worker adds to the names of its disk and its snapshot, for the clone's.
pub(crate) const FORK_EXTENSION: &str = "fork";

impl Sandbox {
    /// Does `work` while the guest, if it runs, has written out its disk and stands still.
    pub(super) fn while_still<T>(
        &self,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.status()? {
            Status::Running(_) if !self.record()?.ephemeral => {
                self.hold(&WorkerRequest::HoldStill, work)
            }
            _ => work(),
        }
    }

    fn hold<T>(
        &self,
        request: &WorkerRequest,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let ((), worker) = self.ask_worker(request)?;
        let outcome = work();
        worker.finish_sending();
        worker.wait_for_hangup();
        outcome
    }

    pub(crate) fn record_of_clone(&self) -> Result<Record, Error> {
        let record = self.record()?;
        // A host port can lead to one guest only.
        Ok(Record {
            created: SystemTime::now(),
            isolated: true,
            forwards: Vec::new(),
            auto_forward: false,
            forked_from: Some(self.name().clone()),
            is_attempt: false,
            location: record.location.of_clone(),
            ..record
        })
    }

    /// Its files are as a fork has left them, so they can be cloned again as they are.
    pub(crate) fn is_unstarted_clone(&self) -> bool {
        self.record().is_ok_and(|it| it.forked_from.is_some()) && !self.log_path().exists()
    }

    /// Does `work` while this one's disk and snapshot have copies, with [`FORK_EXTENSION`].
    fn with_copied_machine(&self, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        if !self.is_unstarted_clone() {
            return self.hold(&WorkerRequest::Fork, work);
        }
        let files = [DISK, SNAPSHOT].map(|name| self.folder().join(name));
        for file in files.iter().filter(|file| file.exists()) {
            copy_whole(file, &file.with_added_extension(FORK_EXTENSION))
                .context("copy the machine")?;
        }
        work()
    }

    /// Makes `clone`, which is new and isolated, continue from where this sandbox is now, or start
    /// from where it was `at` a checkpoint. The two
    /// share no file that either can change. This one must be running, or a clone that has never started.
    pub fn copy_into(&self, clone: &Sandbox, at: Option<&Checkpoint>) -> Result<(), Error> {
        let _stopped = clone.switch_off()?;
        let original = &self.record()?;
        let record = &clone.record()?;
        let timeline = self.timeline()?;
        let branch = clone.draft_timeline(record)?;
        let _lock = timeline.lock()?;
        let from = self.folder();
        let to = clone.folder();
        self.with_copied_machine(|| {
            for name in [DISK, SNAPSHOT] {
                let made = from.join(name).with_added_extension(FORK_EXTENSION);
                if name == DISK || made.exists() {
                    fs::rename(made, to.join(name)).context("move the clone's machine")?;
                }
            }
            fs::create_dir_all(to.join(GIT_COPIES)).context("create the clone's folder")?;
            let owners = format!("{GIT_COPIES}/owners");
            let is_file =
                |name: &&str| from.join(name).symlink_metadata().is_ok_and(|it| it.is_file());
            for name in [HOOKS, AUTHORITY, &owners].into_iter().filter(is_file) {
                fs::copy(from.join(name), to.join(name)).context(format_args!("copy {name}"))?;
            }
            for (index, tree) in record.trees.iter().enumerate() {
                branch.isolate(index, tree, Some(&timeline))?;
            }
            at.map(|checkpoint| timeline.rewind(clone, &branch, checkpoint)).transpose()?;
            // An earlier sandbox of that name may have left conversations, which are not ours to delete.
            let state = self.agent_state(original);
            let clones = clone.agent_state(record);
            if clones != state && state.exists() {
                let aside =
                    clones.with_added_extension(branch.folder.extension().unwrap_or_default());
                clones
                    .exists()
                    .then(|| fs::rename(&clones, aside))
                    .transpose()
                    .context("move old conversations aside")?;
                copy_folder(
                    &Share::new(state, "/").hide(format!("/{}/*/*", crate::agents::DOWNLOADS)),
                    &clones,
                )?;
            }
            // A program's clone must not shorten the diff that the user will review.
            if self.has_note() { Ok(()) } else { timeline.mark(Cause::Fork, None).map(drop) }
        })
    }
}

/// With its holes, its mode and its time. A snapshot knows its disk by that time.
fn copy_whole(from: &Path, to: &Path) -> io::Result<()> {
    let (from, to) = (File::open(from)?, File::create(to)?);
    let found = from.metadata()?;
    to.set_permissions(found.permissions())?;
    clawk_portable::copy_sparse(&from, &to)?;
    to.set_modified(found.modified()?)
}

impl Timeline {
    /// Takes back, in a `clone` that has just been made, all that has happened here since `checkpoint`.
    fn rewind(
        &self,
        clone: &Sandbox,
        branch: &Timeline,
        checkpoint: &Checkpoint,
    ) -> Result<(), Error> {
        let folder = clone.folder();
        [SNAPSHOT, HOOKS].iter().try_for_each(|name| remove_all(&folder.join(name)))?;
        let hooks = self.journal.folder_of(checkpoint.number).join(HOOKS);
        hooks
            .exists()
            .then(|| fs::copy(hooks, folder.join(HOOKS)))
            .transpose()
            .context("copy the hooks")?;
        let image = Image::open(&self.home.pinned_folders(&clone.record()?).0).map_err(vm_error)?;
        roll_back_disk_for_good(&self.journal, &image, &folder.join(DISK), checkpoint.number)
            .map_err(vm_error)?;

        let history = self.history(checkpoint.number)?;
        let in_copies = || {
            let copies = branch.trees().map(|(_, copy)| copy.canonicalize());
            let pairs: Vec<_> = self
                .trees()
                .map(|(_, own)| resolve(&own))
                .zip(copies.collect::<io::Result<Vec<_>>>()?)
                .collect();
            history.roll_back_copies(&pairs, tempfile::tempdir_in(&branch.folder)?.path())
        };
        let left = in_copies().context("roll the copy back")?;
        if let Some(first) = left.first() {
            self.home.notice(format_args!(
                "{} path(s) of the fork are not as they were at {checkpoint}, such as {}",
                left.len(),
                sanitize(self.shown(first).display())
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    #[test]
    fn a_copy_of_a_machine_keeps_its_holes_and_its_time() {
        let folder = tempfile::tempdir().unwrap();
        let [from, to] = ["from", "to"].map(|name| folder.path().join(name));
        let file = File::create(&from).unwrap();
        file.write_all_at(b"data", 8 << 20).unwrap();
        file.set_len(16 << 20).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        copy_whole(&from, &to).unwrap();
        let copy = to.metadata().unwrap();
        assert!(copy.blocks() * 512 < 1 << 20 && copy.mtime() == 0);
        assert!(fs::read(from).unwrap() == fs::read(to).unwrap());
    }
}
