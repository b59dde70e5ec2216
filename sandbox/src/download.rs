//! Small documents from the web.

use std::io::{Read, Seek};

use clawk_api::Error;
use clawk_message::Context;
use clawk_vmm::{ByteSize, Cache};

use crate::error::vm_error;

/// The list of a busy package's releases is the largest.
const LIMIT: ByteSize = ByteSize::mib(64);

pub(crate) fn text(cache: &Cache, what: &str, url: &str) -> Result<String, Error> {
    let mut file = tempfile::tempfile().context("create a temporary file")?;
    clawk_image::download(cache, what, url, LIMIT.bytes(), &file).map_err(vm_error)?;
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).context("read a temporary file")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
