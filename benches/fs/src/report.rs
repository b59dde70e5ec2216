//! The results, as JSON or as a table.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::bed::Contestant;
use crate::churn::Churn;
use crate::scale::Point;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    schema: u32,
    bed: &'static str,
    rounds: usize,
    /// Our time over virtiofsd's.
    ratios: BTreeMap<&'static str, f64>,
    workloads: BTreeMap<&'static str, Figures>,
    scale: Vec<Point>,
    churn: Churn,
}

/// By contestant.
#[derive(Serialize)]
pub struct Figures {
    /// Medians over the rounds.
    pub seconds: BTreeMap<&'static str, f64>,
    pub unit: &'static str,
    pub requests_per_unit: BTreeMap<&'static str, f64>,
}

const OURS_AND_THEIRS: [Contestant; 2] = [Contestant::Clawk, Contestant::Virtiofsd];

impl Report {
    pub fn new(
        rounds: usize,
        workloads: BTreeMap<&'static str, Figures>,
        scale: Vec<Point>,
        churn: Churn,
    ) -> Self {
        let ratio = |(&name, figures): (&&'static str, &Figures)| {
            let [ours, theirs] = OURS_AND_THEIRS.map(|who| figures.seconds[who.name()]);
            (name, ours / theirs)
        };
        let bed = "one emulated guest on the qemu backend";
        let ratios = workloads.iter().map(ratio).collect();
        Self { schema: SCHEMA, bed, rounds, ratios, workloads, scale, churn }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Medians of {} rounds, in seconds; {}.\n", self.rounds, self.bed)?;
        writeln!(
            f,
            "               clawk  virtiofsd  ratio  guest's disk  requests, ours / theirs"
        )?;
        for (name, figures) in &self.workloads {
            let [ours, theirs] = OURS_AND_THEIRS.map(|who| figures.seconds[who.name()]);
            let ratio = self.ratios[name];
            let disk = figures.seconds[Contestant::Disk.name()];
            write!(f, "{name:<12}{ours:>8.2}{theirs:>11.2}{ratio:>7.2}{disk:>14.2}")?;
            let [ours, theirs] = OURS_AND_THEIRS.map(|who| figures.requests_per_unit[who.name()]);
            writeln!(f, "  {ours:.2} / {theirs:.2} per {}", figures.unit)?;
        }
        write!(f, "\n{}", self.churn)?;
        self.scale.iter().try_for_each(
            |Point { files, walk_us_per_file, server_bytes_per_file }| {
                write!(f, "\n{files} files: {walk_us_per_file:.0} µs to walk each, and ")?;
                write!(f, "{server_bytes_per_file:.0} bytes of the server's memory")
            },
        )
    }
}
