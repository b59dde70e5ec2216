//! Disk space, as `du` counts it: without holes, and a file with several links once.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clawk_api::{DiskUsage, Error, SandboxSize, SharedSizes, StandbyInfo};

use crate::store::Home;

impl Home {
    pub(super) fn download_folders(&self) -> Vec<PathBuf> {
        let states = children(&self.path().join("agents")).filter(|state| !state.is_symlink());
        states.map(|state| state.join(crate::agents::DOWNLOADS)).filter(|it| it.is_dir()).collect()
    }

    /// Measures this home and its cache.
    pub fn disk_usage(&self) -> Result<DiskUsage, Error> {
        let mut seen = HashSet::new();
        let mut total_bytes = 0;
        let mut measure = |roots: &[PathBuf]| {
            let unseen = walk(roots).filter(|file| seen.insert(identity(file)));
            let sum: u64 = unseen.map(|file| bytes(&file)).sum();
            total_bytes += sum;
            sum
        };
        let mut sandboxes = Vec::new();
        for sandbox in self.list()? {
            let bytes = measure(&[sandbox.folder().into()]);
            sandboxes.push(SandboxSize { name: sandbox.name().clone(), bytes });
        }
        let waiting = self.standbys().into_iter().filter(|it| it.is_alive() && !it.is_claimed());
        let standby =
            waiting.filter_map(|it| Some((it.offer()?, it))).next().map(|(offer, standby)| {
                StandbyInfo {
                    workspace: offer.workspace,
                    ready: standby.is_ready(),
                    seconds_left: offer
                        .expires
                        .duration_since(SystemTime::now())
                        .unwrap_or_default()
                        .as_secs(),
                    bytes: measure(&[standby.folder().into()]),
                }
            });
        let downloads = measure(&self.download_folders());
        let mut size = |folder| measure(&self.own_folders().map(|own| own.join(folder)));
        let bytes = SharedSizes {
            images: size("images"),
            kernels: size("kernels"),
            layers: size("layers"),
            templates: size("templates"),
            runners: size("runners"),
            downloads,
            conversations: size("agents"),
            checkpoints: size("undo"),
            worktrees: size("work"),
            other: size("."),
        };
        Ok(DiskUsage { sandboxes, standby, bytes, total_bytes })
    }
}

pub(super) fn size(folder: &Path) -> u64 {
    walk(&[folder]).map(|file| bytes(&file)).sum()
}

/// What removing `roots` gives back: only the files that have no link elsewhere.
pub(crate) fn freed_with(roots: &[impl AsRef<Path>]) -> u64 {
    let mut links = HashMap::<_, u64>::new();
    let is_last = |file: &Metadata| {
        let seen = links.entry(identity(file)).or_default();
        *seen += 1;
        file.is_dir() || *seen == file.nlink()
    };
    walk(roots).filter(is_last).map(|file| bytes(&file)).sum()
}

pub(super) fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn bytes(file: &Metadata) -> u64 {
    file.blocks() * 512
}

/// Guests write to some of these folders, so this neither follows symlinks nor recurses. What
/// cannot be read is left out.
fn walk(roots: &[impl AsRef<Path>]) -> impl Iterator<Item = Metadata> {
    let mut pending: Vec<PathBuf> = roots.iter().map(|root| root.as_ref().into()).collect();
    let step = move || {
        let path = pending.pop()?;
        let file = fs::symlink_metadata(&path).ok();
        if file.as_ref().is_some_and(Metadata::is_dir) {
            pending.extend(children(&path));
        }
        Some(file)
    };
    std::iter::from_fn(step).flatten()
}

pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
