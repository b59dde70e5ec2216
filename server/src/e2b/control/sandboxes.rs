//! The routes that are about one sandbox.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use clawk_api::{Code, Error, Result, SandboxName};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Input, id};
use crate::context::Context;
use crate::e2b::lifecycle::{self, USUAL_TIMEOUT, is_paused};
use crate::e2b::network::Network;
use crate::e2b::note::{Fate, Lease, Snapshot, after};
use crate::e2b::reply::{Refusal, header, timestamp, unsupported};
use crate::e2b::templates::find_snapshot;
use crate::failure::{invalid, json};

/// An SDK uses what the daemon of this version can do.
const DAEMON_VERSION: &str = "0.6.4";
const MAX_FORKS: u32 = 100;

/// Without its tokens.
pub(super) fn description(context: &Context, name: &SandboxName, lease: &Lease) -> Value {
    json!({
        "sandboxID": name,
        "templateID": lease.template,
        "alias": lease.template,
        "clientID": "clawk",
        "envdVersion": DAEMON_VERSION,
        "domain": context.server.domain(),
        "startedAt": timestamp(lease.started),
        "endAt": timestamp(lease.ends),
        "state": if lease.is_paused { "paused" } else { "running" },
        "cpuCount": lease.cpus,
        "memoryMB": lease.memory >> 20,
        "diskSizeMB": context.server.e2b.samples.disk_of(name) >> 20,
        "metadata": lease.metadata,
        "network": lease.network,
        "allowInternetAccess": lease.allows_internet,
        "lifecycle": {
            "autoResume": lease.resumes_itself,
            "onTimeout": if lease.at_end == Fate::Kill { "kill" } else { "pause" },
        },
        "pausedRetentionSeconds": lease.retention,
        "expiresAt": lease.deadline().filter(|_| lease.is_paused).map(timestamp),
    })
}

fn with_tokens(context: &Context, name: &SandboxName, lease: &Lease) -> Value {
    let mut described = description(context, name, lease);
    described["envdAccessToken"] = lease.access_token.as_str().into();
    described["trafficAccessToken"] =
        (!lease.network.is_public()).then_some(&*lease.traffic_token).into();
    described
}

pub(super) fn describe_snapshot(id: &SandboxName, snapshot: &Snapshot) -> Value {
    json!({ "snapshotID": id, "names": snapshot.name.as_slice() })
}

fn created(payload: &Value) -> Response {
    (StatusCode::CREATED, json(payload)).into_response()
}

fn done<T>(_: T) -> Response {
    StatusCode::NO_CONTENT.into_response()
}

/// The fields that the calls on a sandbox have between them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    /// In seconds.
    #[serde(alias = "duration")]
    timeout: Option<u32>,
    memory: Option<bool>,
    count: Option<u32>,
    name: Option<String>,
    paused_retention_seconds: Option<u32>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
}

impl Options {
    fn keeps_memory(&self) -> bool {
        self.memory != Some(false)
    }
}

pub(super) fn create(context: &Context, input: &Input) -> Result<Response> {
    let (name, lease) =
        lifecycle::create(context, input.json()?, header(&input.headers, "idempotency-key"))?;
    Ok(created(&with_tokens(context, &name, &lease)))
}

pub(super) fn describe(context: &Context, _: &Input) -> Result<Response> {
    let name = id(context)?;
    Ok(json(&with_tokens(context, &name, &context.lease(&name)?)))
}

pub(super) fn kill(context: &Context, _: &Input) -> Result<Response> {
    let name = id(context)?;
    context.lease(&name).and_then(|_| lifecycle::kill(context, &name)).map(done)
}

pub(super) fn connect(context: &Context, input: &Input) -> Result<Response> {
    let (name, options) = (id(context)?, input.json::<Options>()?);
    if options.cpu_count.or(options.memory_mib).is_some() {
        return Err(unsupported("changing a sandbox's size"));
    }
    let timeout = options.timeout.unwrap_or(USUAL_TIMEOUT);
    let (lease, was_paused) = lifecycle::resume(context, &name, timeout, options.keeps_memory())?;
    let described = with_tokens(context, &name, &lease);
    Ok(if was_paused || input.path.ends_with("/resume") {
        created(&described)
    } else {
        json(&described)
    })
}

