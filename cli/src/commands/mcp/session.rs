//! The sandboxes of one client.
//!
//! What they may share and reach is settled before the client speaks. So nothing that it sends, and
//! nothing that it writes to `clawk.mod`, can widen that; and it can name no sandbox but its own.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use clawk_sandbox::modfile::Approved;
use clawk_sandbox::{Error, Record, Sandbox, SandboxName, Workspace};

use crate::args::Shape;
use crate::commands::undo;
use crate::host::Host;
use crate::{output, provision, start};

const MAX_SANDBOXES: usize = 8;

pub struct Session {
    pub host: Host,
    shape: Shape,
    workspace: Workspace,
    files: Approved,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Drafted before the first guest runs, since it may take in files of the workspace.
    record: Option<Record>,
    names: BTreeSet<SandboxName>,
    count: u32,
}

/// With a name of the user's, a sandbox would get the conversations and logins kept under that.
fn full_name(name: &str) -> String {
    format!("mcp-{}", name.strip_prefix("mcp-").unwrap_or(name))
}

impl Session {
    pub fn new(host: Host, shape: Shape) -> Result<Self, Error> {
        let workspace = Workspace::current()?;
        let files = provision::approve_workspace(&host, &workspace)?;
        Ok(Self { host, shape, workspace, files, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the sandbox that `make` boots under the name that it is given.
    fn add(
        &self,
        name: Option<&str>,
        make: impl FnOnce(&mut State, &SandboxName) -> Result<Sandbox, Error>,
    ) -> Result<Sandbox, Error> {
        let mut state = self.state();
        if state.names.len() >= MAX_SANDBOXES {
            return Err(Error::Invalid(format!(
                "you have {MAX_SANDBOXES} sandboxes already; destroy one first"
            )));
        }
        state.count += 1;
        let name = full_name(name.unwrap_or(&format!("{}-{}", std::process::id(), state.count)))
            .parse()?;
        let sandbox = make(&mut state, &name)?;
        state.names.insert(name);
        Ok(sandbox)
    }

    pub fn create(&self, name: Option<&str>, isolated: bool) -> Result<Sandbox, Error> {
        self.add(name, |state, name| {
            let mut record = match &state.record {
                Some(record) => record.clone(),
                None => state
                    .record
                    .insert(provision::draft(&self.host, &self.files, None, &self.shape)?)
                    .clone(),
            };
            record.created = SystemTime::now();
            record.isolated |= isolated;
            let (sandbox, true) = self.host.home.create(Some(name), &self.workspace, &record)?
            else {
                return Err(Error::Invalid(format!("the name {name} is taken; pick another")));
            };
            let _lease = start::up(&self.host, &sandbox).inspect_err(|_| _ = sandbox.destroy())?;
            Ok(sandbox)
        })
    }

    pub fn fork(&self, original: &str, name: Option<&str>) -> Result<Sandbox, Error> {
        let original = self.get(original)?;
        self.add(name, |_, name| undo::fork(&self.host, &original, name))
    }

    pub fn get(&self, name: &str) -> Result<Sandbox, Error> {
        let own = self.state().names.iter().find(|own| own.as_str() == full_name(name)).cloned();
        own.and_then(|name| self.host.home.get(&name)).ok_or_else(|| {
            Error::Invalid(format!("you have no sandbox named {name:?}; call `create` first"))
        })
    }

    pub fn running(&self, name: &str) -> Result<Sandbox, Error> {
        let sandbox = self.get(name)?;
        start::up(&self.host, &sandbox).map(|_lease| sandbox)
    }

    pub fn destroy(&self, name: &str) -> Result<(), Error> {
        let sandbox = self.get(name)?;
        sandbox.destroy().map(|()| _ = self.state().names.remove(sandbox.name()))
    }

    /// Destroys the sandboxes that are left.
    pub fn close(&self) {
        let names = std::mem::take(&mut self.state().names);
        for sandbox in names.iter().filter_map(|name| self.host.home.get(name)) {
            sandbox.destroy().unwrap_or_else(output::notice);
        }
    }
}
