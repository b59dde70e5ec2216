//! Makes layers and images to test with.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{fs, io};

use clawk_image::{Cache, Image, ImageRef, Progress, Result, find_program};
use serde_json::{Value, json};
use tar::{EntryType, Header};
use tempfile::TempDir;

pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

pub fn program(name: &str, package: &str) -> Command {
    Command::new(find_program(name, package).unwrap_or_else(|error| panic!("{error}")))
}

pub fn run(command: &mut Command) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {log}");
}

pub fn skopeo_copy(options: &[&str], from: &str, to: &str) {
    let mut skopeo = program("skopeo", "skopeo");
    run(skopeo.args(["--insecure-policy", "copy"]).args(options).args([from, to]));
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().fold("sha256:".into(), |hex, byte| format!("{hex}{byte:02x}"))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// Bytes that do not compress.
pub fn noise(len: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(1), next).map(|state| state.to_be_bytes()[0]).take(len).collect()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, impl ToString>, expected: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(expected), "expected {expected:?} in {message:?}");
}

/// A tar that takes any name, since names go in pax records.
#[derive(Clone, Debug, Default)]
pub struct Tar(pub Vec<u8>);

impl Tar {
    pub fn raw(mut self, mut header: Header, content: &[u8]) -> Self {
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn header(kind: EntryType, size: u64) -> Header {
        let mut header = Header::new_ustar();
        header.set_path("placeholder").unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
        header.set_mtime(1_700_000_000);
        header
    }

    pub fn entry(self, header: Header, pax: &[(&str, &[u8])], content: &[u8]) -> Self {
        let mut builder = tar::Builder::new(self.0);
        builder.append_pax_extensions(pax.iter().copied()).unwrap();
        Self(std::mem::take(builder.get_mut())).raw(header, content)
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let header = Self::header(EntryType::Regular, content.as_ref().len() as u64);
        self.entry(header, &[("path", path.as_bytes())], content.as_ref())
    }

    pub fn folder(self, path: &str) -> Self {
        self.entry(Self::header(EntryType::Directory, 0), &[("path", path.as_bytes())], b"")
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        let pax = [("path", path.as_bytes()), ("linkpath", target.as_bytes())];
        self.entry(Self::header(EntryType::Symlink, 0), &pax, b"")
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        let pax = [("path", path.as_bytes()), ("linkpath", target.as_bytes())];
        self.entry(Self::header(EntryType::Link, 0), &pax, b"")
    }

    pub fn finish(&self) -> Vec<u8> {
        [&self.0[..], &[0; 1024]].concat()
    }
}

/// A folder with an OCI layout in `oci`, and a cache beside it.
pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        let bench = Self(TempDir::new().unwrap());
        fs::create_dir_all(bench.path("oci/blobs/sha256")).unwrap();
        fs::write(bench.path("oci/oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#).unwrap();
        bench
    }

    /// With one gzipped image.
    pub fn with(layers: &[Tar]) -> Self {
        let bench = Self::new();
        bench.tag(&[("latest", bench.image(ARCH, layers, gzip))]);
        bench
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn cache(&self) -> Cache {
        Cache::new(self.path("cache"))
    }

    pub fn reference(&self, name: &str) -> ImageRef {
        ImageRef::Path(self.path(name))
    }

    pub fn convert(&self) -> Result<Image> {
        self.cache().image(&self.reference("oci"))
    }

    /// The layout, as skopeo names it.
    pub fn transport(&self) -> String {
        format!("oci:{}:latest", self.path("oci").display())
    }

    pub fn blob_path(&self, digest: &str) -> PathBuf {
        self.path("oci/blobs").join(digest.replace(':', "/"))
    }

    pub fn blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        fs::write(self.blob_path(&sha256(bytes)), bytes).unwrap();
        json!({"mediaType": media_type, "digest": sha256(bytes), "size": bytes.len()})
    }

    pub fn image(&self, arch: &str, layers: &[Tar], compress: fn(&[u8]) -> Vec<u8>) -> Value {
        let layers: Vec<_> = layers.iter().map(Tar::finish).collect();
        let layers: Vec<_> = layers.iter().map(|tar| (sha256(tar), compress(tar))).collect();
        self.manifest(arch, &layers)
    }

    /// Each layer is a diff id and a blob.
    pub fn manifest(&self, arch: &str, layers: &[(String, Vec<u8>)]) -> Value {
        let config = json!({
            "os": "linux",
            "architecture": arch,
            "config": {"Env": ["PATH=/bin", "EMPTY="]},
            "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|l| &l.0))},
        });
        let layer = |(_, blob): &(_, Vec<u8>)| {
            self.blob("application/vnd.oci.image.layer.v1.tar+gzip", blob)
        };
        let config = config.to_string();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.blob("application/vnd.oci.image.config.v1+json", config.as_bytes()),
            "layers": Vec::from_iter(layers.iter().map(layer)),
        });
        let mut descriptor = self.blob(MANIFEST, manifest.to_string().as_bytes());
        descriptor["platform"] = json!({"os": "linux", "architecture": arch});
        descriptor
    }

    pub fn index(&self, manifests: &[Value]) -> Value {
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests});
        self.blob(INDEX, index.to_string().as_bytes())
    }

    pub fn tag(&self, tags: &[(&str, Value)]) {
        let named = |(tag, descriptor): &(&str, Value)| {
            let mut descriptor = descriptor.clone();
            descriptor["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
            descriptor
        };
        let index =
            json!({"schemaVersion": 2, "manifests": Vec::from_iter(tags.iter().map(named))});
        replace(&self.path("oci/index.json"), index.to_string().as_bytes()).unwrap();
    }
}

/// Writes a new file over an old one, as image tools do.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::write(path.with_extension("new"), content)?;
    fs::rename(path.with_extension("new"), path)
}

/// The tasks that were started, each with its total and the bytes that it advanced by.
#[derive(Default)]
pub struct Tasks(pub Mutex<Vec<(String, Option<u64>, u64)>>);

impl Tasks {
    pub fn count(&self, start: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|(name, ..)| name.starts_with(start)).count()
    }
}

impl Progress for Tasks {
    fn start(&self, task: &str, total_bytes: Option<u64>) {
        self.0.lock().unwrap().push((task.into(), total_bytes, 0));
    }
    fn advance(&self, bytes: u64) {
        self.0.lock().unwrap().last_mut().unwrap().2 += bytes;
    }
    fn detail(&self, _: &str) {}
    fn finish(&self) {}
}
