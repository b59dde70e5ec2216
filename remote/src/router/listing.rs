//! Describing the sandboxes on remotes. A remote is believed only about the state of a guest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use clawk_api::{
    Call, Code, Error, Result, SandboxInfo, SandboxList, SandboxName, Service, StopReason, VmState,
};

use super::Router;
use super::far::RemoteSandbox;
use crate::protocol::Request;
use crate::site::{Entry, Site};

/// `own` is from the record here.
fn with_state(own: SandboxInfo, theirs: SandboxInfo) -> SandboxInfo {
    SandboxInfo {
        vm_state: theirs.vm_state,
        stop_reason: theirs.stop_reason,
        provider: theirs.provider,
        start: theirs.start,
        idle_seconds: theirs.idle_seconds,
        boot_ms: theirs.boot_ms,
        guest_ip: theirs.guest_ip,
        listening: theirs.listening,
        held: theirs.held,
        ..own
    }
}

/// For one that has no record here. Nothing in it names a process or a file of this machine.
fn without_record(site: &Site, theirs: SandboxInfo) -> SandboxInfo {
    SandboxInfo {
        remote: Some(site.name.clone()),
        display_name: theirs.name.to_string(),
        pid: None,
        keeper_pid: None,
        copy_path: None,
        forwards: Vec::new(),
        changed_files: Vec::new(),
        branches: Vec::new(),
        ..theirs
    }
}

impl Router {
    /// The remotes that have a sandbox of this home, and the one of `--on`, each with those sandboxes.
    pub(super) fn sites_in_use(&self, call: &Call) -> Result<Vec<(Arc<Site>, Vec<RemoteSandbox>)>> {
        let mut sites = BTreeMap::from_iter(
            self.0.on.iter().map(|it| (it.name.clone(), (it.clone(), Vec::new()))),
        );
        for far in self.all_far(call)? {
            sites
                .entry(far.site.name.clone())
                .or_insert((far.site.clone(), Vec::new()))
                .1
                .push(far);
        }
        Ok(sites.into_values().collect())
    }

    /// Asks all of those at once. One that does not answer is a notice.
    pub(super) fn ask_sites<T: Send>(
        &self,
        call: &Call,
        ask: impl Fn(&Arc<Site>, &[RemoteSandbox]) -> Result<T> + Sync,
    ) -> Result<Vec<(Arc<Site>, Option<T>)>> {
        let sites = self.sites_in_use(call)?;
        Ok(thread::scope(|scope| {
            let asked: Vec<_> =
                sites.iter().map(|(site, own)| (site, scope.spawn(|| ask(site, own)))).collect();
            let answer = |(site, thread): (&Arc<Site>, thread::ScopedJoinHandle<'_, Result<T>>)| {
                (
                    site.clone(),
                    thread
                        .join()
                        .ok()
                        .and_then(|it| it.inspect_err(|error| call.notice(error)).ok()),
                )
            };
            asked.into_iter().map(answer).collect()
        }))
    }

    pub(super) fn is_on(&self, site: &Site) -> bool {
        self.0.on.as_ref().is_some_and(|on| on.name == site.name)
    }

    /// Only the pods of the user's `own` are asked, since a cluster may have hundreds.
    fn list_site(
        &self,
        call: &Call,
        site: &Site,
        own: &[RemoteSandbox],
    ) -> Result<Vec<SandboxInfo>> {
        let Some(cluster) = site.cluster() else {
            return self.ask_host(call, site, Request::List).map(|it: SandboxList| it.sandboxes);
        };
        let describe = |entry: Entry| {
            let far = own.iter().find(|far| entry.has_pod && far.name == entry.info.name);
            match far.map(|far| far.look(call, Request::Status { brief: true })) {
                Some(Ok(Some(info))) => with_state(entry.info, info),
                Some(Err(_)) => {
                    SandboxInfo { vm_state: VmState::Unknown, stop_reason: None, ..entry.info }
                }
                _ => entry.info,
            }
        };
        Ok(cluster.entries(None)?.into_iter().map(describe).collect())
    }

