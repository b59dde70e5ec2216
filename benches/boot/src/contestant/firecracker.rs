//! Firecracker, booting a kernel or loading a snapshot.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use clawk_vmm::Builder;
use serde_json::{Value, json};

use super::{Contestant, greeted, spawn};
use crate::Result;
use crate::stage::Stage;

/// Firecracker's own defaults, but with a UART for the greeting, kept as quiet as clawk's.
const BOOT_ARGS: &str = "reboot=k panic=1 nomodule i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce \
    console=ttyS0 loglevel=3 init=/hello";
const SOCKET: &str = "firecracker.sock";

pub struct Firecracker<'a> {
    stage: &'a Stage,
    program: &'a Path,
    /// Its configuration, or its request to load the snapshot.
    settings: Value,
    restores: bool,
}

impl<'a> Firecracker<'a> {
    pub fn booting(stage: &'a Stage, program: &'a Path) -> Result<Self> {
        let settings = json!({
            "boot-source": { "kernel_image_path": stage.kernel, "boot_args": BOOT_ARGS },
            "drives": [{ "drive_id": "root", "path_on_host": stage.disk, "is_root_device": true, "is_read_only": true }],
            "machine-config": { "vcpu_count": Builder::DEFAULT_CPUS, "mem_size_mib": Builder::DEFAULT_MEMORY.bytes() >> 20 },
        });
        fs::write(stage.folder().join("boot.json"), settings.to_string())?;
        Ok(Self { stage, program, settings, restores: false })
    }

    /// Takes a snapshot of a guest that waits for a line. The first difference from a new VM is a
    /// whole snapshot, and a sparse one, as clawk's template is.
    pub fn restoring(stage: &'a Stage, program: &'a Path) -> Result<Self> {
        let mut source = Self::booting(stage, program)?;
        source.settings["machine-config"]["track_dirty_pages"] = true.into();
        fs::write(stage.folder().join("source.json"), source.settings.to_string())?;
        let child =
            greeted(source.launch(&["--api-sock", SOCKET, "--config-file", "source.json"])?)?;
        thread::sleep(Duration::from_secs(1));
        source.request("PATCH /vm", &json!({ "state": "Paused" }))?;
        source.request("PUT /snapshot/create", &json!({ "snapshot_type": "Diff", "snapshot_path": "state", "mem_file_path": "memory" }))?;
        source.stop(child)?;
        let memory = json!({ "backend_type": "File", "backend_path": "memory" });
        Ok(Self {
            settings: json!({ "snapshot_path": "state", "mem_backend": memory, "resume_vm": true }),
            restores: true,
            ..source
        })
    }

    fn launch(&self, args: &[&str]) -> Result<Child> {
        spawn(Command::new(self.program).args(args).current_dir(self.stage.folder()))
    }

    fn request(&self, action: &str, body: &Value) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(30);
        let mut socket = loop {
            match UnixStream::connect(self.stage.folder().join(SOCKET)) {
                Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_micros(200)),
                outcome => break outcome?,
            }
        };
        let body = body.to_string();
        socket.write_all(
            format!("{action} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let mut answer = BufReader::new(socket);
        let answer = String::from_utf8_lossy(answer.fill_buf()?);
        if answer.starts_with("HTTP/1.1 204") {
            Ok(())
        } else {
            Err(format!("{action}: {answer}").into())
        }
    }
}

impl Contestant for Firecracker<'_> {
    fn name(&self) -> &'static str {
        if self.restores { "firecracker_restore" } else { "firecracker" }
    }

    fn command_line(&self) -> String {
        let how = if self.restores {
            "--api-sock, then PUT /snapshot/load"
        } else {
            "--no-api --config-file"
        };
        format!("firecracker {how} {}", self.settings)
    }

    fn start(&self) -> Result<Child> {
        if !self.restores {
            return greeted(self.launch(&["--no-api", "--config-file", "boot.json"])?);
        }
        let child = self.launch(&["--api-sock", SOCKET])?;
        child.stdin.as_ref().ok_or("no pipe")?.write_all(b"\n")?;
        self.request("PUT /snapshot/load", &self.settings)?;
        greeted(child)
    }

    fn inspect(&self, child: &Child) -> Result<(Vec<u64>, Vec<f64>)> {
        Ok((vec![child.id().into()], Vec::new()))
    }

    fn stop(&self, mut child: Child) -> Result<()> {
        child.kill().and_then(|()| child.wait())?;
        let _ = fs::remove_file(self.stage.folder().join(SOCKET));
        Ok(())
    }
}
