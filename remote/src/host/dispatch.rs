//! From a request to the method that serves it.

use clawk_api::{
    Call, Code, Error, Process, Result, RunRequest, SandboxName, SandboxSelector, Service,
};
use clawk_sandbox::Local;
use serde::Serialize;
use serde_json::Value;

use super::Client;
use crate::protocol::{FromHost, Request, Transfer};
use crate::sync::{self, peer::Peer};

pub(super) enum Reply {
    Value(Value),
    Process(Process),
}

fn to_value(value: impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(|why| Error::new(Code::HostError, why))
}

fn reply(outcome: Result<impl Serialize>) -> Result<Reply> {
    to_value(outcome?).map(Reply::Value)
}

pub(super) fn dispatch(
    local: &Local,
    call: &Call,
    client: &Client,
    target: Option<&SandboxName>,
    request: Request,
) -> Result<Reply> {
    let name = || target.ok_or_else(|| Error::new(Code::Usage, "the request names no sandbox"));
    let sandbox = SandboxSelector::Existing(target.cloned());
    match request {
        Request::Nothing => reply(Ok(())),
        Request::Up(options) => reply(local.up(call, &sandbox, &options)),
        Request::Down => reply(local.down(call, target)),
        Request::Pause => reply(local.pause(call, target)),
        Request::Hibernate => reply(local.hibernate(call, target)),
        Request::SystemInfo => reply(local.system_info(call)),
        Request::List => reply(local.list(call)),
        Request::Status { brief } => reply(local.status(call, target, brief)),
        Request::Usage => reply(local.usage(call, target)),
        Request::Logs { follow } => reply(local.logs(call, target, follow)),
        Request::SetNote { note, old } => reply(local.set_note(call, name()?, &note, old.as_ref())),
        Request::Notes => reply(local.notes(call, target)),
        Request::Run { start, workload, command } => {
            local.run(call, RunRequest { sandbox, start, workload, command }).map(Reply::Process)
        }
        Request::RunBare { command, as_root } => {
            local.run_bare(call, target, command, as_root).map(Reply::Process)
        }
        Request::OpenFile { path, access } => {
            local.open_file(call, target, &path, access).map(Reply::Process)
        }
        Request::Tunnel(tunnel) => local.open_tunnel(call, target, tunnel).map(Reply::Process),
        Request::Sessions => reply(local.sessions(call, target)),
        Request::Peek(session) => reply(local.peek(call, &session)),
        Request::Kill(session) => reply(local.kill(call, &session)),
        Request::ChangeRules(change, rules) => {
            reply(local.change_rules(call, target, change, &rules))
        }
        Request::SetFence(fence) => reply(local.set_fence(call, name()?, &fence)),
        Request::Rules => reply(local.rules(call, target)),
        Request::Denials => reply(local.denials(call, target)),
        Request::Audit => reply(local.audit(call, target)),
        Request::Events { follow } => {
            let mut events = local.events(call, target, follow)?;
            reply(events.try_for_each(|entry| client.say(&FromHost::Item(to_value(entry?)?))))
        }
        Request::Watch => reply(local.watch(call, target)),
        Request::Checkpoint(tag) => reply(local.checkpoint(call, target, tag)),
        Request::Checkpoints => reply(local.checkpoints(call, target)),
        Request::Untag(tag) => reply(local.untag(call, target, &tag)),
        Request::ForgetCheckpoints => reply(local.forget_checkpoints(call, target)),
        Request::Diff(options) => reply(local.diff(call, target, &options)),
        Request::Rollback { to, options } => {
            reply(local.rollback(call, target, to.as_deref(), options))
        }
        Request::Vacate => reply(local.vacate(call)),
        Request::Transfer(step) => transfer(local, call, client, name()?, step),
    }
}

fn transfer(
    local: &Local,
    call: &Call,
    mut client: &Client,
    name: &SandboxName,
    step: Transfer,
) -> Result<Reply> {
    let hosted = local.hosted(call, name);
    match step {
        Transfer::Capabilities(settings) => reply(local.capabilities(&settings)),
        Transfer::Settings => reply(hosted.settings()),
        Transfer::Arrive(settings) => reply(hosted.arrive(&settings)),
        Transfer::FetchBase(sources) => reply(hosted.fetch_base(&sources)),
        Transfer::Send(part) => reply(hosted.send(part, |it| sync::send(it, &mut client, None))),
        Transfer::Receive { part, is_seed } => {
            reply(hosted.receive(part, is_seed, |it| sync::receive(it, &mut client, None)))
        }
        Transfer::Offer { part, key } => {
            let mut peer =
                Peer::accept(call, &key, |port| _ = client.say(&FromHost::Item(port.into())))?;
            reply(hosted.send(part, |it| sync::send(it, &mut peer, None)))
        }
        Transfer::Fetch { part, is_seed, from, key } => {
            let mut peer = Peer::connect(from, &key)?;
            reply(hosted.receive(part, is_seed, |it| sync::receive(it, &mut peer, None)))
        }
        Transfer::Seal => reply(hosted.seal()),
        Transfer::Activate => reply(hosted.activate()),
        Transfer::Retire => reply(hosted.retire()),
        Transfer::Fork { name, at, created } => reply(hosted.fork(&name, at.as_deref(), created)),
        Transfer::Discard { stamp, keeps_conversations } => {
            reply(hosted.discard(stamp.as_deref(), keeps_conversations))
        }
    }
}
