//! Calling the host of one sandbox.

use std::sync::Arc;
use std::time::Duration;

use clawk_api::{Call, Code, Error, Process, Result, Runner, SandboxName};
use clawk_sandbox::transfer::{Folder, Owned, Part};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Router;
use crate::client::Exchange;
use crate::protocol::{Context, Request, Transfer, VARIABLES};
use crate::site::{Site, Transport};
use crate::sync;

/// A pod may end just as a call begins.
const TRIES: usize = 3;
const PASSIVE_TIMEOUT: Duration = Duration::from_secs(20);

/// A sandbox on a remote.
#[derive(Clone)]
pub(super) struct RemoteSandbox {
    pub router: Router,
    pub site: Arc<Site>,
    pub name: SandboxName,
    /// One with no workspace has no record here, and neither has another user's.
    pub owned: Option<Owned>,
    /// Calls are about this clone instead, which lies in the same pod.
    pub beside: Option<SandboxName>,
    /// The caller has its exclusive lock.
    pub is_locked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CallMode {
    /// It gets a pod, and the sandbox ends its dormancy.
    Wakes,
    /// Nothing is woken.
    Looks,
    /// It gets a pod, but no settings, so that it stays dormant.
    Transfers,
}

impl Router {
    fn context(
        &self,
        call: &Call,
        sandbox: Option<&SandboxName>,
        is_passive: bool,
    ) -> Result<Context> {
        let variable = |name: &&str| Some((name.to_string(), call.caller.text(name)?.into()));
        Ok(Context {
            owner: self.0.remotes.owner()?,
            sandbox: sandbox.cloned(),
            settings: None,
            folder: None,
            variables: VARIABLES.iter().filter_map(variable).collect(),
            approves: call.caller.approves,
            is_passive,
        })
    }

    /// Asks the one host of a site that has one, about all of the user's sandboxes.
    pub(super) fn ask_host<T: DeserializeOwned>(
        &self,
        call: &Call,
        site: &Site,
        request: Request,
    ) -> Result<T> {
        self.begin_with_host(call, site, request)?.reply()
    }

    /// They hold a client's own text, which must come back as it was given.
    pub(super) fn notes_of_host(
        &self,
        call: &Call,
        site: &Site,
    ) -> Result<Vec<(SandboxName, Value)>> {
        let notes = self.begin_with_host(call, site, Request::Notes)?.raw_reply()?;
        Ok(serde_json::from_value(notes).unwrap_or_default())
    }

