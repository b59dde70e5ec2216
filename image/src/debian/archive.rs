//! Downloads from a Debian mirror with no program of the host's.
//!
//! The release's signature vouches for the list of packages, and that list for each package. So
//! nothing is unpacked before it is known to be Debian's, and the mirror may speak plain HTTP.

use std::io::{self, Read};
use std::path::Path;

use super::index::{Index, Package};
use super::{SUITE, signature};
use crate::compression::Compression;
use crate::digest::{Hashing, Kind};
use crate::download::{self, PlainHttp};
use crate::error::At;
use crate::oci::ARCHITECTURE;
use crate::progress::Task;
use crate::region::Region;
use crate::{Error, Result};

const MAX_RELEASE: u64 = 4 << 20;

pub(crate) struct Archive {
    address: String,
    packages: String,
}

impl Archive {
    /// Fetches the list of packages. Downloads are nameless files in `scratch`.
    pub(super) fn open(address: &str, scratch: &Path, task: &Task) -> Result<Self> {
        let address = address.trim_end_matches('/');
        let url = format!("{address}/dists/{SUITE}/InRelease");
        let mut release = String::new();
        fetch(&url, MAX_RELEASE, scratch, task)?.read_to_string(&mut release).at("read", &url)?;
        let list = format!("main/binary-{ARCHITECTURE}/Packages.xz");
        let (sha256, size) = signature::signed_lines(&release, &signature::RELEASE_KEY)
            .and_then(|lines| listed(&lines, &list))
            .ok_or_else(|| refused(&url, "it does not bear Debian's signature"))?;

        let url = format!("{address}/dists/{SUITE}/{list}");
        let file = fetch_verified(&url, sha256, size, scratch, task)?;
        let mut packages = String::new();
        (Compression::Xz.decode(file, size))
            .and_then(|mut text| text.read_to_string(&mut packages))
            .at("unpack", &url)?;
        Ok(Self { address: address.into(), packages })
    }

    pub(super) fn index(&self) -> Index<'_> {
        Index::parse(&self.packages)
    }

    /// The package's files, as a tar.
    pub(super) fn files(&self, package: Package, scratch: &Path, task: &Task) -> Result<impl Read> {
        task.detail(&format!("Fetching {}", package.name()));
        let url = format!("{}/{}", self.address, package.get("Filename"));
        let size = package.get("Size").parse().unwrap_or(0);
        let deb = fetch_verified(&url, package.get("SHA256"), size, scratch, task)?;
        data_of(deb).at("unpack", &url)
    }
}

fn refused(url: &str, reason: &str) -> Error {
    Error::Download { url: url.into(), reason: reason.into() }
}

/// The SHA-256 and the size that a release gives for a file.
fn listed<'a>(release: &[&'a str], path: &str) -> Option<(&'a str, u64)> {
    let section = release.iter().skip_while(|&&line| line != "SHA256:").skip(1);
    section.take_while(|line| line.starts_with(' ')).find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [sha256, size, name] if name == path => Some((sha256, size.parse().ok()?)),
            _ => None,
        }
    })
}

fn fetch(url: &str, limit: u64, scratch: &Path, task: &Task) -> Result<Region> {
    let file = tempfile::tempfile_in(scratch).at("write to", scratch)?;
    download::fetch(url, PlainHttp::Anywhere, &file, limit, task)?;
    Region::new(file).at("read", scratch)
}

fn fetch_verified(
    url: &str,
    sha256: &str,
    size: u64,
    scratch: &Path,
    task: &Task,
) -> Result<Region> {
    let content = fetch(url, size, scratch, task)?;
    if Hashing::new(content.clone(), Kind::Sha256).finish().at("read", scratch)?.hex() != sha256 {
        let reason = "it is not the file that Debian signed; the mirror may be in the middle of \
                      an update, so try again later";
        return Err(refused(url, reason));
    }
    Ok(content)
}

/// A package is an `ar` archive, whose member `data.tar` may be compressed (deb(5)).
pub(super) fn data_of(mut deb: Region) -> io::Result<Box<dyn Read>> {
    deb.skip(b"!<arch>\n".len() as u64);
    loop {
        let mut header = [0; 60];
        deb.read_exact(&mut header)?;
        let size = String::from_utf8_lossy(&header[48..58]).trim().parse();
        let size: u64 = size.map_err(io::Error::other)?;
        if header.starts_with(b"data.tar") {
            let data = deb.slice(0, size).ok_or(io::ErrorKind::UnexpectedEof)?;
            let mut magic = [0; 6];
            data.clone().read_exact(&mut magic)?;
            return Ok(match Compression::of(&magic) {
                Some(compression) => Box::new(compression.decode(data, size)?),
                None => Box::new(data),
            });
        }
        deb.skip(size.next_multiple_of(2));
    }
}

#[cfg(test)]
#[cfg(feature = "registry")]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use super::*;
    use crate::progress::Silent;

    /// A mirror that answers one request.
    fn serve(body: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            assert_ne!(stream.read(&mut [0; 4096]).unwrap(), 0);
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        });
        address
    }

    #[test]
    fn a_mirror_can_forge_neither_the_release_nor_a_package() {
        let (scratch, task) = (tempfile::tempdir().unwrap(), Task::start(&Silent, "", None));
        let forged = serve(include_str!("../../../fuzz/inputs/debian/signed"));
        let error = Archive::open(&forged, scratch.path(), &task).err().unwrap();
        assert!(error.to_string().contains("Debian's signature"), "{error}");

        let packages = format!("Package: a\nFilename: a.deb\nSize: 5\nSHA256: {}", "0".repeat(64));
        let archive = Archive { address: serve("other"), packages };
        let package = archive.index().find("a").unwrap();
        let error = archive.files(package, scratch.path(), &task).err().unwrap();
        assert!(error.to_string().contains("not the file that Debian signed"), "{error}");
    }
}
