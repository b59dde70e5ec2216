//! What is kept with a sandbox that an E2B client has made.

use std::sync::PoisonError;
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error, Result, SandboxName};
use clawk_guest::errand::Pairs;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::network::Network;
use crate::access::{random, reaches};
use crate::context::Context;

/// Of a change that another server keeps overtaking.
const MAX_TRIES: usize = 8;

#[derive(Serialize, Deserialize)]
enum Note {
    #[serde(rename = "e2b_sandbox")]
    Sandbox(Box<Lease>),
    #[serde(rename = "e2b_snapshot")]
    Snapshot(Snapshot),
    /// It is being destroyed.
    #[serde(rename = "e2b_killed")]
    Killed,
}

/// A sandbox as its client sees it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) template: String,
    pub(super) metadata: Pairs,
    pub(super) env: Pairs,
    pub(super) cpus: u8,
    pub(super) memory: u64,
    pub(super) network: Network,
    pub(super) allows_internet: Option<bool>,
    /// For its files and processes.
    pub(super) access_token: String,
    /// For its ports, unless they are public.
    pub(super) traffic_token: String,
    pub(super) started: SystemTime,
    /// While it is paused, since when.
    pub(super) ends: SystemTime,
    pub(super) at_end: Fate,
    pub(super) is_paused: bool,
    /// Set while a replica is still saving the guest that it has paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) saving_until: Option<SystemTime>,
    /// A request to it ends a pause.
    pub(super) resumes_itself: bool,
    /// How many seconds a pause may last.
    pub(super) retention: Option<u32>,
    /// The note that it was read from. Another server may change that meanwhile.
    #[serde(skip)]
    pub(super) read_from: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fate {
    Kill,
    Pause,
    /// A pause that keeps only the disk.
    Shutdown,
}

/// A clone that is never started, but cloned again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub(super) name: Option<String>,
    pub(super) source: SandboxName,
    pub(super) created: SystemTime,
    pub(super) env: Pairs,
}

pub(super) fn after(seconds: u32) -> SystemTime {
    SystemTime::now() + Duration::from_secs(seconds.into())
}

pub(super) fn not_found(name: impl std::fmt::Display) -> Error {
    // The SDKs look for the last three words.
    Error::new(Code::NoSuchSandbox, format!("the sandbox {name} was not found"))
        .hint("it may have been killed, or have reached its timeout")
}

fn contended(name: &SandboxName) -> Error {
    Error::new(Code::Conflict, format!("another request has just changed {name}")).hint("try again")
}

impl Lease {
    /// The same for another sandbox, which starts now.
    pub(super) fn renewed(&self, timeout: u32) -> Result<Self> {
        Ok(Self {
            access_token: random(24)?,
            traffic_token: random(24)?,
            started: SystemTime::now(),
            ends: after(timeout),
            read_from: None,
            ..self.clone()
        })
    }

    /// When it is paused or killed, unless a client does something first.
    pub(super) fn deadline(&self) -> Option<SystemTime> {
        match self.is_paused {
            true => self.retention.map(|it| self.ends + Duration::from_secs(it.into())),
            false => Some(self.ends),
        }
    }
}

impl Context {
    fn notes(
        &self,
        only: Option<&SandboxName>,
    ) -> Result<impl Iterator<Item = (SandboxName, Note)>> {
        let notes = self.service().notes(&self.call, only)?.into_iter();
        let own = notes.filter(|(name, _)| reaches(&self.grant, name));
        Ok(own.filter_map(|(name, value)| {
            let mut note = Note::deserialize(&value).ok()?;
            if let Note::Sandbox(lease) = &mut note {
                lease.read_from = Some(value);
            }
            Some((name, note))
        }))
    }

    pub(super) fn leases(&self, only: Option<&SandboxName>) -> Result<Vec<(SandboxName, Lease)>> {
        let lease = |(name, note)| match note {
            Note::Sandbox(lease) => Some((name, *lease)),
            _ => None,
        };
        Ok(self.notes(only)?.filter_map(lease).collect())
    }

    pub(super) fn lease(&self, name: &SandboxName) -> Result<Lease> {
        self.leases(Some(name))?.pop().map(|(_, lease)| lease).ok_or_else(|| not_found(name))
    }