    fn begin_with_host(&self, call: &Call, site: &Site, request: Request) -> Result<Exchange> {
        let Transport::Ssh(ssh) = &site.transport else { return Err(lost(site)) };
        let context = self.context(call, None, true)?;
        let mut exchange = Exchange::open(ssh.link(call, true)?, &site.name, call, context)?
            .ok_or_else(|| lost(site))?;
        exchange.request(request).map(|()| exchange)
    }
}

fn lost(site: &Site) -> Error {
    Error::new(Code::Unreachable, format!("the link to {} was lost", site.name))
}

impl RemoteSandbox {
    /// `None` if it only looks, and there is no pod. The user has `asked_for` that agent.
    pub(super) fn open(
        &self,
        call: &Call,
        mode: CallMode,
        asked_for: Option<&Runner>,
    ) -> Result<Option<Exchange>> {
        let Self { router, site, name, owned, .. } = self;
        let locks = router.locks(name);
        let is_guarded = owned.is_some() && !self.is_locked;
        let _begun = (is_guarded && mode == CallMode::Wakes).then(|| locks.shared(call));
        let has_moved = || owned.iter().any(|it| it.location().remote.as_ref() != Some(&site.name));
        if is_guarded && (locks.is_held() || has_moved()) {
            return Err(
                Error::new(Code::Conflict, format!("{name} is being moved")).hint("try again")
            );
        }
        for _ in 0..TRIES {
            let settings = owned.as_ref().map(Owned::settings).transpose()?;
            let link = match &site.transport {
                Transport::Ssh(ssh) => ssh.link(call, mode == CallMode::Looks)?,
                Transport::Cluster(cluster) if mode == CallMode::Looks => {
                    match cluster.link(name)? {
                        Some(link) => link,
                        None => return Ok(None),
                    }
                }
                Transport::Cluster(cluster) => {
                    let woken = cluster.wake(call, name, settings.as_ref().map(|it| it.shape()));
                    woken.map_err(|error| self.explain(error))?
                }
            };
            let is_inside =
                |folder: &&std::path::PathBuf| owned.iter().any(|it| it.contains(folder));
            let context = Context {
                settings: settings.filter(|_| mode != CallMode::Transfers),
                folder: call
                    .caller
                    .folder
                    .as_ref()
                    .filter(is_inside)
                    .filter(|it| it.to_str().is_some())
                    .cloned(),
                ..router.context(
                    call,
                    self.beside.as_ref().or(Some(name)),
                    mode == CallMode::Looks,
                )?
            };
            let opened = Exchange::open(link, &site.name, call, context)
                .map_err(|error| self.explain(error))?;
            let Some(mut exchange) = opened else { continue };
            exchange.set_timeout((mode == CallMode::Looks).then_some(PASSIVE_TIMEOUT));
            if mode == CallMode::Wakes {
                let (far, call, asked_for) = (self.clone(), call.clone(), asked_for.cloned());
                exchange.supplier = Some(Box::new(move |need| {
                    let state = &far.router.0;
                    let consent =
                        |secrets: &[String]| state.remotes.consent(&call, &far.site.name, secrets);
                    let namespace = state.namespace.as_deref();
                    state.local.supply(
                        &call,
                        far.owned.as_ref(),
                        namespace,
                        asked_for.as_ref(),
                        need,
                        &consent,
                    )
                }));
            }
            return Ok(Some(exchange));
        }
        Err(lost(site))
    }

    fn explain(&self, error: Error) -> Error {
        let name = &self.name;
        if error.code != Code::NoSuchSandbox || self.owned.is_none() {
            return error;
        }
        Error::new(Code::NotFound, format!("{} no longer has {name}", self.site.name))
            .hint(format!("`clawk destroy {name}` forgets it, and keeps what was last fetched"))
    }

    pub(super) fn begin(&self, call: &Call, mode: CallMode, request: Request) -> Result<Exchange> {
        let mut exchange = self.open(call, mode, None)?.ok_or_else(|| self.not_running())?;
        exchange.request(request).map(|()| exchange)
    }

    /// Fails if its volume would go with its pod. Its work is then fetched at once.
    pub(super) fn check_volume(&self, call: &Call) -> Result<()> {
        let Self { site, name, .. } = self;
        let is_doomed = |_: &&Owned| site.cluster().is_some_and(|it| it.is_being_deleted(name));
        let Some(owned) = self.owned.as_ref().filter(is_doomed) else { return Ok(()) };
        self.pull_work(call, CallMode::Wakes, owned)?;
        let message = format!(
            "the claim of {name} on {} has been deleted, so its disk is lost when its pod ends",
            site.name
        );
        Err(Error::new(Code::Conflict, message).hint(format!(
            "Its workspace has been fetched. Run `clawk move {name} --to local` now, to keep the rest."
        )))
    }

    /// If the `checkpoint` is its first there, says what a move has left behind.
    pub(super) fn past_before(&self, checkpoint: u64) -> Option<String> {
        self.owned.as_ref().filter(|_| checkpoint == 1)?.past_before_move()
    }

    pub(super) fn not_running(&self) -> Error {
        let name = &self.name;
        Error::new(Code::NotRunning, format!("{name} is not running"))
            .hint(format!("`clawk up {name}` starts it"))
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, call: &Call, request: Request) -> Result<T> {
        self.begin(call, CallMode::Wakes, request)?.reply()
    }

