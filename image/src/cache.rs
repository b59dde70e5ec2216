use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, fs};

use crate::debian::bootstrap;
use crate::error::At;
use crate::kernel::{custom, fast, stock};
use crate::oci::{self, Layout};
use crate::progress::Silent;
use crate::store::{Key, Store};
use crate::{Error, Image, ImageRef, Kernel, KernelRef, Progress, Result};

/// A folder of images and kernels, each of which can be fetched or built again.
///
/// Any number of threads and processes may share one. A hit reads two small files, takes no lock
/// and writes nothing.
#[derive(Clone)]
pub struct Cache {
    store: Store,
    progress: Arc<dyn Progress>,
}

impl Cache {
    /// The cache at `path`, which is created when something is first put in it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { store: Store::new(path.into()), progress: Arc::new(Silent) }
    }

    /// The cache at `$CLAWK_CACHE`, or else `clawk` in the XDG cache folder.
    pub fn from_env() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        variable("CLAWK_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME").filter(|p| p.is_absolute())?.join("clawk")))
            .or_else(|| Some(env::home_dir()?.join(".cache/clawk")))
            .map(Self::new)
            .ok_or_else(|| Error::Host("there is no home folder: set CLAWK_CACHE".into()))
    }

    /// Reports downloads and builds to `progress`.
    #[must_use]
    pub fn with_progress(self, progress: Arc<dyn Progress>) -> Self {
        Self { progress, ..self }
    }

    /// Where the cache is.
    pub fn path(&self) -> &Path {
        self.store.root()
    }

    /// Returns an image, fetching or converting it first if the cache lacks it.
    pub fn image(&self, image: &ImageRef) -> Result<Image> {
        let progress = &*self.progress;
        let name = match image {
            ImageRef::Default => "the default image".into(),
            _ => image.to_string(),
        };
        self.store.find_or_make(&image_key(image)?, &name, progress, |shelf| match image {
            ImageRef::Default => bootstrap::build(shelf, progress),
            ImageRef::Path(path) => {
                let layout = Layout::open(path, shelf, progress)?;
                oci::convert(&layout.resolve()?, shelf, progress)
            }
            ImageRef::Registry(name) => Err(Error::Host(format!(
                "cannot pull {name}: write it to a file with `docker save` or `skopeo copy`"
            ))),
        })
    }

    /// Returns an image only if the cache has it.
    pub fn cached_image(&self, image: &ImageRef) -> Option<Image> {
        self.store.find(&image_key(image).ok()?)
    }

    /// Returns a kernel, fetching or unpacking it first if the cache lacks it. Never compiles one.
    pub fn kernel(&self, kernel: &KernelRef) -> Result<Kernel> {
        if let Some(found) = self.cached_kernel(kernel) {
            return Ok(found);
        }
        let progress = &*self.progress;
        let name = match kernel {
            KernelRef::Default | KernelRef::Stock => "the stock kernel".into(),
            KernelRef::Fast => return Err(Error::KernelNotBuilt),
            _ => kernel.to_string(),
        };
        self.store.find_or_make(&kernel_key(kernel)?, &name, progress, |shelf| match kernel {
            KernelRef::Path(path) => custom::import(path, shelf),
            KernelRef::Url(url) => custom::download(url, shelf, progress),
            _ => stock::fetch(shelf, progress),
        })
    }

    /// Returns a kernel only if the cache has it.
    pub fn cached_kernel(&self, kernel: &KernelRef) -> Option<Kernel> {
        let fast = (*kernel == KernelRef::Default).then(|| self.store.find(&fast::key()));
        fast.flatten().or_else(|| self.store.find(&kernel_key(kernel).ok()?))
    }

    /// Compiles the `fast` kernel, which takes minutes. Returns at once if the cache has one with
    /// the current configuration.
    pub fn build_kernel(&self) -> Result<Kernel> {
        let progress = &*self.progress;
        self.store.find_or_make(&fast::key(), "the fast kernel", progress, |shelf| {
            fast::build(shelf, progress)
        })
    }

    /// Every kernel in the cache.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        self.store.list()
    }

    /// What this host lacks to fetch the default image and kernel. What is cached needs nothing.
    pub fn missing_programs(&self) -> Vec<Error> {
        let mut missing = Vec::new();
        if self.cached_image(&ImageRef::Default).is_none() {
            missing.extend(bootstrap::missing());
        }
        if self.cached_kernel(&KernelRef::Default).is_none() {
            missing.extend(stock::missing());
        }
        let mut seen = std::collections::HashSet::new();
        missing.retain(|error| seen.insert(error.to_string()));
        missing
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.path()).finish()
    }
}

fn image_key(image: &ImageRef) -> Result<Key> {
    match image {
        ImageRef::Default => Ok(bootstrap::key()),
        ImageRef::Path(path) => Layout::key(path),
        ImageRef::Registry(name) => Ok(Key::named("registry", name)),
    }
}

/// The key under which a kernel is fetched, which for the default one is `stock`'s.
fn kernel_key(kernel: &KernelRef) -> Result<Key> {
    match kernel {
        KernelRef::Default | KernelRef::Stock => Ok(stock::key()),
        KernelRef::Fast => Ok(fast::key()),
        KernelRef::Path(path) => Ok(Key::file(&fs::metadata(path).at("read the kernel", path)?)),
        KernelRef::Url(url) => Ok(Key::named("url", url)),
    }
}
