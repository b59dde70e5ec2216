//! A Dockerfile or a `devcontainer.json` in place of an image's name. Each file is read once, and
//! is approved as a `clawk.mod` is.

use std::path::{Path, PathBuf};

use clawk_api::{Code, Error};
use clawk_config::devcontainer::DevContainer;
use clawk_config::dockerfile::Dockerfile;
use clawk_message::sanitize;
use clawk_vmm::{Image, ImageRef};

use super::source::Source;
use super::text;
use crate::build::{self, BuildOptions, Context, Site, Stage, invalid};
use crate::digest;
use crate::error::vm_error;
use crate::store::{Home, Tree, resolve};

const CONTAINER_FILE: &str = "devcontainer.json";
const DOCKERFILES: [&str; 2] = ["Dockerfile", "Containerfile"];

/// How an image is made.
#[derive(Debug)]
pub(crate) struct Recipe {
    /// The file that was named.
    pub(crate) file: PathBuf,
    container: Option<DevContainer>,
    build: Option<Build>,
    /// The Dockerfile comes first.
    pub(super) sources: Vec<Source>,
}

#[derive(Debug)]
struct Build {
    path: PathBuf,
    file: Dockerfile,
    context: PathBuf,
    ignored: String,
    options: BuildOptions,
}

/// `path` without symlinks. Outside `top`, a build could copy any of the user's files, and an
/// error could quote one.
fn confine(path: &Path, top: &Path) -> Result<PathBuf, Error> {
    let real = path.canonicalize().map_err(|cause| {
        Error::new(
            Code::NotFound,
            sanitize(format_args!("cannot find {}: {cause}", path.display())),
        )
    })?;
    if !real.starts_with(top) {
        let message = format_args!("{} leads out of {}", path.display(), top.display());
        return Err(Error::new(Code::UnsafePath, sanitize(message))
            .hint("an image is built only from a repository's own files"));
    }
    Ok(real)
}

impl Recipe {
    /// The file that `path` stands for, if that says how to make an image and is no image itself.
    pub(crate) fn file_at(path: &Path) -> Option<PathBuf> {
        if path.is_dir() {
            let names = [CONTAINER_FILE].into_iter().chain(DOCKERFILES);
            let found =
                names.map(|name| path.join(name)).find(|file| file.symlink_metadata().is_ok());
            return found.filter(|_| !path.join("oci-layout").exists());
        }
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let is_dockerfile = DOCKERFILES.iter().any(|it| name.contains(&it.to_lowercase()));
        let is_archive = name.contains(".tar") || name.ends_with(".tgz");
        (name.ends_with(CONTAINER_FILE) || is_dockerfile && !is_archive).then(|| path.into())
    }

    /// What is at `path` in the repository `top`, which is the context of a Dockerfile. One that is
    /// named by its folder has that as its context.
    pub(super) fn read(home: &Home, path: &Path, top: &Path) -> Result<Option<Self>, Error> {
        let Some(file) = Self::file_at(path) else { return Ok(None) };
        if !file.to_string_lossy().ends_with(CONTAINER_FILE) {
            let context = if path.is_dir() { path } else { top };
            return Self::of_dockerfile(&file, context, top, BuildOptions::default()).map(Some);
        }
        let file = confine(&file, top)?;
        let text = text::read(&file)?;
        let container = DevContainer::parse(&file, &text, top)?;
        let folder = file.parent().unwrap_or(top);
        let mut recipe = match &container.build {
            Some(build) => {
                let options =
                    BuildOptions { arguments: build.args.clone(), target: build.target.clone() };
                Self::of_dockerfile(
                    &folder.join(&build.dockerfile),
                    &folder.join(&build.context),
                    top,
                    options,
                )?
            }
            None => Self { file: file.clone(), container: None, build: None, sources: Vec::new() },
        };
        if let Some(image) = &container.image
            && matches!(image.parse().map_err(vm_error)?, ImageRef::Path(_))
        {
            return Err(invalid(format_args!("{}: the image {image} is a path", file.display()))
                .hint("name one in a registry"));
        }
        home.check_shareable(top)?;
        recipe.sources.push(describe_container(&container, &file, &text, top));
        Ok(Some(Self { file, container: Some(container), ..recipe }))
    }

