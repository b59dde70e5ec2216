//! Lets the contestants take turns.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::contestant::{Clawk, Contestant, Firecracker};
use crate::costs::{self, Counter};
use crate::stage::Stage;

#[derive(Serialize, Deserialize)]
pub struct Measurements {
    pub test_bed: String,
    pub series: Vec<Series>,
}

#[derive(Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub command_line: String,
    pub samples: Vec<Sample>,
    /// Of one more start, which is not timed.
    pub vm_exits: Option<u64>,
    pub system_calls: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub total_ms: f64,
    /// Empty for Firecracker.
    pub phases_ms: Vec<f64>,
    pub own_memory_kib: u32,
    pub guest_memory_kib: u32,
}

pub fn measure(firecracker: Option<&Path>, runs: u16) -> Result<Measurements> {
    let stage = &Stage::new()?;
    let mut contestants: Vec<Box<dyn Contestant>> =
        vec![Box::new(Clawk { stage, cold: true }), Box::new(Clawk { stage, cold: false })];
    if let Some(program) = firecracker {
        contestants.insert(1, Box::new(Firecracker::booting(stage, program)?));
        contestants.push(Box::new(Firecracker::restoring(stage, program)?));
    }
    let mut series = Vec::new();
    for contestant in &contestants {
        // This fills the host's caches, and makes the template.
        contestant.stop(contestant.start()?)?;
        let counters = ["kvm/kvm_exit", "raw_syscalls/sys_enter"].map(Counter::start);
        let child = contestant.start()?;
        let [vm_exits, system_calls] =
            counters.map(|counter| counter?.finish().filter(|&count| count > 0));
        contestant.stop(child)?;
        series.push(Series {
            name: contestant.name().into(),
            command_line: contestant.command_line(),
            samples: Vec::new(),
            vm_exits,
            system_calls,
        });
    }
    for _ in 0..runs {
        for (contestant, series) in contestants.iter().zip(&mut series) {
            series.samples.push(sample(&**contestant)?);
        }
    }
    Ok(Measurements { test_bed: stage.test_bed()?, series })
}

fn sample(contestant: &dyn Contestant) -> Result<Sample> {
    let start = Instant::now();
    let child = contestant.start()?;
    let total_ms = start.elapsed().as_secs_f64() * 1e3;
    let inspected =
        contestant.inspect(&child).and_then(|(pids, phases)| Ok((costs::memory(&pids)?, phases)));
    contestant.stop(child)?;
    let (memory, phases_ms) = inspected?;
    Ok(Sample { total_ms, phases_ms, own_memory_kib: memory.own, guest_memory_kib: memory.guest })
}
