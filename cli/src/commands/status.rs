//! `clawk list` and `clawk status`.

use std::time::Duration;

use clawk_sandbox::modfile::inert;
use clawk_sandbox::ticket::{BranchReport, Report};
use clawk_sandbox::{
    Booted, Error, Forward, Live, Record, Sandbox, SandboxName, Status, StopReason,
};
use clawk_vmm::Provider;
use serde_json::{Value, json};

use super::tickets;
use super::undo::held;
use crate::args::{Format, Query};
use crate::host::Host;
use crate::output;

struct Summary {
    name: SandboxName,
    record: Record,
    provider: Provider,
    live: Option<Live>,
    stop_reason: Option<StopReason>,
    branches: Vec<BranchReport>,
}

impl Summary {
    fn of(sandbox: &Sandbox, branches: Vec<BranchReport>) -> Result<Self, Error> {
        let record = sandbox.record()?;
        let (provider, live, stop_reason) = match sandbox.status()? {
            Status::Running(live) => (live.provider, Some(live), None),
            Status::Stopped { reason, provider } => {
                (provider.unwrap_or(record.provider), None, reason)
            }
        };
        Ok(Self { name: sandbox.name().clone(), record, provider, live, stop_reason, branches })
    }

    fn vm_state(&self) -> &'static str {
        self.live.as_ref().map_or("stopped", |live| if live.paused { "paused" } else { "running" })
    }

    fn state(&self) -> String {
        match self.stop_reason {
            None | Some(StopReason::Down) => self.vm_state().into(),
            Some(reason) => format!("stopped ({})", reason.as_str().replace('_', " ")),
        }
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let Self { name, record, provider, .. } = self;
        let Record { cpus, memory, kernel, declared, network, .. } = record;
        let allowed = network.allowed().len() + declared.allow.len();
        let blocked = network.blocked().len() + declared.deny.len();
        let mut rows = vec![
            ("Name", name.to_string()),
            ("State", self.state()),
            ("Namespace", record.namespace.clone()),
            ("Workspace", record.workspace.display().to_string()),
            ("Image", record.image.name.clone()),
            (
                "Machine",
                format!("{cpus} vCPUs, {memory}, the {} kernel, on {provider}", kernel.name),
            ),
            ("Network", format!("{allowed} allowed and {blocked} blocked, on top of its policies")),
            ("Created", output::timestamp(record.created)),
        ];
        rows.extend(
            self.live.as_ref().and_then(|live| Some(("Process", live.worker_pid?.to_string()))),
        );
        rows.extend(record.forwards.iter().map(|Forward { host, guest }| {
            ("Forward", format!("127.0.0.1:{host} to the guest's {guest}"))
        }));
        rows.extend(self.branches.iter().map(
            |BranchReport { name, branch, status, pr_url, .. }| {
                (
                    "Branch",
                    format!("{name}: {branch} ({status}) {}", pr_url.as_deref().unwrap_or("")),
                )
            },
        ));
        rows.extend(record.changed_sources().into_iter().map(|file| {
            let file = file.display();
            ("Changed", format!("{file} has changed; a new hide, private or deny holds from the next command, and the rest after `clawk destroy {name}`"))
        }));
        rows
    }

    fn json(&self) -> Value {
        let milliseconds = |duration: Duration| (duration.as_secs_f64() * 1e6).round() / 1e3;
        let boot = self.live.as_ref().and_then(|live| live.boot.as_ref());
        let phases = boot.map(|&Booted { total, times: vm, .. }| {
            json!({
                "daemon": milliseconds(total.saturating_sub(vm.machine + vm.kernel + vm.setup)),
                "machine": milliseconds(vm.machine),
                "kernel": milliseconds(vm.kernel),
                "setup": milliseconds(vm.setup),
            })
        });
        let forward =
            |forward: &Forward| json!({ "host_port": forward.host, "guest_port": forward.guest });
        let changed = self.record.changed_sources();
        json!({
            "name": self.name,
            "vm_state": self.vm_state(),
            "stop_reason": self.stop_reason,
            "provider": self.provider,
            "image": self.record.image.name,
            "kernel": self.record.kernel.name,
            "workspace": self.record.workspace,
            "cpus": self.record.cpus,
            "memory_bytes": self.record.memory.bytes(),
            "created": output::timestamp(self.record.created),
            "ephemeral": self.record.ephemeral,
            "pid": self.live.as_ref().and_then(|live| live.worker_pid),
            "keeper_pid": self.live.as_ref().map(|live| live.keeper_pid),
            "start": boot.map(|boot| boot.start),
            "idle_seconds": self.live.as_ref().and_then(|live| live.idle_for).map(|idle| idle.as_secs()),
            "boot_ms": phases,
            "namespace": self.record.namespace,
            "mode": if self.branches.is_empty() { "cwd" } else { "ticket" },
            "forwards": self.record.forwards.iter().map(forward).collect::<Vec<_>>(),
            "branches": self.branches,
            "mod_changed": !changed.is_empty(),
            "changed_files": changed,
        })
    }
}

/// One sandbox that cannot be read does not hide the others.
pub fn list(host: &Host, format: Format) -> Result<(), Error> {
    let mut summaries = Vec::new();
    for sandbox in host.home.list()? {
        let report = Report::of(&host.home, sandbox.name(), false);
        match report.and_then(|report| Summary::of(&sandbox, report.branches)) {
            Ok(summary) => summaries.push(summary),
            Err(Error::NoSuchSandbox(_)) => {}
            Err(error) => output::notice(error),
        }
    }
    if format.json {
        return output::json(
            json!({ "sandboxes": summaries.iter().map(Summary::json).collect::<Vec<_>>() }),
        );
    }
    let row = |summary: &Summary| {
        let Summary { name, record, provider, .. } = summary;
        [
            name.to_string(),
            summary.state(),
            provider.to_string(),
            record.image.name.clone(),
            record.workspace.display().to_string(),
        ]
    };
    output::table_with_header(
        ["NAME", "STATE", "PROVIDER", "IMAGE", "WORKSPACE"],
        summaries.iter().map(row),
    )
}

pub fn status(host: &Host, query: &Query, brief: bool) -> Result<(), Error> {
    let sandbox = host.require(query.target.name.as_ref())?;
    let branches = if brief { Vec::new() } else { tickets::branches(host, &sandbox)? };
    let summary = Summary::of(&sandbox, branches)?;
    if brief && !query.format.json {
        return output::line(format_args!("{} {}", summary.name, summary.state()));
    }
    let files = sandbox.timeline().and_then(|timeline| timeline.held()).unwrap_or_default();
    if query.format.json {
        let mut payload = summary.json();
        payload["held"] = held::describe(&files);
        return output::json(payload);
    }
    let mut rows = summary.rows();
    for file in &files {
        let (path, status) = (inert(file.path.display()), file.status());
        rows.push((
            "Held",
            format!("{path} is {status} in the guest only; see `clawk held {}`", summary.name),
        ));
    }
    output::table(rows.into_iter().map(|(label, value)| [label.into(), value]))
}