    pub(crate) fn of_dockerfile(
        file: &Path,
        context: &Path,
        top: &Path,
        options: BuildOptions,
    ) -> Result<Self, Error> {
        let path = confine(file, top)?;
        let context = confine(context, top)?;
        let text = text::read(&path)?;
        let file = Dockerfile::parse(&path, &text)?;
        let lists = [path.with_added_extension("dockerignore"), context.join(".dockerignore")];
        let ignored = match lists.iter().find(|list| list.symlink_metadata().is_ok()) {
            Some(list) => text::read(&confine(list, top)?)?,
            None => String::new(),
        };
        let mut asks = vec![format!("build an image, which can copy from {}", context.display())];
        for instruction in file
            .stages
            .iter()
            .flat_map(|stage| [&stage.from].into_iter().chain(&stage.instructions))
        {
            if ["FROM", "RUN", "ADD"].contains(&instruction.keyword.as_str()) {
                asks.push(build::title(instruction));
            }
        }
        let source = Source {
            folder: top.into(),
            file: path.clone(),
            digest: Some(digest::short(&text)),
            asks,
            ..Source::default()
        };
        let build = Build { path: path.clone(), file, context, ignored, options };
        Ok(Self { file: path, container: None, build: Some(build), sources: vec![source] })
    }

    /// It differs whenever the files describe another image. What they copy does not count.
    pub(super) fn digest(&self) -> String {
        let build =
            self.build.as_ref().map(|it| (&self.sources[0].digest, &it.context, &it.options));
        let container = self.container.as_ref().map(|it| (&it.image, &it.features, &it.image_env));
        digest::short(format!("{build:?} {container:?}"))
    }

    /// Builds it, with the steps that the cache has. What the `trees` hide is not copied.
    pub(crate) fn make(&self, site: Site<'_>, trees: &[Tree]) -> Result<Image, Error> {
        let named = self.container.as_ref().and_then(|it| it.image.as_deref());
        let mut stage = match (&self.build, named) {
            (Some(build), _) => {
                let mut context = Context::open(&build.context, trees)?;
                context.ignore(&build.ignored);
                build::build(site, &build.path, &build.file, &context, &build.options)?
            }
            (None, name) => {
                let reference = name.unwrap_or_default().parse().map_err(vm_error)?;
                Stage::new(site, Some(site.home.cache.image(&reference).map_err(vm_error)?))?
            }
        };
        if let Some(container) = &self.container {
            let folder = resolve(self.file.parent().unwrap_or(&self.file));
            build::add_features(&mut stage, container, &Context::open(&folder, trees)?)?;
        }
        let name = self.file.display().to_string();
        stage.finish(&name, &name)
    }
}

fn describe_container(container: &DevContainer, file: &Path, text: &str, top: &Path) -> Source {
    let mut source = Source {
        folder: top.into(),
        file: file.into(),
        digest: Some(digest::short(text)),
        ..Source::default()
    };
    source.block.guest.env.clone_from(&container.env);
    source.block.on_create.clone_from(&container.on_create);
    source.block.on_up.clone_from(&container.on_up);
    source.block.forwards.clone_from(&container.forwards);
    let asks = &mut source.asks;
    asks.extend(container.image.iter().map(|image| format!("boot the image {image}")));
    asks.extend(container.build.iter().map(|build| format!("build {}", build.dockerfile)));
    asks.extend(container.features.iter().map(|it| format!("install the feature {}", it.id)));
    asks.extend(
        container
            .on_create
            .iter()
            .chain(&container.on_up)
            .map(|line| format!("run in the guest: {line}")),
    );
    if !container.left_out.is_empty() {
        let (file, names) = (file.display(), container.left_out.join(", "));
        source.warnings.push(sanitize(format_args!("{file}: these are left out: {names}")));
    }
    source
}
