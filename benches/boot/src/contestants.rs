//! One timed start of each VMM, with the same kernel, root filesystem, vCPUs and memory.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use clawk_vmm::Builder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;

const GREETING: &str = "hello from the guest";

/// Firecracker's own defaults, but with a UART for the greeting, kept as quiet as clawk's.
const FIRECRACKER_BOOT_ARGS: &str = "reboot=k panic=1 nomodule i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce \
    console=ttyS0 loglevel=3 init=/hello";

/// The parts of a start that `clawk list` reports, in their order.
pub const PHASES: [&str; 4] = ["daemon", "machine", "kernel", "setup"];

#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub total_ms: f64,
    /// For each of [`PHASES`]; empty for Firecracker.
    pub phases_ms: Vec<f64>,
    pub own_memory_kib: u32,
}

pub struct Stage {
    folder: PathBuf,
    kernel: PathBuf,
    image: PathBuf,
    disk: PathBuf,
    cache: PathBuf,
}

impl Stage {
    pub fn new(
        folder: &Path,
        kernel: PathBuf,
        image: PathBuf,
        disk: PathBuf,
        cache: PathBuf,
    ) -> Result<Self> {
        let stage = Self { folder: folder.into(), kernel, image, disk, cache };
        fs::create_dir(folder.join("repo"))?;
        fs::write(folder.join("firecracker.json"), stage.firecracker_config().to_string())?;
        Ok(stage)
    }

    fn clawk(&self) -> Command {
        let mut command = Command::new("clawk");
        command
            .current_dir(self.folder.join("repo"))
            .env("CLAWK_HOME", self.folder.join("home"))
            .env("CLAWK_CACHE", &self.cache);
        command
    }

    fn clawk_run(&self) -> Command {
        let mut command = self.clawk();
        command
            .args(["run", "--rm", "--cold", "--kernel"])
            .arg(&self.kernel)
            .arg("--image")
            .arg(&self.image)
            .args(["--", "/hello"]);
        command
    }

    pub fn clawk_command_line(&self) -> String {
        self.clawk_run()
            .get_args()
            .fold("clawk".into(), |line, arg| format!("{line} {}", arg.display()))
    }

    pub fn firecracker_config(&self) -> Value {
        json!({
            "boot-source": { "kernel_image_path": self.kernel, "boot_args": FIRECRACKER_BOOT_ARGS },
            "drives": [{ "drive_id": "root", "path_on_host": self.disk, "is_root_device": true, "is_read_only": true }],
            "machine-config": { "vcpu_count": Builder::DEFAULT_CPUS, "mem_size_mib": Builder::DEFAULT_MEMORY.bytes() >> 20 },
        })
    }

    pub fn start_clawk(&self) -> Result<Sample> {
        let (mut child, total_ms) = time_to_greeting(self.clawk_run())?;
        let list: Value =
            serde_json::from_slice(&self.clawk().args(["list", "--json"]).output()?.stdout)?;
        let sandbox = &list["sandboxes"][0];
        let phases_ms = PHASES
            .iter()
            .map(|phase| sandbox["boot_ms"][phase].as_f64())
            .collect::<Option<_>>()
            .ok_or("no phases")?;
        let own_memory_kib = own_memory(&sandbox["pid"])? + own_memory(&sandbox["keeper_pid"])?;
        // This closes its stdin, which ends the command and with it the sandbox.
        child.wait()?;
        Ok(Sample { total_ms, phases_ms, own_memory_kib })
    }

    pub fn start_firecracker(&self, program: &Path) -> Result<Sample> {
        let mut command = Command::new(program);
        command.args(["--no-api", "--config-file"]).arg(self.folder.join("firecracker.json"));
        let (mut child, total_ms) = time_to_greeting(command)?;
        let own_memory_kib = own_memory(child.id());
        child.kill()?;
        child.wait()?;
        Ok(Sample { total_ms, phases_ms: Vec::new(), own_memory_kib: own_memory_kib? })
    }
}

fn time_to_greeting(mut command: Command) -> Result<(Child, f64)> {
    let start = Instant::now();
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut before = String::new();
    for line in BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).lines() {
        before += &line?;
        if before.contains(GREETING) {
            let elapsed = start.elapsed();
            return Ok((child, elapsed.as_secs_f64() * 1e3));
        }
    }
    let stderr = child.wait_with_output()?.stderr;
    Err(format!(
        "{command:?} ended without a greeting: {before} {}",
        String::from_utf8_lossy(&stderr)
    )
    .into())
}

/// A process's private dirty memory, less the guest's RAM, whose mappings are the only huge ones.
fn own_memory(pid: impl std::fmt::Display) -> Result<u32> {
    let smaps = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
    let field = |name| {
        smaps.lines().filter_map(move |line| {
            line.strip_prefix(name)?.trim_end_matches("kB").trim().parse::<u32>().ok()
        })
    };
    Ok(field("Size:")
        .zip(field("Private_Dirty:"))
        .filter(|&(size, _)| size < 1 << 19)
        .map(|(_, dirty)| dirty)
        .sum())
}
