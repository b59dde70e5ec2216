//! Images in files: the OCI layout (image-layout.md) and `docker save`'s, as a tar or a folder.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::resolve::{Resolver, Source, check_layer_count};
use super::spec::{self, Config, Descriptor, Document, Saved};
use super::{Blob, Unpacked};
use crate::compression::{BUFFER, Compression};
use crate::digest::Digest;
use crate::disk::tar::{self, Kind};
use crate::error::{At, invalid_image};
use crate::progress::Task;
use crate::region::Region;
use crate::store::Key;
use crate::{Error, Progress, Result};

const OCI_INDEX: &str = "index.json";
const DOCKER_INDEX: &str = "manifest.json";
/// Far more than the members of any image; a bare root filesystem may have more.
const MAX_MEMBER_NAMES: u64 = 64 << 20;
const MAX_LINKS: usize = 8;

pub(crate) enum Layout {
    Folder(PathBuf),
    Tar(HashMap<String, Member>),
}

pub(crate) enum Member {
    File(Region),
    /// `docker save` stores a repeated layer as a link.
    Link(String),
}

impl Layout {
    /// A folder's blobs are named by their content, so its index stands for all of it.
    pub fn key(path: &Path) -> Result<Key> {
        let metadata = fs::metadata(path).at("read the image", path)?;
        if !metadata.is_dir() {
            return Ok(Key::file(&metadata));
        }
        let index = fs::metadata(path.join(OCI_INDEX)).or(fs::metadata(path.join(DOCKER_INDEX)));
        index.map(|index| Key::file(&index)).map_err(|_| not_an_image())
    }

    /// A compressed tar is first expanded into a nameless file in `scratch`.
    pub fn open(path: &Path, scratch: &Path, progress: &dyn Progress) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.into()));
        }
        let mut archive = Region::open(path)?;
        if let Some(compression) = Compression::of_tar(&archive) {
            let task = Task::start(progress, "Expanding the archive", Some(archive.len()));
            fs::create_dir_all(scratch).at("create", scratch)?;
            let file = tempfile::tempfile_in(scratch).at("write to", scratch)?;
            let expand = || {
                let mut input = compression.decode(task.meter(archive.clone()), archive.len())?;
                let mut output = io::BufWriter::with_capacity(BUFFER, file);
                io::copy(&mut input, &mut output)?;
                Region::new(output.into_inner()?)
            };
            archive = expand().at("expand", path)?;
        }
        let members = list(archive).map_err(|e| invalid_image(format!("{}: {e}", path.display())));
        members.map(Self::Tar)
    }

    /// The one image in the layout that fits the guest.
    pub fn resolve(&self) -> Result<Unpacked> {
        // Docker 25 writes an empty index for an image that was saved by its id.
        if self.has(OCI_INDEX)
            && let index = spec::parse::<Document>(OCI_INDEX, &self.document(OCI_INDEX)?)?
            && let Some(entries) = index.manifests.filter(|entries| !entries.is_empty())
        {
            self.resolve_oci(entries)
        } else if self.has(DOCKER_INDEX) {
            self.resolve_docker(spec::parse(DOCKER_INDEX, &self.document(DOCKER_INDEX)?)?)
        } else {
            Err(not_an_image())
        }
    }

    fn resolve_oci(&self, mut entries: Vec<Descriptor>) -> Result<Unpacked> {
        entries.sort_by_key(|entry| entry.platform.as_ref().is_some_and(|p| !p.is_baseline()));
        let mut resolver = Resolver::new(self);
        let mut digests = HashSet::new();
        let mut tags = HashSet::new();
        let mut found = Vec::new();
        for entry in &entries {
            // Entries with one tag are builds of one image; with one digest, names of one.
            if !tags.contains(&entry.tag())
                && digests.insert(&entry.digest)
                && let Some(image) = resolver.follow(entry)?
            {
                tags.insert(entry.tag());
                found.push((entry.tag().unwrap_or(entry.digest.hex()).to_owned(), image));
            }
        }
        let image = only_one(found, resolver)?;
        let blob = |layer: Descriptor| {
            Ok(Blob { content: self.file(&blob_path(&layer.digest))?, digest: Some(layer.digest) })
        };
        let layers = image.layers.into_iter().map(blob).collect::<Result<_>>()?;
        Ok(Unpacked { config: image.config, layers })
    }

    fn resolve_docker(&self, entries: Vec<Saved>) -> Result<Unpacked> {
        let mut resolver = Resolver::new(self);
        let mut found = Vec::new();
        for entry in entries.into_iter().take(128) {
            let json = self.document(&entry.config)?;
            // The file is named by its digest, where the tool that saved it cared to.
            let stem = Path::new(&entry.config).file_stem().unwrap_or_default().to_string_lossy();
            if let Ok(digest) = Digest::try_from(format!("sha256:{}", stem.replace("sha256:", "")))
            {
                digest.verify_bytes(&json)?;
            }
            let config: Config = spec::parse("its config", &json)?;
            if resolver.admit(&config.platform) {
                let name = entry.repo_tags.into_iter().flatten().next().unwrap_or(entry.config);
                found.push((name, (config, entry.layers.unwrap_or_default())));
            }
        }
        let (config, layers) = only_one(found, resolver)?;
        check_layer_count(layers.len())?;
        let blob = |name: &String| Ok(Blob { content: self.file(name)?, digest: None });
        Ok(Unpacked { config, layers: layers.iter().map(blob).collect::<Result<_>>()? })
    }

    fn has(&self, name: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(name).exists(),
            Self::Tar(members) => members.contains_key(name),
        }
    }

    fn file(&self, name: &str) -> Result<Region> {
        let missing = || invalid_image(format!("it lacks the file {name:?}"));
        let mut name = &normalize(name).ok_or_else(missing)?;
        match self {
            Self::Folder(folder) => Region::open(&folder.join(name)),
            Self::Tar(members) => {
                for _ in 0..MAX_LINKS {
                    match members.get(name).ok_or_else(missing)? {
                        Member::File(content) => return Ok(content.clone()),
                        Member::Link(target) => name = target,
                    }
                }
                Err(missing())
            }
        }
    }

    fn document(&self, name: &str) -> Result<Vec<u8>> {
        spec::read_document(self.file(name)?).map_err(invalid_image)
    }
}

