//! Making, pausing, resuming, cloning and killing a client's sandboxes.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error, Fence, Result, SandboxName, SandboxSelector, StartOptions, VmState};
use clawk_guest::errand::Pairs;
use serde::Deserialize;
use serde_json::Value;

use super::network::Network;
use super::note::{Fate, Lease, Snapshot, after};
use super::reply::{is_set, unsupported};
use super::templates::{BASE, Size, Source};
use crate::access::random;
use crate::context::Context;
use crate::failure::invalid;
use crate::routes::add_sandbox;

/// In seconds.
pub(super) const USUAL_TIMEOUT: u32 = 300;
/// Likewise. After this, a replica that was pausing a sandbox is taken for dead.
const SAVING_TIMEOUT: u32 = 180;
const SAVING_POLL: Duration = Duration::from_millis(250);
/// Of an id. Whoever knows it can reach the sandbox's public ports.
const ID_BYTES: usize = 10;
/// Fields that change nothing here. Every sandbox is secure, and an SDK starts `mcp` by itself.
const IGNORED: [&str; 2] = ["secure", "mcp"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u32>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Switch>,
    paused_retention_seconds: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allows_internet: Option<bool>,
    network: Option<Network>,
    metadata: Option<Pairs>,
    env_vars: Option<Pairs>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

impl NewSandbox {
    /// It still lacks its size, its tokens and its times.
    fn into_draft(self) -> Result<Lease> {
        if let Some((name, _)) = self
            .others
            .iter()
            .find(|(name, value)| is_set(value) && !IGNORED.contains(&name.as_str()))
        {
            return Err(unsupported(format_args!("the setting {name:?}")));
        }
        let env = self.env_vars.unwrap_or_default();
        if let Some((name, _)) = env.iter().find(|(name, value)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        }) {
            return Err(invalid(format!(
                "{name:?} cannot be a variable, or its value holds a NUL"
            )));
        }
        Ok(Lease {
            template: self.template.unwrap_or(BASE.into()),
            metadata: self.metadata.unwrap_or_default(),
            env,
            cpus: 0,
            memory: 0,
            network: self.network.unwrap_or_default(),
            allows_internet: self.allows_internet,
            access_token: String::new(),
            traffic_token: String::new(),
            started: SystemTime::UNIX_EPOCH,
            ends: SystemTime::UNIX_EPOCH,
            at_end: match (self.auto_pause, self.auto_pause_memory) {
                (Some(true), Some(false)) => Fate::Shutdown,
                (Some(true), _) => Fate::Pause,
                _ => Fate::Kill,
            },
            is_paused: false,
            saving_until: None,
            resumes_itself: self.auto_resume.is_some_and(|it| it.enabled),
            retention: self.paused_retention_seconds,
            read_from: None,
        })
    }
}

fn new_id(kind: &str) -> Result<SandboxName> {
    format!("{kind}-{}", random(ID_BYTES)?).parse()
}

fn wake(context: &Context, name: &SandboxName) -> Result<()> {
    let selector = SandboxSelector::Existing(Some(name.clone()));
    context.service().up(&context.call, &selector, &StartOptions::default()).map(drop)
}

pub(super) fn is_paused(name: &SandboxName) -> Error {
    Error::new(Code::Conflict, format!("the sandbox {name} is paused")).hint("`connect` resumes it")
}

/// Has `make` make a sandbox, and `finish` give it its note. Nothing is left of one that has none.
fn add<T>(
    context: &Context,
    id: SandboxName,
    make: impl FnOnce(&SandboxName) -> Result<()>,
    finish: impl FnOnce(&SandboxName, (u8, u64)) -> Result<T>,
) -> Result<(SandboxName, T)> {
    let made = add_sandbox(context, Some(id), make)?;
    let finished = finish(&made.name, (made.cpus, made.memory_bytes))
        .inspect_err(|_| _ = kill(context, &made.name))?;
    Ok((made.name, finished))
}

