//! One place where a workspace may have a `clawk.mod`, and what was found there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::paths::{Resolver, folder_of};
use super::syntax::Template;
use super::{FILE_NAME, ModFile, inert};
use crate::{Error, RuleSet};

#[derive(Debug, Default)]
pub(super) struct Part {
    pub folder: PathBuf,
    pub file: PathBuf,
    /// `None` if there is no file.
    pub digest: Option<String>,
    /// Its paths are resolved.
    pub template: Template,
    pub policies: BTreeMap<String, RuleSet>,
    pub warnings: Vec<String>,
}

impl Part {
    pub fn in_folder(folder: &Path, own_folders: &[&Path]) -> Result<Self, Error> {
        let file = folder.join(FILE_NAME);
        Self::new(&file, ModFile::read(&file)?, own_folders)
    }

    pub fn new(file: &Path, found: Option<ModFile>, own_folders: &[&Path]) -> Result<Self, Error> {
        let folder = folder_of(file);
        let file = folder.join(file.file_name().unwrap_or_default());
        let Some(ModFile { digest, blocks, mut warnings, .. }) = found else {
            return Ok(Self { folder, file, ..Self::default() });
        };
        let (mut template, mut policies) = (blocks.sandbox.unwrap_or_default(), blocks.policies);
        let resolver = Resolver { file: &file, own_folders };
        resolver.supplies(&mut template.supplies)?;
        resolver.machine(&mut template.vm)?;
        for path in &mut template.includes {
            *path = resolver.repository(path)?;
        }

        let shown = inert(file.display());
        let mut ignore = |what: &str| {
            warnings.push(format!("{shown}: {what} ignored; only `clawk apply -f` can set that"));
        };
        if policies.remove(RuleSet::DEFAULT).is_some() {
            ignore("`policy default` is");
        }
        if !blocks.namespaces.is_empty() {
            ignore("a `namespace` block is");
        }
        Ok(Self { folder, file, digest: Some(digest), template, policies, warnings })
    }

    pub fn is_root(&self) -> bool {
        !self.template.includes.is_empty()
    }

    /// What its repository is called.
    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// A repository also answers to the name of its `sandbox` block.
    pub fn is_called(&self, name: &str) -> bool {
        self.name() == name || self.template.name.as_deref() == Some(name)
    }
}
