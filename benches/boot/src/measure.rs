//! Lets the contestants take turns, in a new order each round.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::contestant::{Case, Clawk, Contestant, Firecracker};
use crate::costs::{self, Counter};
use crate::stage::Stage;

const COUNTED_STARTS: usize = 5;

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
    /// The medians of a few more starts, which are not timed.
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

/// The starts of a small program, beside Firecracker's if there is one.
pub fn race(firecracker: Option<&Path>, runs: u16) -> Result<Measurements> {
    let stage = &Stage::new()?;
    let mut contestants: Vec<Box<dyn Contestant>> = Vec::new();
    for case in [Case::Cold, Case::Warm, Case::Standby] {
        contestants.push(Box::new(Clawk::new(stage, case)));
    }
    if let Some(program) = firecracker {
        contestants.push(Box::new(Firecracker::booting(stage, program)?));
        contestants.push(Box::new(Firecracker::restoring(stage, program)?));
        contestants.push(Box::new(Firecracker::restoring_to_launch(stage, program)?));
    }
    Ok(Measurements { test_bed: stage.test_bed()?, series: take_turns(&contestants, runs)? })
}

/// What a user waits for, with the default image.
pub fn waits(runs: u16) -> Result<Measurements> {
    let stage = &Stage::new()?;
    let cache = stage.cache_with_stand_in()?;
    let mut contestants: Vec<Box<dyn Contestant>> = Vec::new();
    for case in [Case::New, Case::AfterDown, Case::Wake, Case::Agent] {
        contestants.push(Box::new(Clawk { stage, case, cache: cache.clone() }));
    }
    Ok(Measurements { test_bed: stage.test_bed()?, series: take_turns(&contestants, runs)? })
}

fn take_turns(contestants: &[Box<dyn Contestant + '_>], runs: u16) -> Result<Vec<Series>> {
    let mut series = Vec::new();
    for contestant in contestants {
        // This fills the host's caches, and has the template made.
        for _ in 0..2 {
            contestant.stop(contestant.start()?)?;
        }
        let counts =
            (0..COUNTED_STARTS).map(|_| count(&**contestant)).collect::<Result<Vec<_>>>()?;
        let median = |index: usize| {
            let mut counts: Vec<_> = counts.iter().map(|counts| counts[index]).collect();
            counts.sort_unstable();
            counts[COUNTED_STARTS / 2]
        };
        series.push(Series {
            name: contestant.name().into(),
            command_line: contestant.command_line(),
            samples: Vec::new(),
            vm_exits: median(0),
            system_calls: median(1),
        });
    }
    let mut order: Vec<usize> = (0..contestants.len()).collect();
    for _ in 0..runs {
        fastrand::shuffle(&mut order);
        for &index in &order {
            series[index].samples.push(sample(&*contestants[index])?);
        }
    }
    Ok(series)
}

/// The VM exits and the system calls of one start.
fn count(contestant: &dyn Contestant) -> Result<[Option<u64>; 2]> {
    let counters = ["kvm/kvm_exit", "raw_syscalls/sys_enter"].map(Counter::start);
    let child = contestant.start()?;
    counters.iter().flatten().for_each(Counter::stop);
    let counts = counters.map(|counter| counter?.total().filter(|_| contestant.is_countable()));
    contestant.stop(child)?;
    Ok(counts.map(|count| count.filter(|&count| count > 0)))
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
