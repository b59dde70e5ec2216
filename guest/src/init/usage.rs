//! The kernel's counters of work, traffic and memory.

use std::fs;
use std::time::Duration;

use clawk_guest::protocol::Usage;

/// `USER_HZ` is 100 on every architecture that we run on.
const TICK: Duration = Duration::from_millis(10);
/// The columns of `/proc/stat` that count work: user, nice, system, irq and softirq.
const WORKING: [usize; 5] = [0, 1, 2, 5, 6];
/// The columns of `/proc/net/dev` that count bytes.
const BYTES: [usize; 2] = [0, 8];

/// The sum of some numbers on the line of `file` that begins with `label`.
pub fn sum(file: &str, label: &str, columns: &[usize]) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    let line = text.lines().find_map(|line| line.trim_start().strip_prefix(label));
    let words = line.unwrap_or_default().split_whitespace().enumerate();
    words
        .filter(|(column, _)| columns.contains(column))
        .filter_map(|(_, word)| word.parse::<u64>().ok())
        .sum()
}

pub fn free_memory() -> u64 {
    sum("/proc/meminfo", "MemFree:", &[0]) << 10
}

pub fn read() -> Usage {
    Usage {
        busy: TICK * sum("/proc/stat", "cpu ", &WORKING).try_into().unwrap_or(u32::MAX),
        traffic: sum("/proc/net/dev", "eth0:", &BYTES),
        sessions: 0,
        free_memory: free_memory(),
    }
}
