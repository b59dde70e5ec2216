//! One place where a workspace may have a `clawk.mod`, and what was found there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_config::{FILE_NAME, RuleSet, RunnerBlock, SandboxBlock};
use clawk_message::sanitize;

use super::ConfigFile;
use super::paths::{Resolver, folder_of};
use crate::store::Home;

#[derive(Debug, Default)]
pub(super) struct Source {
    pub folder: PathBuf,
    pub file: PathBuf,
    /// `None` if there is no file.
    pub digest: Option<String>,
    /// Its paths are resolved.
    pub block: SandboxBlock,
    pub policies: BTreeMap<String, RuleSet>,
    pub runners: BTreeMap<String, RunnerBlock>,
    pub warnings: Vec<String>,
    /// What a file of another kind asks for, beside its `block`.
    pub asks: Vec<String>,
}

impl Source {
    pub fn in_folder(folder: &Path, home: &Home) -> Result<Self, Error> {
        let file = folder.join(FILE_NAME);
        Self::new(&file, ConfigFile::read(home, &file)?, home)
    }

    pub fn new(file: &Path, found: Option<ConfigFile>, home: &Home) -> Result<Self, Error> {
        let folder = folder_of(home, file);
        let file = folder.join(file.file_name().unwrap_or_default());
        let Some(ConfigFile { digest, blocks, mut warnings, .. }) = found else {
            return Ok(Self { folder, file, ..Self::default() });
        };
        let mut block = blocks.sandbox.unwrap_or_default();
        let mut policies = blocks.policies;
        let resolver = Resolver { file: &file, home };
        resolver.guest(&mut block.guest)?;
        resolver.vm(&mut block.vm)?;
        for path in &mut block.includes {
            *path = resolver.repository(path)?;
        }

        let shown = sanitize(file.display());
        let mut ignore = |what: &str| {
            warnings.push(format!("{shown}: {what} ignored; only `clawk apply -f` can set that"));
        };
        if policies.remove(RuleSet::DEFAULT).is_some() {
            ignore("`policy default` is");
        }
        if !blocks.namespaces.is_empty() {
            ignore("a `namespace` block is");
        }
        let mut runners = blocks.runners;
        for runner in runners.values_mut() {
            // These read the user's own files.
            if !std::mem::take(&mut runner.carry).is_empty() | runner.login.take().is_some() {
                ignore("a runner's `carry` and `login` are");
            }
        }
        Ok(Self {
            folder,
            file,
            digest: Some(digest),
            block,
            policies,
            runners,
            warnings,
            asks: Vec::new(),
        })
    }

    pub fn is_root(&self) -> bool {
        !self.block.includes.is_empty()
    }

    /// What its repository is called.
    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// A repository also answers to the name of its `sandbox` block.
    pub fn is_called(&self, name: &str) -> bool {
        self.name() == name || self.block.name.as_deref() == Some(name)
    }
}