impl Source for Layout {
    fn manifest(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        self.document(&blob_path(&descriptor.digest))
    }

    fn config(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        self.manifest(descriptor)
    }
}

fn blob_path(digest: &Digest) -> String {
    format!("blobs/{}/{}", digest.kind().name(), digest.hex())
}

fn not_an_image() -> Error {
    invalid_image(
        "it has no index.json or manifest.json: make it with `docker save` (not `docker export`) \
         or `skopeo copy`",
    )
}

fn only_one<T>(mut found: Vec<(String, T)>, resolver: Resolver) -> Result<T> {
    if found.len() > 1 {
        let names: Vec<_> = found.iter().map(|(name, _)| name).collect();
        return Err(invalid_image(format!(
            "it holds several images, {names:?}: copy one out with `docker save` or `skopeo copy`"
        )));
    }
    found.pop().map(|(_, image)| image).ok_or_else(|| resolver.no_match())
}

fn list(mut archive: Region) -> io::Result<HashMap<String, Member>> {
    let mut members = HashMap::new();
    let mut weight = 0;
    while let Some(header) = tar::read_header(&mut archive)? {
        weight += header.weight();
        if weight > MAX_MEMBER_NAMES {
            return Err(io::Error::other("it has too many files to be a saved image"));
        }
        let content = archive.slice(0, header.size).ok_or_else(tar::truncated)?;
        archive.skip(header.size + tar::padding(header.size));
        let member = match &header.kind {
            Kind::File => Some(Member::File(content)),
            Kind::HardLink(target) => normalize(target).map(Member::Link),
            Kind::Symlink(to) => normalize(&format!("{}/../{to}", header.path)).map(Member::Link),
            _ => None,
        };
        members.extend(normalize(&header.path).zip(member));
    }
    Ok(members)
}

/// A relative path with no `.` or `..`, or `None` if it leaves the layout.
fn normalize(path: &str) -> Option<String> {
    Some(tar::components(path)?.join("/"))
}
