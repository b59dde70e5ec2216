//! One tree as a plain tar and as a `docker save` tar, and the two ways to make a disk of it.
//!
//! Both read from the page cache, and end with a synced, sparse 64 GiB filesystem that has a
//! 64 MiB journal. Only clawk also verifies a digest.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use clawk_vmm::{Cache, ImageRef};
use serde_json::json;
use tempfile::TempDir;

use crate::Result;

pub struct Bed {
    folder: TempDir,
    pub entries: usize,
    pub bytes: u64,
}

impl Bed {
    pub fn new(tar: Option<&Path>) -> Result<Self> {
        let folder = TempDir::with_prefix_in("clawk-bench", "/var/tmp")?;
        let here = folder.path();
        let layer = folder.path().join("layer.tar");
        match tar {
            Some(tar) => drop(fs::copy(tar, &layer)?),
            None => {
                let image = Cache::from_env()?.image(&ImageRef::Default)?;
                fs::create_dir(here.join("tree"))?;
                run(here, Command::new("debugfs").args(["-R", "rdump / tree"]).arg(image.disk()))?;
                sh(here, "tar -C tree --exclude=./lost+found -cf layer.tar . && rm -rf tree")?;
            }
        }
        let digest = sh(here, "sha256sum layer.tar | head -c 64")?;
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{digest}")] },
        });
        let manifest = json!([{ "Config": "config.json", "Layers": ["layer.tar"] }]);
        fs::write(here.join("config.json"), config.to_string())?;
        fs::write(here.join("manifest.json"), manifest.to_string())?;
        sh(here, "tar -cf image.tar manifest.json config.json layer.tar")?;
        let entries = sh(here, "tar -tf layer.tar")?.lines().count();
        Ok(Self { entries, bytes: layer.metadata()?.len(), folder })
    }

    pub fn clawk(&self) -> Result<f64> {
        let mut clawk = Command::new(std::env::current_exe()?.with_file_name("clawk"));
        self.time(clawk.args(["image", "pull", "./image.tar"]).env("CLAWK_CACHE", "out"))
    }

    pub fn tar_and_mkfs(&self) -> Result<f64> {
        let script = "mkdir out/tree && tar -C out/tree -xf layer.tar &&
                      mkfs.ext4 -q -m 0 -J size=64 -d out/tree out/disk 64G";
        self.time(Command::new("sh").args(["-c", script]))
    }

    /// In seconds. Neither pays for writing back or removing what the other made.
    fn time(&self, command: &mut Command) -> Result<f64> {
        let here = self.folder.path();
        sh(here, "rm -rf out && mkdir out && sync -f .")?;
        let start = Instant::now();
        run(here, command)?;
        Ok(start.elapsed().as_secs_f64())
    }
}

fn sh(folder: &Path, script: &str) -> Result<String> {
    run(folder, Command::new("sh").args(["-c", script]))
}

fn run(folder: &Path, command: &mut Command) -> Result<String> {
    let output = command.current_dir(folder).output().map_err(|e| format!("{command:?}: {e}"))?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
