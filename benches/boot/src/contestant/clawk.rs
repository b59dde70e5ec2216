//! `clawk run --rm`, as a user types it.

use std::process::{Child, Command};

use serde_json::Value;

use super::{Contestant, greeted, spawn};
use crate::Result;
use crate::stage::Stage;

/// The parts of a start that `clawk list` reports, in their order.
pub const PHASES: [&str; 4] = ["daemon", "machine", "kernel", "setup"];

pub struct Clawk<'a> {
    pub stage: &'a Stage,
    pub cold: bool,
}

impl Clawk<'_> {
    pub fn program(&self) -> Command {
        let mut command = Command::new("clawk");
        let folder = self.stage.folder();
        command
            .current_dir(folder.join("repo"))
            .env("CLAWK_HOME", folder.join("home"))
            .env("CLAWK_CACHE", self.stage.cache.path());
        command
    }

    fn run(&self) -> Command {
        let mut command = self.program();
        command.args(["run", "--rm"]).args(self.cold.then_some("--cold"));
        command
            .arg("--kernel")
            .arg(&self.stage.kernel)
            .arg("--image")
            .arg(&self.stage.image)
            .args(["--", "/hello"]);
        command
    }

    pub fn sandboxes(&self) -> Result<Vec<Value>> {
        let mut list: Value =
            serde_json::from_slice(&self.program().args(["list", "--json"]).output()?.stdout)?;
        Ok(serde_json::from_value(list["sandboxes"].take())?)
    }
}

impl Contestant for Clawk<'_> {
    fn name(&self) -> &'static str {
        if self.cold { "clawk" } else { "clawk_warm" }
    }

    fn command_line(&self) -> String {
        self.run().get_args().fold("clawk".into(), |line, arg| format!("{line} {}", arg.display()))
    }

    fn start(&self) -> Result<Child> {
        greeted(spawn(&mut self.run())?)
    }

    fn inspect(&self, _: &Child) -> Result<(Vec<u64>, Vec<f64>)> {
        let sandbox = self.sandboxes()?.pop().ok_or("no sandbox")?;
        if sandbox["start"] != if self.cold { "cold" } else { "warm" } {
            return Err(format!("{} started {}", self.name(), sandbox["start"]).into());
        }
        let pids = ["pid", "keeper_pid"].iter().filter_map(|key| sandbox[key].as_u64()).collect();
        let phases = PHASES.iter().map(|phase| sandbox["boot_ms"][phase].as_f64());
        Ok((pids, phases.collect::<Option<_>>().ok_or("no phases")?))
    }

    /// Waiting closes its stdin, which ends the command and with it the sandbox.
    fn stop(&self, mut child: Child) -> Result<()> {
        Ok(child.wait().map(drop)?)
    }
}