    /// The newest comes first.
    pub(super) fn snapshots(&self) -> Result<Vec<(SandboxName, Snapshot)>> {
        let snapshot = |(name, note)| match note {
            Note::Snapshot(snapshot) => Some((name, snapshot)),
            _ => None,
        };
        let mut all: Vec<_> = self.notes(None)?.filter_map(snapshot).collect();
        all.sort_by_key(|(_, it)| std::cmp::Reverse(it.created));
        Ok(all)
    }

    /// False if the note is no longer the `old` one.
    fn keep(&self, name: &SandboxName, note: &Note, old: Option<&Value>) -> Result<bool> {
        let note = serde_json::to_value(note).map_err(|why| Error::new(Code::HostError, why))?;
        self.service().set_note(&self.call, name, &note, old)
    }

    /// False if the lease has changed since it was read.
    pub(super) fn try_to_keep(&self, name: &SandboxName, lease: &Lease) -> Result<bool> {
        self.keep(name, &Note::Sandbox(lease.clone().into()), lease.read_from.as_ref())
    }

    pub(super) fn keep_lease(&self, name: &SandboxName, lease: &Lease) -> Result<()> {
        self.try_to_keep(name, lease)?.then_some(()).ok_or_else(|| contended(name))
    }

    pub(super) fn keep_snapshot(&self, name: &SandboxName, snapshot: &Snapshot) -> Result<()> {
        self.keep(name, &Note::Snapshot(snapshot.clone()), None).map(drop)
    }

    /// False if it has changed since it had that `lease`.
    pub(super) fn hide(&self, name: &SandboxName, lease: Option<&Lease>) -> Result<bool> {
        self.keep(name, &Note::Killed, lease.and_then(|it| it.read_from.as_ref()))
    }

    /// Does `work` while nothing else changes the sandbox or wakes it.
    pub(super) fn alone_with<T>(&self, name: &SandboxName, work: impl FnOnce() -> T) -> T {
        let gate = self.server.e2b.gate(name);
        let _alone = gate.write().unwrap_or_else(PoisonError::into_inner);
        work()
    }

    /// Does `work` while nobody pauses the sandbox. If it is paused already, the error is `paused`.
    pub(super) fn while_running<T>(
        &self,
        name: &SandboxName,
        paused: fn(&SandboxName) -> Error,
        work: impl FnOnce(Lease) -> Result<T>,
    ) -> Result<T> {
        let gate = self.server.e2b.gate(name);
        let _shared = gate.read().unwrap_or_else(PoisonError::into_inner);
        let lease = self.lease(name)?;
        if lease.is_paused { Err(paused(name)) } else { work(lease) }
    }

    /// Stores what `change` makes of the lease, unless that fails.
    pub(super) fn change_lease(
        &self,
        name: &SandboxName,
        mut change: impl FnMut(&mut Lease) -> Result<()>,
    ) -> Result<Lease> {
        self.alone_with(name, || {
            for _ in 0..MAX_TRIES {
                let mut lease = self.lease(name)?;
                change(&mut lease)?;
                if self.try_to_keep(name, &lease)? {
                    return Ok(lease);
                }
            }
            Err(contended(name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_form_of_a_note_is_read() {
        let time = r#"{"secs_since_epoch":100,"nanos_since_epoch":0}"#;
        let lease = format!(
            r#"{{"e2b_sandbox":{{"template":"base","metadata":{{}},"env":{{}},"cpus":2,"memory":1,
            "network":{{"denyOut":["a.test"]}},"allows_internet":null,"access_token":"a","traffic_token":"t",
            "started":{time},"ends":{time},"at_end":"shutdown","is_paused":true,"resumes_itself":false,
            "retention":5}}}}"#
        );
        let Ok(Note::Sandbox(lease)) = serde_json::from_str(&lease) else { panic!("no lease") };
        assert_eq!(lease.deadline(), Some(SystemTime::UNIX_EPOCH + Duration::from_secs(105)));
        let snapshot = format!(
            r#"{{"e2b_snapshot":{{"name":null,"source":"a","created":{time},"env":{{}}}}}}"#
        );
        assert!(matches!(serde_json::from_str(&snapshot), Ok(Note::Snapshot(_))));
    }
}
