//! Rules, refusals and forwards.

use std::num::NonZeroU16;

use clawk_api::{
    AuditLog, ChangedRules, Code, Denials, Error, Forward, Forwards, NetworkRules, Result,
    RuleChange,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::context::Context;
use crate::table::{Nothing, Table, route};

pub(super) fn add_to(table: &mut Table) {
    table.add(route("GET /v1/sandboxes/{name}/rules list_rules", "List its network rules"), rules);
    table.add(
        route(
            "POST /v1/sandboxes/{name}/rules change_rules",
            "Allow or block hosts and requests, or take that back",
        ),
        change,
    );
    table.add(
        route("GET /v1/sandboxes/{name}/denials list_denials", "List what it was refused"),
        denials,
    );
    table.add(
        route(
            "GET /v1/sandboxes/{name}/audit get_audit",
            "List its connections and ssh signatures",
        ),
        audit,
    );
    table.add(
        route("GET /v1/sandboxes/{name}/forwards list_forwards", "List its forwarded ports"),
        forwards,
    );
    table.add(
        route(
            "POST /v1/sandboxes/{name}/forwards add_forward",
            "Forward a port of the server's loopback to it",
        ),
        add_forward,
    );
    table.add(
        route("DELETE /v1/sandboxes/{name}/forwards/{host_port} remove_forward", "End a forward"),
        remove_forward,
    );
}

fn rules(context: &Context, _: Nothing) -> Result<NetworkRules> {
    context.service().rules(&context.call, Some(&context.name()?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RuleEdit {
    change: RuleChange,
    /// All of them are changed, or none.
    rules: Vec<String>,
}

fn change(context: &Context, RuleEdit { change, rules }: RuleEdit) -> Result<ChangedRules> {
    context.require_owner("change network rules")?;
    context.service().change_rules(&context.call, Some(&context.name()?), change, &rules)
}

fn denials(context: &Context, _: Nothing) -> Result<Denials> {
    context.service().denials(&context.call, Some(&context.name()?))
}

fn audit(context: &Context, _: Nothing) -> Result<AuditLog> {
    context.service().audit(&context.call, Some(&context.name()?))
}

fn forwards(context: &Context, _: Nothing) -> Result<Forwards> {
    context.service().forwards(&context.call, Some(&context.name()?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewForward {
    guest_port: NonZeroU16,
    /// By default, the same.
    host_port: Option<NonZeroU16>,
}

fn add_forward(
    context: &Context,
    NewForward { guest_port, host_port }: NewForward,
) -> Result<Forwards> {
    context.require_owner("open a port")?;
    let forward = Forward { host: host_port.unwrap_or(guest_port).get(), guest: guest_port.get() };
    context.service().add_forwards(&context.call, Some(&context.name()?), &[forward])?;
    forwards(context, Nothing {})
}

fn remove_forward(context: &Context, _: Nothing) -> Result<Forwards> {
    context.require_owner("close a port")?;
    let port = context.parameter("host_port");
    let port =
        port.parse().map_err(|_| Error::new(Code::NotFound, format!("{port:?} is no port")))?;
    context.service().remove_forwards(&context.call, Some(&context.name()?), &[port])?;
    forwards(context, Nothing {})
}
