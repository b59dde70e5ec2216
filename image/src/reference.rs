//! How users name images and kernels.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::oci::Name;
use crate::{Error, Result};

/// Names an image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ImageRef {
    /// `default`: Debian 13 with everyday development tools, built on this host.
    #[default]
    Default,
    /// A `docker save` tar, an OCI archive or an OCI folder. Text is a path if it starts with `/`,
    /// `./` or `../`, ends in `.tar`, `.tar.gz`, `.tgz` or `.tar.zst`, or names an OCI folder.
    Path(PathBuf),
    /// An image in a registry, such as `alpine:3.22`.
    Registry(String),
}

/// Names a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelRef {
    /// `default`: [`Fast`](Self::Fast) once that is built, else [`Stock`](Self::Stock), or on macOS
    /// [`Kata`](Self::Kata).
    #[default]
    Default,
    /// `fast`: the kernel that [`Cache::build_kernel`](crate::Cache::build_kernel) makes.
    Fast,
    /// `stock`: Debian's cloud kernel.
    Stock,
    /// `kata`: the arm64 kernel that Kata Containers publishes, which needs no apt.
    Kata,
    /// An ELF `vmlinux` or a bzImage, or on arm64 an `Image`. Text is a path if it has a `/` or
    /// names a file.
    Path(PathBuf),
    /// The same, at an `https://` address.
    Url(String),
}

fn is_explicit_path(text: &str) -> bool {
    ["/", "./", "../"].iter().any(|start| text.starts_with(start))
}

/// Writes a path so that it parses as a path again.
fn write_path(path: &Path, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let text = path.to_string_lossy();
    if is_explicit_path(&text) { f.pad(&text) } else { f.pad(&format!("./{text}")) }
}

impl FromStr for ImageRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_archive = [".tar", ".tar.gz", ".tgz", ".tar.zst"].iter().any(|e| text.ends_with(e));
        // No name in a registry looks like these.
        let is_dockerfile = ["Dockerfile", "Containerfile"].iter().any(|name| text.contains(name));
        let is_file = text.starts_with(".devcontainer") || is_dockerfile && !text.contains(':');
        if text == "default" {
            Ok(Self::Default)
        } else if is_explicit_path(text)
            || is_file
            || is_archive
            || Path::new(text).join("oci-layout").exists()
        {
            Ok(Self::Path(text.into()))
        } else {
            text.parse::<Name>().map(|_| Self::Registry(text.into()))
        }
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.pad("default"),
            Self::Path(path) => write_path(path, f),
            Self::Registry(name) => f.pad(name),
        }
    }
}

impl FromStr for KernelRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "default" => Ok(Self::Default),
            "fast" => Ok(Self::Fast),
            "stock" => Ok(Self::Stock),
            "kata" => Ok(Self::Kata),
            _ if text.starts_with("https://") || text.starts_with("http://") => {
                Ok(Self::Url(text.into()))
            }
            _ if text.contains('/') || Path::new(text).is_file() => Ok(Self::Path(text.into())),
            _ => Err(Error::InvalidReference {
                reference: text.into(),
                reason: "a kernel is `fast`, `stock`, `kata`, a path or a URL",
            }),
        }
    }
}

impl fmt::Display for KernelRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.pad("default"),
            Self::Fast => f.pad("fast"),
            Self::Stock => f.pad("stock"),
            Self::Kata => f.pad("kata"),
            Self::Path(path) => write_path(path, f),
            Self::Url(url) => f.pad(url),
        }
    }
}
