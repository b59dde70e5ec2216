//! What all contestants share: a folder, the `fast` kernel, and an image that holds little else
//! than one program.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use clawk_tests::SmallImage;
use clawk_vmm::{Cache, ImageRef, KernelRef, Provider};
use tempfile::TempDir;

use crate::Result;

const HELLO: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hello"));
const LAUNCHER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/launcher"));

pub struct Stage {
    folder: TempDir,
    pub cache: Cache,
    pub kernel: PathBuf,
    /// The image as a `docker save` tar, and as the disk that clawk makes of that.
    pub image: PathBuf,
    pub disk: PathBuf,
}

impl Stage {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("clawk-bench").tempdir_in("/var/tmp")?;
        fs::create_dir(folder.path().join("repo"))?;
        let kernel = Cache::from_env()?.kernel(&KernelRef::Fast)?.image().into();
        let cache = Cache::new(folder.path().join("cache"));
        let image = folder.path().join("image.tar");
        SmallImage::default()
            .layer([("hello", HELLO), ("launcher", LAUNCHER)])?
            .save_as_docker_tar(&image)?;
        let disk = cache.image(&ImageRef::Path(image.clone()))?.disk().into();
        Ok(Self { folder, cache, kernel, image, disk })
    }

    /// Makes a cache that has the user's images and kernels, and the small program in place of
    /// Claude Code, whose own start is not ours to time.
    pub fn cache_with_stand_in(&self) -> Result<PathBuf> {
        let cache = self.folder().join("user-cache");
        let runner = cache.join("runners/claude");
        fs::create_dir_all(runner.join("v0"))?;
        fs::write(runner.join("newest"), "v0")?;
        fs::write(runner.join("v0/claude"), HELLO)?;
        fs::set_permissions(runner.join("v0/claude"), Permissions::from_mode(0o755))?;
        for name in ["images", "kernels", "refs"] {
            symlink(Cache::from_env()?.path().join(name), cache.join(name))?;
        }
        Ok(cache)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn test_bed(&self) -> Result<String> {
        let provider = std::env::var("CLAWK_PROVIDER").unwrap_or_default().parse::<Provider>()?;
        Ok(std::env::var("CLAWK_TEST_BED")
            .unwrap_or(provider.select(&self.cache)?.provider.to_string()))
    }
}
