//! What each sandbox has used of late.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use clawk_api::SandboxName;
use clawk_guest::errand::{Load, Report};
use serde_json::{Value, json};

use super::errand::Running;
use super::note::Lease;
use super::reply::timestamp;
use crate::{Server, locked};

const INTERVAL: Duration = Duration::from_secs(5);
/// A client's first command has the guest to itself for this long.
const HEAD_START: Duration = Duration::from_secs(1);
/// An hour's worth.
const MAX_SAMPLES: usize = 720;

#[derive(Default)]
pub(super) struct Samples(Mutex<BTreeMap<SandboxName, History>>);

struct History {
    last_try: Instant,
    samples: VecDeque<Sample>,
}

pub(super) struct Sample {
    time: SystemTime,
    load: Load,
    /// Of all its vCPUs, since the sample before.
    cpu_percent: f64,
}

impl Sample {
    pub(super) fn seconds(&self) -> u64 {
        self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    fn describe(&self) -> Value {
        let Load { cpus, memory, memory_available, memory_cached, disk, disk_free, .. } = self.load;
        json!({
            "timestamp": timestamp(self.time),
            "timestampUnix": self.seconds(),
            "cpuCount": cpus,
            "cpuUsedPct": self.cpu_percent,
            "memUsed": memory.saturating_sub(memory_available),
            "memTotal": memory,
            "memCache": memory_cached,
            "diskUsed": disk.saturating_sub(disk_free),
            "diskTotal": disk,
        })
    }
}

impl Samples {
    pub(super) fn describe(
        &self,
        name: &SandboxName,
        is_wanted: impl Fn(&Sample) -> bool,
    ) -> Vec<Value> {
        let all = locked(&self.0);
        let samples = all.get(name).into_iter().flat_map(|it| &it.samples);
        samples.filter(|it| is_wanted(it)).map(Sample::describe).collect()
    }

    /// In bytes, or 0 until it has been measured.
    pub(super) fn disk_of(&self, name: &SandboxName) -> u64 {
        locked(&self.0).get(name).and_then(|it| it.samples.back()).map_or(0, |it| it.load.disk)
    }

    fn add(&self, name: &SandboxName, load: Load) {
        let mut all = locked(&self.0);
        let Some(History { samples, .. }) = all.get_mut(name) else { return };
        let before = samples
            .back()
            .map(|it| it.load)
            .filter(|it| it.uptime < load.uptime)
            .unwrap_or_default();
        let available = (load.uptime - before.uptime).as_secs_f64() * f64::from(load.cpus);
        let used = load.busy.saturating_sub(before.busy).as_secs_f64();
        let cpu_percent = (100.0 * used / available.max(f64::EPSILON)).min(100.0);
        samples.drain(..samples.len().saturating_sub(MAX_SAMPLES - 1));
        samples.push_back(Sample { time: SystemTime::now(), load, cpu_percent });
    }
}

/// Being measured also keeps a guest from hibernating as idle while its client counts on it.
pub(super) fn sample_due(server: &Arc<Server>, leases: &[(SandboxName, Lease)]) {
    let mut all = locked(&server.e2b.samples.0);
    all.retain(|name, _| leases.iter().any(|(it, _)| it == name));
    let is_settled = |lease: &Lease| !lease.started.elapsed().is_ok_and(|it| it < HEAD_START);
    for (name, _) in leases.iter().filter(|(_, lease)| !lease.is_paused && is_settled(lease)) {
        if all.get(name).is_some_and(|it| it.last_try.elapsed() < INTERVAL) {
            continue;
        }
        let last_try = Instant::now();
        all.entry(name.clone())
            .or_insert(History { last_try, samples: VecDeque::new() })
            .last_try = last_try;
        let (server, name) = (server.clone(), name.clone());
        tokio::spawn(tokio::time::timeout(INTERVAL, async move {
            if let Ok(mut errand) = Running::measure(&server.own_context(), name.clone()).await
                && let Ok(Some(Report::Load(load))) = errand.next().await
            {
                server.e2b.samples.add(&name, load);
            }
        }));
    }
}
