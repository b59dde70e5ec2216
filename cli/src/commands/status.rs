//! `clawk list`, `status` and `logs`.

use clawk_api::{Branch, FileChange, Result, SandboxInfo, SandboxList, StopReason};
use clawk_vmm::ByteSize;
use serde_json::json;

use crate::args::{Format, Query};
use crate::client::Client;
use crate::output;

fn state(sandbox: &SandboxInfo) -> String {
    match sandbox.stop_reason {
        None | Some(StopReason::Down) => output::name_of(sandbox.vm_state),
        Some(reason) => format!("stopped ({})", output::name_of(reason).replace('_', " ")),
    }
}

pub fn list(client: &Client, format: Format) -> Result<()> {
    format.print(client.service.list(&client.call)?, |SandboxList { sandboxes }| {
        let has_remotes = sandboxes.iter().any(|it| it.remote.is_some());
        let has_copies = sandboxes.iter().any(|it| it.isolated && it.remote.is_none());
        let has_forks = has_copies || sandboxes.iter().any(|it| it.forked_from.is_some());
        let is_shown = [true, true, has_remotes, true, true, true, has_forks, has_copies];
        let header =
            ["NAME", "STATE", "ON", "PROVIDER", "IMAGE", "WORKSPACE", "FORKED FROM", "COPY"];
        let row = |it: &SandboxInfo| {
            let copy = it.copy_path.as_ref().filter(|_| it.remote.is_none());
            [
                it.name.to_string(),
                state(it),
                it.remote.clone().unwrap_or("local".into()),
                it.provider.clone(),
                it.image.clone(),
                it.workspace.display().to_string(),
                it.forked_from.as_ref().map_or("-".into(), ToString::to_string),
                copy.map_or("-".into(), |path| path.display().to_string()),
            ]
        };
        output::table_of_columns(
            is_shown,
            [header.map(String::from)].into_iter().chain(sandboxes.iter().map(row)),
        )
    })
}

pub fn status(client: &Client, query: &Query, brief: bool) -> Result<()> {
    let sandbox = client.service.status(&client.call, query.name(), brief)?;
    if brief {
        return output::line(format_args!("{} {}", sandbox.name, state(&sandbox)));
    }
    query.format.print(sandbox, |sandbox| output::table(rows(&sandbox)))
}

fn rows(sandbox: &SandboxInfo) -> Vec<[String; 2]> {
    let SandboxInfo { name, cpus, kernel, provider, allow_rules, block_rules, .. } = sandbox;
    let memory = serde_json::from_value(sandbox.memory_bytes.into()).unwrap_or(ByteSize::mib(0));
    let mut rows = Vec::new();
    let mut add = |label: &str, value: String| rows.push([label.into(), value]);
    add("Name", name.to_string());
    add("State", state(sandbox));
    sandbox.remote.iter().for_each(|remote| add("On", remote.clone()));
    add("Namespace", sandbox.namespace.clone());
    add("Workspace", sandbox.workspace.display().to_string());
    sandbox.forked_from.iter().for_each(|origin| add("Forked from", origin.to_string()));
    let copy = if sandbox.remote.is_some() { "Last fetched to" } else { "Copy" };
    sandbox.copy_path.iter().for_each(|path| add(copy, path.display().to_string()));
    add("Image", sandbox.image.clone());
    if !sandbox.tools.is_empty() {
        add("Tools", sandbox.tools.join(" "));
    }
    add("Machine", format!("{cpus} vCPUs, {memory}, the {kernel} kernel, on {provider}"));
    let policies = if sandbox.strict { "the policy strict" } else { "its policies" };
    add(
        "Network",
        format!("{allow_rules} allowed and {block_rules} blocked, on top of {policies}"),
    );
    add("Created", sandbox.created.clone());
    if let Some(pid) = sandbox.pid {
        add("Process", pid.to_string());
    }
    for ports in &sandbox.forwards {
        add(
            "Forward",
            format!("127.0.0.1:{} to the guest's {}", ports.host_port, ports.guest_port),
        );
    }
    for listener in sandbox.listening.iter().flatten() {
        let here = match listener.host_port {
            Some(port) => format!("at localhost:{port}"),
            None => format!("which `clawk forward add {name} {}` forwards", listener.port),
        };
        add("Listening", format!("on port {}, {here}", listener.port));
    }
    for Branch { name, branch, status, pr_url, .. } in &sandbox.branches {
        add("Branch", format!("{name}: {branch} ({status}) {}", pr_url.as_deref().unwrap_or("")));
    }
    for file in sandbox.changed_files.iter().map(|file| file.display()) {
        add("Changed", format!("{file} has changed; `clawk reload {name}` applies it"));
    }
    for FileChange { path, status } in sandbox.held.iter().flatten() {
        add("Held", format!("{path} is {status} in the guest only; see `clawk held {name}`"));
    }
    rows
}

pub fn logs(client: &Client, query: &Query, follow: bool) -> Result<()> {
    if !query.format.json {
        return client.service.logs(&client.call, query.name(), follow);
    }
    let (call, log) = client.call_that_collects();
    client.service.logs(&call, query.name(), false)?;
    let log: Vec<u8> = log.try_iter().flatten().collect();
    output::json(json!({ "lines": String::from_utf8_lossy(&log).lines().collect::<Vec<_>>() }))
}