pub(super) fn pause(context: &Context, input: &Input) -> Result<Response> {
    let (name, options) = (id(context)?, input.json::<Options>()?);
    context.alone_with(&name, || match context.lease(&name)? {
        lease if lease.is_paused => Err(is_paused(&name)),
        mut lease => {
            lease.retention = options.paused_retention_seconds.or(lease.retention);
            lifecycle::pause(context, &name, &lease, options.keeps_memory()).map(done)
        }
    })
}

fn change_running(
    context: &Context,
    change: impl Fn(&SandboxName, &mut Lease) -> Result<()>,
) -> Result<Response> {
    let name = id(context)?;
    context
        .change_lease(&name, |lease| {
            if lease.is_paused { Err(is_paused(&name)) } else { change(&name, lease) }
        })
        .map(done)
}

pub(super) fn set_timeout(context: &Context, input: &Input) -> Result<Response> {
    let timeout =
        input.json::<Options>()?.timeout.ok_or_else(|| invalid("the body has no `timeout`"))?;
    change_running(context, |_, lease| {
        lease.ends = after(timeout);
        Ok(())
    })
}

pub(super) fn refresh(context: &Context, input: &Input) -> Result<Response> {
    let timeout = input.json::<Options>()?.timeout.unwrap_or(USUAL_TIMEOUT);
    change_running(context, |_, lease| {
        lease.ends = lease.ends.max(after(timeout));
        Ok(())
    })
}

pub(super) fn set_retention(context: &Context, input: &Input) -> Result<Response> {
    let retention = input.json::<Options>()?.paused_retention_seconds;
    let change = |lease: &mut Lease| {
        lease.retention = retention;
        Ok(())
    };
    context.change_lease(&id(context)?, change).map(done)
}

pub(super) fn set_network(context: &Context, input: &Input) -> Result<Response> {
    #[derive(Deserialize)]
    struct Update {
        allow_internet_access: Option<bool>,
        #[serde(flatten)]
        network: Network,
    }
    let Update { allow_internet_access, network } = input.json()?;
    let fence = network.fence(allow_internet_access)?;
    change_running(context, |name, lease| {
        lease.allows_internet = allow_internet_access;
        lease.network.allow_out.clone_from(&network.allow_out);
        lease.network.deny_out.clone_from(&network.deny_out);
        context.service().set_fence(&context.call, name, &fence)
    })
}

pub(super) fn fork(context: &Context, input: &Input) -> Result<Response> {
    let (original, options) = (id(context)?, input.json::<Options>()?);
    let count = options.count.unwrap_or(1);
    if !(1..=MAX_FORKS).contains(&count) {
        return Err(invalid(format!("`count` must be from 1 to {MAX_FORKS}")));
    }
    context.while_running(&original, is_paused, |_| Ok(()))?;
    let one =
        |_| match lifecycle::fork(context, &original, options.timeout.unwrap_or(USUAL_TIMEOUT)) {
            Ok((name, lease)) => json!({ "sandbox": with_tokens(context, &name, &lease) }),
            Err(error) => json!({ "error": Refusal::from(error).payload() }),
        };
    Ok(created(&(0..count).map(one).collect()))
}

pub(super) fn snapshot(context: &Context, input: &Input) -> Result<Response> {
    let options = input.json::<Options>()?;
    let (id, snapshot) =
        lifecycle::snapshot(context, &id(context)?, options.name.clone(), options.keeps_memory())?;
    Ok(created(&describe_snapshot(&id, &snapshot)))
}

pub(super) fn delete_snapshot(context: &Context, _: &Input) -> Result<Response> {
    let wanted = context.parameter("id");
    let missing = || Error::new(Code::NotFound, format!("there is no snapshot {wanted:?}"));
    let (id, _) = find_snapshot(context, wanted)?.ok_or_else(missing)?;
    lifecycle::kill(context, &id).map(done)
}
