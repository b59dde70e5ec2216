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
    console=ttyS0 loglevel=3";
const SOCKET: &str = "firecracker.sock";

pub struct Firecracker<'a> {
    stage: &'a Stage,
    program: &'a Path,
    /// Its configuration, or its request to load the snapshot.
    settings: Value,
    restores: bool,
    name: &'static str,
}

impl<'a> Firecracker<'a> {
    pub fn booting(stage: &'a Stage, program: &'a Path) -> Result<Self> {
        let booting = Self::with_init(stage, program, "/hello");
        fs::write(stage.folder().join("boot.json"), booting.settings.to_string())?;
        Ok(booting)
    }

    fn with_init(stage: &'a Stage, program: &'a Path, init: &str) -> Self {
        let settings = json!({
            "boot-source": { "kernel_image_path": stage.kernel, "boot_args": format!("{BOOT_ARGS} init={init}") },
            "drives": [{ "drive_id": "root", "path_on_host": stage.disk, "is_root_device": true, "is_read_only": true }],
            "machine-config": { "vcpu_count": Builder::DEFAULT_CPUS, "mem_size_mib": Builder::DEFAULT_MEMORY.bytes() >> 20 },
        });
        Self { stage, program, settings, restores: false, name: "firecracker" }
    }

    /// Its restored guest runs the program already, and only prints another line.
    pub fn restoring(stage: &'a Stage, program: &'a Path) -> Result<Self> {
        Self::with_init(stage, program, "/hello").snapshot("firecracker_restore")
    }

    /// Its restored guest starts the program from its disk, as clawk's does.
    pub fn restoring_to_launch(stage: &'a Stage, program: &'a Path) -> Result<Self> {
        Self::with_init(stage, program, "/launcher").snapshot("firecracker_restore_exec")
    }

    /// Takes a snapshot of a guest that waits for a line. The first difference from a new VM is a
    /// whole snapshot, and a sparse one, as clawk's template is.
    fn snapshot(mut self, name: &'static str) -> Result<Self> {
        let state = format!("{name}.state");
        let memory = format!("{name}.memory");
        self.settings["machine-config"]["track_dirty_pages"] = true.into();
        fs::write(self.stage.folder().join("source.json"), self.settings.to_string())?;
        let child =
            greeted(self.launch(&["--api-sock", SOCKET, "--config-file", "source.json"])?)?;
        thread::sleep(Duration::from_secs(1));
        self.request("PATCH /vm", &json!({ "state": "Paused" }))?;
        let files =
            json!({ "snapshot_type": "Diff", "snapshot_path": state, "mem_file_path": memory });
        self.request("PUT /snapshot/create", &files)?;
        self.stop(child)?;
        let memory = json!({ "backend_type": "File", "backend_path": memory });
        let settings = json!({ "snapshot_path": state, "mem_backend": memory, "resume_vm": true });
        Ok(Self { settings, restores: true, name, ..self })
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
        self.name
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
