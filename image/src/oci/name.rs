//! Image names, as Docker reads them: `[host[:port]/]path[:tag][@digest]`.

use std::fmt;
use std::str::FromStr;

use crate::digest::Digest;
use crate::{Error, Result};

/// The host of a name that has none.
pub(super) const DOCKER_HUB: &str = "docker.io";

/// A well-formed name, so its parts are safe in URLs. Two spellings of one name are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    /// With its port, if it has one.
    pub(super) host: String,
    pub(super) repository: String,
    pub(super) version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Version {
    Tag(String),
    Digest(Digest),
}

/// Docker Hub goes by three names.
pub(super) fn canonical_host(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    match host.strip_suffix(DOCKER_HUB) {
        Some("index." | "registry-1.") => DOCKER_HUB.into(),
        _ => host,
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |reason| Error::InvalidReference { reference: text.into(), reason };
        let made_of = |part: &str, marks: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };

        let (rest, digest) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let (host, rest) = match rest.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, rest),
        };
        let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));

        let is_component = |part: &str| {
            let is_edge = |c: char| c.is_ascii_alphanumeric();
            made_of(part, "._-") && part.starts_with(is_edge) && part.ends_with(is_edge)
        };
        if !made_of(host, ".-:[]") || path.len() > 255 || !path.split('/').all(is_component) {
            return Err(invalid("an image is `default`, a path, or a name such as `alpine:3.22`"));
        }
        if path.contains(|c: char| c.is_ascii_uppercase()) {
            return Err(invalid("a repository's name must be lowercase"));
        }
        if !made_of(tag, "._-") || tag.starts_with(['.', '-']) || tag.len() > 128 {
            return Err(invalid("a tag has up to 128 letters, digits, `_`, `.` and `-`"));
        }
        let version = match digest.map(|digest| Digest::try_from(digest.to_owned())) {
            None => Version::Tag(tag.into()),
            Some(Ok(digest)) => Version::Digest(digest),
            Some(Err(_)) => return Err(invalid("a digest is `sha256:` and 64 hexadecimal digits")),
        };
        let host = canonical_host(host);
        let is_official = host == DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        Ok(Self { host, repository, version })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if matches!(self.version, Version::Tag(_)) { ':' } else { '@' };
        write!(f, "{}/{}{separator}{}", self.host, self.repository, self.version)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => tag.fmt(f),
            Self::Digest(digest) => digest.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, full) in [
            ("alpine", format!("{DOCKER_HUB}/library/alpine:latest")),
            (&format!("index.{DOCKER_HUB}/alpine:3"), format!("{DOCKER_HUB}/library/alpine:3")),
            ("team/app:v1.2", format!("{DOCKER_HUB}/team/app:v1.2")),
            ("localhost/app", "localhost/app:latest".into()),
            ("[::1]:5000/a/b-c", "[::1]:5000/a/b-c:latest".into()),
            (&format!("Reg.test:444/app:old@{digest}"), format!("reg.test:444/app@{digest}")),
        ] {
            assert_eq!(text.parse::<Name>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn what_could_bend_a_url_is_refused() {
        for text in
            ["", "a b", "App", "a/../b", "a//b", "a:", "a:..", "a:b/c/", "a?x", "a@sha256:1"]
        {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }
}
