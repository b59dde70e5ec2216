//! A tree of files to copy from or into: a build's context, or a stage.

use std::io::Read;

use clawk_api::{Code, Error};
use clawk_image::stack::{Header, Kind, View};
use clawk_message::sanitize;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A path here is a list of names from the top, and has no symlink in it.
pub(crate) trait Files {
    /// What is at `path`, with a number that its hard links share.
    fn header(&self, path: &[String]) -> Option<(Header, u64)>;

    /// The names in a folder, in order.
    fn names(&self, path: &[String]) -> Result<Vec<String>, Error>;

    fn content(&self, path: &[String]) -> Result<Box<dyn Read>, Error>;

    fn is_folder(&self, path: &[String]) -> bool {
        self.header(path).is_some_and(|(header, _)| header.kind == Kind::Folder)
    }

    /// Where `text` leads from the folder `start`, whether or not something is there. As in a
    /// container, neither a symlink nor `..` leads above the top.
    fn resolve(&self, start: &[String], text: &str) -> Result<Vec<String>, Error> {
        let mut path = if text.starts_with('/') { Vec::new() } else { start.to_vec() };
        let mut pending: Vec<String> = text.rsplit('/').map(String::from).collect();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            match name.as_str() {
                "" | "." => continue,
                ".." => {
                    path.pop();
                    continue;
                }
                _ => path.push(name),
            }
            if let Some((Header { kind: Kind::Symlink(target), .. }, _)) = self.header(&path) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(invalid(format_args!("{text} is a symlink that never resolves")));
                }
                path.truncate(if target.starts_with('/') { 0 } else { path.len() - 1 });
                pending.extend(target.rsplit('/').map(String::from));
            }
        }
        Ok(path)
    }

    /// The start of a text file, if there is one.
    fn text(&self, path: &str) -> Option<String> {
        let path = self.resolve(&[], path).ok()?;
        self.header(&path).filter(|(header, _)| header.kind == Kind::File)?;
        let mut bytes = Vec::new();
        self.content(&path).ok()?.take(1 << 20).read_to_end(&mut bytes).ok()?;
        Some(clawk_config::decode(&bytes))
    }
}

pub(crate) fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidConfig, sanitize(message))
}

/// Matches as Docker does: `*` stays within one name, and `**` spans folders.
pub(super) fn matches(pattern: &str, path: &str) -> bool {
    let mode = gix_glob::wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
    gix_glob::wildmatch(pattern.into(), path.into(), mode)
}

impl Files for View<'_> {
    fn header(&self, path: &[String]) -> Option<(Header, u64)> {
        View::header(self, path).map(|(header, number)| (header, number as u64))
    }

    fn names(&self, path: &[String]) -> Result<Vec<String>, Error> {
        Ok(View::names(self, path))
    }

    fn content(&self, path: &[String]) -> Result<Box<dyn Read>, Error> {
        Ok(View::content(self, path))
    }
}
