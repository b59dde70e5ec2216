//! What every command starts from: the home, the cache and the global flags.

use std::sync::Arc;

use clawk_sandbox::{Error, Home, Sandbox, SandboxName, Workspace};
use clawk_vmm::Cache;

use crate::args::Globals;
use crate::progress::Bars;

pub struct Host {
    pub home: Home,
    pub cache: Cache,
    pub globals: Globals,
}

impl Host {
    pub fn new(globals: Globals) -> Result<Self, Error> {
        Ok(Self {
            home: Home::from_env()?,
            cache: Cache::from_env()?.with_progress(Arc::new(Bars::default())),
            globals,
        })
    }

    /// The sandbox of this name, or else the current directory's.
    pub fn find(&self, name: Option<&SandboxName>) -> Result<Option<Sandbox>, Error> {
        match name {
            Some(name) => Ok(self.home.get(name)),
            None => self.home.find(&Workspace::current()?),
        }
    }

    /// Like [`find`](Self::find), for a sandbox that must exist.
    pub fn require(&self, name: Option<&SandboxName>) -> Result<Sandbox, Error> {
        self.find(name)?.ok_or_else(|| match name {
            Some(name) => Error::NoSuchSandbox(name.clone()),
            None => Error::Invalid("this directory has no sandbox; `clawk up` creates one, and `clawk list` shows the others".into()),
        })
    }
}
