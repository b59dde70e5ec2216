//! Describing sandboxes, and reading their logs.

use std::fs::File;
use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use clawk_api::{BootPhases, Branch, Code, Error, Event, SandboxInfo, SandboxList, Usage, VmState};
use clawk_message::Context;

use super::review::describe_held;
use super::{forwards, json_name, timestamp};
use crate::client::Request;
use crate::store::{Booted, Home, Sandbox, Status};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

impl Home {
    pub(super) fn describe_all(&self) -> Result<SandboxList, Error> {
        let mut sandboxes = Vec::new();
        for sandbox in self.list()? {
            match self.branches(sandbox.name(), false).and_then(|it| sandbox.summary(it)) {
                Ok(summary) => sandboxes.push(summary),
                Err(Error { code: Code::NoSuchSandbox, .. }) => {}
                Err(error) => self.notice(error),
            }
        }
        Ok(SandboxList { sandboxes })
    }
}

fn phases(&Booted { total, times, .. }: &Booted) -> BootPhases {
    let milliseconds = |duration: Duration| (duration.as_secs_f64() * 1e6).round() / 1e3;
    BootPhases {
        daemon: milliseconds(total.saturating_sub(times.machine + times.kernel + times.setup)),
        machine: milliseconds(times.machine),
        kernel: milliseconds(times.kernel),
        setup: milliseconds(times.setup),
    }
}

impl Sandbox {
    pub(super) fn describe(&self, brief: bool) -> Result<SandboxInfo, Error> {
        if brief {
            return self.summary(Vec::new());
        }
        let summary = self.summary(self.home().branches(self.name(), true)?)?;
        let held = self.timeline().and_then(|timeline| timeline.held()).unwrap_or_default();
        Ok(SandboxInfo {
            held: Some(describe_held(&held)),
            listening: Some(self.listeners()?),
            ..summary
        })
    }

    fn summary(&self, branches: Vec<Branch>) -> Result<SandboxInfo, Error> {
        let record = self.record()?;
        let status = self.status()?;
        let (provider, live, stop_reason) = match &status {
            Status::Running(live) => (live.provider, Some(live), None),
            Status::Stopped { reason, provider } => {
                (provider.unwrap_or(record.provider), None, *reason)
            }
        };
        let boot = live.and_then(|live| live.boot.as_ref());
        let changed_files = self.home().changed_sources(&record);
        let strict = self.home().plan(&record).is_ok_and(|plan| plan.strict.is_some());
        Ok(SandboxInfo {
            strict,
            name: self.name().clone(),
            display_name: self.name().to_string(),
            anchor: branches.is_empty().then(|| record.workspace.clone()),
            kind: if branches.is_empty() { "here" } else { "run" }.into(),
            guest_ip: live.map(|_| clawk_netstack::GUEST_IP.to_string()),
            vm_state: match live {
                None => VmState::Stopped,
                Some(live) if live.paused => VmState::Paused,
                Some(_) => VmState::Running,
            },
            stop_reason,
            provider: provider.to_string(),
            image: record.image.name,
            kernel: record.kernel.name,
            workspace: record.workspace,
            cpus: record.cpus,
            memory_bytes: record.memory.bytes(),
            created: timestamp(record.created),
            ephemeral: record.ephemeral,
            pid: live.and_then(|live| live.worker_pid),
            keeper_pid: live.map(|live| live.keeper_pid),
            start: boot.map(|boot| json_name(boot.start)),
            from_standby: boot.is_some_and(|boot| boot.from_standby),
            idle_seconds: live.and_then(|live| live.idle_for).map(|idle| idle.as_secs()),
            boot_ms: boot.map(phases),
            namespace: record.namespace,
            mode: if branches.is_empty() { "cwd" } else { "ticket" }.into(),
            forwards: record.forwards.iter().map(forwards::ports).collect(),
            branches,
            mod_changed: !changed_files.is_empty(),
            changed_files,
            isolated: record.isolated,
            forked_from: record.forked_from,
            copy_path: record.isolated.then(|| self.timeline().ok()?.copy_path()).flatten(),
            allow_rules: record.network.allowed().len() + record.declared.allow.len(),
            block_rules: record.network.blocked().len() + record.declared.deny.len(),
            held: None,
            listening: None,
            auto_forward: record.auto_forward,
            tools: record.toolchains.names(),
            no_workspace: record.trees.is_empty(),
            remote: record.location.remote,
        })
    }

    pub(super) fn usage(&self) -> Result<Option<Usage>, Error> {
        let size = self.record()?.memory.bytes();
        // The first release's keeper hangs up, which counts as no answer.
        let usage: Option<clawk_vmm::Usage> = self.ask(&Request::Usage)?.flatten();
        Ok(usage.map(|usage| Usage {
            cpu_seconds: usage.busy.as_secs_f64(),
            memory_bytes: size.saturating_sub(usage.free_memory),
            traffic_bytes: usage.traffic,
        }))
    }

    pub(super) fn send_log(&self, follow: bool) -> Result<(), Error> {
        let action = format!("read the log of {}", self.name());
        let mut log = match File::open(self.log_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            outcome => outcome.context(&action)?,
        };
        loop {
            // Asked first, so that the last read comes after the daemon's last line.
            let has_more = follow && matches!(self.status()?, Status::Running(_));
            let mut text = Vec::new();
            log.read_to_end(&mut text).context(&action)?;
            self.home().call.send(Event::Output(text));
            if !has_more {
                return Ok(());
            }
            thread::sleep(FOLLOW_INTERVAL);
        }
    }
}
