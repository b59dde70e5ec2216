//! Samples boiled down to figures, as JSON and as a table.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::contestant::PHASES;
use crate::measure::{Measurements, Sample, Series};

/// Each ratio's name, and the contestants whose medians it divides.
const RATIOS: [(&str, &str, &str); 7] = [
    ("cold", "clawk", "firecracker"),
    ("warm", "clawk_warm", "firecracker"),
    ("restore", "clawk_warm", "firecracker_restore"),
    ("restore_exec", "clawk_warm", "firecracker_restore_exec"),
    ("standby", "clawk_standby", "firecracker_restore"),
    ("after_down", "after_down", "new"),
    ("warm_over_own_cold", "clawk_warm", "clawk"),
];

#[derive(Serialize)]
pub struct Report {
    schema: &'static str,
    pub test_bed: String,
    pub runs: usize,
    #[serde(flatten)]
    pub contestants: BTreeMap<String, Figures>,
    ratios: BTreeMap<&'static str, f64>,
}

#[derive(Serialize)]
pub struct Figures {
    command_line: String,
    #[serde(flatten)]
    pub total: Spread,
    pub phases: Vec<Phase>,
    own_memory_kib: f64,
    guest_memory_kib: f64,
    vm_exits: Option<u64>,
    system_calls: Option<u64>,
    samples_ms: Vec<f64>,
}

#[derive(Serialize)]
pub struct Phase {
    pub name: &'static str,
    #[serde(flatten)]
    pub time: Spread,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median_ms: f64,
    pub p95_ms: f64,
}

impl Spread {
    /// There must be at least one value. The 95th percentile is by nearest rank.
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let count = values.len();
        Self {
            median_ms: values[(count - 1) / 2].midpoint(values[count / 2]),
            p95_ms: values[(count * 95).div_ceil(100) - 1],
        }
    }
}

impl Figures {
    fn of(Series { command_line, samples, vm_exits, system_calls, .. }: Series) -> Self {
        let spread = |value: &dyn Fn(&Sample) -> f64| Spread::of(samples.iter().map(value));
        let mut phases = Vec::new();
        if samples.iter().all(|sample| !sample.phases_ms.is_empty()) {
            phases.extend(PHASES.into_iter().enumerate().map(|(index, name)| Phase {
                name,
                time: spread(&|sample| sample.phases_ms[index]),
            }));
            // What is left: the CLI's own start before the daemon's, and the command's after it.
            phases.push(Phase {
                name: "command",
                time: spread(&|sample| sample.total_ms - sample.phases_ms.iter().sum::<f64>()),
            });
        }
        Self {
            command_line,
            total: spread(&|sample| sample.total_ms),
            phases,
            own_memory_kib: spread(&|sample| sample.own_memory_kib.into()).median_ms,
            guest_memory_kib: spread(&|sample| sample.guest_memory_kib.into()).median_ms,
            vm_exits,
            system_calls,
            samples_ms: samples.iter().map(|sample| sample.total_ms).collect(),
        }
    }
}

impl Report {
    pub fn new(Measurements { test_bed, series }: Measurements) -> Self {
        let runs = series.first().map_or(0, |series| series.samples.len());
        let contestants: BTreeMap<_, _> =
            series.into_iter().map(|series| (series.name.clone(), Figures::of(series))).collect();
        let median = |name: &str| Some(contestants.get(name)?.total.median_ms);
        let mut ratios: BTreeMap<_, _> = RATIOS
            .into_iter()
            .filter_map(|(name, ours, other)| Some((name, median(ours)? / median(other)?)))
            .collect();
        let exits = |name: &str| Some(contestants.get(name)?.vm_exits? as f64);
        if let (Some(ours), Some(other)) = (exits("clawk_warm"), exits("firecracker_restore")) {
            ratios.insert("exits", ours / other);
        }
        Self { schema: "1", test_bed, runs, contestants, ratios }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Spawn to first output, {} runs, test bed: {}\n", self.runs, self.test_bed)?;
        writeln!(
            f,
            "{:<25}  median ms     p95 ms    own KiB  guest KiB   VM exits   syscalls",
            ""
        )?;
        for (name, figures) in &self.contestants {
            let Figures { total, own_memory_kib: own, guest_memory_kib: guest, .. } = figures;
            let [exits, calls] = [figures.vm_exits, figures.system_calls]
                .map(|count| count.map_or("-".into(), |count| count.to_string()));
            writeln!(
                f,
                "{name:<25} {:>10.1} {:>10.1} {own:>10.0} {guest:>10.0} {exits:>10} {calls:>10}",
                total.median_ms, total.p95_ms
            )?;
            for Phase { name, time } in &figures.phases {
                writeln!(f, "  {name:<23} {:>10.1} {:>10.1}", time.median_ms, time.p95_ms)?;
            }
        }
        writeln!(f)?;
        self.ratios
            .iter()
            .try_for_each(|(name, ratio)| writeln!(f, "ratios.{name}: {ratio:.2}"))?;
        self.contestants
            .iter()
            .try_for_each(|(name, figures)| writeln!(f, "\n{name}: {}", figures.command_line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_and_the_95th_percentile_are_by_rank() {
        assert_eq!(
            Spread::of((1..=20).rev().map(f64::from)),
            Spread { median_ms: 10.5, p95_ms: 19.0 }
        );
        assert_eq!(Spread::of([7.0].into_iter()), Spread { median_ms: 7.0, p95_ms: 7.0 });
    }
}