/// A request that repeats the `key` of an earlier one gets that one's sandbox.
pub(super) fn create(
    context: &Context,
    wanted: NewSandbox,
    key: Option<&str>,
) -> Result<(SandboxName, Lease)> {
    let timeout = wanted.timeout.unwrap_or(USUAL_TIMEOUT);
    let size = Size { cpus: wanted.cpu_count, memory_mib: wanted.memory_mib };
    let mut draft = wanted.into_draft()?;
    let fence = draft.network.fence(draft.allows_internet)?;
    let source = Source::choose(context, &draft.template, &draft.metadata, size)?;
    let is_clone = matches!(source, Source::Snapshot(..));
    if let Source::Snapshot(_, snapshot) = &source {
        draft.env = snapshot.env.clone().into_iter().chain(draft.env).collect();
    }
    let keyed = |key| format!("e2b-{:.*}", 2 * ID_BYTES, context.server.tokens.derive(key)).parse();
    let id = key.map_or_else(|| new_id("e2b"), keyed)?;
    let name = context.with_prefix(&id)?;
    let finish = |name: &SandboxName, (cpus, memory)| {
        if is_clone || fence != Fence::default() {
            context.service().set_fence(&context.call, name, &fence)?;
        }
        if is_clone {
            wake(context, name)?;
        }
        let lease = Lease { cpus, memory, ..draft.renewed(timeout)? };
        context.keep_lease(name, &lease).map(|()| lease)
    };
    context.alone_with(&name, || match context.leases(Some(&name))?.pop() {
        Some(earlier) => Ok(earlier),
        None => add(context, id, |name| source.make(context, name), finish),
    })
}

pub(super) fn fork(
    context: &Context,
    original: &SandboxName,
    timeout: u32,
) -> Result<(SandboxName, Lease)> {
    context.while_running(original, is_paused, |lease| {
        let make = |name: &SandboxName| context.service().fork(&context.call, original, name, None);
        add(context, new_id("e2b")?, make, |name, _| {
            let lease = lease.renewed(timeout)?;
            context.keep_lease(name, &lease).map(|()| lease)
        })
    })
}

pub(super) fn snapshot(
    context: &Context,
    source: &SandboxName,
    name: Option<String>,
    keeps_memory: bool,
) -> Result<(SandboxName, Snapshot)> {
    if name.as_deref() == Some(BASE) {
        return Err(invalid(format!("the name `{BASE}` is taken")).hint("pick another"));
    }
    context.while_running(source, is_paused, |lease| {
        let make = |id: &SandboxName| context.service().fork_to_disk(&context.call, source, id);
        add(context, new_id("e2b-snapshot")?, make, |id, _| {
            if !keeps_memory {
                context.service().down(&context.call, Some(id))?;
            }
            let snapshot = Snapshot {
                name,
                source: source.clone(),
                created: SystemTime::now(),
                env: lease.env,
            };
            context.keep_snapshot(id, &snapshot).map(|()| snapshot)
        })
    })
}

/// It is hidden first, so that a client whose stream breaks learns why.
pub(super) fn kill(context: &Context, name: &SandboxName) -> Result<()> {
    // Half a kill would leave a sandbox that no client sees.
    let Context { call, .. } = &context.server.own_context();
    let _ = context.hide(name, None);
    context.service().destroy(call, Some(name), true).map(drop)
}

/// The caller must be alone with the sandbox.
pub(super) fn pause(
    context: &Context,
    name: &SandboxName,
    lease: &Lease,
    keeps_memory: bool,
) -> Result<()> {
    let saving_until = context.server.settings.is_replica.then(|| after(SAVING_TIMEOUT));
    let paused = Lease { is_paused: true, saving_until, ends: SystemTime::now(), ..lease.clone() };
    context.keep_lease(name, &paused)?;
    let Context { call, .. } = &context.server.own_context();
    let service = context.service();
    let runs =
        || service.status(call, Some(name), true).is_ok_and(|it| it.vm_state != VmState::Stopped);
    match keeps_memory {
        true if runs() => service.hibernate(call, Some(name)).map(drop),
        true => Ok(()),
        false => service.down(call, Some(name)).map(drop),
    }
    .inspect_err(|_| _ = context.keep_lease(name, &Lease { read_from: None, ..lease.clone() }))?;
    while saving_until.is_some()
        && let Ok(now) = context.lease(name)
        && !context.try_to_keep(name, &Lease { saving_until: None, ..now })?
    {}
    Ok(())
}

/// Gives it at least `timeout` seconds more. Also returns whether it was paused.
pub(super) fn resume(
    context: &Context,
    name: &SandboxName,
    timeout: u32,
    keeps_memory: bool,
) -> Result<(Lease, bool)> {
    // Another replica would stop the guest just after this one has woken it.
    while context.server.settings.is_replica
        && context.lease(name)?.saving_until > Some(SystemTime::now())
    {
        thread::sleep(SAVING_POLL);
    }
    let mut was_paused = false;
    let lease = context.change_lease(name, |lease| {
        was_paused = std::mem::take(&mut lease.is_paused);
        if was_paused {
            if !keeps_memory {
                context.service().down(&context.call, Some(name))?;
            }
            wake(context, name)?;
            lease.started = SystemTime::now();
        }
        lease.ends = lease.ends.max(after(timeout));
        Ok(())
    })?;
    Ok((lease, was_paused))
}
