//! Small documents from the web.

use std::io::{Read, Seek};

use clawk_vmm::internal::download;
use clawk_vmm::{ByteSize, Cache};

use crate::Error;
use crate::error::Context;

/// The list of a busy package's releases is the largest.
const LIMIT: ByteSize = ByteSize::mib(64);

pub(crate) fn text(cache: &Cache, what: &str, url: &str) -> Result<String, Error> {
    let mut file = tempfile::tempfile().context("create a temporary file")?;
    download(cache, what, url, LIMIT.bytes(), &file)?;
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).context("read a temporary file")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
