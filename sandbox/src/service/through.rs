//! The use cases that need this machine's files or records, and of a guest only what any service offers.

use std::io::Write;

use clawk_api::{
    Attachment, Attempts, Call, CopyRequest, Error, FileAccess, Result, SandboxName, Service,
    Target, TryRequest,
};

use super::Local;
use super::attempts::Attempter;
use super::copy::use_tool;

/// Each method does what that of [`Service`] with the same name says.
pub struct Through<'a> {
    local: &'a Local,
    service: &'a dyn Service,
}

impl Local {
    /// For the guests that `service` has.
    pub fn through<'a>(&'a self, service: &'a dyn Service) -> Through<'a> {
        Through { local: self, service }
    }
}

impl Through<'_> {
    pub fn copy(&self, call: &Call, target: Target<'_>, request: &CopyRequest) -> Result<()> {
        self.local.home(call).copy(self.service, target, request)
    }

    pub fn attach_file(
        &self,
        call: &Call,
        name: &SandboxName,
        attachment: Attachment,
    ) -> Result<Option<String>> {
        self.local.sandbox(call, Some(name))?.attach_file(attachment, |path, bytes| {
            let writer = self.service.open_file(call, Some(name), path, FileAccess::Write)?;
            use_tool(writer, |mut input, _| input.write_all(bytes).map_err(|_| Error::stopped()))
        })
    }

    pub fn attempt(&self, call: &Call, request: &TryRequest) -> Result<Attempts> {
        Attempter { home: &self.local.home(call), service: self.service }.attempt(request)
    }

    pub fn discard_attempts(
        &self,
        call: &Call,
        target: Target<'_>,
        keep: &[SandboxName],
    ) -> Result<Vec<SandboxName>> {
        let attempter = Attempter { home: &self.local.home(call), service: self.service };
        attempter.discard_attempts(target, keep)
    }
}
