//! `clawk list` and `clawk status`.

use std::time::Duration;

use clawk_sandbox::{Error, Live, Record, Sandbox, SandboxName, Status, StopReason};
use clawk_vmm::Provider;
use serde_json::{Value, json};

use crate::args::{Format, Query};
use crate::host::Host;
use crate::output;

struct Summary {
    name: SandboxName,
    record: Record,
    provider: Provider,
    live: Option<Live>,
    stop_reason: Option<StopReason>,
}

impl Summary {
    fn of(sandbox: &Sandbox) -> Result<Self, Error> {
        let record = sandbox.record()?;
        let (provider, live, stop_reason) = match sandbox.status()? {
            Status::Running(live) => (live.provider, Some(live), None),
            Status::Stopped { reason, provider } => {
                (provider.unwrap_or(record.provider), None, reason)
            }
        };
        Ok(Self { name: sandbox.name().clone(), record, provider, live, stop_reason })
    }

    fn vm_state(&self) -> &'static str {
        if self.live.is_some() { "running" } else { "stopped" }
    }

    fn state(&self) -> String {
        match self.stop_reason {
            None | Some(StopReason::Down) => self.vm_state().into(),
            Some(reason) => format!("stopped ({})", reason.as_str().replace('_', " ")),
        }
    }

    fn json(&self) -> Value {
        let milliseconds = |duration: Duration| (duration.as_secs_f64() * 1e6).round() / 1e3;
        let boot = self.live.as_ref().and_then(|live| live.boot).map(|(total, vm)| {
            json!({
                "daemon": milliseconds(total.saturating_sub(vm.machine + vm.kernel + vm.setup)),
                "machine": milliseconds(vm.machine),
                "kernel": milliseconds(vm.kernel),
                "setup": milliseconds(vm.setup),
            })
        });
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
            "pid": self.live.as_ref().map(|live| live.worker_pid),
            "keeper_pid": self.live.as_ref().map(|live| live.keeper_pid),
            "boot_ms": boot,
            "forwards": [],
            "branches": [],
        })
    }
}

/// One sandbox that cannot be read does not hide the others.
pub fn list(host: &Host, format: Format) -> Result<(), Error> {
    let mut summaries = Vec::new();
    for sandbox in host.home.list()? {
        match Summary::of(&sandbox) {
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
    let summary = Summary::of(&host.require(query.target.name.as_ref())?)?;
    if query.format.json {
        return output::json(summary.json());
    }
    if brief {
        return output::line(format_args!("{} {}", summary.name, summary.state()));
    }
    let record = &summary.record;
    let (allowed, blocked) = (record.network.allowed().len(), record.network.blocked().len());
    let rows = [
        ("Name", summary.name.to_string()),
        ("State", summary.state()),
        ("Workspace", record.workspace.display().to_string()),
        ("Image", record.image.name.clone()),
        (
            "Machine",
            format!(
                "{} vCPUs, {}, the {} kernel, on {}",
                record.cpus, record.memory, record.kernel.name, summary.provider
            ),
        ),
        ("Network", format!("{allowed} allowed, {blocked} blocked; everything else is refused")),
        ("Created", output::timestamp(record.created)),
    ];
    let worker = summary.live.as_ref().map(|live| ("Process", live.worker_pid.to_string()));
    output::table(rows.into_iter().chain(worker).map(|(label, value)| [label.into(), value]))
}
