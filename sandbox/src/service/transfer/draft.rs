//! A new sandbox for a remote. Its files are read and approved here, as for any other.

use std::env::consts::ARCH;
use std::path::Path;
use std::time::SystemTime;

use clawk_api::{Call, Code, Error, SandboxName, StartOptions};
use clawk_image::Maintenance;
use clawk_vmm::{Builder, ImageRef, KernelRef};
use serde::{Deserialize, Serialize};

use super::{Capabilities, Owned, Settings};
use crate::blueprint::{Approved, Base};
use crate::error::vm_error;
use crate::git::{Asking, Remotes};
use crate::policy::Registries;
use crate::service::Local;
use crate::store::{Applied, Home, Pinned, Record, Workspace};

/// The settings of sandboxes that are yet to be made.
pub struct Draft {
    /// It holds what has been pinned.
    home: Home,
    workspace: Workspace,
    files: Approved,
    base: Base,
    options: StartOptions,
    record: Record,
}

/// What the remote is to get by itself. The rest is sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BaseSources {
    /// A reference.
    pub image: Option<String>,
    /// Likewise. The default kernel has none, so that is an empty text.
    pub kernel: Option<String>,
}

impl Local {
    /// Reads and approves the files of the caller's folder.
    pub fn draft(&self, call: &Call, options: &StartOptions) -> Result<Draft, Error> {
        let home = self.home(call);
        let workspace = home.workspace()?;
        let files = home.approve_workspace(&workspace, options)?;
        let (mut record, base) = home.outline(&files, None, options)?;
        record.isolated = !record.trees.is_empty();
        record.auto_forward |= home.preferences()?.auto_forward;
        record.remotes = Remotes::usable(&home, &record.trees, Asking::Undecided)?;
        record.location.uid = Some(Builder::usual_uid());
        Registries::adopt(&home, self.provider)?;
        home.mention_shares(&record);
        Ok(Draft { home, workspace, files, base, options: options.clone(), record })
    }
}

impl Home {
    pub(super) fn mention_shares(&self, record: &Record) {
        for share in &record.guest_config.shares {
            self.notice(clawk_message::sanitize(format_args!(
                "a guest on a remote does without the share {}; `clawk cp` gives it a copy",
                share.host.display()
            )));
        }
    }
}

impl Draft {
    /// Where commands start.
    pub fn workspace(&self) -> &Path {
        self.workspace.root()
    }

    /// The name that a lasting sandbox of this folder would have.
    pub fn plain_name(&self) -> SandboxName {
        SandboxName::of_folder(&self.record.workspace)
    }

    /// Stores a sandbox that is yet to be delivered to `remote`, with a copy of the workspace.
    pub fn store(
        &self,
        call: &Call,
        name: &SandboxName,
        remote: &str,
        is_ephemeral: bool,
    ) -> Result<Owned, Error> {
        let mut record = self.record.clone();
        record.created = SystemTime::now();
        record.ephemeral = is_ephemeral;
        record.location.remote = Some(remote.into());
        record.location.is_undelivered = true;
        let mut home = self.home.clone();
        home.call = call.clone();
        let sandbox = home.create_new(name, &record)?;
        sandbox.prepare_recording(&record).inspect_err(|_| _ = sandbox.destroy())?;
        Ok(Owned::new(sandbox))
    }

    /// Settles where the image and the kernel of `sandbox` come from, and makes those that only this
    /// machine can. With `sends_image`, that is the image in any case. Returns the settings then.
    pub fn choose_sources(
        &self,
        sandbox: &Owned,
        remote: &Capabilities,
        sends_image: bool,
    ) -> Result<(BaseSources, Settings), Error> {
        let Self { home, options, .. } = self;
        let can_send = remote.architecture == ARCH;
        let cannot_send = |what: &str, fix: &str| {
            let theirs = &remote.architecture;
            let message =
                format!("that {what} would be made here, for {ARCH}, and the remote is {theirs}");
            Err(Error::new(Code::Unsupported, message).hint(fix))
        };
        let mut record = self.record.clone();
        let mut sources = BaseSources::default();

        let kernel = home.kernel_of(options)?.unwrap_or(self.base.kernel.clone());
        let is_sent = match kernel {
            KernelRef::Path(_) if !can_send => return cannot_send("kernel", "name it by a URL"),
            KernelRef::Path(_) => true,
            KernelRef::Default if remote.has_default_kernel => false,
            _ => can_send && home.cache.cached_kernel(&kernel).is_some(),
        };
        if !is_sent {
            sources.kernel =
                Some(if kernel == KernelRef::Default { String::new() } else { kernel.to_string() });
        }

        let flag = home.image_of(options)?;
        let image = flag.clone().or(self.base.image.clone()).unwrap_or_default();
        let cached = home.cache.cached_image(&image);
        let is_tagged = |it| Maintenance(&home.cache).is_tagged(it).map_err(vm_error);
        let is_only_here = self.files.blueprint().recipe().is_some()
            || matches!(image, ImageRef::Path(_))
            || image != ImageRef::Default && cached.as_ref().map_or(Ok(false), is_tagged)?;
        if is_only_here && !can_send {
            return cannot_send(
                "image",
                "push one for the remote to a registry, and pass its name to --image",
            );
        }
        let is_quicker =
            image == ImageRef::Default && !remote.has_default_image && cached.is_some();
        let is_image_sent = can_send && (is_only_here || is_quicker || sends_image);
        if is_sent || is_image_sent {
            record.kernel = home.fetch_kernel(&kernel)?;
        }
        if is_image_sent {
            home.add_image(&mut record, &self.files, self.base.image.clone(), options)?;
        } else {
            let name = options.image.clone().unwrap_or(image.to_string());
            record.image = Pinned { name, id: String::new() };
            let image_flag = flag.map(|flag| flag.to_string());
            let is_our_image = image == ImageRef::Default;
            record.applied = Some(Applied { image_flag, is_our_image, ..record.applied() });
            sources.image = Some(image.to_string());
        }
        sandbox.sandbox.update(|own| {
            own.kernel = record.kernel;
            own.image = record.image;
            own.image_hosts = record.image_hosts;
            own.applied = record.applied;
            own.location.architecture = Some(remote.architecture.clone());
            Ok(())
        })?;
        Ok((sources, sandbox.settings()?))
    }
}
