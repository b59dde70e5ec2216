//! Building on an image: layers on top of its files, which can be read before they become a disk.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use crate::digest::{Digest, Kind as Hash, short_hash};
pub use crate::disk::tar::{Header, Kind, components, padding, read_header};
use crate::disk::tree::{self, Node, Tree};
use crate::disk::{self, Budget, Layer};
use crate::error::At;
use crate::folder::Draft;
pub use crate::image::Settings;
use crate::progress::{Silent, Task};
use crate::region::Region;
use crate::store::Key;
use crate::{Cache, Image, Result};

/// An image's files, or none, with layers on top. Clones are cheap.
#[derive(Clone)]
pub struct Stack {
    cache: Cache,
    layers: Vec<Arc<Layer>>,
    budget: Arc<Budget>,
}

/// The files that a [`Stack`] comes to.
pub struct View<'a>(Tree<'a>);

/// What `image` says beside its files.
pub fn settings_of(image: &Image) -> Settings {
    image.settings().clone()
}

impl Stack {
    /// No files at all.
    pub fn empty(cache: &Cache) -> Self {
        Self { cache: cache.clone(), layers: Vec::new(), budget: Budget::new().into() }
    }

    /// The files of `image`.
    pub fn of(cache: &Cache, image: &Image) -> Result<Self> {
        let mut stack = Self::empty(cache);
        stack.layers.push(Layer::of_image(image, &stack.scratch()?)?.into());
        Ok(stack)
    }

    /// The files of the artifact `name` in a registry, such as a dev container's feature.
    #[cfg(feature = "registry")]
    pub fn of_artifact(cache: &Cache, name: &str) -> Result<Self> {
        let layers = cache.store.layers();
        let tar = crate::oci::registry::pull_artifact(&name.parse()?, &layers, &*cache.progress)?;
        let mut stack = Self::empty(cache);
        stack.push_region(tar).map(|_| stack)
    }

    fn scratch(&self) -> Result<std::path::PathBuf> {
        let folder = self.cache.store.layers();
        std::fs::create_dir_all(&folder).at("write to the cache at", self.cache.path())?;
        Ok(folder)
    }

    /// Adds a tar, which may be compressed, and returns its digest. The file must not change.
    pub fn push(&mut self, tar: File) -> Result<String> {
        self.push_region(Region::new(tar).at("read a layer in", self.cache.path())?)
    }

    fn push_region(&mut self, tar: Region) -> Result<String> {
        let task = Task::start(&Silent, "", None);
        let layer = Layer::read(tar, Hash::Sha256, &self.scratch()?, &self.budget, &task)?;
        let digest = layer.diff_id().to_string();
        self.layers.push(layer.into());
        Ok(digest)
    }

    fn layers(&self) -> Vec<&Layer> {
        self.layers.iter().map(Arc::as_ref).collect()
    }

    /// Applies the layers.
    pub fn view(&self) -> Result<View<'_>> {
        disk::merge(&self.layers()).map(View)
    }

    /// A text that differs whenever the files do.
    pub fn digest(&self) -> String {
        let digests = self.layers.iter().map(|layer| layer.diff_id());
        short_hash(digests.map(Digest::to_string).collect::<String>())
    }

    /// Puts it in the cache as an image, unless that is there. [`find_built`] then finds it by
    /// `key`, and a list of images shows it as `name`.
    pub fn save(&self, settings: &Settings, key: &str, name: &str) -> Result<Image> {
        let Cache { store, progress, .. } = &self.cache;
        let id = short_hash(serde_json::json!([disk::FORMAT, self.digest(), settings]).to_string());
        let make = |parent: &Path| {
            Image::open(parent.join(&id)).or_else(|_| {
                let draft = Draft::new(parent)?;
                Image::create_as(&id, draft, &self.layers(), settings.clone(), &**progress)
            })
        };
        match find_built(&self.cache, key).filter(|image| image.id() == id) {
            Some(image) => Ok(image),
            None => store.remake(&Key::named("built", key), name, &**progress, make),
        }
    }
}

/// The image that was last [saved](Stack::save) under `key`.
pub fn find_built(cache: &Cache, key: &str) -> Option<Image> {
    cache.store.find(&Key::named("built", key))
}

/// Where a build keeps its layers, under names of 48 hexadecimal digits. They are pruned with the
/// downloaded ones.
pub fn layer_folder(cache: &Cache) -> std::path::PathBuf {
    cache.store.layers()
}

/// A path here is a list of names, in which no symlink is followed.
impl View<'_> {
    fn find(&self, path: &[String]) -> Option<(usize, &Node<'_>)> {
        let id = path.iter().try_fold(tree::ROOT, |folder, name| self.0.child(folder, name))?;
        Some((id, self.0.node(id)))
    }

    /// What is at `path`, with a number that all its hard links share.
    pub fn header(&self, path: &[String]) -> Option<(Header, usize)> {
        let (id, node) = self.find(path)?;
        let implied = || Header {
            path: String::new(),
            kind: Kind::Folder,
            size: 0,
            mode: 0o755,
            uid: 0,
            gid: 0,
            mtime: (0, 0),
            xattrs: Vec::new(),
        };
        Some((node.header.cloned().unwrap_or_else(implied), id))
    }

    /// The names in a folder, in order.
    pub fn names(&self, path: &[String]) -> Vec<String> {
        let children = self.find(path).into_iter().flat_map(|(_, node)| node.children());
        children.map(|(name, _)| name.into()).collect()
    }

    /// A file's content.
    pub fn content(&self, path: &[String]) -> Box<dyn Read> {
        match self.find(path).and_then(|(_, node)| node.content.clone()) {
            Some(content) => Box::new(content),
            None => Box::new(io::empty()),
        }
    }
}

/// `input` without its gzip, xz or zstd compression, if it has any.
pub fn decompress<'a>(input: impl Read + 'a, len: u64) -> io::Result<Box<dyn Read + 'a>> {
    let mut input = io::BufReader::new(input);
    Ok(match crate::compression::Compression::of(io::BufRead::fill_buf(&mut input)?) {
        Some(compression) => Box::new(compression.decode(input, len)?),
        None => Box::new(input),
    })
}
