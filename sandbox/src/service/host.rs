//! This host's images, kernels and particulars.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::num::NonZero;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use clawk_api::{
    Dump, Error, ImageInfo, Images, KernelInfo, KernelUpdate, Kernels, PulledImage, SystemInfo,
};
use clawk_image::Maintenance;
use clawk_message::Context;
use clawk_vmm::{ImageRef, Kernel, KernelRef, Provider};

use super::timestamp;
use crate::error::vm_error;
use crate::store::{Home, Sandbox};

impl Home {
    pub(super) fn describe_images(&self) -> Result<Images, Error> {
        let mut items = self.images()?;
        items.sort_by(|a, b| a.names.cmp(&b.names));
        let images = items.into_iter().map(|item| ImageInfo {
            id: item.id,
            names: item.names,
            bytes: item.bytes,
            sandboxes: item.sandboxes,
            needed_by: item.need,
        });
        Ok(Images { images: images.collect() })
    }

    pub(super) fn pull_image(&self, name: &str) -> Result<PulledImage, Error> {
        let reference = self.parse_image(name)?;
        let before = self.cache.cached_image(&reference);
        let image = Maintenance(&self.cache).update_image(&reference).map_err(vm_error)?;
        let changed = before.is_none_or(|before| before.id() != image.id());
        Ok(PulledImage { name: name.into(), id: image.id().into(), changed })
    }

    pub(super) fn describe_kernels(&self) -> Result<Kernels, Error> {
        let kernels = Maintenance(&self.cache).kernels().map_err(vm_error)?;
        Ok(Kernels { kernels: kernels.iter().map(|kernel| self.describe_kernel(kernel)).collect() })
    }

    pub(super) fn update_kernels(&self) -> Result<Vec<KernelUpdate>, Error> {
        let updates = Maintenance(&self.cache).update_kernels().map_err(vm_error)?;
        let describe = |(old, new): (Kernel, Kernel)| KernelUpdate {
            name: new.name().into(),
            old_release: old.release().into(),
            release: new.release().into(),
        };
        Ok(updates.into_iter().map(describe).collect())
    }

    pub(super) fn describe_kernel(&self, kernel: &Kernel) -> KernelInfo {
        let default = self.cache.cached_kernel(&KernelRef::Default);
        KernelInfo {
            name: kernel.name().into(),
            release: kernel.release().into(),
            default: default.is_some_and(|default| default.id() == kernel.id()),
            path: kernel.image().display().to_string(),
        }
    }

    /// Never fails, since it is wanted most on a host where something does.
    pub(super) fn system_info(&self, provider: Provider) -> SystemInfo {
        let (provider, provider_problem) = match provider.select(&self.cache) {
            Ok(selection) => (Some(selection.provider.to_string()), selection.fallback),
            Err(error) => (None, Some(error.to_string())),
        };
        let kernel = self.cache.cached_kernel(&KernelRef::Default);
        SystemInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            os: OS.into(),
            os_release: rustix::system::uname().release().to_string_lossy().into(),
            arch: ARCH.into(),
            cpus: std::thread::available_parallelism().ok().map(NonZero::get),
            provider,
            provider_problem,
            home: self.path().display().to_string(),
            cache: self.cache.path().display().to_string(),
            sandboxes: self.list().ok().map(|sandboxes| sandboxes.len()),
            kernel: kernel.as_ref().map(|kernel| format!("{} {}", kernel.name(), kernel.release())),
            kernel_folder: kernel.as_ref().map(|kernel| kernel.folder().display().to_string()),
            default_image: self
                .cache
                .cached_image(&ImageRef::Default)
                .map(|image| image.id().into()),
        }
    }
}

impl Sandbox {
    pub(super) fn write_dump(
        &self,
        path: Option<&Path>,
        provider: Provider,
    ) -> Result<Dump, Error> {
        let time = timestamp(SystemTime::now()).replace(['-', ':', 'Z'], "").replace('T', "-");
        let title = format!("clawk-dump-{}-{time}", self.name());
        let path = path.map_or_else(|| format!("{title}.tar.gz").into(), Path::to_owned);
        let place = self.home().caller().absolute(&path);
        // A guest may have put a symlink there.
        let file = File::options().write(true).create_new(true).mode(0o600).open(&place);
        let file =
            file.context(format_args!("create {} (--output names another file)", path.display()))?;
        let system = serde_json::json!(self.home().system_info(provider));
        self.dump(&title, format!("{system:#}\n"), file)
            .inspect_err(|_| _ = fs::remove_file(&place))?;
        Ok(Dump { path: path.display().to_string() })
    }
}
