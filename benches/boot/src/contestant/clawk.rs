//! `clawk run`, as a user types it.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Contestant, GREETING, greeted, spawn};
use crate::Result;
use crate::stage::Stage;

/// The parts of a start that `clawk list` reports, in their order.
pub const PHASES: [&str; 4] = ["daemon", "machine", "kernel", "setup"];
const STANDBY_TIMEOUT: Duration = Duration::from_secs(120);

/// The first three run the small image with `--rm`. The others keep a sandbox of the default image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Cold,
    Warm,
    Standby,
    New,
    AfterDown,
    Wake,
    /// A new sandbox, until its agent's program runs.
    Agent,
}

pub struct Clawk<'a> {
    pub stage: &'a Stage,
    pub case: Case,
    pub cache: PathBuf,
}

impl<'a> Clawk<'a> {
    pub fn new(stage: &'a Stage, case: Case) -> Self {
        Self { stage, case, cache: stage.cache.path().into() }
    }

    fn home(&self) -> PathBuf {
        self.stage.folder().join(self.name())
    }

    pub fn program(&self) -> Command {
        let mut command = Command::new("clawk");
        let folder = self.stage.folder();
        command
            .current_dir(folder.join("repo"))
            .env("CLAWK_HOME", self.home())
            .env("CLAWK_CACHE", &self.cache)
            .env("CLAWK_STANDBY", if self.case == Case::Standby { "1" } else { "0" });
        command
    }

    fn run(&self) -> Command {
        let mut command = self.program();
        command.arg("run");
        match self.case {
            Case::Cold | Case::Warm | Case::Standby => {
                command.arg("--rm").args((self.case == Case::Cold).then_some("--cold"));
                command.arg("--kernel").arg(&self.stage.kernel);
                command.arg("--image").arg(&self.stage.image).args(["--", "/hello"])
            }
            Case::New | Case::AfterDown | Case::Wake => command.args(["--", "echo", GREETING]),
            Case::Agent => command.arg("claude"),
        };
        command
    }

    fn output(&self, args: &[&str]) -> Result<Vec<u8>> {
        let output = self.program().args(args).stdin(Stdio::null()).output()?;
        if !output.status.success() {
            return Err(format!("{args:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(output.stdout)
    }

    fn json(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_slice(&self.output(args)?)?)
    }

    pub fn sandboxes(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.json(&["list", "--json"])?["sandboxes"].take())?)
    }

    /// Making it must not slow down the next contestant.
    fn wait_for_standby(&self) -> Result<()> {
        let deadline = Instant::now() + STANDBY_TIMEOUT;
        while self.json(&["system", "df", "--json"])?["standby"]["ready"] != true {
            if Instant::now() > deadline {
                return Err("no standby was made".into());
            }
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }
}

impl Contestant for Clawk<'_> {
    fn name(&self) -> &'static str {
        match self.case {
            Case::Cold => "clawk",
            Case::Warm => "clawk_warm",
            Case::Standby => "clawk_standby",
            Case::New => "new",
            Case::AfterDown => "after_down",
            Case::Wake => "wake",
            Case::Agent => "agent",
        }
    }

    fn command_line(&self) -> String {
        let first = if self.case == Case::Standby { "CLAWK_STANDBY=1 clawk" } else { "clawk" };
        self.run().get_args().fold(first.into(), |line, arg| format!("{line} {}", arg.display()))
    }

    fn start(&self) -> Result<Child> {
        greeted(spawn(&mut self.run())?)
    }

    fn inspect(&self, _: &Child) -> Result<(Vec<u64>, Vec<f64>)> {
        let sandbox = self.sandboxes()?.pop().ok_or("no sandbox")?;
        let expected = match self.case {
            Case::Cold => "cold",
            Case::Wake => "resumed",
            _ => "warm",
        };
        let is_claim = sandbox["from_standby"] == true;
        if sandbox["start"] != expected || is_claim != (self.case == Case::Standby) {
            return Err(format!("{} started in another way: {sandbox}", self.name()).into());
        }
        let pids = ["pid", "keeper_pid"].iter().filter_map(|key| sandbox[key].as_u64()).collect();
        let phases = PHASES.iter().map(|phase| sandbox["boot_ms"][phase].as_f64());
        Ok((pids, phases.collect::<Option<_>>().ok_or("no phases")?))
    }

    /// Waiting closes its stdin, which ends the command, and a sandbox that was run with `--rm`.
    fn stop(&self, mut child: Child) -> Result<()> {
        child.wait()?;
        // Making the templates must not slow down the next contestant, or be counted as its work.
        if let Ok(log) = File::open(self.home().join("background.log")) {
            log.lock()?;
        }
        match self.case {
            Case::Cold | Case::Warm => Ok(()),
            Case::Standby => self.wait_for_standby(),
            Case::New | Case::Agent => self.output(&["destroy", "--force"]).map(drop),
            Case::AfterDown => self.output(&["down"]).map(drop),
            Case::Wake => self.output(&["snapshot"]).map(drop),
        }
    }

    fn is_countable(&self) -> bool {
        !matches!(self.case, Case::Standby | Case::Wake)
    }
}

/// A standby, and the keeper of a sandbox that hibernates, would outlive the benchmark.
impl Drop for Clawk<'_> {
    fn drop(&mut self) {
        let _ = match self.case {
            Case::Standby => self.output(&["system", "prune"]),
            Case::Wake => self.output(&["down"]),
            _ => return,
        };
    }
}
