//! `scripts/bench fs [--json]`: the file server beside virtiofsd and the guest's disk.

mod bed;
mod churn;
mod report;
mod scale;
mod workload;

use std::collections::BTreeMap;
use std::process::ExitCode;

use crate::bed::{Bed, Contestant};
use crate::report::{Figures, Report};
use crate::workload::{FILES, WORKLOADS};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: scripts/bench fs [--json] [--rounds N] [--no-scale] [--only-churn]";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench fs: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let mut json = false;
    let mut rounds = 5;
    let mut with_scale = true;
    let mut only_churn = false;
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--json" => json = true,
            "--help" => {
                println!("{USAGE}");
                return Ok(());
            }
            "--no-scale" => with_scale = false,
            "--only-churn" => only_churn = true,
            "--rounds" => {
                rounds =
                    args.next().and_then(|n| n.parse().ok()).filter(|&n| n > 0).ok_or(USAGE)?;
            }
            _ => return Err(USAGE.into()),
        }
    }
    let workloads = if only_churn { BTreeMap::new() } else { compare(rounds)? };
    let scale = if with_scale && !only_churn { scale::measure()? } else { Vec::new() };
    let report = Report::new(rounds, workloads, scale, churn::measure(rounds)?);
    if json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        println!("{report}");
    }
    Ok(())
}

fn compare(rounds: usize) -> Result<BTreeMap<&'static str, Figures>> {
    eprintln!("making repositories of {FILES} files");
    let bed = Bed::with_peer()?;
    workload::populate(&bed)?;
    let mut order = [Contestant::Clawk, Contestant::Virtiofsd, Contestant::Disk];
    let mut times = BTreeMap::<_, BTreeMap<_, Vec<f64>>>::new();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for workload in WORKLOADS {
            for _ in 0..workload.runs {
                for contestant in order {
                    let times = times.entry(workload.name).or_default().entry(contestant.name());
                    times.or_default().push(workload.time(&bed, contestant)?);
                }
                order.rotate_left(1);
            }
        }
    }
    eprintln!("counting requests");
    let mut figures = BTreeMap::new();
    for workload in WORKLOADS {
        let mut requests_per_unit = BTreeMap::new();
        for contestant in [Contestant::Clawk, Contestant::LoggingVirtiofsd] {
            requests_per_unit.insert(contestant.name(), workload.requests(&bed, contestant)?);
        }
        let times = times.remove(workload.name).unwrap_or_default();
        let seconds = times.into_iter().map(|(name, times)| (name, median(times))).collect();
        figures.insert(workload.name, Figures { seconds, unit: workload.unit, requests_per_unit });
    }
    Ok(figures)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
