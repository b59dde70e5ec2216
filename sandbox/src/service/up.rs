//! From a request to a sandbox that can run commands.

use std::fs::File;

use clawk_api::{Code, Error, SandboxName, SandboxSelector, StartOptions};
use clawk_message::Context;
use clawk_vmm::Provider;

use super::start::{Purpose, Start, Up};
use crate::blueprint::{Approved, Blueprint};
use crate::error::vm_error;
use crate::store::{Home, Sandbox, Workspace};

impl Home {
    /// Finds or creates a sandbox, applies `options`, and starts it. Every use case that needs a
    /// guest comes through here.
    ///
    /// A boot that fails leaves things as they were, so that a bad flag does not stick. After a
    /// hook that fails, the sandbox stays up to be looked into.
    pub(super) fn up(
        &self,
        selector: &SandboxSelector,
        options: &StartOptions,
        purpose: Purpose<'_>,
    ) -> Result<Up, Error> {
        self.bring_up(selector, options, purpose, true)
    }

    fn bring_up(
        &self,
        selector: &SandboxSelector,
        options: &StartOptions,
        purpose: Purpose<'_>,
        offers_reload: bool,
    ) -> Result<Up, Error> {
        let standby = self.standby_term(options.keeps_standby)?;
        let is_ephemeral = matches!(selector, SandboxSelector::Ephemeral(_));
        let starts = is_ephemeral.then(|| self.ephemeral_starts()).transpose()?;
        starts.iter().try_for_each(File::lock_shared).context("lock the sandboxes' folder")?;
        let (sandbox, is_new) = self.find_or_create(selector, options)?;
        if offers_reload && !is_new {
            sandbox.offer_reload()?;
        }
        let edit = if is_new { None } else { Some(sandbox.reconfigure(options)?) };
        let start = Start { sandbox: &sandbox, is_new, is_cold: options.cold, purpose, standby };
        match start.run() {
            Ok(up) => {
                // The name may be a slip for another's.
                if is_new && let SandboxSelector::Any(Some(name)) = selector {
                    self.notice(format_args!(
                        "there was no sandbox {name}, so it is created for this folder"
                    ));
                }
                Ok(up)
            }
            Err(error) if error.code == Code::HookFailed => Err(error),
            Err(error) => {
                // The boot's own error is the one to report.
                let _ = match edit {
                    None => sandbox.destroy(),
                    Some(edit) => edit.take_back(&sandbox),
                };
                Err(error)
            }
        }
    }

    /// [`up`](Self::up), for a sandbox that exists and stays as it is.
    pub(super) fn wake(&self, name: &SandboxName) -> Result<Sandbox, Error> {
        let selector = SandboxSelector::Existing(Some(name.clone()));
        Ok(self.bring_up(&selector, &StartOptions::default(), Purpose::Other, false)?.sandbox)
    }

    /// Also returns whether it was created just now.
    fn find_or_create(
        &self,
        selector: &SandboxSelector,
        options: &StartOptions,
    ) -> Result<(Sandbox, bool), Error> {
        let name = match selector {
            SandboxSelector::Existing(name) => return Ok((self.require(name.as_ref())?, false)),
            SandboxSelector::Any(name) => match self.find_target(name.as_ref())? {
                Some(sandbox) => return Ok((sandbox, false)),
                None => name.as_ref(),
            },
            SandboxSelector::New(name) => Some(name),
            SandboxSelector::Ephemeral(name) => name.as_ref(),
        };
        let workspace = self.workspace()?;
        let mut record =
            self.draft(&self.approve_workspace(&workspace, options)?, None, options)?;
        record.ephemeral = matches!(selector, SandboxSelector::Ephemeral(_));
        record.auto_forward |= self.preferences()?.auto_forward;
        match name.filter(|_| !matches!(selector, SandboxSelector::Any(_))) {
            Some(name) => Ok((self.create_new(name, &record)?, true)),
            None => self.create(name, &workspace, &record),
        }
    }

    /// The files of a workspace that may be shared, once the caller has approved them.
    pub(super) fn approve_workspace(
        &self,
        workspace: &Workspace,
        options: &StartOptions,
    ) -> Result<Approved, Error> {
        if options.no_workspace {
            return Blueprint::default()
                .with_recipe(self, self.image_of(options)?.as_ref())?
                .approve(self);
        }
        self.check_shareable(workspace.root())?;
        let blueprint = Blueprint::of(workspace, self)?;
        for repo in blueprint.repos().filter(|&repo| repo != workspace.root()) {
            self.check_shareable(repo)?;
        }
        blueprint.with_recipe(self, self.image_of(options)?.as_ref())?.approve(self)
    }

    pub(super) fn select_provider(&self, wanted: Provider) -> Result<Provider, Error> {
        let selection = wanted.select(&self.cache).map_err(vm_error)?;
        if let Some(reason) = selection.fallback.filter(|_| self.is_first_time("emulated")) {
            self.notice(format_args!(
                "the guest's CPU is emulated by QEMU, which is slow and a weaker boundary than KVM.\n       Why not KVM: {reason}."
            ));
        }
        Ok(selection.provider)
    }
}
