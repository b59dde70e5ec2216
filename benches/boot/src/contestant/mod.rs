//! The ways to start a guest. Those of one run have the same kernel, image, vCPUs and memory.

mod clawk;
mod firecracker;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

pub use self::clawk::{Case, Clawk, PHASES};
pub use self::firecracker::Firecracker;
use crate::Result;

const GREETING: &str = "hello from the guest";

pub trait Contestant {
    /// Its key in the JSON.
    fn name(&self) -> &'static str;

    fn command_line(&self) -> String;

    /// Returns at the guest's first output. This is what is timed.
    fn start(&self) -> Result<Child>;

    /// The processes that it runs as, and the length of each of its [`PHASES`] if it has them.
    fn inspect(&self, child: &Child) -> Result<(Vec<u64>, Vec<f64>)>;

    fn stop(&self, child: Child) -> Result<()>;

    /// Whether all its work is done by the process that `start` starts, and by that one's children.
    fn is_countable(&self) -> bool {
        true
    }
}

fn spawn(command: &mut Command) -> Result<Child> {
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

fn greeted(mut child: Child) -> Result<Child> {
    let mut before = String::new();
    for line in BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).lines() {
        before += &line?;
        if before.contains(GREETING) {
            return Ok(child);
        }
    }
    let stderr = child.wait_with_output()?.stderr;
    Err(format!("it ended without a greeting: {before} {}", String::from_utf8_lossy(&stderr))
        .into())
}
