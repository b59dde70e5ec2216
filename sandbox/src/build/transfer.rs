//! What `COPY` and `ADD` do, once their words are expanded.

use std::io::{Read, Seek};

use clawk_api::{Code, Error};
use clawk_image::stack::{self, Kind};
use clawk_message::Context;
use sha2::{Digest, Sha256};

use super::copy::{self, LayerWriter, child};
use super::files::{Files, invalid, matches};
use super::stage::Stage;
use crate::error::vm_error;

const MAX_DOWNLOAD: u64 = 16 << 30;

#[derive(Default)]
pub(super) struct Transfer {
    /// Archives are unpacked, and addresses are fetched.
    pub is_add: bool,
    pub sources: Vec<Source>,
    pub destination: String,
    pub owner: Option<String>,
    pub mode: Option<u16>,
    pub excluded: Vec<String>,
    /// A source keeps the folders above it.
    pub keeps_parents: bool,
    pub checksum: Option<String>,
}

pub(super) enum Source {
    /// It may have wildcards.
    Path(String),
    /// A heredoc's name and text.
    Text(String, String),
}

impl Transfer {
    pub(super) fn apply(&self, stage: &mut Stage<'_>, files: &dyn Files) -> Result<(), Error> {
        let site = stage.site;
        let base = stage.base.clone();
        let directory = stage.settings.directory.clone();
        stage.write(|writer| {
            let below = writer.below;
            writer.changes.owner =
                self.owner.as_ref().map(|it| copy::owner(below, it)).transpose()?;
            writer.changes.mode = self.mode;
            writer.changes.excluded.clone_from(&self.excluded);
            let to = below.resolve(&below.resolve(&[], &directory)?, &self.destination)?;
            let last = self.destination.rsplit('/').next();
            let is_folder = matches!(last, Some("" | "." | "..")) || below.is_folder(&to);
            let mut count = 0;
            let mut place_of = |name: &str| {
                count += 1;
                match is_folder {
                    true => Ok(child(&to, name)),
                    false if count == 1 => Ok(to.clone()),
                    false => Err(invalid("several files can only go into a folder")
                        .hint("end the destination with /")),
                }
            };
            for source in &self.sources {
                match source {
                    Source::Text(name, text) => {
                        let header = copy::header(Kind::File, 0o644, text.len() as u64);
                        writer.add(&place_of(name)?, header, text.as_bytes())?;
                    }
                    Source::Path(url)
                        if self.is_add && (url.contains("://") || url.starts_with("git@")) =>
                    {
                        let policy = (site.policy)(base.as_ref(), &[])?;
                        let (name, file, len) = self.download(&site.home.cache, url, &policy)?;
                        writer.add(
                            &place_of(&name)?,
                            copy::header(Kind::File, 0o600, len),
                            file,
                        )?;
                    }
                    Source::Path(pattern) => {
                        for found in find(files, pattern)? {
                            self.copy(writer, files, pattern, &found, &to, &mut place_of)?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    fn copy(
        &self,
        writer: &mut LayerWriter<'_>,
        files: &dyn Files,
        pattern: &str,
        found: &[String],
        to: &[String],
        place_of: &mut dyn FnMut(&str) -> Result<Vec<String>, Error>,
    ) -> Result<(), Error> {
        let path = files.resolve(&[], &found.join("/"))?;
        let name = found.last().map_or("", String::as_str);
        let Some((header, _)) = files.header(&path) else {
            return Err(invalid(format_args!("there is no {} to copy", found.join("/")))
                .hint("a path starts at the top of the context, without what .dockerignore, `hide` and `private` leave out"));
        };
        if self.excluded.iter().any(|it| matches(it, name)) {
            Ok(())
        } else if self.keeps_parents {
            // The folders before a `/./` are not kept.
            let dropped = pattern.split_once("/./").map_or(0, |(start, _)| names_of(start).len());
            let place = writer.below.resolve(to, &found[dropped.min(found.len())..].join("/"))?;
            writer.copy(files, &path, &place)
        } else if header.kind == Kind::Folder {
            writer.copy(files, &path, to)
        } else if self.is_add && header.kind == Kind::File && is_archive(files, &path, header.size)?
        {
            let archive = stack::decompress(files.content(&path)?, header.size)
                .context("read the archive")?;
            writer.unpack(archive, to)
        } else {
            writer.copy(files, &path, &place_of(name)?)
        }
    }

    /// Returns the file's name, the file and its length.
    fn download(
        &self,
        cache: &clawk_vmm::Cache,
        url: &str,
        policy: &clawk_vmm::Policy,
    ) -> Result<(String, std::fs::File, u64), Error> {
        let parsed = url::Url::parse(url)
            .ok()
            .filter(|it| it.scheme().starts_with("http") && !it.path().ends_with(".git"));
        let parsed = parsed.ok_or_else(|| {
            Error::new(Code::Unsupported, "ADD takes only files over HTTP")
                .hint("use `RUN git clone` for a repository")
        })?;
        let name = parsed.path().rsplit('/').find(|name| !name.is_empty()).unwrap_or("__unnamed__");
        let mut file = download(cache, url, policy, MAX_DOWNLOAD)?;
        let mut hash = Sha256::new();
        let mut buffer = vec![0; 1 << 20];
        while let len @ 1.. = file.read(&mut buffer).context("read a download")? {
            hash.update(&buffer[..len]);
        }
        let found = format!("sha256:{}", crate::digest::hex(&hash.finalize()));
        if self.checksum.as_ref().is_some_and(|wanted| *wanted != found) {
            return Err(invalid(format_args!("{url} does not match --checksum, but has {found}")));
        }
        let len = file.stream_position().and_then(|len| file.rewind().map(|()| len));
        Ok((name.into(), file, len.context("read a download")?))
    }
}

/// The host fetches it, within the rules that a step has.
pub(super) fn download(
    cache: &clawk_vmm::Cache,
    url: &str,
    policy: &clawk_vmm::Policy,
    limit: u64,
) -> Result<std::fs::File, Error> {
    let mut file = tempfile::tempfile_in(cache.path()).context("create a file in the cache")?;
    let what = clawk_message::sanitize(url);
    clawk_image::download_within(cache, &what, url, limit, &file, &|host, port| {
        policy.allows(host, port)
    })
    .map_err(vm_error)?;
    file.rewind().context("read a download")?;
    Ok(file)
}

/// The names along a path, in which `..` stops at the top.
pub(super) fn names_of(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for name in text.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." {
            names.pop();
        } else {
            names.push(name);
        }
    }
    names
}

/// The paths that `pattern` stands for. One without wildcards stands for itself.
fn find(files: &dyn Files, pattern: &str) -> Result<Vec<Vec<String>>, Error> {
    let has_wildcards = |text: &str| text.contains(['*', '?', '[']);
    let mut found = vec![Vec::new()];
    for part in names_of(pattern) {
        let mut next = Vec::new();
        while let Some(path) = found.pop() {
            if !has_wildcards(pattern) {
                next.push(child(&path, part));
                continue;
            }
            let folder = files.resolve(&[], &path.join("/"))?;
            let names = if files.is_folder(&folder) { files.names(&folder)? } else { Vec::new() };
            if part == "**" {
                let folders = names.iter().filter(|name| files.is_folder(&child(&folder, name)));
                found.extend(folders.map(|name| child(&path, name)));
                next.push(path);
            } else {
                next.extend(
                    names.iter().filter(|name| matches(part, name)).map(|name| child(&path, name)),
                );
            }
        }
        found = next;
    }
    found.sort();
    Ok(found)
}

/// Docker goes by the content, and not by the name.
fn is_archive(files: &dyn Files, path: &[String], len: u64) -> Result<bool, Error> {
    let mut start = Vec::new();
    files.content(path)?.take(3).read_to_end(&mut start).context("read a file")?;
    if start == b"BZh" && path.last().is_some_and(|name| name.contains(".t")) {
        return Err(Error::new(Code::Unsupported, "ADD cannot unpack bzip2")
            .hint("COPY the file, and unpack it with RUN"));
    }
    let first = stack::decompress(files.content(path)?, len)
        .and_then(|mut tar| stack::read_header(&mut tar));
    Ok(matches!(first, Ok(Some(_))))
}
