//! macOS can confine only whole processes, so a jail there says that it holds nothing.

use std::io;
use std::path::PathBuf;

use crate::{Access, Need};

pub(crate) struct PathRules;
#[derive(Clone, Copy)]
pub(crate) struct Filter;

impl PathRules {
    pub(crate) fn new(_: &[(PathBuf, Access)]) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn shortfall(&self) -> Option<&'static str> {
        Some("on macOS the VM's devices are not confined, and run with your privileges")
    }
}

impl Filter {
    pub(crate) const fn new(_: &[Need]) -> Self {
        Self
    }

    pub(crate) fn for_this_process(self) -> Self {
        self
    }
}

pub(crate) fn enter(_: &PathRules, _: &Filter) -> io::Result<()> {
    Ok(())
}
