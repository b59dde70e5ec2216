//! uv and pnpm, which Debian does not have, from their makers' packages.
//!
//! Each is pinned by its hash, so it does not matter who serves it. The host's client says where to
//! look, and then the default that is built into the image's own.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use tar::{Builder, EntryType, Header};
use url::Url;

use crate::digest::{Digest, Kind};
use crate::disk::{Budget, Layer};
use crate::error::At;
use crate::program::{self, Program};
use crate::progress::{Silent, Task};
use crate::region::Region;
use crate::{Cache, Result};

const UV: &str = "0.14.0";
const UV_SHA256: &str = if cfg!(target_arch = "aarch64") {
    "48006965143d897c13ea391911db5611305bddbfb87cd3703ee5ffe72515a471"
} else {
    "db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66"
};
/// Later releases need a newer Node than Debian's.
const PNPM: &str = "10.34.10";
const PNPM_SHA256: &str = "e1e379211d52c551571212c14ec5def5de6634ca3833e522088ae0ef9b796bc9";
const MAX_DOWNLOAD: u64 = 64 << 20;

enum Entry {
    /// With its mode.
    File(u32, Vec<u8>),
    Link(String),
}

/// Each with its path.
type Files = Vec<(String, Entry)>;

pub(super) fn versions() -> String {
    format!("uv {UV} pnpm {PNPM}")
}

/// A registry that cannot be reached must not cost the whole image. In place of what is missing,
/// the image then gets a script that says so.
pub(super) fn layer(cache: &Cache, debian: &Layer, scratch: &Path) -> Result<Layer> {
    let fetcher = Fetcher { cache, debian, scratch };
    let mut files = fetcher.uv().unwrap_or_else(|| stand_in("uv"));
    files.extend(fetcher.pnpm().unwrap_or_else(|| stand_in("pnpm")));
    let tar = tempfile::tempfile_in(scratch).and_then(|file| pack(&files, file));
    let tar = tar.and_then(Region::new).at("write to", scratch)?;
    Layer::read(tar, Kind::Sha256, scratch, &Budget::new(), &Task::start(&Silent, "", None))
}

fn stand_in(name: &str) -> Files {
    let script = format!(
        "#!/bin/sh\necho '{name} could not be downloaded when this image was made. Add `tools ( {name} )` \
         to clawk.mod, or run `clawk image pull default` and make a new sandbox.' >&2\nexit 127\n"
    );
    vec![(format!("usr/local/bin/{name}"), Entry::File(0o755, script.into()))]
}

fn pack(files: &Files, tar: File) -> io::Result<File> {
    let mut tar = Builder::new(tar);
    for (path, file) in files {
        let mut header = Header::new_gnu();
        match file {
            Entry::File(mode, content) => {
                header.set_mode(*mode);
                header.set_size(content.len() as u64);
                tar.append_data(&mut header, path, &content[..])?;
            }
            Entry::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                header.set_size(0);
                tar.append_link(&mut header, path, target)?;
            }
        }
    }
    tar.into_inner()
}

struct Fetcher<'a> {
    cache: &'a Cache,
    debian: &'a Layer,
    scratch: &'a Path,
}

