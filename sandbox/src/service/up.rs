//! From a request to a sandbox that can run commands.

use clawk_api::{Code, Error, SandboxName, SandboxSelector, StartOptions};
use clawk_vmm::{ByteSize, Provider, Start};

use crate::blueprint::{Approved, Blueprint};
use crate::daemon::Lease;
use crate::error::vm_error;
use crate::store::{Home, Live, Sandbox, Status, Workspace};
use crate::sys;

impl Home {
    /// Finds or creates a sandbox, applies `options`, and starts it. Every use case that needs a
    /// guest comes through here. `for_agent` matters only to an ephemeral sandbox.
    ///
    /// A boot that fails leaves things as they were, so that a bad flag does not stick. After a
    /// hook that fails, the sandbox stays up to be looked into.
    pub(super) fn up(
        &self,
        selector: &SandboxSelector,
        options: &StartOptions,
        for_agent: bool,
    ) -> Result<(Sandbox, Lease), Error> {
        let (sandbox, is_new) = self.find_or_create(selector, options)?;
        let edit = if is_new { None } else { Some(sandbox.reconfigure(options)?) };
        match start(&sandbox, options.cold, for_agent) {
            Ok(lease) => {
                // The name may be a slip for another's.
                if is_new && let SandboxSelector::Any(Some(name)) = selector {
                    self.notice(format_args!(
                        "there was no sandbox {name}, so it is created for this folder"
                    ));
                }
                Ok((sandbox, lease))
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
        Ok(self.up(&selector, &StartOptions::default(), false)?.0)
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
        let mut record = self.draft(&self.approve_workspace(&workspace)?, None, options)?;
        record.ephemeral = matches!(selector, SandboxSelector::Ephemeral(_));
        match name.filter(|_| !matches!(selector, SandboxSelector::Any(_))) {
            Some(name) => Ok((self.create_new(name, &record)?, true)),
            None => self.create(name, &workspace, &record),
        }
    }

    /// The files of a workspace that may be shared, once the caller has approved them.
    pub(super) fn approve_workspace(&self, workspace: &Workspace) -> Result<Approved, Error> {
        self.check_shareable(workspace.root())?;
        let blueprint = Blueprint::of(workspace, self)?;
        for repo in blueprint.repos().filter(|&repo| repo != workspace.root()) {
            self.check_shareable(repo)?;
        }
        blueprint.approve(self)
    }

    fn select_provider(&self, wanted: Provider) -> Result<Provider, Error> {
        let selection = wanted.select(&self.cache).map_err(vm_error)?;
        if let Some(reason) = selection.fallback.filter(|_| self.is_first_time("emulated")) {
            self.notice(format_args!(
                "the guest's CPU is emulated by QEMU, which is slow and a weaker boundary than KVM.\n       To get KVM: {reason}."
            ));
        }
        Ok(selection.provider)
    }
}

/// Boots or wakes it, with all that must be in place before its first command.
fn start(sandbox: &Sandbox, cold: bool, for_agent: bool) -> Result<Lease, Error> {
    let home = sandbox.home();
    let mut status = sandbox.status()?;
    if sandbox.release_replaced_folders(&status)? {
        status = sandbox.status()?;
    }
    let is_stopped = matches!(status, Status::Stopped { .. });
    let boots = status.needs_boot();
    if boots {
        sandbox.narrow()?;
    }
    let record = sandbox.record()?;
    if boots {
        check_memory(record.memory)?;
    }
    if is_stopped {
        home.prepare_network(&record)?;
        for name in home.make_room()? {
            home.notice(format_args!(
                "memory is short, so the idle sandbox {name} is saved to disk"
            ));
        }
    }
    let lease = sandbox.wake_or_launch(cold, |record| {
        let inputs = sandbox.boot_inputs(record, for_agent || !record.ephemeral)?;
        Ok((inputs, home.select_provider(record.provider)?))
    })?;
    if is_stopped
        && let Status::Running(Live { boot: Some(boot), closed_ports, .. }) = sandbox.status()?
    {
        boot.notice.unwrap_or_default().lines().for_each(|line| home.notice(line));
        for why in closed_ports.values() {
            home.notice(format_args!("a forward is closed: {why}"));
        }
        if record.isolated && boot.start == Start::Resumed {
            sandbox.refresh_briefing(&record)?;
        }
    }
    if !boots && sandbox.narrow()? {
        return start(sandbox, cold, for_agent);
    }
    sandbox.refresh_git(&record)?;
    sandbox.run_hooks(&record)?;
    Ok(lease)
}

/// A guest's memory is committed as it is used, but its kernel writes 64 bytes for each 4 KiB page
/// as it boots. A size for which even that has no room would boot for ever, or starve the host.
fn check_memory(size: ByteSize) -> Result<(), Error> {
    let Some(available) = sys::available_memory() else { return Ok(()) };
    let most = ByteSize::gib(u32::try_from(64 * (available >> 30).max(1)).unwrap_or(u32::MAX));
    if size <= most {
        return Ok(());
    }
    let message = format!("this host has too little free memory to boot a guest with {size}");
    Err(Error::new(Code::LimitExceeded, message)
        .hint(format!("pass a `--memory` well below {most}")))
}
