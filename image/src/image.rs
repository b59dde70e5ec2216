//! A base disk in its folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::{Digest, short_hash};
use crate::disk::{self, Layer};
use crate::folder::{self, Draft, Manifest};
use crate::hold::Hold;
use crate::store::Stored;
use crate::{Progress, Result};

const DISK: &str = "disk.ext4";

/// A container image as a disk that guests boot from. For as long as this value or a clone lives,
/// no other can be used to remove its folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    folder: PathBuf,
    disk: PathBuf,
    manifest: Manifest<Settings>,
    hold: Hold,
}

/// What an image says beside its files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The variables, each as `NAME=value`.
    pub env: Vec<String>,
    /// This and the rest matter only to a build that starts from the image.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user: String,
    /// The working directory.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub directory: String,
    /// The words that come before a command line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shell: Vec<String>,
}

impl Image {
    /// Opens what [`folder`](Self::folder) returned.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::load(folder.as_ref().into())
    }

    /// The content address: the same layers and environment have the same id, however they were
    /// packed.
    pub fn id(&self) -> &str {
        &self.manifest.id
    }

    /// A raw, sparse, read-only ext4 filesystem of 64 GiB.
    pub fn disk(&self) -> &Path {
        &self.disk
    }

    /// The image's environment variables, each as `NAME=value`.
    pub fn env(&self) -> &[String] {
        &self.manifest.details.env
    }

    /// The folder that holds the disk and its manifest.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns this image as `store/<id>`, where it outlives the cache. It is hard-linked, or else
    /// copied with its holes. Safe to repeat, also from several processes at once.
    pub fn keep_in(&self, store: impl AsRef<Path>) -> Result<Self> {
        folder::keep(&self.folder, self.id(), store.as_ref(), Self::load)
    }

    /// Whether another value, in any process, stands for the same folder.
    #[doc(hidden)]
    pub fn is_in_use(&self) -> bool {
        self.hold.is_shared()
    }

    pub(crate) fn id_of<'a>(diff_ids: impl Iterator<Item = &'a Digest>, env: &[String]) -> String {
        let diff_ids: Vec<_> = diff_ids.map(Digest::to_string).collect();
        short_hash(serde_json::json!([disk::FORMAT, diff_ids, env]).to_string())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.manifest.details
    }

    pub(crate) fn create(
        draft: Draft,
        layers: &[Layer],
        settings: Settings,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let id = Self::id_of(layers.iter().map(Layer::diff_id), &settings.env);
        Self::create_as(&id, draft, &Vec::from_iter(layers), settings, progress)
    }

    pub(crate) fn create_as(
        id: &str,
        draft: Draft,
        layers: &[&Layer],
        settings: Settings,
        progress: &dyn Progress,
    ) -> Result<Self> {
        disk::write(layers, id, &draft.path().join(DISK), progress)?;
        draft.publish(id, settings, Self::load)
    }
}

impl Stored for Image {
    const FOLDER: &str = "images";
    const NOUN: &str = "image";

    fn load(folder: PathBuf) -> Result<Self> {
        let hold = Hold::take(&folder)?;
        let disk = folder.join(DISK);
        Ok(Self { manifest: folder::read(&folder, &disk)?, folder, disk, hold })
    }

    fn stored_id(&self) -> &str {
        self.id()
    }

    fn place(&self) -> (&Path, &Hold) {
        (&self.folder, &self.hold)
    }
}
