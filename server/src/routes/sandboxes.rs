//! Making, starting, stopping and describing sandboxes.

use std::path::PathBuf;

use clawk_api::{
    Code, Destroyed, Error, Reloaded, Result, SandboxInfo, SandboxList, SandboxName,
    SandboxSelector, ShareRequest, Shares, StartOptions, Stopped,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::review::CheckpointName;
use crate::access::{random, reaches};
use crate::context::Context;
use crate::locked;
use crate::table::{Nothing, Table, route};

pub(super) fn add_to(table: &mut Table) {
    table.add(route("GET /v1/sandboxes list_sandboxes", "List the sandboxes"), list);
    table.add(route("POST /v1/sandboxes create_sandbox", "Create and boot a sandbox"), create);
    table.add(route("GET /v1/sandboxes/{name} get_sandbox", "Describe a sandbox"), status);
    table.add(
        route("DELETE /v1/sandboxes/{name} destroy_sandbox", "Delete a sandbox and its disk"),
        destroy,
    );
    table.add(route("POST /v1/sandboxes/{name}/up up", "Boot, wake or resume it"), up);
    table
        .add(route("POST /v1/sandboxes/{name}/down down", "Shut it down, and keep its disk"), down);
    table.add(route("POST /v1/sandboxes/{name}/pause pause", "Freeze its guest in memory"), pause);
    table.add(
        route("POST /v1/sandboxes/{name}/snapshot snapshot", "Save it to disk with its processes"),
        snapshot,
    );
    table.add(
        route("POST /v1/sandboxes/{name}/fork fork", "Clone it onto a copy of its workspace"),
        fork,
    );
    table.add(
        route("POST /v1/sandboxes/{name}/reload reload", "Apply its edited clawk.mod"),
        reload,
    );
    table.add(
        route(
            "GET /v1/sandboxes/{name}/logs get_logs",
            "Read its console and its daemon's messages",
        ),
        logs,
    );
    table.add(
        route("GET /v1/sandboxes/{name}/shares list_shares", "List its further folders"),
        shares,
    );
    table.add(
        route("POST /v1/sandboxes/{name}/shares add_share", "Give it one more folder"),
        add_share,
    );
    table.add(
        route("DELETE /v1/sandboxes/{name}/shares remove_share", "Take a folder back"),
        remove_share,
    );
}

/// What a sandbox shares and reaches. Each field is as its flag.
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Shape {
    /// A folder of the server's machine. Without one, the sandbox shares no project.
    workspace: Option<PathBuf>,
    image: Option<String>,
    namespace: Option<SandboxName>,
    #[schemars(range(min = 1))]
    cpus: Option<u8>,
    /// Such as `2GiB`.
    memory: Option<String>,
    /// Network rules.
    allow: Vec<String>,
    strict: bool,
    /// Approve the workspace's `clawk.mod` and whatever else would be asked, as `--yes` does.
    approve: bool,
}

impl Shape {
    pub(super) fn settle(
        self,
        context: &Context,
        isolated: bool,
    ) -> Result<(clawk_api::Call, StartOptions)> {
        let Self { workspace, image, namespace, cpus, memory, allow, strict, approve } = self;
        let usual = context.server.settings.start.clone();
        let options = StartOptions {
            image: image.or(usual.image.clone()),
            namespace: namespace.or(usual.namespace.clone()),
            strict: strict.then_some(true).or(usual.strict),
            no_workspace: workspace.is_none(),
            cpus: cpus.or(usual.cpus),
            memory: memory.or(usual.memory.clone()),
            allow: [usual.allow.clone(), allow].concat(),
            isolated: isolated || usual.isolated && workspace.is_some(),
            keeps_standby: true,
            ..usual
        };
        Ok((context.call_in(workspace, approve)?, options))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewSandbox {
    /// By default it is random. A limited token's id is put in front.
    name: Option<SandboxName>,
    /// It works on a copy of the workspace.
    #[serde(default)]
    isolated: bool,
    #[serde(flatten)]
    shape: Shape,
}

fn list(context: &Context, _: Nothing) -> Result<SandboxList> {
    let mut list = context.service().list(&context.call)?;
    list.sandboxes.retain(|it| reaches(&context.grant, &it.name));
    // A notice here is about some sandbox that cannot be read.
    context.grant.iter().for_each(|_| drop(context.take_notices()));
    Ok(list)
}

/// Has `make` make a sandbox of the `wanted` name, if there is room for one more.
pub(crate) fn add(
    context: &Context,
    wanted: Option<SandboxName>,
    make: impl FnOnce(&SandboxName) -> Result<()>,
) -> Result<SandboxInfo> {
    let Context { server, grant, call, .. } = context;
    let wanted = wanted.map_or_else(|| format!("api-{}", random(4)?).parse(), Ok)?;
    let name = context.with_prefix(&wanted)?;
    let mut starting = locked(&server.limits.starting);
    let mut all = starting.clone();
    all.extend(context.service().list(call)?.sandboxes.into_iter().map(|it| it.name));
    context.take_notices();
    if all.contains(&name) {
        return Err(Error::new(Code::AlreadyExists, format!("a sandbox named {name} exists"))
            .hint("pick another name"));
    }
    let own = grant
        .as_ref()
        .map(|it| (all.iter().filter(|name| reaches(grant, name)).count(), it.max_sandboxes));
    if let Some((_, most)) = own
        .into_iter()
        .chain([(all.len(), server.settings.max_sandboxes)])
        .find(|(count, most)| count >= most)
    {
        return Err(Error::new(
            Code::LimitExceeded,
            format!("there can be at most {most} sandbox(es)"),
        )
        .hint("destroy one"));
    }
    starting.insert(name.clone());
    drop(starting);
    let made = make(&name);
    locked(&server.limits.starting).remove(&name);
    made.and_then(|()| context.service().status(call, Some(&name), true))
}

fn create(
    context: &Context,
    NewSandbox { name, isolated, shape }: NewSandbox,
) -> Result<SandboxInfo> {
    if let Some(limited) = context.grant.as_ref().filter(|_| shape == Shape::default()) {
        return add(context, name, |name| limited.factory.create(&context.call, name, isolated));
    }
    context.require_owner("choose more than `name` and `isolated`")?;
    let (call, options) = shape.settle(context, isolated)?;
    add(context, name, |name| {
        context.service().up(&call, &SandboxSelector::New(name.clone()), &options).map(drop)
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewFork {
    /// The clone's. By default it is random.
    name: Option<SandboxName>,
    /// A checkpoint's tag or number. The clone then starts from there, with no processes.
    at: Option<CheckpointName>,
}

fn fork(context: &Context, NewFork { name, at }: NewFork) -> Result<SandboxInfo> {
    let (original, at) = (context.name()?, at.map(String::from));
    add(context, name, |name| context.service().fork(&context.call, &original, name, at.as_deref()))
}

fn status(context: &Context, _: Nothing) -> Result<SandboxInfo> {
    context.service().status(&context.call, Some(&context.name()?), false)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Destroy {
    /// Drop a ticket's unpushed work.
    #[serde(default)]
    force: bool,
}

fn destroy(context: &Context, Destroy { force }: Destroy) -> Result<Destroyed> {
    let name = context.name()?;
    context
        .service()
        .destroy(&context.call, Some(&name), force)?
        .ok_or_else(|| Error::no_such_sandbox(name))
}

fn up(context: &Context, _: Nothing) -> Result<SandboxInfo> {
    let selector = SandboxSelector::Existing(Some(context.name()?));
    let name = context.service().up(&context.call, &selector, &StartOptions::default())?;
    context.service().status(&context.call, Some(&name), true)
}

fn down(context: &Context, _: Nothing) -> Result<Stopped> {
    context.service().down(&context.call, Some(&context.name()?))
}

fn pause(context: &Context, _: Nothing) -> Result<SandboxInfo> {
    let name = context.service().pause(&context.call, Some(&context.name()?))?;
    context.service().status(&context.call, Some(&name), true)
}

fn snapshot(context: &Context, _: Nothing) -> Result<SandboxInfo> {
    let name = context.service().hibernate(&context.call, Some(&context.name()?))?;
    context.service().status(&context.call, Some(&name), true)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reload {
    /// Approve the edit and a restart, as `--yes` does.
    #[serde(default)]
    approve: bool,
}

fn reload(context: &Context, Reload { approve }: Reload) -> Result<Reloaded> {
    context.require_owner("apply a clawk.mod")?;
    context.service().reload(&context.call_in(None, approve)?, Some(&context.name()?))
}

#[derive(Serialize, JsonSchema)]
struct Log {
    lines: Vec<String>,
    truncated: bool,
}

fn logs(context: &Context, _: Nothing) -> Result<Log> {
    context.service().logs(&context.call, Some(&context.name()?), false)?;
    let (text, truncated) = context.take_output();
    Ok(Log { lines: text.lines().map(String::from).collect(), truncated })
}

fn shares(context: &Context, _: Nothing) -> Result<Shares> {
    context.service().shares(&context.call, Some(&context.name()?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewShare {
    /// A folder of the server's machine.
    host: PathBuf,
    guest: Option<PathBuf>,
    #[serde(default)]
    writable: bool,
}

fn add_share(context: &Context, NewShare { host, guest, writable }: NewShare) -> Result<Shares> {
    context.require_owner("add a share")?;
    let name = context.name()?;
    context.call_in(Some(host.clone()), false)?;
    context.service().add_share(&context.call, Some(&name), &ShareRequest { host, guest, writable })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OldShare {
    /// The host's or the guest's.
    path: PathBuf,
}

fn remove_share(context: &Context, OldShare { path }: OldShare) -> Result<Shares> {
    context.require_owner("remove a share")?;
    context.service().remove_share(&context.call, Some(&context.name()?), &path)
}
