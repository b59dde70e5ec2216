//! The `kata` kernel: the arm64 build that Kata Containers publishes, for macOS.

use std::io;
use std::path::Path;

use super::{Kernel, vmlinux};
use crate::compression::Compression;
use crate::digest::{Hashing, Kind};
use crate::download::{self, PlainHttp};
use crate::error::At;
use crate::folder::Draft;
use crate::progress::Task;
use crate::region::Region;
use crate::store::Key;
use crate::{Error, Progress, Result};

const MAX_ARCHIVE: u64 = 1 << 30;

/// A file in a zstd tar.
struct Release<'a> {
    url: &'a str,
    sha256: &'a str,
    member: &'a str,
}

/// The one that Apple's `container` pins, by the same digest.
const RELEASE: Release<'_> = Release {
    url: "https://github.com/kata-containers/kata-containers/releases/download/3.28.0/kata-static-3.28.0-arm64.tar.zst",
    sha256: "f63d54507d1f18635d94475077e4c2330de4d8e05cedf25f7c38f063b0e66a91",
    member: "opt/kata/share/kata-containers/vmlinux-6.18.15-186",
};

pub(crate) fn key() -> Key {
    Key::named("kata", &format!("{} {}", RELEASE.sha256, RELEASE.member))
}

pub(crate) fn fetch(parent: &Path, progress: &dyn Progress) -> Result<Kernel> {
    if !cfg!(target_arch = "aarch64") {
        return Err(Error::InvalidKernel("`kata` is only for arm64; use `stock`".into()));
    }
    let task = Task::start(progress, "Fetching the kernel of Kata Containers (570 MiB)", None);
    let draft = Draft::new(parent)?;
    let kernel = vmlinux::unpack(RELEASE.fetch(draft.scratch(), &task)?)?;
    Kernel::create(draft, "kata", &kernel, Default::default())
}

impl Release<'_> {
    /// Nothing in the archive is looked at before its digest is known to be right.
    fn fetch(&self, scratch: &Path, task: &Task) -> Result<Vec<u8>> {
        let file = tempfile::tempfile_in(scratch).at("write to", scratch)?;
        download::fetch(self.url, PlainHttp::LoopbackOnly, &file, MAX_ARCHIVE, task)?;
        let content = Region::new(file).at("read", scratch)?;
        let actual = Hashing::new(content.clone(), Kind::Sha256).finish().at("read", scratch)?;
        if actual.hex() != self.sha256 {
            let reason = format!("its digest is {actual}, not sha256:{}", self.sha256);
            return Err(Error::Download { url: self.url.into(), reason });
        }
        task.detail("Unpacking the kernel");
        let extract = || {
            let mut archive =
                tar::Archive::new(Compression::Zstd.decode(content.clone(), content.len())?);
            for entry in archive.entries()? {
                let entry = entry?;
                if entry.path()?.ends_with(self.member) {
                    return vmlinux::read_bounded(entry);
                }
            }
            Err(io::Error::other(format!("it has no {}", self.member)))
        };
        extract().at("unpack", self.url)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::digest::Digest;
    use crate::progress::Silent;

    /// Serves an archive like Kata's once, and returns its URL and digest.
    fn published() -> (String, Digest) {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, content) in [("./opt/vmlinux-1-debug", "other"), ("./opt/vmlinux-1", "kernel")] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, name, content.as_bytes()).unwrap();
        }
        let body = zstd::encode_all(&*tar.into_inner().unwrap(), 1).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let digest = Digest::of(Kind::Sha256, &body);
        let url = format!("http://{}/kata.tar.zst", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
            client.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        });
        (url, digest)
    }

    fn fetch(member: &str, sha256: Option<&str>) -> Result<Vec<u8>> {
        let (url, digest) = published();
        let scratch = tempfile::tempdir().unwrap();
        let release = Release { url: &url, sha256: sha256.unwrap_or(digest.hex()), member };
        release.fetch(scratch.path(), &Task::start(&Silent, "", None))
    }

    #[test]
    fn the_kernel_is_taken_only_from_the_archive_that_was_pinned() {
        assert_eq!(fetch("opt/vmlinux-1", None).unwrap(), b"kernel");
        let swapped = fetch("opt/vmlinux-1", Some(RELEASE.sha256)).unwrap_err().to_string();
        assert!(swapped.contains("its digest is"), "{swapped}");
        let lacking = fetch("opt/vmlinux-2", None).unwrap_err().to_string();
        assert!(lacking.ends_with("it has no opt/vmlinux-2"), "{lacking}");
    }
}
