//! Finding an image or a kernel by its reference, or else making it.

mod maintenance;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, fs};

pub use self::maintenance::Maintenance;
use crate::debian::bootstrap;
use crate::error::At;
use crate::kernel::{custom, fast, kata, stock};
use crate::oci::{self, Layout};
use crate::progress::{Silent, Task};
use crate::store::{Key, Store};
use crate::{Error, Image, ImageRef, Installer, Kernel, KernelRef, Progress, Result};

/// Linux's modules and sources have names that differ only in case, which a Mac's disk cannot hold.
const CAN_UNPACK_LINUX: bool = cfg!(target_os = "linux");
/// The kind of key that a tag has.
const TAG: &str = "tag";
/// The default kernel until `fast` is there.
const FIRST_KERNEL: KernelRef = if CAN_UNPACK_LINUX { KernelRef::Stock } else { KernelRef::Kata };

/// A folder of images and kernels, each of which can be fetched or built again.
///
/// Any number of threads and processes may share one. A hit reads two small files, waits for no
/// fetch and writes nothing.
#[derive(Clone)]
pub struct Cache {
    pub(crate) store: Store,
    /// Where a package would have put its `kernel` and its `image`.
    packaged: Option<PathBuf>,
    pub(crate) progress: Arc<dyn Progress>,
    installer: Option<Arc<dyn Installer>>,
}

impl Cache {
    /// The cache at `path`, which is created when something is first put in it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            store: Store::new(path.into()),
            packaged: None,
            progress: Arc::new(Silent),
            installer: None,
        }
    }

    /// The cache at `$CLAWK_CACHE`, or else `clawk` in the XDG cache folder. If the running
    /// program is `PREFIX/bin/NAME`, `PREFIX/lib/clawk/kernel` serves as `fast` unless a newer one is
    /// built, and `PREFIX/lib/clawk/image` as the default image until one is pulled.
    pub fn from_env() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        variable("CLAWK_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME").filter(|p| p.is_absolute())?.join("clawk")))
            .or_else(|| Some(env::home_dir()?.join(".cache/clawk")))
            .map(|path| Self { packaged: package_folder(), ..Self::new(path) })
            .ok_or_else(|| Error::Host("there is no home folder: set CLAWK_CACHE".into()))
    }

    /// Reports downloads and builds to `progress`.
    #[must_use]
    pub fn with_progress(self, progress: Arc<dyn Progress>) -> Self {
        Self { progress, ..self }
    }

    pub(crate) fn installer(&self) -> Option<&dyn Installer> {
        self.installer.as_deref()
    }

    /// Room for downloads, from which leftovers are swept.
    pub(crate) fn scratch_folder(&self) -> PathBuf {
        self.store.folder_for::<Kernel>()
    }

    /// Where the cache is.
    pub fn path(&self) -> &Path {
        self.store.root()
    }

    /// Returns an image, fetching or converting it first if the cache lacks it. A cached tag is
    /// not looked up again, so it works offline.
    pub fn image(&self, image: &ImageRef) -> Result<Image> {
        if let Some(found) = self.cached_image(image) {
            return Ok(found);
        }
        let make = |parent: &Path| self.make_image(image, parent);
        self.store.find_or_make(&image_key(image)?, &image_name(image), &*self.progress, make)
    }

    fn make_image(&self, image: &ImageRef, parent: &Path) -> Result<Image> {
        let progress = &*self.progress;
        match image {
            ImageRef::Default => bootstrap::build(self, parent),
            ImageRef::Path(path) => {
                oci::convert(&Layout::open(path, parent, progress)?.resolve()?, parent, progress)
            }
            #[cfg(feature = "registry")]
            ImageRef::Registry(name) => {
                oci::registry::pull(&name.parse()?, parent, &self.store.layers(), progress)
            }
            #[cfg(not(feature = "registry"))]
            ImageRef::Registry(name) => Err(crate::download::left_out(name)),
        }
    }

    /// Returns an image only if the cache or the package has it.
    pub fn cached_image(&self, image: &ImageRef) -> Option<Image> {
        let packaged = || self.packaged_image().filter(|_| *image == ImageRef::Default);
        let tagged = tag_key(image).and_then(|key| self.store.find(&key));
        tagged.or_else(|| self.store.find(&image_key(image).ok()?)).or_else(packaged)
    }

    fn packaged_image(&self) -> Option<Image> {
        Image::open(self.packaged.as_ref()?.join("image")).ok()
    }

    /// Returns a kernel, fetching or unpacking it first if the cache lacks it. Never compiles one.
    pub fn kernel(&self, kernel: &KernelRef) -> Result<Kernel> {
        if let Some(found) = self.cached_kernel(kernel) {
            return Ok(found);
        }
        let progress = &*self.progress;
        let name = match kernel {
            KernelRef::Default => return self.kernel(&FIRST_KERNEL),
            KernelRef::Stock | KernelRef::Fast if !CAN_UNPACK_LINUX => {
                return Err(needs_linux(kernel));
            }
            KernelRef::Fast => return Err(Error::KernelNotBuilt),
            _ => kernel.to_string(),
        };
        self.store.find_or_make(&kernel_key(kernel)?, &name, progress, |parent| match kernel {
            KernelRef::Path(path) => custom::import(path, parent),
            KernelRef::Url(url) => custom::download(url, parent, progress),
            KernelRef::Kata => kata::fetch(parent, progress),
            _ => stock::fetch(self, parent, None),
        })
    }

    /// Returns a kernel only if the cache or the package has it.
    pub fn cached_kernel(&self, kernel: &KernelRef) -> Option<Kernel> {
        let fast =
            matches!(kernel, KernelRef::Default | KernelRef::Fast).then(|| self.newest_fast());
        fast.flatten().or_else(|| self.store.find(&kernel_key(kernel).ok()?))
    }

    fn newest_fast(&self) -> Option<Kernel> {
        match (self.store.find::<Kernel>(&fast::key()), self.packaged_kernel()) {
            (Some(built), Some(packaged)) if built.is_older_than(packaged.release()) => {
                Some(packaged)
            }
            (built, packaged) => built.or(packaged),
        }
    }

    fn packaged_kernel(&self) -> Option<Kernel> {
        Kernel::open(self.packaged.as_ref()?.join("kernel")).ok()
    }

    /// Compiles the `fast` kernel, which takes minutes. Returns at once if the cache has one with
    /// the current configuration.
    pub fn build_kernel(&self) -> Result<Kernel> {
        if !CAN_UNPACK_LINUX {
            return Err(needs_linux(&KernelRef::Fast));
        }
        let build = |parent: &Path| fast::build(self, parent, None);
        self.store.find_or_make(&fast::key(), "fast", &*self.progress, build)
    }
}

