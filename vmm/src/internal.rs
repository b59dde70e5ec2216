//! What the `clawk` program needs beyond an embedder, mostly because its daemon is two processes.
//! None of it is part of the API, and any release may change it.

use std::path::Path;
use std::sync::Arc;

pub use clawk_broker::{Authority, Broker, Secret};
pub use clawk_devices::fs::{Blob, Editor, Held, check_pattern};
pub use clawk_image::{Upkeep, download, report, with_installer};
pub use clawk_netstack::{Answer, Question, Resolver, SystemResolver};

pub use crate::boot::default_kernel;
pub use crate::confine::{confine_caller, confine_to_messages};
pub use crate::credentials::{intercept, serve_ssh_agent};
pub use crate::forward::listen;
pub use crate::share::{blob, exports, held, off_limits};
pub use crate::trust::trust;
pub use crate::undo::hidden::{editor, roll_back_disk_for_good};
use crate::{Builder, Error, Vm};

/// Has `resolver` look names up, on the network's own threads.
pub fn with_resolver(builder: Builder, resolver: impl Resolver + 'static) -> Builder {
    Builder { resolver: Some(Arc::new(resolver)), ..builder }
}

/// Has the guest write out its disk, and keeps it still during `work`, which must not need it.
pub fn while_still<T>(vm: &Vm, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    vm.while_still(work)
}

/// Keeps the guest's copies of git's files in `folder`, also if its disk does not last.
pub fn with_git_copies_in(builder: Builder, folder: &Path) -> Builder {
    Builder { git_copies: Some(folder.into()), ..builder }
}

/// Hides what `pattern` matches in the shared host `folder`, from the guest's next command on.
pub fn hide(vm: &Vm, folder: &Path, pattern: &str) -> Result<(), Error> {
    vm.parts.hider.hide(folder, pattern).map_err(|error| Error::Invalid(error.to_string()))
}
