//! Container images: where they come from, and which of their builds to take.

mod layout;
mod name;
#[cfg(feature = "registry")]
pub(crate) mod registry;
mod resolve;
mod spec;

use std::num::NonZero;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub(crate) use layout::Layout;
pub(crate) use name::Name;
pub(crate) use spec::ARCHITECTURE;

use crate::digest::{Digest, Hashing};
use crate::disk::{Budget, Layer};
use crate::error::invalid_image;
use crate::folder::Draft;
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
    Image::create(draft, &layers, image.config.env(), progress)
}

/// Maps `items` in order on up to `threads` threads. After a failure no further item is started.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return done };
            let result = work(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed));
            done.push((index, result));
        }
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(items.len())).map(|_| scope.spawn(worker)).collect();
        (workers.into_iter())
            .flat_map(|w| w.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
