//! Listing, renewing and removing what a cache holds.

use std::path::{Path, PathBuf};

use super::{Cache, image_key, image_name};
use crate::debian::bootstrap;
use crate::kernel::{fast, stock};
use crate::{Image, ImageRef, Kernel, Result, scratch};

/// Lists, renews and removes what a cache holds.
pub struct Maintenance<'a>(pub &'a Cache);

impl Maintenance<'_> {
    /// Fetches an image afresh: a tag is looked up again, and the default image is installed from
    /// today's packages. If that fails, the cache keeps what it had.
    pub fn update_image(&self, image: &ImageRef) -> Result<Image> {
        let make = |parent: &Path| self.0.make_image(image, parent);
        let made =
            self.0.store.remake(&image_key(image)?, &image_name(image), &*self.0.progress, make)?;
        self.untag(image).map(|_| made)
    }

    /// Makes `tag`, which is written as the name of an image in a registry, stand for one of the
    /// cache's images.
    pub fn tag(&self, image: &Image, tag: &ImageRef) -> Result<()> {
        let key = super::tag_key(tag).ok_or_else(|| crate::Error::InvalidReference {
            reference: tag.to_string(),
            reason: "a tag is a name such as app:dev",
        })?;
        let keep = |parent: &Path| image.keep_in(parent);
        self.0.store.remake(&key, &tag.to_string(), &*self.0.progress, keep).map(drop)
    }

    /// Takes a [`tag`](Self::tag) back, and says whether it was there.
    pub fn untag(&self, tag: &ImageRef) -> Result<bool> {
        super::tag_key(tag).map_or(Ok(false), |key| self.0.store.forget::<Image>(&key))
    }

    /// Whether it has a [`tag`](Self::tag), and so may be nowhere else.
    pub fn is_tagged(&self, image: &Image) -> Result<bool> {
        self.0.store.has_key_of_kind(image, super::TAG)
    }

    /// Replaces the cache's `stock` and `fast` kernels where Debian has a newer release. Returns
    /// each that the cache has, as it was and as it is now.
    pub fn update_kernels(&self) -> Result<Vec<(Kernel, Kernel)>> {
        type Make = fn(&Cache, &Path, Option<Kernel>) -> Result<Kernel>;
        let Cache { store, progress, .. } = self.0;
        let mut updates = Vec::new();
        for (key, make) in [(stock::key(), stock::fetch as Make), (fast::key(), fast::build)] {
            if let Some(old) = store.find::<Kernel>(&key) {
                let make = |parent: &Path| make(self.0, parent, Some(old.clone()));
                let new = store.remake(&key, old.name(), &**progress, make)?;
                updates.push((old, new));
            }
        }
        Ok(updates)
    }

    /// Every kernel in the cache, and then the package's.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        Ok(self.0.store.list()?.into_iter().chain(self.0.packaged_kernel()).collect())
    }

    /// Every image in the cache, with the references that lead to it. One that a newer image has
    /// displaced has none. The package's image comes last, if it is the default.
    pub fn images(&self) -> Result<Vec<(Image, Vec<String>)>> {
        let with_names = |image| self.0.store.names(&image).map(|names| (image, names));
        let mut images: Vec<_> =
            self.0.store.list()?.into_iter().map(with_names).collect::<Result<_>>()?;
        let default = self.0.cached_image(&ImageRef::Default);
        if let Some(packaged) = self.0.packaged_image().filter(|it| default.as_ref() == Some(it)) {
            images.push((packaged, vec![ImageRef::Default.to_string()]));
        }
        Ok(images)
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

    /// Whether this host needs a VM to make the default image.
    pub fn makes_the_default_image_in_a_vm(&self) -> bool {
        bootstrap::is_made_in_a_vm()
    }
}
