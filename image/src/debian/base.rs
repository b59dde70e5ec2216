//! The Debian system in which the default image is made, where the host cannot make it itself.

use std::io;
use std::path::Path;

use super::SUITE;
use super::archive::Archive;
use super::mirror::{self, Mirror};
use crate::digest::Kind;
use crate::disk::{Budget, Layer};
use crate::error::At;
use crate::folder::Draft;
use crate::parallel::in_parallel;
use crate::progress::Task;
use crate::region::Region;
use crate::{Cache, Error, Image, ImageRef, Result};

/// Names another Debian image to boot, such as a company's copy with its own mirror.
const VARIABLE: &str = "CLAWK_BASE_IMAGE";
/// What mmdebstrap needs beside the essential packages.
const TOOLS: [&str; 4] = ["mmdebstrap", "mawk", "mount", "ca-certificates"];
const PARALLEL_DOWNLOADS: usize = 4;

pub(super) fn chosen() -> Option<String> {
    std::env::var(VARIABLE).ok().filter(|name| !name.is_empty())
}

/// The image that the user has named, or else Debian's public one.
pub(super) fn image(cache: &Cache) -> Result<Image> {
    let Some(name) = chosen() else {
        return cache.image(&format!("debian:{SUITE}-slim").parse()?).map_err(|error| {
            Error::Host(format!(
                "{error}\nThis host names no Debian mirror, so clawk looked for one in that image. \
                 To do without it, set {} to the address of a mirror",
                mirror::VARIABLE
            ))
        });
    };
    match name.parse()? {
        ImageRef::Default => Err(Error::Host(format!("{VARIABLE} cannot be `default`"))),
        image => cache.image(&image),
    }
}

/// Makes an image in `scratch` that can run mmdebstrap. Its packages are unpacked and not set up.
pub(super) fn unpack(cache: &Cache, mirror: &Mirror, scratch: &Path) -> Result<Image> {
    let draft = Draft::new(scratch)?;
    let task = Task::start(&*cache.progress, "Fetching Debian's installer", None);
    let archive = Archive::open(mirror.main(), scratch, &task)?;
    let budget = Budget::new();
    let packages = archive.index().with_dependencies(&TOOLS);
    let layers = in_parallel(&packages, PARALLEL_DOWNLOADS, |&package| {
        let mut tar = tempfile::tempfile_in(scratch).at("write to", scratch)?;
        io::copy(&mut archive.files(package, scratch, &task)?, &mut tar).at("write to", scratch)?;
        Layer::read(Region::new(tar).at("read", scratch)?, Kind::Sha256, scratch, &budget, &task)
    })?;
    drop(task);
    Image::create(draft, &layers, Default::default(), &*cache.progress)
}
