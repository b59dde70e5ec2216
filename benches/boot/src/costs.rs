//! What processes cost, as Linux counts it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

const TRACING: &str = "/sys/kernel/tracing";
/// The guest's RAM is at least this large, in KiB, and nothing else that is mapped is.
const HUGE: u64 = 1 << 19;

/// In KiB.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    /// Private and dirty, the guest's RAM aside.
    pub own: u32,
    /// The pages of the guest's RAM that it has touched, and its share of those.
    pub guest: u32,
    pub guest_share: u32,
}

pub fn memory(pids: &[u64]) -> Result<Memory> {
    let mut total = Memory::default();
    for pid in pids {
        let smaps = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
        let field = |name| {
            smaps.lines().filter_map(move |line| {
                line.strip_prefix(name)?.trim_end_matches("kB").trim().parse::<u32>().ok()
            })
        };
        // A template splits the guest's RAM into many mappings, but all are kept from children.
        let is_guest = smaps
            .lines()
            .filter(|line| line.starts_with("VmFlags:"))
            .map(|flags| flags.contains(" dc"));
        let rows = field("Size:")
            .zip(is_guest)
            .zip(field("Private_Dirty:").zip(field("Rss:").zip(field("Pss:"))));
        for ((size, is_guest), (dirty, (resident, share))) in rows {
            if is_guest || u64::from(size) >= HUGE {
                (total.guest, total.guest_share) =
                    (total.guest + resident, total.guest_share + share);
            } else {
                total.own += dirty;
            }
        }
    }
    Ok(total)
}

/// The milliseconds that a process has worked, less its vCPUs'. With `children`, those of the
/// children that it has waited for, instead.
pub fn work_ms(pid: u64, children: bool) -> Result<f64> {
    let ticks = |folder: &Path, first: usize| -> Result<f64> {
        let stat = fs::read_to_string(folder.join("stat"))?;
        let fields =
            stat.rsplit_once(')').ok_or("no stat")?.1.split_whitespace().skip(first).take(2);
        Ok(fields.map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()? * 10.0)
    };
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let tasks = fs::read_dir(folder.join("task"))?.flatten().map(|task| task.path());
    let vcpus = tasks.filter(|task| {
        fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("vcpu"))
    });
    Ok(ticks(&folder, if children { 13 } else { 11 })?
        - vcpus.map(|task| ticks(&task, 11)).sum::<Result<f64>>()?)
}

/// Counts a tracepoint's hits in this process and the children that it starts from now on.
pub struct Counter(PathBuf);

impl Counter {
    /// `None` where tracing is not to be had, as without root.
    pub fn start(event: &str) -> Option<Self> {
        let instances = Path::new(TRACING).join("instances");
        if !instances.exists() {
            Command::new("mount").args(["-t", "tracefs", "none", TRACING]).output().ok()?;
        }
        let folder =
            instances.join(format!("clawk-{}-{}", std::process::id(), event.replace('/', "-")));
        let counter = fs::create_dir(&folder).map(|()| Self(folder)).ok()?;
        let settings = [
            ("options/event-fork", "1"),
            ("set_event_pid", &std::process::id().to_string()),
            (&format!("events/{event}/enable"), "1"),
        ];
        settings
            .iter()
            .try_for_each(|(file, value)| fs::write(counter.0.join(file), value))
            .ok()?;
        Some(counter)
    }

    pub fn stop(&self) {
        let _ = fs::write(self.0.join("tracing_on"), "0");
    }

    pub fn total(self) -> Option<u64> {
        let cpus = fs::read_dir(self.0.join("per_cpu")).ok()?.flatten();
        let stats: String =
            cpus.filter_map(|cpu| fs::read_to_string(cpu.path().join("stats")).ok()).collect();
        let counts = stats
            .lines()
            .filter_map(|line| line.strip_prefix("entries: ").or(line.strip_prefix("overrun: ")));
        counts.map(|count| count.parse::<u64>().ok()).sum()
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
