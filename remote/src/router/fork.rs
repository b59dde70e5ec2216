//! Forking a sandbox on a remote. On a cluster the clone then moves to a pod of its own.

use std::net::SocketAddr;
use std::time::SystemTime;

use clawk_api::{Call, Code, Error, Result, SandboxInfo, SandboxName, Service, StartOptions};
use clawk_sandbox::transfer::{MissingParts, Part, Settings};

use super::far::{CallMode, RemoteSandbox};
use crate::protocol::{Request, Transfer};
use crate::site::Cluster;
use crate::sync;

impl RemoteSandbox {
    /// The clone stays on disk unless it `starts`.
    pub(super) fn fork(
        &self,
        call: &Call,
        name: &SandboxName,
        at: Option<&str>,
        starts: bool,
    ) -> Result<()> {
        let router = &self.router;
        router.find_settled(call, Some(name))?;
        if router.0.local.exists(call, name) || router.exists_on(call, &self.site, name) {
            return Err(Error::new(Code::AlreadyExists, format!("a sandbox named {name} exists"))
                .hint(format!("pick another name, or run `clawk destroy {name}`")));
        }
        let locks = router.locks(name);
        let _lock = locks.exclusive(call)?;
        let created = SystemTime::now();
        let owned = self.owned.as_ref().map(|it| it.store_clone(name, created)).transpose()?;
        let clone = Self { is_locked: true, ..router.far(&self.site, name, owned.as_ref()) };
        let mut stamp = None;
        let mut fork = || {
            self.ask::<()>(
                call,
                Request::Transfer(Transfer::Fork {
                    name: name.clone(),
                    at: at.map(Into::into),
                    created,
                }),
            )?;
            self.note_start();
            if let Some(cluster) = self.site.cluster() {
                let beside = Self { beside: Some(name.clone()), owned: None, ..self.clone() };
                let moved = beside.move_out(call, cluster, &clone, &mut stamp);
                let step = Transfer::Discard { stamp: None, keeps_conversations: false };
                moved.and(beside.transfer::<()>(&call.beyond_cancellation(), step))?;
            }
            clone.transfer::<()>(call, Transfer::Activate)?;
            if starts {
                clone.ask::<SandboxName>(call, Request::Up(StartOptions::default()))?;
            } else {
                clone.rest(call)?;
            }
            owned.iter().try_for_each(|it| it.relocate(|it| it.is_undelivered = false))
        };
        let outcome = fork();
        let call = &call.beyond_cancellation();
        match (&outcome, &owned) {
            (Ok(()), Some(_)) => {}
            (Err(_), Some(owned)) => _ = router.abandon(call, owned),
            (outcome, None) => {
                if outcome.as_ref().is_err_and(|it| it.code != Code::AlreadyExists) {
                    let _ = clone.discard(call, stamp.as_deref(), false);
                }
                locks.remove();
            }
        }
        outcome
    }

    /// Gives `clone`, in a pod of its own, all of the dormant one that lies beside its original.
    fn move_out(
        &self,
        call: &Call,
        cluster: &dyn Cluster,
        clone: &Self,
        stamp: &mut Option<String>,
    ) -> Result<()> {
        let settings: Settings = self.transfer_raw(call, Transfer::Settings)?;
        let original = cluster
            .entries(Some(&self.name))?
            .pop()
            .ok_or_else(|| Error::no_such_sandbox(&self.name))?;
        let (cpus, memory_bytes) = settings.shape();
        let info = match &clone.owned {
            Some(owned) => owned.describe(true)?,
            None => SandboxInfo {
                name: clone.name.clone(),
                forked_from: Some(self.name.clone()),
                stop_reason: None,
                cpus,
                memory_bytes,
                ..original.info
            },
        };
        let own = clone.owned.as_ref().map(|it| it.settings()).transpose()?;
        cluster.reserve(
            &info,
            stamp.insert(own.as_ref().unwrap_or(&settings).stamp()),
            Some(&self.name),
        )?;

        let trees = (0..own.as_ref().unwrap_or(&settings).trees()).map(Part::Workspace);
        let programs = settings.has_run_agents().then_some(Part::Programs);
        let lacking: MissingParts = clone.transfer(call, Transfer::Arrive(settings.into()))?;
        let mut is_direct = true;
        for part in
            lacking.parts().chain(programs).chain(trees).chain([Part::Conversations, Part::Machine])
        {
            is_direct = is_direct && self.pass_directly(call, clone, part, false).is_ok();
            if !is_direct {
                self.pass_through_here(call, clone, part)?;
            }
        }
        clone.transfer(call, Transfer::Seal)
    }

    /// From this pod to that of `to`. A NetworkPolicy may forbid it.
    pub(super) fn pass_directly(
        &self,
        call: &Call,
        to: &Self,
        part: Part,
        is_seed: bool,
    ) -> Result<()> {
        let key = crate::random()?;
        let mut offer = self.begin(
            call,
            CallMode::Transfers,
            Request::Transfer(Transfer::Offer { part, key }),
        )?;
        let address = self.site.cluster().and_then(|it| it.address(&self.name));
        let from =
            address.zip(offer.item()?).map(SocketAddr::from).ok_or_else(|| self.not_running())?;
        to.transfer::<()>(call, Transfer::Fetch { part, is_seed, from, key })?;
        offer.reply()
    }

    fn pass_through_here(&self, call: &Call, to: &Self, part: Part) -> Result<()> {
        let begin =
            |far: &Self, step| far.begin(call, CallMode::Transfers, Request::Transfer(step));
        let mut sender = begin(self, Transfer::Send(part))?;
        let mut receiver = begin(to, Transfer::Receive { part, is_seed: false })?;
        sync::relay(&mut sender, &mut receiver)?;
        sender.reply::<()>().and(receiver.reply())
    }
}
