//! Packages from the npm registry that the user's npm is set to use.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Component, Path};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clawk_api::{Code, Error};
use clawk_message::{Context, sanitize};
use clawk_vmm::{ByteSize, Cache};
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use sha2::{Digest, Sha512};

use crate::download;
use crate::error::vm_error;
use crate::policy::Registries;

const MAX_ARCHIVE: ByteSize = ByteSize::gib(1);
const MAX_UNPACKED: ByteSize = ByteSize::gib(4);

pub(super) struct Registry<'a> {
    pub(super) cache: &'a Cache,
    pub(super) url: &'a str,
}

/// One version of a package.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Release {
    name: String,
    pub(super) version: String,
    #[serde(default)]
    pub(super) dependencies: BTreeMap<String, String>,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, String>,
    dist: Dist,
}

#[derive(Deserialize)]
struct Dist {
    tarball: String,
    integrity: String,
}

impl Release {
    /// Whatever the registry says, only an archive with this hash will do.
    pub(super) fn pin(&mut self, integrity: &str) {
        self.dist.integrity = integrity.into();
    }
}

/// The URL of the one that the user's npm, or the default image's, is set to use.
pub(super) fn url_in(registries: &Registries) -> Result<&str, Error> {
    registries.npm().ok_or_else(|| {
        Error::new(Code::Unsupported, "no npm registry is known")
            .hint("install npm or run `clawk doctor --fix`, then `clawk policy refresh default`")
    })
}

impl Registry<'_> {
    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let url = format!("{}/{path}", self.url);
        // Without the progress line, which would outlast the request.
        let text = download::text(&Cache::new(self.cache.path()), path, &url)?;
        serde_json::from_str(&text).map_err(|error| {
            Error::new(
                Code::DownloadFailed,
                format!("{url} does not describe an npm package: {error}"),
            )
        })
    }

    /// `version` is exact, or a tag.
    pub(super) fn release(&self, package: &str, version: &str) -> Result<Release, Error> {
        #[derive(Deserialize)]
        struct History {
            #[serde(rename = "dist-tags", default)]
            tags: BTreeMap<String, String>,
            versions: BTreeMap<String, serde_json::Value>,
        }
        // Some company registries serve only the list of all versions, which is far larger.
        self.get(&format!("{package}/{version}")).or_else(|error| {
            let Ok(History { tags, mut versions }) = self.get(package) else { return Err(error) };
            let release = versions.remove(tags.get(version).map_or(version, String::as_str));
            release.and_then(|it| serde_json::from_value(it).ok()).ok_or(error)
        })
    }

    /// The build for one platform, which `release` lists among its optional dependencies.
    pub(super) fn variant(&self, release: &Release, package: &str) -> Result<Release, Error> {
        let version = release.optional_dependencies.get(package).ok_or_else(|| {
            let Release { name, version, .. } = release;
            Error::new(Code::Unsupported, format!("{name} {version} has no build named {package}"))
                .hint("try another image, or upgrade clawk")
        })?;
        let alias = version.strip_prefix("npm:").and_then(|alias| alias.rsplit_once('@'));
        let (package, version) = alias.unwrap_or((package, version));
        self.release(package, version)
    }

    /// The newest release with this major version.
    pub(super) fn newest(&self, package: &str, major: u32) -> Result<Release, Error> {
        #[derive(Deserialize)]
        struct History {
            versions: BTreeMap<String, IgnoredAny>,
        }
        let versions = self.get::<History>(package)?.versions.into_keys();
        let numbered = versions.filter_map(|version| {
            Some((numbers(&version).filter(|numbers| numbers[0] == major)?, version))
        });
        let (_, version) = numbered.max().ok_or_else(|| {
            Error::new(Code::DownloadFailed, format!("the registry has no {package} {major}"))
        })?;
        self.release(package, &version)
    }

    /// Downloads `release`, checks its hash, and unpacks it as the new `folder`.
    pub(super) fn unpack(&self, release: &Release, folder: &Path) -> Result<(), Error> {
        let what = sanitize(format_args!("{} {}", release.name, release.version));
        let mut archive =
            tempfile::tempfile_in(self.cache.path()).context("create a file in the cache")?;
        clawk_image::download(
            self.cache,
            &what,
            &release.dist.tarball,
            MAX_ARCHIVE.bytes(),
            &archive,
        )
        .map_err(vm_error)?;
        let found = integrity(&mut archive).context(format_args!("read {what}"))?;
        if !release.dist.integrity.split_whitespace().any(|expected| expected == found) {
            return Err(Error::new(
                Code::DownloadFailed,
                format!("{what} does not match the registry's integrity hash"),
            )
            .hint("try again, and check your npm mirror or proxy"));
        }
        Ok(extract(archive, folder).context(format_args!("unpack {what}"))?)
    }
}

/// The three numbers of a version that is no pre-release.
pub(super) fn numbers(version: &str) -> Option<[u32; 3]> {
    version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn integrity(file: &mut File) -> io::Result<String> {
    let mut hash = Sha512::new();
    let mut buffer = vec![0; 1 << 20];
    file.rewind()?;
    while let len @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..len]);
    }
    file.rewind().map(|()| format!("sha512-{}", STANDARD.encode(hash.finalize())))
}

/// As npm does, this drops the top folder and takes only plain files, so nothing leads outside.
fn extract(archive: impl Read, folder: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(MAX_UNPACKED.bytes()));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.components().skip(1).collect::<std::path::PathBuf>();
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other("a file's name leads out of the package"));
        }
        if let Some(parent) = path.parent().filter(|_| entry.header().entry_type().is_file()) {
            std::fs::create_dir_all(folder.join(parent))?;
            entry.set_mask(0o022);
            entry.unpack(folder.join(&path))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use flate2::write::GzEncoder;
    use tar::{EntryType, Header};

    use super::*;

    fn archive(entries: &[(&str, EntryType)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
        for (name, kind) in entries {
            let mut header = Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_link_name("..").unwrap();
            header.set_mode(0o755);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn a_registry_that_serves_only_whole_histories_will_do() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let history = r#"{"dist-tags": {"latest": "2.0.0"}, "versions": {"1.0.0": {},
            "2.0.0": {"name": "a", "version": "2.0.0", "dist": {"tarball": "", "integrity": ""}}}}"#;
        std::thread::spawn(move || {
            for (status, body) in [("404 Not Found", ""), ("200 OK", history)] {
                let (mut client, _) = listener.accept().unwrap();
                let lines = io::BufRead::lines(io::BufReader::new(&client));
                lines.map(Result::unwrap).find(String::is_empty);
                let answer =
                    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                io::Write::write_all(&mut client, answer.as_bytes()).unwrap();
            }
        });
        let registry = Registry { cache: &Cache::new("/nonexistent"), url: &url };
        assert_eq!(registry.release("a", "latest").unwrap().version, "2.0.0");
    }

    #[test]
    fn nothing_is_unpacked_outside_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let folder = outside.path().join("package");
        let through_link =
            archive(&[("package/up", EntryType::Symlink), ("package/up/file", EntryType::Regular)]);
        extract(&through_link[..], &folder).unwrap();
        assert!(folder.join("up/file").is_file());
        assert!(
            extract(&archive(&[("package/../file", EntryType::Regular)])[..], &folder).is_err()
        );
        assert!(!outside.path().join("file").exists());
    }
}
