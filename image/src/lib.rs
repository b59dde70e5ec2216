//! Turns container images into base disks, and fetches or builds guest kernels, with no root and
//! no Docker.
//!
//! Everything starts at a [`Cache`], which any number of processes may share:
//!
//! ```no_run
//! use clawk_image::{Cache, KernelRef};
//!
//! let cache = Cache::from_env()?;
//! let image = cache.image(&"./app.tar".parse()?)?;
//! let kernel = cache.kernel(&KernelRef::Default)?;
//! println!("boot {} from {}", kernel.image().display(), image.disk().display());
//! # Ok::<(), clawk_image::Error>(())
//! ```

#![forbid(unsafe_code)]

mod cache;
mod compression;
mod debian;
mod digest;
mod disk;
mod download;
mod error;
mod folder;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod hold;
#[cfg(feature = "registry")]
mod http;
mod image;
mod kernel;
mod oci;
mod parallel;
mod program;
mod progress;
mod reference;
mod region;
mod scratch;
pub mod stack;
mod store;
mod watchdog;

pub use cache::{Cache, Maintenance, report, with_installer};
pub use debian::in_guest::{Guest, Installer};
#[cfg(feature = "registry")]
pub use download::{PlainHttp, ask_once, post_json};
pub use download::{download, download_within};
pub use error::{Error, Result};
pub use image::Image;
pub use kernel::Kernel;
pub use program::find_program;
pub use progress::Progress;
pub use reference::{ImageRef, KernelRef};
