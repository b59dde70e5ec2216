//! What the `clawk` program needs beyond an embedder, mostly because its daemon is two processes.
//! None of it is part of the API, and any release may change it.

use std::sync::Arc;

pub use clawk_broker::{Authority, Broker, Secret};
pub use clawk_image::{Upkeep, download, report, with_installer};
pub use clawk_netstack::{Answer, Question, Resolver, SystemResolver};

pub use crate::boot::default_kernel;
pub use crate::confine::{confine_caller, confine_to_messages};
pub use crate::credentials::{intercept, serve_ssh_agent};
pub use crate::forward::listen;
pub use crate::share::off_limits;
pub use crate::trust::trust;
use crate::{Builder, Error, Vm};

/// Has `resolver` look names up, on the network's own threads.
pub fn with_resolver(builder: Builder, resolver: impl Resolver + 'static) -> Builder {
    Builder { resolver: Some(Arc::new(resolver)), ..builder }
}

/// Has the guest write out its disk, and keeps it still during `work`, which must not need it.
pub fn while_still<T>(vm: &Vm, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    vm.while_still(work)
}
