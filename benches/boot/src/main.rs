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
    /// Instead, time what a user waits for with the default image: a new sandbox, a start after
    /// `down`, a wake, and an agent's start
    #[arg(long, conflicts_with_all = ["firecracker", "crowd"])]
    waits: bool,
    /// Use KVM, in an emulated machine if this host's does not work; --firecracker implies it
    #[arg(long, conflicts_with = "crowd")]
    kvm: bool,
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
        println!("{}", serde_json::to_string(&measure_here(&args)?)?);
        return Ok(());
    }
    let needs_kvm = args.kvm || args.firecracker.is_some();
    let report =
        Report::new(if needs_kvm { measure_with_kvm(&args) } else { measure_here(&args) }?);
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{report}");
    }
    fs::write(&args.chart, chart::draw(&report))?;
    eprintln!("The chart is in {}", args.chart.display());
    Ok(())
}

fn measure_here(args: &Args) -> Result<Measurements> {
    if args.waits {
        measure::waits(args.runs)
    } else {
        measure::race(args.firecracker.as_deref(), args.runs)
    }
}

/// Has this same program measure wherever KVM works.
fn measure_with_kvm(args: &Args) -> Result<Measurements> {
    let this = std::env::current_exe()?;
    let mut command = Command::new(this.with_file_name("with-kvm"));
    command.args(args.waits.then_some("--with-image"));
    command.arg(format!("bench={}", this.display()));
    command.arg(format!("clawk={}", this.with_file_name("clawk").display()));
    command.args(args.firecracker.iter().map(|path| format!("firecracker={}", path.display())));
    command.args(["--", "bench", "--raw", &format!("--runs={}", args.runs)]);
    command.args(args.firecracker.as_ref().map(|_| "--firecracker=firecracker"));
    command.args(args.waits.then_some("--waits"));
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err("the measurement failed".into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
