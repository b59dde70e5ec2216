//! Many sandboxes at once, and many commands in one of them.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;
use crate::contestant::{Case, Clawk, Contestant};
use crate::costs::{memory, work_ms};
use crate::stage::Stage;

const COMMANDS: u32 = 200;
/// Long enough for each keeper to have looked at its guest.
const SETTLE: Duration = Duration::from_secs(12);

pub fn measure(count: u16) -> Result<Value> {
    let stage = &Stage::new()?;
    let clawk = &Clawk::new(stage, Case::Warm);
    for _ in 0..2 {
        clawk.stop(clawk.start()?)?;
    }

    let start = Instant::now();
    let children = thread::scope(|scope| {
        let starts: Vec<_> = (0..count)
            .map(|_| scope.spawn(|| clawk.start().map_err(|error| error.to_string())))
            .collect();
        starts
            .into_iter()
            .flat_map(|start| start.join())
            .collect::<std::result::Result<Vec<_>, _>>()
    })?;
    let last_start_ms = start.elapsed().as_millis();
    thread::sleep(SETTLE);

    let sandboxes = clawk.sandboxes()?;
    let daemon = |sandbox: &Value| {
        ["pid", "keeper_pid"].iter().filter_map(|key| sandbox[key].as_u64()).collect::<Vec<_>>()
    };
    let all = memory(&sandboxes.iter().flat_map(daemon).collect::<Vec<_>>())?;
    let first = sandboxes.first().ok_or("no sandbox")?;
    let work = || -> Result<f64> {
        let daemon = daemon(first).into_iter().map(|pid| work_ms(pid, false));
        daemon.chain([work_ms(std::process::id().into(), true)]).sum()
    };
    let before = work()?;
    let start = Instant::now();
    for _ in 0..COMMANDS {
        let mut run = clawk.program();
        run.args(["run", "--name", first["name"].as_str().ok_or("no name")?, "--", "/hello"]);
        if !run.stdin(Stdio::null()).output()?.status.success() {
            return Err("a command failed".into());
        }
    }
    let per_command = |total: f64| total / f64::from(COMMANDS);
    let command_ms = per_command(start.elapsed().as_secs_f64() * 1e3);
    let command_host_work_ms = per_command(work()? - before);
    children.into_iter().try_for_each(|child| clawk.stop(child))?;
    Ok(json!({
        "schema": "1",
        "test_bed": stage.test_bed()?,
        "sandboxes": count,
        "last_start_ms": last_start_ms,
        "own_memory_kib_each": all.own / u32::from(count),
        "guest_memory_kib_each": all.guest_share / u32::from(count),
        "command_ms": command_ms,
        "command_host_work_ms": command_host_work_ms,
    }))
}
