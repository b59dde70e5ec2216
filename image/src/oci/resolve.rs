//! Finds the guest's platform in an index (OCI image specification, image-index.md).

use std::collections::BTreeSet;

use super::MAX_LAYERS;
use super::spec::{self, Config, Descriptor, Document, Platform};
use crate::error::invalid_image;
use crate::{Error, Result};

/// Bounds the depth and the breadth of nested indexes alike.
const MAX_DOCUMENTS: usize = 128;

/// Where an index's documents are. What comes back is verified here.
pub(super) trait Source {
    fn manifest(&self, descriptor: &Descriptor) -> Result<Vec<u8>>;
    fn config(&self, descriptor: &Descriptor) -> Result<Vec<u8>>;
}

pub(super) struct Resolved {
    pub config: Config,
    pub layers: Vec<Descriptor>,
}

pub(super) struct Resolver<'a> {
    source: &'a dyn Source,
    visited: usize,
    offered: BTreeSet<String>,
}

impl<'a> Resolver<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, visited: 0, offered: BTreeSet::new() }
    }

    /// The first image at or below `document` that fits, preferring one that any processor runs.
    pub fn search(&mut self, document: Document) -> Result<Option<Resolved>> {
        if let Some(mut entries) = document.manifests {
            entries.sort_by_key(|entry| entry.platform.as_ref().is_some_and(|p| !p.is_baseline()));
            return entries.iter().find_map(|entry| self.follow(entry).transpose()).transpose();
        }
        let Some(descriptor) = document.config else {
            return Err(invalid_image("a manifest has no config, so its format is too old"));
        };
        let json = self.source.config(&descriptor)?;
        descriptor.digest.verify_bytes(&json)?;
        let config: Config = spec::parse("its config", &json)?;
        let layers = document.layers.unwrap_or_default();
        check_layer_count(layers.len())?;
        Ok((config.is_image() && self.admit(&config.platform))
            .then_some(Resolved { config, layers }))
    }

    /// The same, for one entry of an index.
    pub fn follow(&mut self, entry: &Descriptor) -> Result<Option<Resolved>> {
        if entry.platform.as_ref().is_some_and(|platform| !self.admit(platform)) {
            return Ok(None);
        }
        self.visited += 1;
        if self.visited > MAX_DOCUMENTS {
            return Err(invalid_image(format!("it has over {MAX_DOCUMENTS} manifests")));
        }
        let json = self.source.manifest(entry)?;
        entry.digest.verify_bytes(&json)?;
        self.search(spec::parse(format_args!("manifest {}", entry.digest), &json)?)
    }

    /// Whether a platform fits. One that does not is noted for [`no_match`](Self::no_match).
    pub fn admit(&mut self, platform: &Platform) -> bool {
        if !platform.fits() && !platform.is_unknown() {
            self.offered.insert(platform.to_string());
        }
        platform.fits()
    }

    pub fn no_match(self) -> Error {
        if self.offered.is_empty() {
            return invalid_image("it holds no container image");
        }
        Error::NoSuchPlatform { wanted: Platform::wanted(), offered: Vec::from_iter(self.offered) }
    }
}

pub(super) fn check_layer_count(count: usize) -> Result<()> {
    if count > MAX_LAYERS {
        return Err(invalid_image(format!("it has {count} layers, and the limit is {MAX_LAYERS}")));
    }
    Ok(())
}