impl Fetcher<'_> {
    fn get(&self, what: &str, url: &str) -> Option<Vec<u8>> {
        let mut file = tempfile::tempfile_in(self.scratch).ok()?;
        crate::download(self.cache, what, url, MAX_DOWNLOAD, &file).ok()?;
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).ok().map(|_| bytes)
    }

    fn get_pinned(&self, what: &str, url: &str, sha256: &str) -> Option<Vec<u8>> {
        self.get(what, url).filter(|bytes| Digest::of(Kind::Sha256, bytes).hex() == sha256)
    }

    /// The first address after `marker` in the image's file whose path ends in `file`.
    fn built_in(&self, file: &str, marker: &str) -> Option<Url> {
        let (_, content) = self.debian.entries().find(|(header, _)| header.path.ends_with(file))?;
        first_address(io::read_to_string(content?).ok()?.split_once(marker)?.1)
    }

    fn uv(&self) -> Option<Files> {
        let own = ask_host("python3", &["-m", "pip", "install", "--help"], "--index-url <");
        let usual = self.built_in("/dist-packages/pip/_internal/models/index.py", "PyPI = ");
        let wheel = own.into_iter().chain(usual.and_then(|it| it.join("simple/").ok())).find_map(
            |index| {
                let page = index.join("uv/").ok()?;
                let text =
                    String::from_utf8(self.get("the releases of uv", page.as_str())?).ok()?;
                let mut links = text.split("href=\"").filter_map(|rest| rest.split('"').next());
                let link = links.find(|link| link.ends_with(UV_SHA256))?;
                self.get_pinned("uv", page.join(link).ok()?.as_str(), UV_SHA256)
            },
        )?;
        let file = |path: &str, mode, name: &str| {
            Some((path.into(), Entry::File(mode, unzip(&wheel, &format!("uv-{UV}.{name}"))?)))
        };
        Some(vec![
            file("usr/local/bin/uv", 0o755, "data/scripts/uv")?,
            file("usr/local/bin/uvx", 0o755, "data/scripts/uvx")?,
            file("usr/share/doc/uv/copyright", 0o644, "dist-info/licenses/LICENSE-MIT")?,
        ])
    }

    /// It is not among npm's global packages, so that `npm install --global pnpm` needs no root.
    fn pnpm(&self) -> Option<Files> {
        let own = ask_host("npm", &["config", "get", "registry"], "");
        let usual = self.built_in("/config/lib/definitions/definitions.js", " registry: new ");
        let archive = own.into_iter().chain(usual).find_map(|registry| {
            let url = registry.join(&format!("pnpm/-/pnpm-{PNPM}.tgz")).ok()?;
            self.get_pinned("pnpm", url.as_str(), PNPM_SHA256)
        })?;
        let link =
            |name| (format!("usr/bin/{name}"), Entry::Link(format!("../lib/pnpm/bin/{name}.cjs")));
        let mut files = vec![link("pnpm"), link("pnpx")];
        for entry in tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).entries().ok()? {
            let mut entry = entry.ok()?;
            let name = entry.path().ok()?.strip_prefix("package").ok()?.to_str()?.to_owned();
            let is_program = name.starts_with("bin/") || entry.header().mode().ok()? & 0o100 != 0;
            let mut content = Vec::new();
            entry.read_to_end(&mut content).ok()?;
            files.push((
                format!("usr/lib/pnpm/{name}"),
                Entry::File(if is_program { 0o755 } else { 0o644 }, content),
            ));
        }
        Some(files)
    }
}

/// The first address after `marker` in what a program of the host prints.
fn ask_host(name: &'static str, args: &[&str], marker: &str) -> Option<Url> {
    let mut command = Program { name, package: name }.command().ok()?;
    command.args(args).env("COLUMNS", "2000").env("NPM_CONFIG_UPDATE_NOTIFIER", "false");
    first_address(program::output(&mut command).ok()?.split_once(marker)?.1)
}

/// As a folder, so that a path can be joined to it.
fn first_address(text: &str) -> Option<Url> {
    let mut words = text.split(|c: char| c.is_whitespace() || "\"'(),".contains(c));
    let word = words.find(|word| word.starts_with("https://") || word.starts_with("http://"))?;
    Url::parse(&format!("{}/", word.trim_end_matches(['/', '.']))).ok()
}

/// Takes a deflated file from a zip whose bytes are pinned, so no other layout needs to be read.
/// The name follows a local header of 30 bytes, which ends in the length of an extra field.
fn unzip(zip: &[u8], name: &str) -> Option<Vec<u8>> {
    let header_before = |at: usize| zip.get(at.checked_sub(30)?..at)?.strip_prefix(b"PK\x03\x04");
    let name_len = u16::try_from(name.len()).ok()?.to_le_bytes();
    let (at, header) = memchr::memmem::find_iter(zip, name)
        .filter_map(|at| Some((at, header_before(at)?)))
        .find(|(_, header)| header[22..24] == name_len)?;
    let start = at + name.len() + usize::from(u16::from_le_bytes([header[24], header[25]]));
    let mut content = Vec::new();
    flate2::read::DeflateDecoder::new(zip.get(start..)?).read_to_end(&mut content).ok()?;
    Some(content)
}
