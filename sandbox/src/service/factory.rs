//! Sandboxes for a client that must not be able to widen what they share and reach.

use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use clawk_api::{Call, Error, SandboxFactory, SandboxName, StartOptions};

use super::Local;
use super::background::Scheduled;
use super::start::{Purpose, Start};
use crate::blueprint::Approved;
use crate::lock::Locked;
use crate::store::{Home, Pinned, Record, Workspace};

pub(super) struct Factory {
    service: Local,
    workspace: Workspace,
    files: Approved,
    options: StartOptions,
    /// Whoever made it. Their `--yes` holds for the draft.
    owner: std::sync::Arc<clawk_api::Caller>,
    /// Drafted before the first guest runs, since it may take in files of the workspace. Its home
    /// holds the image and the kernel.
    draft: Mutex<Option<(Record, Home)>>,
    /// What the last start has left for later.
    chores: Mutex<Option<Scheduled>>,
}

impl Factory {
    pub(super) fn new(service: &Local, call: &Call, options: &StartOptions) -> Result<Self, Error> {
        let home = service.home(call);
        // The draft comes later, and a bad option should not wait for it.
        super::settings::apply(
            options,
            &mut Record::new("/".into(), Pinned::default(), Pinned::default()),
        )?;
        let workspace = home.workspace()?;
        let files = home.approve_workspace(&workspace, options)?;
        Ok(Self {
            service: service.clone(),
            workspace,
            files,
            options: options.clone(),
            owner: call.caller.clone(),
            draft: Mutex::default(),
            chores: Mutex::default(),
        })
    }

    fn record(&self, home: &Home) -> Result<Record, Error> {
        let mut draft = self.draft.locked();
        if let Some((record, _)) = &*draft {
            return Ok(record.clone());
        }
        let mut home = home.clone();
        home.call.caller = self.owner.clone();
        let record = home.draft(&self.files, None, &self.options)?;
        *draft = Some((record.clone(), home));
        Ok(record)
    }
}

impl SandboxFactory for Factory {
    fn workspace(&self) -> &Path {
        self.workspace.root()
    }

    fn create(&self, call: &Call, name: &SandboxName, isolated: bool) -> Result<(), Error> {
        let home = self.service.home(call);
        let mut record = self.record(&home)?;
        record.created = SystemTime::now();
        record.isolated |= isolated;
        let standby = home.standby_term(true)?;
        let sandbox = home.create_new(name, &record)?;
        let start = Start {
            sandbox: &sandbox,
            is_new: true,
            is_cold: false,
            purpose: Purpose::Other,
            standby,
        };
        let up = start.run().inspect_err(|_| _ = sandbox.destroy())?;
        let _earlier = std::mem::replace(&mut *self.chores.locked(), up.chores);
        Ok(())
    }
}