/// What `scripts/package` fills. The program may have been started through a symlink.
fn package_folder() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    Some(program.canonicalize().unwrap_or(program).ancestors().nth(2)?.join("lib/clawk"))
}

/// Shows `task` as in progress while `work` runs.
pub fn report<T>(cache: &Cache, task: &str, work: impl FnOnce() -> T) -> T {
    let _task = Task::start(&*cache.progress, task, None);
    work()
}

/// Has `installer` boot the VM in which the default image is made, on a host that needs one.
#[must_use]
pub fn with_installer(cache: Cache, installer: impl Installer + 'static) -> Cache {
    Cache { installer: Some(Arc::new(installer)), ..cache }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.path()).finish()
    }
}

/// A relative path would mean nothing to whoever lists the cache.
fn image_name(image: &ImageRef) -> String {
    match image {
        ImageRef::Path(path) => {
            std::path::absolute(path).as_ref().unwrap_or(path).display().to_string()
        }
        _ => image.to_string(),
    }
}

fn image_key(image: &ImageRef) -> Result<Key> {
    match image {
        ImageRef::Default => Ok(bootstrap::key()),
        ImageRef::Path(path) => Layout::key(path),
        ImageRef::Registry(name) => {
            Ok(Key::named("registry", &name.parse::<oci::Name>()?.to_string()))
        }
    }
}

/// A name that the user has given an image of their own. It comes before a registry's.
fn tag_key(image: &ImageRef) -> Option<Key> {
    let ImageRef::Registry(name) = image else { return None };
    Some(Key::named(TAG, &name.parse::<oci::Name>().ok()?.to_string()))
}

fn needs_linux(kernel: &KernelRef) -> Error {
    Error::Host(format!(
        "only Linux can make the {kernel} kernel; use `--kernel kata`, or the path of one that was made there"
    ))
}

/// The key under which a kernel is fetched.
fn kernel_key(kernel: &KernelRef) -> Result<Key> {
    match kernel {
        KernelRef::Default => kernel_key(&FIRST_KERNEL),
        KernelRef::Stock => Ok(stock::key()),
        KernelRef::Kata => Ok(kata::key()),
        KernelRef::Fast => Ok(fast::key()),
        KernelRef::Path(path) => Ok(Key::file(&fs::metadata(path).at("read the kernel", path)?)),
        KernelRef::Url(url) => Ok(Key::named("url", url)),
    }
}
