//! Samples boiled down to figures, as JSON and as a table.

use std::fmt;

use serde::Serialize;

use crate::contestants::{PHASES, Sample};
use crate::measure::{Measurements, Series};

#[derive(Serialize)]
pub struct Report {
    schema: &'static str,
    pub test_bed: String,
    pub runs: usize,
    pub clawk: Figures,
    pub firecracker: Option<Figures>,
    ratios: Ratios,
}

#[derive(Serialize)]
struct Ratios {
    /// Our median over Firecracker's.
    #[serde(skip_serializing_if = "Option::is_none")]
    cold: Option<f64>,
}

#[derive(Serialize)]
pub struct Figures {
    command_line: String,
    #[serde(flatten)]
    pub total: Spread,
    pub phases: Vec<Phase>,
    own_memory_kib: f64,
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
    fn of(Series { command_line, samples }: Series) -> Self {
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
            samples_ms: samples.iter().map(|sample| sample.total_ms).collect(),
        }
    }
}

impl Report {
    pub fn new(measurements: Measurements) -> Self {
        let runs = measurements.clawk.samples.len();
        let (clawk, firecracker) =
            (Figures::of(measurements.clawk), measurements.firecracker.map(Figures::of));
        let cold =
            firecracker.as_ref().map(|theirs| clawk.total.median_ms / theirs.total.median_ms);
        Self {
            schema: "1",
            test_bed: measurements.test_bed,
            runs,
            clawk,
            firecracker,
            ratios: Ratios { cold },
        }
    }

    pub fn contestants(&self) -> impl Iterator<Item = (&'static str, &Figures)> {
        [("clawk", &self.clawk)]
            .into_iter()
            .chain(self.firecracker.as_ref().map(|figures| ("Firecracker", figures)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Spawn to first output, {} runs, test bed: {}\n", self.runs, self.test_bed)?;
        writeln!(f, "{:<12} {:>10} {:>10} {:>15}", "", "median ms", "p95 ms", "own memory KiB")?;
        for (name, figures) in self.contestants() {
            writeln!(
                f,
                "{name:<12} {:>10.1} {:>10.1} {:>15.0}",
                figures.total.median_ms, figures.total.p95_ms, figures.own_memory_kib
            )?;
            for Phase { name, time } in &figures.phases {
                writeln!(f, "  {name:<10} {:>10.1} {:>10.1}", time.median_ms, time.p95_ms)?;
            }
        }
        if let Some(cold) = self.ratios.cold {
            writeln!(f, "\nclawk over Firecracker: {cold:.2}")?;
        }
        self.contestants()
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
