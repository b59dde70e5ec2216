//! Pulls images (OCI distribution specification, "Pull").

mod credentials;
mod session;

use std::fs::{self, File};
use std::path::Path;

use super::name::{Name, Version};
use super::resolve::{Resolver, Source};
use super::spec::{self, Descriptor};
use super::{Blob, Unpacked, convert};
use crate::digest::{Digest, Hashing};
use crate::error::{At, invalid_image};
use crate::parallel::in_parallel;
use crate::progress::Task;
use crate::region::Region;
use crate::scratch::Scratch;
use crate::{Image, Progress, Result, http};
use session::Session;

const PARALLEL_DOWNLOADS: usize = 4;
/// More than a disk holds.
const MAX_DOWNLOAD: u64 = 64 << 30;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// Makes the image a folder in `parent`. Its layers stay in `layers` for other images to share.
pub(crate) fn pull(
    name: &Name,
    parent: &Path,
    layers: &Path,
    progress: &dyn Progress,
) -> Result<Image> {
    let task = Task::start(progress, &format!("Looking up {name}"), None);
    let session = Session::new(name);
    let json = document(&session, "manifests", &name.version)?;
    if let Version::Digest(digest) = &name.version {
        digest.verify_bytes(&json)?;
    }
    let mut resolver = Resolver::new(&session);
    let image = resolver.search(spec::parse("its manifest", &json)?)?;
    let image = image.ok_or_else(|| resolver.no_match())?;
    drop(task);

    let id = Image::id_of(image.config.diff_ids().iter(), &image.config.env());
    if let Ok(converted) = Image::open(parent.join(id)) {
        return Ok(converted);
    }
    let total = image.layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum));
    if total > MAX_DOWNLOAD {
        return Err(invalid_image("its layers come to over 64 GiB"));
    }
    let task = Task::start(progress, &format!("Downloading {name}"), Some(total));
    let blobs = in_parallel(&image.layers, PARALLEL_DOWNLOADS, |layer| {
        Ok(Blob { content: fetch_layer(&session, layer, layers, &task)?, digest: None })
    })?;
    drop(task);
    convert(&Unpacked { config: image.config, layers: blobs }, parent, progress)
}

/// The first layer of something that is stored as an image is, such as a dev container's feature.
pub(crate) fn pull_artifact(name: &Name, layers: &Path, progress: &dyn Progress) -> Result<Region> {
    let task = Task::start(progress, &format!("Downloading {name}"), None);
    let session = Session::new(name);
    let json = document(&session, "manifests", &name.version)?;
    if let Version::Digest(digest) = &name.version {
        digest.verify_bytes(&json)?;
    }
    let manifest: spec::Document = spec::parse("its manifest", &json)?;
    let layer = manifest.layers.iter().flatten().next().filter(|it| it.size <= MAX_DOWNLOAD);
    fetch_layer(&session, layer.ok_or_else(|| invalid_image("it has no layer"))?, layers, &task)
}

fn document(session: &Session, kind: &str, reference: &impl std::fmt::Display) -> Result<Vec<u8>> {
    let url = session.url(kind, reference);
    let accept = if kind == "manifests" { MANIFEST_TYPES } else { "*/*" };
    http::retry(&url, || {
        let response = session.get(&url, &[("Accept", accept)])?;
        Ok(spec::read_document(response.into_body().into_reader())?)
    })
}

impl Source for Session<'_> {
    fn manifest(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        document(self, "manifests", &descriptor.digest)
    }

    fn config(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        document(self, "blobs", &descriptor.digest)
    }
}

/// A verified layer. One that was kept is verified again, so damage only costs a download.
fn fetch_layer(
    session: &Session,
    layer: &Descriptor,
    folder: &Path,
    task: &Task,
) -> Result<Region> {
    let kept = folder.join(layer.digest.hex());
    if let Ok(content) = open_verified(&kept, &layer.digest) {
        task.advance(layer.size);
        return Ok(content);
    }
    let scratch = Scratch::new(folder)?;
    let path = scratch.join("layer");
    let file = File::create(&path).at("create", &path)?;
    let url = session.url("blobs", &layer.digest);
    http::download(&url, &file, layer.size, task, |headers| session.get(&url, headers))?;
    let content = open_verified(&path, &layer.digest)?;
    fs::rename(&path, &kept).at("create", &kept)?;
    Ok(content)
}

fn open_verified(path: &Path, digest: &Digest) -> Result<Region> {
    let content = Region::open(path)?;
    digest.verify(&Hashing::new(content.clone(), digest.kind()).finish().at("read", path)?)?;
    Ok(content)
}
