//! The parts of the OCI image specification's documents that matter here. Docker's formats use
//! the same names, and write `null` for an empty list.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};

use clawk_message::sanitize;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::digest::Digest;
use crate::error::invalid_image;

/// The guest's architecture, as both OCI and Debian name it.
pub(crate) const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

const MAX_DOCUMENT: u64 = 8 << 20;

pub(super) fn read_document(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if input.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes)? as u64 > MAX_DOCUMENT {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a document is over 8 MiB"));
    }
    Ok(bytes)
}

pub(super) fn parse<T: DeserializeOwned>(what: impl fmt::Display, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| invalid_image(format!("{what}: {error}")))
}

#[derive(Clone, Deserialize)]
pub(super) struct Descriptor {
    pub digest: Digest,
    #[cfg_attr(not(feature = "registry"), allow(dead_code))]
    pub size: u64,
    pub platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Descriptor {
    pub fn tag(&self) -> Option<&str> {
        self.annotations.as_ref()?.get("org.opencontainers.image.ref.name").map(String::as_str)
    }
}

/// An index or a manifest. The fields tell them apart more reliably than media types do.
#[derive(Deserialize)]
pub(super) struct Document {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    pub fn wanted() -> String {
        format!("linux/{ARCHITECTURE}")
    }

    /// Hand-made images often leave the platform empty.
    pub fn fits(&self) -> bool {
        ["linux", ""].contains(&&*self.os) && [ARCHITECTURE, ""].contains(&&*self.architecture)
    }

    /// Whether it runs on every processor of its architecture.
    pub fn is_baseline(&self) -> bool {
        matches!(self.variant.as_deref(), None | Some("" | "v1" | "v8"))
    }

    /// BuildKit lists attestations under this platform.
    pub fn is_unknown(&self) -> bool {
        self.os == "unknown"
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", sanitize(&self.os), sanitize(&self.architecture))?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{}", sanitize(variant)))
    }
}

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    config: Option<Runtime>,
    rootfs: Option<RootFs>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Runtime {
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    shell: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

impl Config {
    /// Signatures, charts and other artifacts have a config too.
    pub fn is_image(&self) -> bool {
        self.rootfs.is_some()
    }

    pub fn diff_ids(&self) -> &[Digest] {
        self.rootfs.as_ref().and_then(|rootfs| rootfs.diff_ids.as_deref()).unwrap_or_default()
    }

    pub fn settings(&self) -> crate::image::Settings {
        let runtime = self.config.clone().unwrap_or_default();
        crate::image::Settings {
            env: self.env(),
            user: runtime.user.unwrap_or_default(),
            directory: runtime.working_dir.unwrap_or_default(),
            shell: runtime.shell.unwrap_or_default(),
        }
    }

    /// The variables that a process can be given.
    pub fn env(&self) -> Vec<String> {
        let is_valid = |v: &&String| v.find('=').is_some_and(|at| at > 0) && !v.contains('\0');
        let variables = self.config.iter().flat_map(|runtime| runtime.env.iter().flatten());
        variables.filter(is_valid).cloned().collect()
    }
}

/// One entry of `docker save`'s `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Saved {
    pub config: String,
    pub repo_tags: Option<Vec<String>>,
    pub layers: Option<Vec<String>>,
}
