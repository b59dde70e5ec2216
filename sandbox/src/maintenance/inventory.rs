//! The images and kernels of a home and its cache, and what needs each.
//!
//! A home keeps its links as a cache keeps the originals, so one is read as the other is.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use clawk_api::{Error, Need, SandboxName};
use clawk_image::Maintenance;
use clawk_vmm::{Cache, Image, ImageRef, Kernel, KernelRef};

use super::space;
use crate::error::vm_error;
use crate::store::{Home, Pinned, Record};

/// An image or a kernel, in the home, the cache or both.
#[derive(Debug)]
pub struct Item {
    /// Its content address.
    pub id: String,
    /// What it is called. An image has no name once its tag has moved on.
    pub names: Vec<String>,
    /// The size of one copy.
    pub bytes: u64,
    /// The home's sandboxes that use it, or might: those whose records cannot be read.
    pub sandboxes: Vec<SandboxName>,
    /// The strongest reason to keep it.
    pub need: Option<Need>,
    pub(super) cached: Option<Content>,
    pub(super) pinned: Option<Content>,
}

#[derive(Debug)]
pub(super) enum Content {
    Image(Image),
    Kernel(Kernel),
}

impl Content {
    /// Its id, its folder, and the main file in that.
    fn parts(&self) -> (&str, &Path, &Path) {
        match self {
            Self::Image(image) => (image.id(), image.folder(), image.disk()),
            Self::Kernel(kernel) => (kernel.id(), kernel.folder(), kernel.image()),
        }
    }

    pub(super) fn folder(&self) -> &Path {
        self.parts().1
    }

    fn is_in_use(&self) -> bool {
        match self {
            Self::Image(image) => image.is_in_use(),
            Self::Kernel(kernel) => kernel.is_in_use(),
        }
    }

    pub(super) fn remove_from(&self, store: &Cache) -> Result<bool, Error> {
        match self {
            Self::Image(image) => Maintenance(store).remove_image(image),
            Self::Kernel(kernel) => Maintenance(store).remove_kernel(kernel),
        }
        .map_err(vm_error)
    }
}

impl Item {
    fn contents(&self) -> impl Iterator<Item = &Content> {
        self.cached.iter().chain(&self.pinned)
    }

    fn is_linked_elsewhere(&self) -> bool {
        let file = |content: &Option<Content>| fs::metadata(content.as_ref()?.parts().2).ok();
        file(&self.cached).is_some_and(|cached| {
            let is_linked = |pinned| space::identity(&pinned) == space::identity(&cached);
            cached.nlink() > 1 + u64::from(file(&self.pinned).is_some_and(is_linked))
        })
    }

    fn judge(&mut self, is_default: bool) {
        let reasons = [
            (Need::Sandbox, !self.sandboxes.is_empty()),
            (Need::Process, self.contents().any(Content::is_in_use)),
            (Need::OtherHome, self.is_linked_elsewhere()),
            (Need::Default, is_default),
        ];
        self.need = reasons.into_iter().find_map(|(need, holds)| holds.then_some(need));
    }
}

impl Home {
    /// The images in this home and its cache, by their ids.
    pub fn images(&self) -> Result<Vec<Item>, Error> {
        let cache = &self.cache;
        let default = cache.cached_image(&ImageRef::Default).map(|image| image.id().to_owned());
        let list = |store: &Cache| {
            let images = Maintenance(store).images().map_err(vm_error)?.into_iter();
            Ok(images.map(|(image, names)| (Content::Image(image), names)).collect())
        };
        let mut items = self.items(list, default.as_slice(), |record| &record.image)?;
        for item in items.iter_mut().filter(|item| item.need.is_none()) {
            if let Some(Content::Image(image)) = &item.cached {
                item.need =
                    Maintenance(cache).is_tagged(image).map_err(vm_error)?.then_some(Need::Tagged);
            }
        }
        Ok(items)
    }

    pub(super) fn kernels(&self) -> Result<Vec<Item>, Error> {
        let cache = &self.cache;
        let defaults: Vec<_> = [KernelRef::Fast, KernelRef::Stock, KernelRef::Kata]
            .iter()
            .filter_map(|name| Some(cache.cached_kernel(name)?.id().to_owned()))
            .collect();
        let list = |store: &Cache| {
            let named = |kernel: Kernel| {
                let name = format!("{} {}", kernel.name(), kernel.release());
                (Content::Kernel(kernel), vec![name])
            };
            // A fresh handle leaves out a package's kernel.
            Ok(Maintenance(&Cache::new(store.path()))
                .kernels()
                .map_err(vm_error)?
                .into_iter()
                .map(named)
                .collect())
        };
        self.items(list, &defaults, |record| &record.kernel)
    }

    pub(super) fn links(&self) -> Cache {
        Cache::new(self.path())
    }

    fn items(
        &self,
        list: impl Fn(&Cache) -> Result<Vec<(Content, Vec<String>)>, Error>,
        defaults: &[String],
        pin_of: fn(&Record) -> &Pinned,
    ) -> Result<Vec<Item>, Error> {
        let mut items = BTreeMap::new();
        for (store, is_cache) in [(&self.cache, true), (&self.links(), false)] {
            for (content, names) in list(store)? {
                let item =
                    items.entry(content.parts().0.to_owned()).or_insert_with_key(|id| Item {
                        id: id.clone(),
                        names,
                        bytes: space::size(content.folder()),
                        sandboxes: Vec::new(),
                        need: None,
                        cached: None,
                        pinned: None,
                    });
                *(if is_cache { &mut item.cached } else { &mut item.pinned }) = Some(content);
            }
        }
        for sandbox in self.list()? {
            let record = sandbox.record();
            let pin = record.as_ref().ok().map(pin_of);
            let is_used =
                |item: &&mut Item| pin.map_or(item.pinned.is_some(), |pin| pin.id == item.id);
            for item in items.values_mut().filter(is_used) {
                item.sandboxes.push(sandbox.name().clone());
                if item.cached.is_none() && item.names.is_empty() {
                    item.names.extend(pin.map(|pin| pin.name.clone()));
                }
            }
        }
        items.iter_mut().for_each(|(id, item)| item.judge(defaults.contains(id)));
        Ok(items.into_values().collect())
    }
}
