//! Container images: where they come from, and which of their builds to take.

mod layout;
mod name;
#[cfg(feature = "registry")]
pub(crate) mod registry;
mod resolve;
mod spec;

use std::num::NonZero;
use std::path::Path;
use std::thread;

pub(crate) use layout::Layout;
pub(crate) use name::Name;
pub(crate) use spec::ARCHITECTURE;

use crate::digest::{Digest, Hashing};
use crate::disk::{Budget, Layer};
use crate::error::invalid_image;
use crate::folder::Draft;
use crate::parallel::in_parallel;
use crate::progress::Task;
use crate::region::Region;
use crate::{Image, Progress, Result};

/// Each layer keeps a file open. Docker stops at 127.
const MAX_LAYERS: usize = 400;

/// One platform's image, with its layers at hand but not yet verified.
pub(crate) struct Unpacked {
    config: spec::Config,
    layers: Vec<Blob>,
}

struct Blob {
    content: Region,
    /// `None` if nothing is left to verify but the uncompressed digest in the configuration.
    digest: Option<Digest>,
}

/// Verifies an image and makes it a folder in `parent`.
pub(crate) fn convert(image: &Unpacked, parent: &Path, progress: &dyn Progress) -> Result<Image> {
    let diff_ids = image.config.diff_ids();
    if diff_ids.len() != image.layers.len() {
        let listed = diff_ids.len();
        let found = image.layers.len();
        return Err(invalid_image(format!("it has {found} layers, but its config lists {listed}")));
    }
    let draft = Draft::new(parent)?;
    let total = image.layers.iter().fold(0, |sum, blob| blob.content.len().saturating_add(sum));
    let task = Task::start(progress, "Reading the layers", Some(total));
    let budget = Budget::new();
    let jobs = image.layers.iter().zip(diff_ids).collect::<Vec<_>>();
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let layers = in_parallel(&jobs, cores, |(blob, diff_id)| {
        // The digest of a plain layer is its diff id, and is not worth computing twice.
        if let Some(digest) = blob.digest.as_ref().filter(|digest| digest != diff_id) {
            let actual = Hashing::new(blob.content.clone(), digest.kind()).finish();
            digest.verify(&actual.map_err(invalid_image)?)?;
        }
        let content = blob.content.clone();
        let layer = Layer::read(content, diff_id.kind(), draft.scratch(), &budget, &task)?;
        diff_id.verify(layer.diff_id())?;
        Ok(layer)
    })?;
    drop(task);
    Image::create(draft, &layers, image.config.settings(), progress)
}
