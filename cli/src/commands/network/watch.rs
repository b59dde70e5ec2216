//! `clawk network watch`.

use std::io::{self, IsTerminal};

use clawk_sandbox::{Error, Rules, Sandbox};
use clawk_vmm::{Decision, FlowInfo, Rule};
use rustix::termios::{QueueSelector, tcflush};

use crate::host::Host;
use crate::output::notice;

pub fn watch(host: &Host, sandbox: &Sandbox) -> Result<(), Error> {
    let name = sandbox.name();
    if !io::stdin().is_terminal() && !host.globals.yes {
        return Err(Error::Invalid("`network watch` asks questions, so it needs a terminal; `clawk network denials` shows what was refused".into()));
    }
    let held = sandbox.watch()?.ok_or_else(|| {
        Error::Invalid(format!("{name} is not running; start it with `clawk up {name}`"))
    })?;
    notice(format_args!(
        "connections of {name} that no rule mentions now wait for you; Ctrl-C ends that"
    ));
    // A new rule settles the connections to its host that are already queued here.
    let mut settled = None;
    for flow in held {
        if settled.as_ref() == Some(&flow.host) {
            continue;
        }
        let Some(answer) = (if host.globals.yes { Some('o') } else { ask(&flow) }) else {
            return Ok(());
        };
        let keep = |change: fn(&mut Rules, &Rule)| {
            let rule = flow.host.parse().map_err(|error| Error::Invalid(format!("{error}")))?;
            sandbox.edit(|record| {
                change(&mut record.network, &rule);
                Ok(())
            })
        };
        let outcome = match answer {
            'a' => keep(Rules::allow).map(|()| "allowed from now on"),
            'b' => keep(Rules::block).map(|()| "blocked from now on"),
            'o' => Ok(if sandbox.decide(flow.id, Decision::AllowOnce)? {
                "allowed once"
            } else {
                "no longer waits"
            }),
            _ => sandbox.decide(flow.id, Decision::Deny).map(|_| "denied"),
        };
        notice(format_args!("{}: {}", flow.host, outcome?));
        settled = "ab".contains(answer).then_some(flow.host);
    }
    notice(format_args!("{name} has stopped"));
    Ok(())
}

/// `None` at the end of input.
fn ask(flow: &FlowInfo) -> Option<char> {
    // What was typed before the question is no answer to it.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    loop {
        eprint!("{}:{}  allow [o]nce, [a]lways, [d]eny, or [b]lock? [d] ", flow.host, flow.port);
        let line = io::stdin().lines().next()?.ok()?.trim().to_lowercase();
        if let Some(answer) =
            ["deny", "once", "always", "block"].iter().find(|word| word.starts_with(&line))
        {
            return answer.chars().next();
        }
    }
}
