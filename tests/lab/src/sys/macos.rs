//! macOS has no namespaces, so a test that needs a lab fails here, as it does on Linux without root.

use std::fs::File;
use std::io::{self, ErrorKind::Unsupported};
use std::path::Path;

pub(crate) struct Namespaces {
    pub(crate) network: File,
}

impl Namespaces {
    pub(crate) fn current() -> io::Result<Self> {
        Err(Unsupported.into())
    }

    pub(crate) fn join(&self) -> io::Result<()> {
        Err(Unsupported.into())
    }
}

pub(crate) fn isolate(_etc: &Path, _files: &[(&str, String)]) -> io::Result<Namespaces> {
    Err(Unsupported.into())
}

pub(crate) fn open_tap(_name: &str) -> io::Result<File> {
    Err(Unsupported.into())
}
