//! What every command starts from: the home, the cache and the global flags.

use std::sync::Arc;

use clawk_sandbox::{Error, Home, Sandbox, SandboxName, Wishes, Workspace};
use clawk_vmm::Cache;
use clawk_vmm::internal::with_installer;

use crate::args::Globals;
use crate::progress::Bars;

pub struct Host {
    pub home: Home,
    pub cache: Cache,
    pub globals: Globals,
    /// For any sandbox that the command starts.
    pub wishes: Wishes,
}

impl Host {
    pub fn new(globals: Globals, wishes: Wishes) -> Result<Self, Error> {
        let cache = with_installer(Cache::from_env()?, globals.provider.unwrap_or_default());
        Ok(Self {
            home: Home::from_env()?,
            cache: cache.with_progress(Arc::new(Bars::default())),
            globals,
            wishes,
        })
    }

    /// The sandbox of this name, or else the current directory's.
    pub fn find(&self, name: Option<&SandboxName>) -> Result<Option<Sandbox>, Error> {
        match name {
            Some(name) => Ok(self.home.get(name)),
            None => self.home.find(&Workspace::current()?),
        }
    }

    /// The sandbox that `words` are for, and the rest of them. The first of several is a name if a
    /// sandbox has it, or if it is no `item`: a mistyped name must not count as one for this
    /// directory's sandbox.
    pub fn split_name<'a>(
        &self,
        words: &'a [String],
        is_item: fn(&str) -> bool,
    ) -> Result<(Sandbox, &'a [String]), Error> {
        let is_name = |name: &SandboxName| self.home.get(name).is_some() || !is_item(name.as_str());
        let name = words
            .first()
            .filter(|_| words.len() > 1)
            .and_then(|first| first.parse().ok())
            .filter(is_name);
        Ok((self.require(name.as_ref())?, &words[usize::from(name.is_some())..]))
    }

    /// Like [`find`](Self::find), for a sandbox that must exist.
    pub fn require(&self, name: Option<&SandboxName>) -> Result<Sandbox, Error> {
        self.find(name)?.ok_or_else(|| match name {
            Some(name) => Error::NoSuchSandbox(name.clone()),
            None => Error::Invalid("this directory has no sandbox; `clawk up` creates one, and `clawk list` shows the others".into()),
        })
    }
}
