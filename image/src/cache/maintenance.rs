//! Listing, renewing and removing what a cache holds.

use std::path::{Path, PathBuf};

use super::{Cache, image_key, image_name};
use crate::debian::{HAS_DEBIANS_TOOLS, bootstrap};
use crate::kernel::stock;
use crate::{Error, Image, ImageRef, Kernel, KernelRef, Result, scratch};

/// Lists, renews and removes what a cache holds.
pub struct Maintenance<'a>(pub &'a Cache);

impl Maintenance<'_> {
    /// Fetches an image afresh: a tag is looked up again, and the default image is installed from
    /// today's packages. If that fails, the cache keeps what it had.
    pub fn update_image(&self, image: &ImageRef) -> Result<Image> {
        let make = |parent: &Path| self.0.make_image(image, parent);
        self.0.store.remake(&image_key(image)?, &image_name(image), &*self.0.progress, make)
    }

    /// Every kernel in the cache, and then the package's.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        Ok(self.0.store.list()?.into_iter().chain(self.0.packaged_kernel()).collect())
    }

    /// Every image in the cache, with the references that lead to it. One that a newer image has
    /// displaced has none.
    pub fn images(&self) -> Result<Vec<(Image, Vec<String>)>> {
        let with_names = |image| self.0.store.names(&image).map(|names| (image, names));
        self.0.store.list()?.into_iter().map(with_names).collect()
    }

    /// Removes one of the cache's images unless it [is in use](Image::is_in_use), and says whether
    /// it did. What [`Image::keep_in`] returned is not affected.
    pub fn remove_image(&self, image: &Image) -> Result<bool> {
        self.0.store.remove(image)
    }

    /// Like [`remove_image`](Self::remove_image). A package's kernel is not the cache's.
    pub fn remove_kernel(&self, kernel: &Kernel) -> Result<bool> {
        self.0.store.remove(kernel)
    }

    /// The downloaded layers, which only serve to speed up later pulls.
    pub fn layers(&self) -> Result<Vec<PathBuf>> {
        self.0.store.layer_files()
    }

    /// Removes the [`layers`](Self::layers).
    pub fn remove_layers(&self) -> Result<()> {
        self.0.store.remove_layers()
    }

    /// Calls `visit`, which may remove it, on each folder that a killed process has left behind.
    pub fn visit_leftovers(&self, mut visit: impl FnMut(&Path)) {
        let store = &self.0.store;
        for folder in [store.folder_for::<Image>(), store.folder_for::<Kernel>(), store.layers()] {
            scratch::sweep(&folder, &mut visit);
        }
    }

    /// What this host lacks to fetch the default image and kernel. What is cached needs nothing.
    pub fn missing_programs(&self) -> Vec<Error> {
        let mut missing = Vec::new();
        if self.0.cached_image(&ImageRef::Default).is_none() {
            missing.extend(bootstrap::missing());
        }
        if HAS_DEBIANS_TOOLS && self.0.cached_kernel(&KernelRef::Default).is_none() {
            missing.extend(stock::missing());
        }
        let mut seen = std::collections::HashSet::new();
        missing.retain(|error| seen.insert(error.to_string()));
        missing
    }
}
