//! How time and the server's memory grow with the number of files.

use std::fs;

use serde::Serialize;

use crate::bed::{Bed, Contestant};
use crate::workload::{COLD_WALK, grow_tree};
use crate::{Result, median};

const SIZES: [u32; 2] = [20_000, 200_000];
const ROUNDS: usize = 3;

#[derive(Serialize)]
pub struct Point {
    pub files: u32,
    pub walk_us_per_file: f64,
    pub server_bytes_per_file: f64,
}

pub fn measure() -> Result<Vec<Point>> {
    SIZES.into_iter().map(point).collect()
}

fn point(files: u32) -> Result<Point> {
    eprintln!("walking {files} files");
    let bed = Bed::new()?;
    grow_tree(&bed.path("repo/tree"), files)?;
    bed.sh("sudo mkdir /mnt/disk")?;
    let status: serde_json::Value = serde_json::from_str(&bed.clawk(&["status", "--json"])?)?;
    // The guest's RAM is shared with QEMU, and so is not counted as anonymous.
    let memory = || -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{}/status", status["pid"]))?;
        let kib = text.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1);
        Ok(kib.ok_or("the worker's memory is not in /proc")?.parse::<f64>()? * 1024.0)
    };
    let before = memory()?;
    let mut times = vec![COLD_WALK.time(&bed, Contestant::Clawk)?];
    let growth = memory()? - before;
    for _ in 1..ROUNDS {
        times.push(COLD_WALK.time(&bed, Contestant::Clawk)?);
    }
    Ok(Point {
        files,
        walk_us_per_file: median(times) * 1e6 / f64::from(files),
        server_bytes_per_file: growth / f64::from(files),
    })
}
