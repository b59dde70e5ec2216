//! `clawk network`.

use std::io::{self, IsTerminal};

use clap::{Args, Subcommand};
use clawk_api::{
    AuditEntry, AuditEvent, AuditLog, Code, Denial, Denials, Error, Layer, Peer, Result, RuleChange,
};
use clawk_scope::Scope;

use crate::args::{Query, Target};
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Allow hosts, or some requests such as 'example.com GET /v1/**', at once
    #[command(alias = "allow-ip")]
    Allow(RuleEdit),
    /// Block hosts and their subdomains, whatever allows them
    #[command(visible_alias = "deny")]
    Block(RuleEdit),
    /// Take back an allow or a block
    #[command(visible_alias = "rm", alias = "remove-ip")]
    Remove(RuleEdit),
    /// List the rules, the strongest first
    #[command(visible_alias = "ls")]
    List(Query),
    /// List what was refused, newest first
    Denials(Query),
    /// List the connections that were made and the ssh signatures, oldest first
    Audit(Query),
    /// Hold each connection or request that no rule mentions, and ask about it
    Watch(Target),
}

#[derive(Args)]
pub struct RuleEdit {
    /// Rules, after the sandbox's name if it is not this directory's
    #[arg(required = true, value_name = "[NAME] RULE")]
    words: Vec<String>,
    /// For every sandbox of yours, now and later
    #[arg(long)]
    always: bool,
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::Allow(words) => edit(client, &words, RuleChange::Allow, "allowed"),
        Command::Block(words) => edit(client, &words, RuleChange::Block, "blocked"),
        Command::Remove(words) => edit(client, &words, RuleChange::Remove, "removed"),
        Command::List(query) => query
            .format
            .print(service.rules(call, query.name())?, |rules| layer_table(&rules.layers)),
        Command::Denials(query) => {
            query.format.print(service.denials(call, query.name())?, denial_table)
        }
        Command::Audit(query) => {
            query.format.print(service.audit(call, query.name())?, audit_table)
        }
        Command::Watch(_) if !io::stdin().is_terminal() && !call.caller.approves => {
            Err(Error::new(
                Code::ApprovalRequired,
                "`network watch` asks questions, so it needs a terminal",
            )
            .hint("`clawk network denials` shows what was refused"))
        }
        Command::Watch(target) => service.watch(call, target.name.as_ref()),
    }
}

fn edit(client: &Client, edit: &RuleEdit, change: RuleChange, verb: &str) -> Result<()> {
    let (name, rules) = client.split_name(&edit.words, |word| word.contains('.'));
    refuse_unquoted(&edit.words)?;
    if edit.always {
        if let Some(name) = name {
            return Err(Error::new(
                Code::Usage,
                format!("--always is for every sandbox, but {name} names one"),
            )
            .hint("drop either"));
        }
        for rule in client.service.change_user_rules(&client.call, change, rules)? {
            notice(format_args!("{verb} {rule} for every sandbox"));
        }
        return Ok(());
    }
    let changed = client.service.change_rules(&client.call, name.as_ref(), change, rules)?;
    for rule in changed.rules {
        notice(format_args!("{verb} {rule} for {}", changed.sandbox));
    }
    Ok(())
}

/// `GET` by itself would be a rule for a host of that name, beside one for the whole host.
fn refuse_unquoted(words: &[String]) -> Result<()> {
    let is_scope = |word: &String| word.parse::<Scope>().is_ok() && !word.contains(' ');
    if !words.iter().skip(1).any(is_scope) {
        return Ok(());
    }
    Err(Error::new(Code::Usage, "a rule with methods or a path is one argument")
        .hint("put it in single quotes, as in 'api.example.com GET,HEAD /v1/**'"))
}

pub fn layer_table(layers: &[Layer]) -> Result<()> {
    let mut rows = Vec::new();
    for layer in layers {
        let mut add =
            |action: &str, rule: &str| rows.push([action, rule, &layer.origin].map(String::from));
        layer.deny.iter().for_each(|rule| add("block", rule));
        layer.allow.iter().for_each(|rule| add("allow", rule));
        for list in &layer.sources {
            let fetched = list.fetched.as_deref().unwrap_or("never");
            add("block", &format!("the hosts in {} (fetched {fetched})", list.url));
        }
    }
    output::table_with_header(["ACTION", "RULE", "FROM"], rows)
}

fn denial_table(reply: Denials) -> Result<()> {
    let row = |Denial { host, port, protocol, count, last_seen, rule, reason, request, .. }| {
        let why = rule.map_or(reason, |rule| format!("block {rule}"));
        let why = request.map_or(why.clone(), |request| format!("{request}: {why}"));
        [host, format!("{port}/{protocol}"), count.to_string(), last_seen, why]
    };
    output::table_with_header(
        ["HOST", "PORT", "COUNT", "LAST", "RULE"],
        reply.denials.into_iter().map(row),
    )
}

pub fn at(Peer { host, port, protocol }: Peer) -> String {
    format!("{host}:{port}/{protocol}")
}

/// Its kind, and the rest.
pub fn describe(event: AuditEvent) -> (&'static str, String) {
    match event {
        AuditEvent::Opened(peer) => ("opened", at(peer)),
        AuditEvent::Closed { peer, sent, received } => {
            ("closed", format!("{}, {sent} bytes sent, {received} received", at(peer)))
        }
        AuditEvent::Failed { peer, error } => ("failed", format!("{}: {error}", at(peer))),
        AuditEvent::Signature { summary, .. } => ("ssh", summary),
        AuditEvent::Lost { count } => ("lost", format!("{count} entries")),
    }
}

fn audit_table(log: AuditLog) -> Result<()> {
    let row = |AuditEntry { time, event }| {
        let (event, detail) = describe(event);
        [time, event.into(), detail]
    };
    output::table_with_header(["TIME", "EVENT", "DETAIL"], log.entries.into_iter().map(row))
}