    pub(super) fn list_all(&self, call: &Call) -> Result<SandboxList> {
        let local = self.0.local.list(call)?;
        if self.is_all_local() {
            return Ok(local);
        }
        let mut all: BTreeMap<_, _> =
            local.sandboxes.into_iter().map(|it| (it.name.clone(), it)).collect();
        for (site, theirs) in self.ask_sites(call, |site, own| self.list_site(call, site, own))? {
            let is_there = |it: &SandboxInfo| it.remote.as_ref() == Some(&site.name);
            for own in all.values_mut().filter(|it| is_there(it)) {
                let name = &own.name;
                let is_missing =
                    |listed: &Vec<SandboxInfo>| listed.iter().all(|it| it.name != *name);
                if theirs.as_ref().is_some_and(is_missing) && !self.locks(name).is_held() {
                    call.notice(format_args!(
                        "{} does not list {name}; `clawk up {name}` starts it, or says why not",
                        site.name
                    ));
                }
                own.vm_state = VmState::Unknown;
            }
            for info in theirs.into_iter().flatten() {
                let name = info.name.clone();
                let merged = match all.remove(&name) {
                    Some(own) if is_there(&own) => Some(with_state(own, info)),
                    None if self.is_on(&site) => Some(without_record(&site, info)),
                    other => other,
                };
                all.extend(merged.map(|it| (name, it)));
            }
        }
        for owned in self.0.local.all_owned(call)? {
            let (name, location) = (owned.name(), owned.location());
            if let Some(remote) = location.leftovers.first().filter(|_| !self.locks(name).is_held())
            {
                let place = location.remote.unwrap_or("local".into());
                call.notice(format_args!(
                    "an interrupted move may have left files of {name} on {remote}; `clawk move {name} --to {place}` removes them"
                ));
            }
        }
        Ok(SandboxList { sandboxes: all.into_values().collect() })
    }

    /// If the remote cannot be asked, the next step will say so.
    pub(super) fn exists_on(&self, call: &Call, site: &Arc<Site>, name: &SandboxName) -> bool {
        match site.cluster() {
            Some(cluster) => cluster.entries(Some(name)).is_ok_and(|it| !it.is_empty()),
            None => self.far(site, name, None).describe(call, true).is_ok(),
        }
    }
}

impl RemoteSandbox {
    /// It wakes nothing.
    pub(super) fn describe(&self, call: &Call, brief: bool) -> Result<SandboxInfo> {
        let ask = || {
            let entry = || self.site.cluster().map(|it| it.entries(Some(&self.name))).transpose();
            match self.look::<SandboxInfo>(call, Request::Status { brief })? {
                Some(info) => Ok(Some(info)),
                None => entry().map(|entries| entries?.pop().map(|entry| entry.info)),
            }
        };
        let Some(owned) = &self.owned else {
            let theirs = ask()?.ok_or_else(|| Error::no_such_sandbox(&self.name))?;
            return Ok(without_record(
                &self.site,
                SandboxInfo { name: self.name.clone(), ..theirs },
            ));
        };
        let own = owned.describe(brief)?;
        Ok(match ask() {
            Ok(Some(theirs)) => self.with_host_ports(with_state(own, theirs)),
            Ok(None) => own,
            Err(
                error @ Error { code: Code::Unreachable | Code::Conflict | Code::NotFound, .. },
            ) => {
                call.notice(error);
                SandboxInfo { vm_state: VmState::Unknown, ..own }
            }
            Err(error) => return Err(error),
        })
    }

    /// On a cluster, notes why its guest does not run, and gives up its pod.
    pub(super) fn rest(&self, call: &Call) -> Result<()> {
        let Some(cluster) = self.site.cluster() else { return Ok(()) };
        let mut info = self.describe(call, true)?;
        if info.vm_state != VmState::Stopped {
            return Ok(());
        }
        info.stop_reason.get_or_insert(StopReason::Down);
        cluster.publish(&info)?;
        cluster.release(&self.name)
    }
}