    /// `None` if it has no pod, or is dormant.
    pub(super) fn look<T: DeserializeOwned>(
        &self,
        call: &Call,
        request: Request,
    ) -> Result<Option<T>> {
        match self.begin(call, CallMode::Looks, request) {
            Err(Error { code: Code::NotRunning, .. }) => Ok(None),
            exchange => exchange?.reply().map(Some),
        }
    }

    pub(super) fn transfer<T: DeserializeOwned>(&self, call: &Call, step: Transfer) -> Result<T> {
        self.begin(call, CallMode::Transfers, Request::Transfer(step))?.reply()
    }

    /// A reply that is used, and shown to nobody.
    pub(super) fn transfer_raw<T: DeserializeOwned>(
        &self,
        call: &Call,
        step: Transfer,
    ) -> Result<T> {
        let value = self.begin(call, CallMode::Transfers, Request::Transfer(step))?.raw_reply()?;
        serde_json::from_value(value).map_err(|_| {
            Error::new(
                Code::UnreadableData,
                format!("{} has sent settings that cannot be read", self.site.name),
            )
        })
    }

    pub(super) fn spawn(
        &self,
        call: &Call,
        request: Request,
        asked_for: Option<&Runner>,
    ) -> Result<Process> {
        let mut exchange =
            self.open(call, CallMode::Wakes, asked_for)?.ok_or_else(|| self.not_running())?;
        exchange.request(request)?;
        let process = exchange.into_process(self.name.clone())?;
        self.note_start();
        Ok(process)
    }

    /// Its guest runs. If the cluster does not hear of it, only `list` is wrong.
    pub(super) fn note_start(&self) {
        self.site.cluster().inspect(|cluster| _ = cluster.note_start(&self.name));
    }

    /// Gives the dormant sandbox a `part`.
    pub(super) fn push(&self, call: &Call, part: Part, folder: &Folder<'_>) -> Result<()> {
        let step = Transfer::Receive { part, is_seed: false };
        let mut exchange = self.begin(call, CallMode::Transfers, Request::Transfer(step))?;
        let task = format!("Sending the {} to {}", part.noun(), self.site.name);
        sync::send(folder, &mut exchange, Some((call, &task)))?;
        exchange.reply()
    }

    /// Takes a `part` into this home.
    pub(super) fn pull(
        &self,
        call: &Call,
        mode: CallMode,
        owned: &Owned,
        part: Part,
    ) -> Result<()> {
        let task = format!("Fetching the {} from {}", part.noun(), self.site.name);
        owned.receive(part, |folder| {
            let mut exchange = self.begin(call, mode, Request::Transfer(Transfer::Send(part)))?;
            sync::receive(folder, &mut exchange, Some((call, &task)))?;
            exchange.reply()
        })
    }

    /// Makes this home's copy of the workspace what the guest has.
    pub(super) fn pull_work(&self, call: &Call, mode: CallMode, owned: &Owned) -> Result<()> {
        let trees = owned.settings()?.trees();
        let parts = (0..trees).map(Part::Workspace).chain((trees > 0).then_some(Part::GitCopies));
        parts.into_iter().try_for_each(|part| self.pull(call, mode, owned, part))
    }

    /// Deletes all that the remote has of it, if that has this `stamp` or none is given.
    pub(super) fn discard(
        &self,
        call: &Call,
        stamp: Option<&str>,
        keeps_conversations: bool,
    ) -> Result<()> {
        let step = Transfer::Discard { stamp: stamp.map(Into::into), keeps_conversations };
        let Some(cluster) = self.site.cluster() else { return self.transfer(call, step) };
        // Its pod would otherwise save the guest as it ends.
        let _ = Self { owned: None, ..self.clone() }.look::<()>(call, Request::Transfer(step));
        cluster.remove(call, &self.name, stamp)
    }
}
