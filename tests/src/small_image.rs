//! Container images small enough to make afresh for each use.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

/// An image that is put together layer by layer.
#[derive(Default)]
pub struct SmallImage {
    layers: Vec<Vec<u8>>,
    env: Vec<String>,
}

fn hex(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn archive<'a>(entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in entries {
        let mut header = Header::new_gnu();
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        match name.split_once(" -> ") {
            Some((name, target)) => {
                header.set_entry_type(EntryType::Symlink);
                builder.append_link(&mut header, name, target)?;
            }
            None => builder.append_data(&mut header, name, content)?,
        }
    }
    builder.into_inner()
}

impl SmallImage {
    /// Adds a layer of executable files. A name of the form `link -> target` is a symlink.
    pub fn layer<'a>(
        mut self,
        files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> io::Result<Self> {
        self.layers.push(archive(files)?);
        Ok(self)
    }

    /// Adds a tar archive as a layer.
    #[must_use]
    pub fn archive(mut self, tar: Vec<u8>) -> Self {
        self.layers.push(tar);
        self
    }

    /// Adds `NAME=VALUE` to the image's environment.
    #[must_use]
    pub fn env(mut self, entry: &str) -> Self {
        self.env.push(entry.into());
        self
    }

    fn config(&self) -> Vec<u8> {
        let ids: Vec<String> =
            self.layers.iter().map(|layer| format!("sha256:{}", hex(layer))).collect();
        let architecture = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
        let rootfs = json!({ "type": "layers", "diff_ids": ids });
        json!({ "os": "linux", "architecture": architecture, "config": { "Env": self.env }, "rootfs": rootfs }).to_string().into()
    }

    /// Writes the image as `docker save` used to.
    pub fn save_as_docker_tar(&self, path: &Path) -> io::Result<()> {
        let config = self.config();
        let config_name = format!("{}.json", hex(&config));
        let names: Vec<String> =
            self.layers.iter().map(|layer| format!("{}/layer.tar", hex(layer))).collect();
        let manifest =
            json!([{ "Config": config_name, "RepoTags": ["small:latest"], "Layers": names }])
                .to_string();
        let layers =
            names.iter().zip(&self.layers).map(|(name, layer)| (name.as_str(), &layer[..]));
        fs::write(
            path,
            archive(layers.chain([
                (config_name.as_str(), &config[..]),
                ("manifest.json", manifest.as_bytes()),
            ]))?,
        )
    }

    /// Writes the image as an OCI folder.
    pub fn save_as_oci_folder(&self, folder: &Path) -> io::Result<()> {
        let blobs = folder.join("blobs/sha256");
        fs::create_dir_all(&blobs)?;
        let blob = |kind: &str, bytes: &[u8]| -> io::Result<Value> {
            fs::write(blobs.join(hex(bytes)), bytes)?;
            let media_type = format!("application/vnd.oci.image.{kind}");
            let digest = format!("sha256:{}", hex(bytes));
            Ok(json!({ "mediaType": media_type, "digest": digest, "size": bytes.len() }))
        };
        let layers = self
            .layers
            .iter()
            .map(|layer| blob("layer.v1.tar", layer))
            .collect::<io::Result<Vec<_>>>()?;
        let manifest = json!({ "schemaVersion": 2, "config": blob("config.v1+json", &self.config())?, "layers": layers });
        let index = json!({ "schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest.to_string().as_bytes())?] });
        fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        Ok(serde_json::to_writer(File::create(folder.join("index.json"))?, &index)?)
    }
}
