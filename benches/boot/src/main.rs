//! The boot benchmark: from the spawn of `clawk run --rm` to its command's first output.
//! `docs/performance.md` gives the method.

mod chart;
mod contestant;
mod costs;
mod crowd;
mod measure;
mod report;
mod stage;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clap::Parser;

use crate::measure::Measurements;
use crate::report::Report;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Times cold and warm starts, from process spawn to the guest's first output
#[derive(Parser)]
#[command(name = "scripts/bench boot")]
struct Args {
    /// Alternate with this Firecracker binary, on KVM
    #[arg(long, value_name = "PATH")]
    firecracker: Option<PathBuf>,
    /// How many starts of each are timed
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Instead, start this many sandboxes at once, and time commands in one; prints JSON
    #[arg(long, value_name = "N", conflicts_with = "firecracker", value_parser = clap::value_parser!(u16).range(1..))]
    crowd: Option<u16>,
    /// Print JSON, not a table
    #[arg(long)]
    json: bool,
    /// Where the chart goes
    #[arg(long, value_name = "FILE", default_value = "boot.svg")]
    chart: PathBuf,
    /// Measure right here, and print the samples
    #[arg(long, hide = true)]
    raw: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(count) = args.crowd {
        println!("{:#}", crowd::measure(count)?);
        return Ok(());
    }
    if args.raw {
        println!(
            "{}",
            serde_json::to_string(&measure::measure(args.firecracker.as_deref(), args.runs)?)?
        );
        return Ok(());
    }
    let report = Report::new(match &args.firecracker {
        Some(firecracker) => measure_with_kvm(firecracker, args.runs)?,
        None => measure::measure(None, args.runs)?,
    });
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{report}");
    }
    fs::write(&args.chart, chart::draw(&report))?;
    eprintln!("The chart is in {}", args.chart.display());
    Ok(())
}

/// Has this same program measure wherever KVM works.
fn measure_with_kvm(firecracker: &std::path::Path, runs: u16) -> Result<Measurements> {
    let this = std::env::current_exe()?;
    let programs =
        [("bench", &*this), ("clawk", &this.with_file_name("clawk")), ("firecracker", firecracker)];
    let output = Command::new(this.with_file_name("with-kvm"))
        .args(programs.map(|(name, file)| format!("{name}={}", file.display())))
        .args(["--", "bench", "--raw", "--firecracker=firecracker", &format!("--runs={runs}")])
        .stderr(Stdio::inherit())
        .output()?;
    if !output.status.success() {
        return Err("the measurement failed".into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
