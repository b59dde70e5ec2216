//! Finding or creating a sandbox on a remote, and starting it.

use std::path::Path;
use std::sync::Arc;

use clawk_api::{
    Call, Code, Error, Process, Result, RunRequest, SandboxFactory, SandboxName, SandboxSelector,
    Service, StartOptions, Workload,
};
use clawk_sandbox::transfer::{Draft, Owned};

use super::ephemeral::end_with;
use super::far::RemoteSandbox;
use super::{Router, is_not_on};
use crate::protocol::Request;
use crate::site::Site;

/// The options that the host still has a use for. The owner's record has the rest.
fn for_host(options: &StartOptions) -> StartOptions {
    let provider = options.provider.clone().filter(|it| it != "hvf");
    StartOptions {
        image: None,
        kernel: None,
        provider,
        isolated: false,
        keeps_standby: false,
        ..options.clone()
    }
}

impl Router {
    /// `None` if it is for the local service. Also says whether it was created and started just now.
    fn find_or_create(
        &self,
        call: &Call,
        selector: &SandboxSelector,
        options: &StartOptions,
    ) -> Result<Option<(RemoteSandbox, bool)>> {
        let on = self.0.on.as_ref();
        let name = match (selector, on) {
            (SandboxSelector::Existing(name), _) | (SandboxSelector::Any(name), None) => {
                return Ok(self.locate(call, name.as_ref())?.map(|far| (far, false)));
            }
            (SandboxSelector::Any(name), Some(site)) => {
                if let Some(owned) = self.find_settled(call, name.as_ref())? {
                    let far = self.far_of(&owned)?.filter(|far| far.site.name == site.name);
                    return far
                        .map(|far| Some((far, false)))
                        .ok_or_else(|| is_not_on(&owned, &site.name));
                }
                if let Some(name) = name.as_ref().filter(|name| self.exists_on(call, site, name)) {
                    return Ok(Some((self.far(site, name, None), false)));
                }
                name.as_ref()
            }
            (SandboxSelector::New(name), _) => Some(name),
            (SandboxSelector::Ephemeral(name), _) => name.as_ref(),
        };
        if let Some(name) = name.filter(|_| !self.is_all_local()) {
            self.find_settled(call, Some(name))?;
        }
        let Some(site) = on else { return Ok(None) };
        let draft = self.0.local.draft(call, options)?;
        let is_ephemeral = matches!(selector, SandboxSelector::Ephemeral(_));
        let name =
            name.cloned().map_or_else(|| self.free_name(call, site, &draft, is_ephemeral), Ok)?;
        match self.create(call, site, &draft, &name, is_ephemeral, options) {
            // Another command in this folder was quicker.
            Err(Error { code: Code::AlreadyExists, .. })
                if matches!(selector, SandboxSelector::Any(_))
                    && self.0.local.exists(call, &name) =>
            {
                self.find_or_create(call, selector, options)
            }
            outcome => outcome.map(|far| Some((far, true))),
        }
    }

    /// The folder's plain name, or else one with the remote's.
    fn free_name(
        &self,
        call: &Call,
        site: &Arc<Site>,
        draft: &Draft,
        is_ephemeral: bool,
    ) -> Result<SandboxName> {
        let plain = draft.plain_name();
        let usual = [Some(plain.clone()), format!("{plain}-{}", site.name).parse().ok()];
        let is_free = |name: &SandboxName| {
            !self.0.local.exists(call, name) && !self.exists_on(call, site, name)
        };
        let usual = usual.into_iter().flatten().filter(|_| !is_ephemeral).find(is_free);
        usual.map_or_else(|| Ok(plain.with_suffix(&crate::random::<8>()?)), Ok)
    }

    /// If that fails, nothing is left of it. After a hook that fails, it stays up to be looked into.
    fn create(
        &self,
        call: &Call,
        site: &Arc<Site>,
        draft: &Draft,
        name: &SandboxName,
        is_ephemeral: bool,
        options: &StartOptions,
    ) -> Result<RemoteSandbox> {
        self.0.remotes.owner()?;
        let locks = self.locks(name);
        let lock = locks.exclusive(call)?;
        let owned = draft.store(call, name, &site.name, is_ephemeral)?;
        let far = RemoteSandbox { is_locked: true, ..self.far(site, name, Some(&owned)) };
        let start = || {
            far.deliver(call, draft, &owned)?;
            far.ask::<SandboxName>(
                call,
                Request::Up(StartOptions { cold: options.cold, ..StartOptions::default() }),
            )
        };
        let started = start();
        if let Err(error) = &started
            && error.code != Code::HookFailed
        {
            // The first error is the one to report. What is left goes with the next command.
            let _ = self.abandon(&call.beyond_cancellation(), &owned);
            return Err(error.clone());
        }
        let has_workspace = owned.settings()?.trees() > 0;
        if let Some(cluster) = site.cluster() {
            cluster.publish(&far.describe(call, true)?)?;
        }
        if has_workspace {
            owned.relocate(|it| it.is_undelivered = false)?;
        } else {
            // All that there is to know of it is there, for any server to find.
            self.0.local.destroy(call, Some(name), true)?;
            locks.remove();
        }
        drop(lock);
        started.map(|_| self.far(site, name, has_workspace.then_some(&owned)))
    }

