//! Finding the files that shape a workspace. Each is read once, so what is approved is what is used.

use std::path::{Path, PathBuf};

use super::approval::Approval;
use super::part::Part;
use super::{FILE_NAME, ModFile, inert, suggest};
use crate::{Error, Home, Workspace};

/// The repositories of a workspace, and what their files ask for.
#[derive(Debug)]
pub struct Blueprint {
    /// The file with `includes`, if there is one.
    pub(super) root: Option<Part>,
    pub(super) repos: Vec<Part>,
    /// Places above that held a root when they were last approved. They count only for the review.
    pub(super) former_roots: Vec<Part>,
}

impl Blueprint {
    /// What the file at the top of `workspace` says. No path in it may reach into `own_folders`.
    pub fn of(workspace: &Workspace, own_folders: &[&Path]) -> Result<Self, Error> {
        Self::from_part(Part::in_folder(workspace.root(), own_folders)?, own_folders)
    }

    /// What the file at `path` says.
    pub fn from_file(path: &Path, own_folders: &[&Path]) -> Result<Self, Error> {
        Self::from_part(Part::new(path, Some(ModFile::require(path)?), own_folders)?, own_folders)
    }

    /// The nearest file with `includes`, here or above; or else the repository's own.
    pub fn nearest(
        home: &Home,
        workspace: &Workspace,
        own_folders: &[&Path],
    ) -> Result<Self, Error> {
        let (mut passed, mut root) = (Vec::new(), None);
        for path in workspace.here().ancestors().map(|folder| folder.join(FILE_NAME)) {
            let found = ModFile::read(&path)?;
            let template = found.as_ref().and_then(|file| file.blocks.sandbox.as_ref());
            if template.is_some_and(|template| !template.includes.is_empty()) {
                root = Some((path, found));
                break;
            }
            passed.push((path, found));
        }
        let own = workspace.root().join(FILE_NAME);
        let (path, found) = root
            .or_else(|| passed.extract_if(.., |(path, _)| *path == own).next())
            .unwrap_or((own, None));
        let mut blueprint = Self::from_part(Part::new(&path, found, own_folders)?, own_folders)?;
        for (path, found) in passed {
            if Approval::was_root(home, &path)? {
                blueprint.former_roots.push(Part::new(&path, found, own_folders)?);
            }
        }
        Ok(blueprint)
    }

    fn from_part(part: Part, own_folders: &[&Path]) -> Result<Self, Error> {
        if !part.is_root() {
            return Ok(Self { root: None, repos: vec![part], former_roots: Vec::new() });
        }
        let includes = part.template.includes.clone();
        let mut blueprint = Self { root: Some(part), repos: Vec::new(), former_roots: Vec::new() };
        includes.iter().try_for_each(|folder| blueprint.include(folder, own_folders))?;
        Ok(blueprint)
    }

    /// Adds the repository whose top is `folder`, unless it is there.
    pub fn include(&mut self, folder: &Path, own_folders: &[&Path]) -> Result<(), Error> {
        if self.repos.iter().any(|repo| repo.folder == folder) {
            return Ok(());
        }
        let part = match &self.root {
            Some(root) if root.file == folder.join(FILE_NAME) => {
                Part { folder: folder.into(), ..Part::default() }
            }
            _ => Part::in_folder(folder, own_folders)?,
        };
        let refuse = |message: String| Err(Error::Invalid(inert(message)));
        if part.is_root() {
            let file = part.file.display();
            return refuse(format!("{file} has `includes` too; only the workspace's root can"));
        }
        if let Some(twin) = self.repos.iter().find(|repo| repo.name() == part.name()) {
            let (first, second) = (twin.folder.display(), folder.display());
            return refuse(format!("{first} and {second} have the same name; rename one folder"));
        }
        self.repos.push(part);
        Ok(())
    }

    /// The folder of the repository that is called `name`.
    pub fn find(&self, name: &str) -> Result<PathBuf, Error> {
        let found = self.repos.iter().find(|repo| repo.is_called(name.trim_end_matches('/')));
        found.map(|repo| repo.folder.clone()).ok_or_else(|| {
            let names: Vec<_> = self.repos.iter().map(Part::name).collect();
            let hint = suggest(name, &names.iter().map(String::as_str).collect::<Vec<_>>());
            Error::Invalid(inert(format_args!("the workspace has no repository {name}; {hint}")))
        })
    }

    /// Leaves out every repository but these.
    pub fn keep_only(&mut self, folders: &[PathBuf]) {
        self.repos.retain(|repo| folders.contains(&repo.folder));
    }

    /// The file with `includes`, if there is one.
    pub fn root_file(&self) -> Option<&Path> {
        self.root.as_ref().map(|root| root.file.as_path())
    }

    /// The folders of its repositories.
    pub fn repos(&self) -> impl Iterator<Item = &Path> {
        self.repos.iter().map(|repo| repo.folder.as_path())
    }

    /// In rising order of precedence.
    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> + Clone {
        self.repos.iter().chain(&self.root)
    }

    /// The parts that stand for a file. A root that includes itself has one more that does not.
    pub(super) fn sources(&self) -> impl Iterator<Item = &Part> {
        self.parts().filter(|part| part.file.is_absolute())
    }
}
