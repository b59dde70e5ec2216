//! What a new command is listed as.

use std::time::SystemTime;

use clawk_api::{CommandOptions, Workload};
use clawk_guest::protocol::SessionTag;

/// How much of a command the list of sessions keeps.
const MAX_SHOWN: usize = 200;

pub(super) fn new_key() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(super) fn is_label(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.chars().count() <= 80
        && text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

/// Agents, terminals and whatever has a label are listed. An agent's name is added later.
pub(super) fn tag_of(workload: &Workload, command: &CommandOptions) -> Option<SessionTag> {
    let is_agent = matches!(workload, Workload::Agent(_) | Workload::LastAgent);
    let is_lasting = is_agent || command.detached || command.label.is_some();
    let shell = (*workload == Workload::Shell).then_some("shell".into());
    let words = shell.into_iter().chain(command.args.iter().map(|arg| arg.to_string_lossy()));
    (is_lasting || command.terminal.is_some()).then(|| SessionTag {
        key: new_key(),
        label: command.label.clone(),
        command: words.collect::<Vec<_>>().join(" ").chars().take(MAX_SHOWN).collect(),
        runner: None,
        starts_detached: command.detached,
        is_lasting,
    })
}