    /// Removes one that was never delivered. The caller holds its lock.
    pub(super) fn abandon(&self, call: &Call, owned: &Owned) -> Result<()> {
        // Its remote has been sent nothing before its architecture is known, unless that is a cluster.
        let far = self.far_of(owned)?;
        let far =
            far.filter(|it| it.site.cluster().is_some() || owned.location().architecture.is_some());
        if let Some(far) = far {
            RemoteSandbox { is_locked: true, ..far }.discard(
                call,
                Some(&owned.settings()?.stamp()),
                true,
            )?;
        }
        owned.forget()?;
        self.locks(owned.name()).remove();
        Ok(())
    }

    pub(super) fn bring_up(
        &self,
        call: &Call,
        selector: &SandboxSelector,
        options: &StartOptions,
    ) -> Result<SandboxName> {
        let Some((far, is_new)) = self.find_or_create(call, selector, options)? else {
            return self.0.local.up(call, selector, options);
        };
        if !is_new {
            far.check_volume(call)?;
            far.start_with(options, || {
                far.ask::<SandboxName>(call, Request::Up(for_host(options)))
            })?;
            far.note_start();
        }
        far.keep_forwarding(call);
        Ok(far.name)
    }

    pub(super) fn start_command(&self, call: &Call, mut request: RunRequest) -> Result<Process> {
        if self.is_all_local() {
            return self.0.local.run(call, request);
        }
        if let Workload::Session(session) = &request.workload
            && let SandboxSelector::Existing(None) = request.sandbox
        {
            let Some(found) = self.find_session(call, session)? else {
                return self.0.local.run(call, request);
            };
            request.sandbox = SandboxSelector::Existing(Some(found.sandbox));
            request.workload = Workload::Session(found.id);
        }
        if self.0.on.is_some() {
            self.0.local.check_run(call, &request.sandbox, &request.workload, &request.command)?;
        }
        let Some((far, is_new)) = self.find_or_create(call, &request.sandbox, &request.start)?
        else {
            return self.0.local.run(call, request);
        };
        if !is_new {
            far.check_volume(call)?;
        }
        let RunRequest { sandbox, start: options, workload, command } = request;
        let options = if is_new { StartOptions::default() } else { options };
        let asked_for = if let Workload::Agent(runner) = &workload { runner.clone() } else { None };
        let request = Request::Run { start: for_host(&options), workload, command };
        let started = far.start_with(&options, || far.spawn(call, request, asked_for.as_ref()));
        far.keep_forwarding(call);
        if matches!(sandbox, SandboxSelector::Ephemeral(_)) {
            end_with(&far, call, started)
        } else {
            started
        }
    }

    pub(super) fn make_factory(
        &self,
        call: &Call,
        options: &StartOptions,
    ) -> Result<Box<dyn SandboxFactory>> {
        let Some(site) = self.0.on.clone() else { return self.0.local.factory(call, options) };
        Ok(Box::new(Factory {
            router: self.clone(),
            site,
            draft: self.0.local.draft(call, options)?,
        }))
    }
}

impl RemoteSandbox {
    fn start_with<T>(
        &self,
        options: &StartOptions,
        start: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match &self.owned {
            Some(owned) => owned.start_with(options, start),
            None => start(),
        }
    }
}

struct Factory {
    router: Router,
    site: Arc<Site>,
    draft: Draft,
}

impl SandboxFactory for Factory {
    fn workspace(&self) -> &Path {
        self.draft.workspace()
    }

    fn create(&self, call: &Call, name: &SandboxName, _: bool) -> Result<()> {
        let created = self.router.create(
            call,
            &self.site,
            &self.draft,
            name,
            false,
            &StartOptions::default(),
        );
        if created.as_ref().is_err_and(|error| error.code == Code::HookFailed) {
            let _ = self.router.destroy(call, Some(name), true);
        }
        created.map(drop)
    }
}
