//! Making an image from another: by a Dockerfile, a dev container's features, or toolchains.
//!
//! A [`Stage`] is an image in the making. Files are copied into it on the host, which never unpacks
//! one. Commands run in a VM that shares nothing, and each gives a layer back.

mod context;
mod copy;
mod dockerfile;
mod features;
mod fetches;
mod files;
mod machine;
mod reach;
mod stage;
#[cfg(test)]
mod tests;
mod toolchains;
mod transfer;

use clawk_api::Error;
use clawk_vmm::{Builder, Image, Policy, Rule};

pub(crate) use self::context::Context;
pub(crate) use self::copy::pack;
pub(crate) use self::dockerfile::{BuildOptions, build, title};
pub(crate) use self::features::add_features;
pub(crate) use self::fetches::ImageHosts;
pub(crate) use self::files::{Files, invalid};
pub(crate) use self::machine::show;
pub(crate) use self::stage::Stage;
use crate::store::Home;

type Rules<'a> = dyn Fn(Option<&Image>, &[Rule]) -> Result<Policy, Error> + 'a;

/// Where a build runs, and what it may reach.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub home: &'a Home,
    /// Describes a VM of the right size, with no image yet.
    pub machine: &'a dyn Fn() -> Builder,
    /// The rules for the steps on top of an image, with some more hosts allowed.
    pub policy: &'a Rules<'a>,
    /// A step that has run before runs again.
    pub ignores_cache: bool,
}
