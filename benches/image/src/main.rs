//! `scripts/bench image [--json]`: from a tar to a disk, beside `tar x` plus `mkfs.ext4 -d`.

mod bed;

use std::path::PathBuf;

use clap::Parser;
use serde_json::json;

use crate::bed::Bed;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SCHEMA: u32 = 1;
const TARGET: f64 = 0.5;

/// Times `clawk image pull` of a tar against `tar x` plus `mkfs.ext4 -d`
#[derive(Parser)]
#[command(name = "scripts/bench image")]
struct Args {
    /// A plain tar of a root filesystem [default: the default image's]
    #[arg(long, value_name = "FILE")]
    tar: Option<PathBuf>,
    /// How many times each is timed
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print JSON, not a table
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let Args { tar, rounds, json } = Args::parse();
    eprintln!("packing the image");
    let bed = Bed::new(tar.as_deref())?;
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for is_ours in [round % 2 == 0, round % 2 == 1] {
            if is_ours { ours.push(bed.clawk()?) } else { theirs.push(bed.tar_and_mkfs()?) }
        }
    }
    let clawk = median(&ours);
    let peer = median(&theirs);
    let ratio = clawk / peer;
    let Bed { entries, bytes, .. } = &bed;
    if json {
        let report = json!({
            "schema": SCHEMA,
            "rounds": rounds,
            "layer": { "entries": entries, "bytes": bytes },
            "ratios": { "tar_to_disk": ratio },
            "seconds": { "clawk": clawk, "tar_and_mkfs": peer },
            "samples": { "clawk": ours, "tar_and_mkfs": theirs },
        });
        println!("{report:#}");
    } else {
        println!("Medians of {rounds} rounds; {entries} entries in {} MB.\n", bytes / 1_000_000);
        println!("clawk                 {clawk:>6.2} s");
        println!("tar x, mkfs.ext4 -d   {peer:>6.2} s");
        println!("ratio                 {ratio:>6.2}   (the target is at most {TARGET})");
    }
    Ok(())
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
