//! Getting the image that a sandbox is to have: fetched or built, with its toolchains.

use std::ffi::OsString;
use std::fs::File;
use std::io::Seek;
use std::path::Path;

use clawk_api::{BuildRequest, BuiltImage, Code, Error, SandboxName, Target, relay};
use clawk_guest::tool::Tool;
use clawk_image::Maintenance;
use clawk_image::stack::{self, Stack};
use clawk_message::{Context, sanitize};
use clawk_vmm::{Builder, Image, ImageRef, Kernel, Policy, Rule, Vm};

use super::copy::use_tool;
use super::process::{Manner, into_process};
use super::settings::apply;
use crate::blueprint::{Limits, Recipe};
use crate::build::{BuildOptions, ImageHosts, Site};
use crate::error::vm_error;
use crate::policy::{Compiler, Registries, Tier};
use crate::store::{GUEST_HOME, Home, Pinned, Record, Sandbox, Toolchains, resolve};

/// What a commit leaves out, beside the files that were copied in.
const NOT_COMMITTED: [&str; 5] = [
    "/var/lib/clawk",
    clawk_guest::DOWNLOADS,
    "/AGENTS.md",
    "/etc/claude-code/CLAUDE.md",
    "/lost+found",
];

/// Makes images with the machine and the rules of a record, whose kernel is pinned.
pub(super) struct Workshop<'a> {
    home: &'a Home,
    record: &'a Record,
    kernel: Kernel,
    ignores_cache: bool,
}

impl<'a> Workshop<'a> {
    pub(super) fn new(home: &'a Home, record: &'a Record) -> Result<Self, Error> {
        let kernel = Kernel::open(home.pinned_folders(record).1).map_err(vm_error)?;
        Ok(Self { home, record, kernel, ignores_cache: false })
    }

    fn machine(&self) -> Builder {
        let Record { provider, cpus, memory, .. } = *self.record;
        let builder = Vm::builder().cache(self.home.cache.clone()).provider(provider);
        builder
            .prepared_kernel(self.kernel.clone())
            .cpus(cpus)
            .memory(memory)
            .leave_templates(false)
    }

    /// The registries that `image` may reach.
    pub(super) fn hosts_of(&self, image: &Image, is_ours: bool) -> Result<Vec<Rule>, Error> {
        Registries::adopt(self.home, self.record.provider)?;
        self.home.fetch_blocklists(self.record)?;
        let record = Record { image_hosts: Vec::new(), remotes: Vec::new(), ..self.record.clone() };
        ImageHosts::of(self.home, image, is_ours, &|| self.machine(), &self.home.plan(&record)?)
    }

    fn policy(
        &self,
        base: Option<&Image>,
        is_ours: bool,
        allowed: &[Rule],
    ) -> Result<Policy, Error> {
        self.home.prepare_network(self.record)?;
        let image_hosts =
            base.map(|image| self.hosts_of(image, is_ours)).transpose()?.unwrap_or_default();
        let mut plan = self.home.plan(&Record { image_hosts, ..self.record.clone() })?;
        let origin = "this build".into();
        plan.tiers.insert(0, Tier { origin, allow: allowed.into(), ..Tier::default() });
        Compiler::default().compile(&plan.by_host())
    }

    fn at_site<T>(&self, is_ours: bool, work: impl FnOnce(Site<'_>) -> T) -> T {
        work(Site {
            home: self.home,
            machine: &|| self.machine(),
            policy: &|base, allowed| self.policy(base, is_ours, allowed),
            ignores_cache: self.ignores_cache,
        })
    }

    pub(super) fn build(&self, recipe: &Recipe) -> Result<Image, Error> {
        self.at_site(false, |site| recipe.make(site, &self.record.trees))
    }

    /// Also returns what to call the result.
    pub(super) fn install(
        &self,
        toolchains: &Toolchains,
        base: Image,
        is_ours: bool,
        name: &str,
    ) -> Result<(Image, String), Error> {
        if toolchains.is_empty() {
            return Ok((base, name.into()));
        }
        let name = format!("{name} + {}", toolchains.names().join(" "));
        Ok((self.at_site(is_ours, |site| toolchains.install(site, base, is_ours, &name))?, name))
    }
}

impl Home {
    fn parse_tag(&self, tag: &str) -> Result<ImageRef, Error> {
        match tag.parse() {
            Ok(tag @ ImageRef::Registry(_))
                if !tag.to_string().contains('@') && tag.to_string() != "scratch" =>
            {
                Ok(tag)
            }
            _ => Err(Error::new(
                Code::InvalidArgument,
                sanitize(format_args!("{tag:?} is not a tag")),
            )
            .hint("use a name in lower case, such as app:dev")),
        }
    }

