//! Moving a sandbox.
//!
//! One write of the record here moves it. Until then the old place has it, and the new place has only
//! a dormant copy. From then on it is the other way round, and the old place's files are removed.
//! The record names each place that may have such files before any is written there.

use std::sync::Arc;

use clawk_api::{
    Call, Code, Error, Result, SandboxName, SandboxSelector, Service, StartOptions, VmState,
};
use clawk_sandbox::transfer::{Capabilities, MissingParts, Owned, Part, Settings};

use super::Router;
use super::far::{CallMode, RemoteSandbox};
use crate::protocol::{Request, Transfer};
use crate::registry::LOCAL;
use crate::site::Site;

impl Router {
    /// Carries a sandbox `to` a remote or to `local`, and says whether it was elsewhere before.
    /// One that was running is started again, wherever it then is.
    pub fn move_sandbox(&self, call: &Call, name: &SandboxName, to: &str) -> Result<bool> {
        let site = (to != LOCAL).then(|| self.site(to)).transpose()?;
        self.0.remotes.owner()?;
        let missing = || match self.locate_now(call, Some(name)) {
            Ok(Some(far)) => self.not_ours(call, &far),
            _ => Error::no_such_sandbox(name),
        };
        self.find(call, Some(name))?.ok_or_else(missing)?;
        let lock = self.locks(name).exclusive(call)?;
        let owned = self
            .find(call, Some(name))?
            .filter(|it| !it.location().is_undelivered)
            .ok_or_else(missing)?;
        let destination = site.as_ref().map(|site| site.name.clone());
        let is_elsewhere = owned.location().remote != destination;
        owned.tidy(is_elsewhere)?;

        let mut was_running = false;
        let moved = if is_elsewhere {
            self.carry(call, &owned, site.as_ref(), &mut was_running)
        } else {
            Ok(())
        };
        let call = &call.beyond_cancellation();
        // What a failed move has brought makes the next try quicker.
        let resumable = moved.as_ref().is_err_and(|error| error.code == Code::Unreachable);
        let kept = destination.as_deref().filter(|_| resumable);
        let tidied = owned.tidy(resumable).and_then(|()| self.remove_leftovers(call, &owned, kept));
        drop(lock);
        crate::forwarder::wait_for_end(self.0.local.folder(), &owned);
        let selector = SandboxSelector::Existing(Some(name.clone()));
        let started =
            was_running.then(|| self.up(call, &selector, &StartOptions::default())).transpose();

        let place = owned.location().remote.unwrap_or(LOCAL.into());
        if let Err(error) = moved {
            if error.code != Code::NotFound {
                call.notice(format_args!("the move has failed, and {name} is whole on {place}"));
            }
            return Err(error);
        }
        if let Some(text) = owned.past_before_move().filter(|_| is_elsewhere) {
            call.notice(text);
        }
        if let Err(error) = tidied {
            call.notice(format_args!(
                "{error}\n`clawk move {name} --to {place}` removes what is left."
            ));
        }
        started.inspect_err(|_| {
            call.notice(format_args!("{name} is on {place}, but has not started"))
        })?;
        Ok(is_elsewhere)
    }

    /// From one remote to another, it is here for a moment.
    fn carry(
        &self,
        call: &Call,
        owned: &Owned,
        to: Option<&Arc<Site>>,
        was_running: &mut bool,
    ) -> Result<()> {
        let from = self.far_of(owned)?.map(|far| RemoteSandbox { is_locked: true, ..far });
        let state = match &from {
            Some(far) => far.ask(call, Request::Status { brief: true })?,
            None => owned.describe(true)?,
        };
        let has_processes = state.vm_state != VmState::Stopped
            || state.stop_reason.is_some_and(|it| it.is_hibernation());
        owned.check_movable()?;
        let view = to.map(|site| owned.as_on(&site.name)).transpose()?;
        let to = to.zip(view.as_ref()).map(|(site, view)| RemoteSandbox {
            is_locked: true,
            ..self.far(site, owned.name(), Some(view))
        });
        let there = match to.as_ref().zip(view.as_ref()) {
            Some((far, view)) => far.reserve(call, owned, view)?,
            None => self.0.local.capabilities(&owned.settings()?)?,
        };
        owned.check_move(&there, has_processes.then_some(&state.provider))?;

        if let Some(far) = &from {
            far.bring_here(call, owned, was_running)?;
            owned.tidy(false)?;
        }
        if let Some(far) = to {
            let view = owned.as_on(&far.site.name)?;
            RemoteSandbox { owned: Some(view.clone()), ..far }.take(call, &view, was_running)?;
        }
        Ok(())
    }

