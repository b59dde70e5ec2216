//! One sandbox on the qemu backend, which can have virtiofsd's devices beside its own.
//!
//! A script named like QEMU comes first on the sandbox's `PATH`, and adds those devices to the
//! command line. All contestants thus share one guest, and the product needs no hook for it.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::Result;

const QEMU: &str = "qemu-system-x86_64";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contestant {
    Clawk,
    Virtiofsd,
    /// A second one on the same folder. Its log counts requests, and would spoil the times.
    LoggingVirtiofsd,
    Disk,
}

impl Contestant {
    pub fn name(self) -> &'static str {
        match self {
            Self::Clawk => "clawk",
            Self::Virtiofsd | Self::LoggingVirtiofsd => "virtiofsd",
            Self::Disk => "guest_disk",
        }
    }

    /// Its folder in the guest.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Clawk => "/home/agent/workspace",
            Self::Virtiofsd => "/mnt/peer",
            Self::LoggingVirtiofsd => "/mnt/logging",
            Self::Disk => "/mnt/disk",
        }
    }
}

pub struct Bed {
    top: TempDir,
    peers: Vec<Child>,
}

fn find(program: &str, remedy: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(program)).find(|f| f.is_file());
    found.ok_or_else(|| format!("{program} is not on the PATH; run `{remedy}`").into())
}

#[cfg(target_os = "linux")]
fn listen_at(name: &str) -> Result<OwnedFd> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};
    Ok(UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?.into())
}

#[cfg(not(target_os = "linux"))]
fn listen_at(_: &str) -> Result<OwnedFd> {
    Err("virtiofsd runs only on Linux".into())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

impl Bed {
    pub fn new() -> Result<Self> {
        // /tmp is often in memory, which a repository is not.
        let bed = Self { top: TempDir::with_prefix_in("clawk-bench", "/var/tmp")?, peers: vec![] };
        ["repo", "peer", "bin"].into_iter().try_for_each(|name| fs::create_dir(bed.path(name)))?;
        Ok(bed)
    }

    pub fn with_peer() -> Result<Self> {
        let mut bed = Self::new()?;
        let virtiofsd = find("virtiofsd", "scripts/setup bench")?;
        let mut script =
            format!("#!/bin/sh\nexec '{}' \"$@\"", find(QEMU, "scripts/setup run")?.display());
        for (tag, level) in [("peer", "error"), ("logging", "debug")] {
            // A confined QEMU dials only abstract names of five characters.
            let name = format!("{tag:.1}{:04x}", std::process::id() & 0xffff);
            let listener = listen_at(&name)?;
            let mut command = Command::new(&virtiofsd);
            command.arg("--shared-dir").arg(bed.path("peer")).arg("--fd=0").stdin(listener);
            command.args(["--log-level", level]).stderr(File::create(bed.log(tag))?);
            bed.peers.push(command.spawn()?);
            script += &format!(" -chardev socket,id={tag},abstract=on,path={name}");
            script += &format!(" -device vhost-user-fs-device,chardev={tag},tag={tag}");
        }
        let wrapper = bed.path("bin").join(QEMU);
        fs::write(&wrapper, script)?;
        fs::set_permissions(wrapper, Permissions::from_mode(0o755))?;
        // A template knows nothing of those devices.
        bed.clawk(&["run", "--cold", "--", "true"])?;
        bed.sh("for tag in peer logging; do sudo mkdir /mnt/$tag; sudo mount -t virtiofs $tag /mnt/$tag; done
            sudo install -d -o agent /mnt/disk")?;
        Ok(bed)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    fn log(&self, tag: &str) -> PathBuf {
        self.path(&format!("{tag}.log"))
    }

    pub fn clawk(&self, args: &[&str]) -> Result<String> {
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([self.path("bin")].into_iter().chain(env::split_paths(&path)))?;
        let mut command = Command::new("clawk");
        command.args(args).current_dir(self.path("repo")).env("PATH", path);
        output(command.env("CLAWK_HOME", self.path("home")).env("CLAWK_PROVIDER", "qemu"))
    }

    /// Runs a script in the guest.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.clawk(&["run", "--", "bash", "-euc", script])
    }

    /// How many FUSE requests `contestant` has had.
    pub fn requests(&self, contestant: Contestant) -> Result<u32> {
        if contestant == Contestant::Clawk {
            let ask = "import os; print(int(os.getxattr('/run/clawk/exports/all', 'trusted.clawk.requests')))";
            return Ok(self.sh(&format!("cd /; sudo python3 -c \"{ask}\""))?.parse()?);
        }
        Ok(count(&self.log("logging"), "Received request")?.try_into()?)
    }
}

fn count(log: &Path, phrase: &str) -> Result<usize> {
    Ok(String::from_utf8_lossy(&fs::read(log)?).matches(phrase).count())
}

impl Drop for Bed {
    fn drop(&mut self) {
        let _ = self.clawk(&["destroy", "--force"]);
        for peer in &mut self.peers {
            let _ = peer.kill().and_then(|()| peer.wait());
        }
    }
}
