//! Returning to a session.

use std::time::SystemTime;

use clawk_api::{
    Code, CommandOptions, Error, Process, Runner, SandboxName, SandboxSelector, SessionState,
    StartOptions, Terminal, Workload,
};
use clawk_vmm::Attach;

use super::process::{Afterwards, Manner, into_process};
use super::sessions::Found;
use super::start::{Purpose, Up};
use crate::client::WorkerRequest;
use crate::store::Home;

impl Home {
    pub(super) fn attach_session(
        &self,
        name: &str,
        selector: &SandboxSelector,
        terminal: Option<Terminal>,
        began: SystemTime,
    ) -> Result<Process, Error> {
        let within: Option<&SandboxName> = match selector {
            SandboxSelector::Existing(name) => name.as_ref(),
            _ => None,
        };
        let Found { sandbox, key, info } = self.find_session(name, within)?;
        let refuse = |why: &str| {
            Error::new(Code::WrongState, format!("the session {} {why}", info.id))
                .hint(format!("`clawk peek {}` shows its output", info.id))
        };
        if info.state == SessionState::Exited {
            return Err(refuse("has ended"));
        }
        let Terminal { rows, columns, .. } =
            terminal.ok_or_else(|| refuse("needs a terminal, and this is none"))?;
        let selector = SandboxSelector::Existing(Some(sandbox.name().clone()));
        let Up { record, lease, chores, .. } =
            self.up(&selector, &StartOptions::default(), Purpose::Other)?;
        let runner = info
            .runner
            .as_ref()
            .and_then(|name| self.runner(&name.parse().ok()?, Some(&record)).ok());
        // A keeper that is new has no credentials yet. The guest has named that runner.
        let runner = runner.filter(|it| record.agent_hosts.contains_key(it.name.name()));
        sandbox.equip(&record, runner.as_ref(), self.preferences()?.agent_settings, true)?;
        let request = WorkerRequest::AttachByKey { key, size: (rows, columns) };
        let started = sandbox.start(&request).map_err(|error| match error.code {
            Code::CommandNotFound => refuse("has no terminal, or has just ended"),
            _ => error,
        })?;
        let manner = Manner {
            has_terminal: true,
            is_session: true,
            session: Some(info.id),
            runner: info.runner,
            program: None,
        };
        let afterwards = Afterwards { lease, chores, began, is_ephemeral: false };
        Ok(into_process(sandbox, started, manner, Some(afterwards)))
    }
}

/// The first of these that exists is returned to, instead of starting `runner`.
pub(super) fn sessions_that_will_do(
    workload: &Workload,
    runner: &Runner,
    command: &CommandOptions,
) -> Vec<Attach> {
    match workload {
        _ if !command.args.is_empty() || !command.env.is_empty() => Vec::new(),
        _ if command.detached || command.label.is_some() => Vec::new(),
        Workload::LastAgent => vec![Attach::AnyDetached, Attach::TakeOver(runner.to_string())],
        _ if command.safe => Vec::new(),
        _ => vec![Attach::Detached(runner.to_string())],
    }
}