    /// Removes what moves have left on remotes, but for the one that is `kept`.
    pub(super) fn remove_leftovers(
        &self,
        call: &Call,
        owned: &Owned,
        kept: Option<&str>,
    ) -> Result<()> {
        let location = owned.location();
        for remote in location.leftovers.iter().filter(|it| Some(it.as_str()) != kept) {
            // A remote that was removed cannot be asked.
            if let Ok(site) = self.site(remote)
                && location.remote.as_ref() != Some(remote)
            {
                self.far(&site, owned.name(), None).discard(
                    call,
                    Some(&owned.stamp_there()?),
                    false,
                )?;
            }
            owned.relocate(|it| _ = it.leftovers.remove(remote))?;
        }
        Ok(())
    }
}

impl RemoteSandbox {
    /// `view` is the sandbox as it will be there.
    fn reserve(&self, call: &Call, owned: &Owned, view: &Owned) -> Result<Capabilities> {
        let settings = view.settings()?;
        let note = || owned.relocate(|it| _ = it.leftovers.insert(self.site.name.clone()));
        if let Some(cluster) = self.site.cluster() {
            note()?;
            cluster.reserve(&owned.describe(true)?, &settings.stamp(), None)?;
        }
        let capabilities = self.transfer(call, Transfer::Capabilities(settings.into()))?;
        note().map(|()| capabilities)
    }

    fn take(&self, call: &Call, view: &Owned, was_running: &mut bool) -> Result<()> {
        view.mention_shares();
        let settings = view.settings()?;
        let trees = settings.trees();
        let programs = settings.has_run_agents().then_some(Part::Programs);
        let lacking: MissingParts = self.transfer(call, Transfer::Arrive(settings.into()))?;
        let push = |part| self.push(call, part, &view.part(part)?);
        // The guest runs on while these are sent, and while the user is asked.
        lacking.parts().chain(programs).try_for_each(push)?;
        let consent =
            |secrets: &[String]| self.router.0.remotes.consent(call, &self.site.name, secrets);
        let conversations = view.conversations(&consent)?;

        let frozen = view.freeze(was_running)?;
        (0..trees)
            .map(Part::Workspace)
            .chain((trees > 0).then_some(Part::GitCopies))
            .try_for_each(push)?;
        self.push(call, Part::Conversations, &conversations)?;
        push(Part::Machine)?;
        self.transfer::<()>(call, Transfer::Seal)?;
        view.commit_departure(&self.site.name, frozen)?;
        // Any later call would do this too.
        if self.ask::<()>(call, Request::Nothing).is_ok() && !*was_running {
            let _ = self.rest(call);
        }
        Ok(())
    }

    fn bring_here(&self, call: &Call, owned: &Owned, was_running: &mut bool) -> Result<()> {
        let (view, lacking) = owned.as_here()?;
        lacking.parts().try_for_each(|part| self.pull(call, CallMode::Wakes, &view, part))?;
        *was_running = self.ask(call, Request::Transfer(Transfer::Retire))?;
        let settings: Settings = self.transfer_raw(call, Transfer::Settings)?;
        self.pull_work(call, CallMode::Transfers, &view)?;
        self.pull(call, CallMode::Transfers, &view, Part::Conversations)?;
        self.pull(call, CallMode::Transfers, &view, Part::Machine)?;
        view.commit_arrival(&settings)
    }
}