    fn tag_image(&self, image: &Image, tags: &[ImageRef]) -> Result<BuiltImage, Error> {
        tags.iter()
            .try_for_each(|tag| Maintenance(&self.cache).tag(image, tag))
            .map_err(vm_error)?;
        Ok(BuiltImage { id: image.id().into(), tags: super::texts(tags) })
    }

    /// The steps get the rules of the folder's sandbox, or else the default ones. What the folder's
    /// `clawk.mod` hides or denies holds in either case.
    pub(super) fn build_image(&self, request: &BuildRequest) -> Result<BuiltImage, Error> {
        let context = self.resolve_typed(&request.folder)?;
        if !context.is_dir() {
            let message = sanitize(format_args!("{} is not a folder", request.folder.display()));
            return Err(Error::new(Code::NotFound, message)
                .hint("name the folder to copy from, and the Dockerfile with -f"));
        }
        self.check_shareable(&context)?;
        let usual = ["Dockerfile", "Containerfile"].map(|name| context.join(name));
        let file = request
            .file
            .as_ref()
            .unwrap_or_else(|| usual.iter().find(|it| it.exists()).unwrap_or(&usual[0]));
        let file = self.resolve_typed(file)?;
        let options =
            BuildOptions { arguments: request.arguments.clone(), target: request.target.clone() };
        let recipe = Recipe::of_dockerfile(&file, &context, Path::new("/"), options)?;
        let mut tags =
            request.tags.iter().map(|tag| self.parse_tag(tag)).collect::<Result<Vec<_>, _>>()?;
        if tags.is_empty() {
            let name = SandboxName::of_folder(&context).hostname().to_lowercase();
            tags.push(self.parse_tag(&format!("local/{name}"))?);
        }

        let workspace = self.workspace_at(context);
        let mut record = match self.find(&workspace)? {
            Some(sandbox) => sandbox.record()?,
            None => Record::new(workspace.root().into(), Pinned::default(), Pinned::default()),
        };
        record.sources.entry(workspace.root().join(clawk_config::FILE_NAME)).or_default();
        Limits::of(self, &record).add_to(&mut record);
        apply(&request.start, &mut record)?;
        record.kernel = self.fetch_kernel(&self.kernel_of(&request.start)?.unwrap_or_default())?;
        let workshop =
            Workshop { ignores_cache: request.ignores_cache, ..Workshop::new(self, &record)? };
        self.tag_image(&workshop.build(&recipe)?, &tags)
    }

    pub(super) fn commit_image(&self, target: Target<'_>, tag: &str) -> Result<BuiltImage, Error> {
        let tag = self.parse_tag(tag)?;
        let sandbox = self.wake(self.require(target)?.name())?;
        let record = sandbox.record()?;
        let base = Image::open(self.pinned_folders(&record).0).map_err(vm_error)?;
        let task = format!("Reading the disk of {}", sandbox.name());
        let layer = clawk_image::report(&self.cache, &task, || sandbox.pack_disk(&record))?;
        let mut stack = Stack::empty(&self.cache);
        let digest = stack.push(layer).map_err(vm_error)?;
        let name = format!("a commit of {}", sandbox.name());
        let image = stack.save(&stack::settings_of(&base), &digest, &name).map_err(vm_error)?;
        self.tag_image(&image, &[tag])
    }
}

impl Sandbox {
    fn pack_disk(&self, record: &Record) -> Result<File, Error> {
        let mut except: Vec<OsString> = NOT_COMMITTED.map(Into::into).into();
        except.extend(record.guest_config.files.iter().map(|file| file.guest.clone().into()));
        // A new sandbox makes these again, to its own downloads and workspace.
        let links = clawk_guest::DOWNLOAD_FOLDERS.iter().map(|it| it.1).chain(["workspace"]);
        let except_links = links.map(|link| Path::new(GUEST_HOME).join(link).into()).collect();
        let folder = resolve(self.home().cache.path());
        let mut file = tempfile::tempfile_in(folder).context("create a file in the cache")?;
        let started = self.run_tool(&Tool::PackDisk { except, except_links }, true)?;
        use_tool(into_process(self.clone(), started, Manner::default(), None), |_, output| {
            Ok(relay(output, &file).context("store the disk's files")?)
        })?;
        file.rewind().context("read the disk's files")?;
        Ok(file)
    }
}
