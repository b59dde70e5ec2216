//! From a workspace's `clawk.mod` files to a record.
//!
//! A [`ConfigFile`] is one file, parsed. A [`Blueprint`] is all the files of a workspace, with their
//! paths resolved. Each is read once, so what is approved is what is used. The repository is not
//! trusted, so only an [`Approved`] blueprint becomes a record.

mod approval;
mod compose;
mod conflicts;
mod demands;
mod file;
mod layout;
mod narrowing;
mod paths;
mod recipe;
mod source;
mod text;

use std::path::{Path, PathBuf};

use clawk_api::{Code, Error};
use clawk_config::{FILE_NAME, suggest};
use clawk_message::sanitize;
use clawk_vmm::ImageRef;

use self::approval::Approval;
pub(crate) use self::approval::Approved;
pub(crate) use self::compose::Base;
pub(crate) use self::file::ConfigFile;
pub(crate) use self::narrowing::Limits;
pub(crate) use self::paths::typed_share;
pub(crate) use self::recipe::Recipe;
use self::source::Source;
use crate::store::{Home, Record, Workspace, resolve};

/// The repositories of a workspace, and what their files ask for.
#[derive(Debug, Default)]
pub struct Blueprint {
    /// The file with `includes`, if there is one.
    root: Option<Source>,
    repos: Vec<Source>,
    /// Places above that held a root when they were last approved. They count only for the review.
    former_roots: Vec<Source>,
    /// How its image is made, if that is not just named.
    recipe: Option<Recipe>,
}

impl Blueprint {
    /// What the file at the top of `workspace` says. No path in it may reach into clawk's own folders.
    pub fn of(workspace: &Workspace, home: &Home) -> Result<Self, Error> {
        Self::from_source(Source::in_folder(workspace.root(), home)?, home)
    }

    /// What the file at `path` says.
    pub fn from_file(path: &Path, home: &Home) -> Result<Self, Error> {
        Self::from_source(Source::new(path, Some(ConfigFile::require(home, path)?), home)?, home)
    }

    /// The nearest file with `includes`, here or above; or else the repository's own.
    pub fn nearest(home: &Home, workspace: &Workspace) -> Result<Self, Error> {
        let mut passed = Vec::new();
        let mut root = None;
        for path in workspace.here().ancestors().map(|folder| folder.join(FILE_NAME)) {
            let found = ConfigFile::read(home, &path)?;
            let block = found.as_ref().and_then(|file| file.blocks.sandbox.as_ref());
            if block.is_some_and(|block| !block.includes.is_empty()) {
                root = Some((path, found));
                break;
            }
            passed.push((path, found));
        }
        let own = workspace.root().join(FILE_NAME);
        let (path, found) = root
            .or_else(|| passed.extract_if(.., |(path, _)| *path == own).next())
            .unwrap_or((own, None));
        let mut blueprint = Self::from_source(Source::new(&path, found, home)?, home)?;
        for (path, found) in passed {
            if Approval::was_root(home, &path)? {
                blueprint.former_roots.push(Source::new(&path, found, home)?);
            }
        }
        Ok(blueprint)
    }

    fn from_source(source: Source, home: &Home) -> Result<Self, Error> {
        if !source.is_root() {
            return Ok(Self { repos: vec![source], ..Self::default() });
        }
        let includes = source.block.includes.clone();
        let mut blueprint = Self { root: Some(source), ..Self::default() };
        includes.iter().try_for_each(|folder| blueprint.include(folder, home))?;
        Ok(blueprint)
    }

    /// What the files that `record` was made from now say, for the repositories that it has.
    pub fn of_record(record: &Record, home: &Home) -> Result<Self, Error> {
        if !record.is_ticket(home) && !record.trees.is_empty() {
            return Self::of(&home.workspace_at(record.workspace.clone()), home);
        }
        let mut blueprint = Self::default();
        for file in record.sources.keys() {
            let source = Source::new(file, ConfigFile::read(home, file)?, home)?;
            if source.is_root() && blueprint.root.is_none() {
                if source.block.includes.contains(&source.folder) {
                    blueprint
                        .repos
                        .push(Source { folder: source.folder.clone(), ..Source::default() });
                }
                blueprint.root = Some(source);
            } else {
                blueprint.repos.push(source);
            }
        }
        Ok(blueprint)
    }

    /// Reads the Dockerfile or the `devcontainer.json` that stands for the image, if one does. The
    /// `flag` takes the place of the files' `image`.
    pub fn with_recipe(mut self, home: &Home, flag: Option<&ImageRef>) -> Result<Self, Error> {
        let named = self.vm()?.image;
        let (path, top) = match (flag, named.as_deref().map(str::parse)) {
            (Some(ImageRef::Path(path)), _) => {
                let path = resolve(path);
                let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
                let own = self.parts().map(|it| &it.folder).find(|top| path.starts_with(top));
                let top =
                    own.cloned().unwrap_or_else(|| home.workspace_at(folder.into()).root().into());
                (path, top)
            }
            (None, Some(Ok(ImageRef::Path(path)))) => {
                let declaring = self.parts().filter(|it| it.block.vm.image == named).last();
                (path, declaring.map(|it| it.folder.clone()).unwrap_or_default())
            }
            _ => return Ok(self),
        };
        self.recipe = Recipe::read(home, &path, &top)?;
        Ok(self)
    }

    pub fn defines_runner(&self, name: &clawk_api::Runner) -> bool {
        self.parts().any(|source| source.runners.contains_key(name.name()))
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        self.recipe.as_ref()
    }

    fn recipe_sources(&self) -> impl Iterator<Item = &Source> + Clone {
        self.recipe.iter().flat_map(|recipe| &recipe.sources)
    }

    /// Adds the repository whose top is `folder`, unless it is there.
    pub fn include(&mut self, folder: &Path, home: &Home) -> Result<(), Error> {
        if self.repos.iter().any(|repo| repo.folder == folder) {
            return Ok(());
        }
        let source = match &self.root {
            Some(root) if root.file == folder.join(FILE_NAME) => {
                Source { folder: folder.into(), ..Source::default() }
            }
            _ => Source::in_folder(folder, home)?,
        };
        let refuse =
            |message, hint| Err(Error::new(Code::InvalidConfig, sanitize(message)).hint(hint));
        if source.is_root() {
            let file = source.file.display();
            return refuse(format!("{file} has `includes` too"), "only the workspace's root can");
        }
        if let Some(twin) = self.repos.iter().find(|repo| repo.name() == source.name()) {
            let first = twin.folder.display();
            let second = folder.display();
            return refuse(format!("{first} and {second} have the same name"), "rename one folder");
        }
        self.repos.push(source);
        Ok(())
    }

    /// The folder of the repository that is called `name`.
    pub fn find(&self, name: &str) -> Result<PathBuf, Error> {
        let found = self.repos.iter().find(|repo| repo.is_called(name.trim_end_matches('/')));
        found.map(|repo| repo.folder.clone()).ok_or_else(|| {
            let names: Vec<_> = self.repos.iter().map(Source::name).collect();
            let hint = suggest(name, &names.iter().map(String::as_str).collect::<Vec<_>>());
            Error::new(
                Code::NotFound,
                sanitize(format_args!("the workspace has no repository {name}")),
            )
            .hint(sanitize(hint))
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
    fn parts(&self) -> impl Iterator<Item = &Source> + Clone {
        self.repos.iter().chain(&self.root)
    }

    /// The parts that stand for a file. A root that includes itself has one more that does not.
    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.parts().filter(|source| source.file.is_absolute())
    }
}
