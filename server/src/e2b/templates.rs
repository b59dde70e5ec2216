//! What a new sandbox is made from.

use std::path::Path;

use clawk_api::{Code, Error, Result, SandboxFactory, SandboxName, SandboxSelector, StartOptions};
use clawk_guest::errand::Pairs;

use super::note::Snapshot;
use super::reply::unsupported;
use crate::context::Context;
use crate::failure::invalid;

pub(super) const BASE: &str = "base";
const WORKSPACE: &str = "clawk.workspace";
const ISOLATED: &str = "clawk.isolated";
/// The starts of the names of E2B's own templates that hold a server of theirs.
const SERVICES: [&str; 3] = ["code-interpreter", "mcp-gateway", "desktop"];

pub(super) enum Source<'a> {
    Image(StartOptions),
    /// With whether it is to be isolated.
    Factory(&'a dyn SandboxFactory, bool),
    Snapshot(SandboxName, Snapshot),
}

/// A client's wishes for its machine.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Size {
    pub(super) cpus: Option<u32>,
    pub(super) memory_mib: Option<u32>,
}

fn too_much(what: String, fix: &str) -> Error {
    Error::new(Code::Forbidden, format!("{what} is more than the server offers")).hint(fix)
}

impl Size {
    fn apply(self, context: &Context, options: &mut StartOptions) -> Result<()> {
        let offer = &context.server.settings.offer;
        if let Some(cpus) = self.cpus {
            let allowed = u8::try_from(cpus).ok().filter(|&it| it <= offer.cpus);
            let fix = format!("ask for at most {}, or start the server with `--cpus`", offer.cpus);
            options.cpus = Some(allowed.ok_or_else(|| too_much(format!("{cpus} vCPUs"), &fix))?);
        }
        if let Some(mib) = self.memory_mib {
            let most = offer.memory >> 20;
            if u64::from(mib) > most {
                let fix = format!("ask for at most {most}, or start the server with `--memory`");
                return Err(too_much(format!("{mib} MiB of memory"), &fix));
            }
            options.memory = Some(format!("{mib}MiB"));
        }
        Ok(())
    }
}

/// A snapshot by its id or its name.
pub(super) fn find_snapshot(
    context: &Context,
    wanted: &str,
) -> Result<Option<(SandboxName, Snapshot)>> {
    let wanted = wanted.strip_suffix(":default").unwrap_or(wanted);
    let mut all = context.snapshots()?.into_iter();
    Ok(all.find(|(id, it)| id.as_str() == wanted || it.name.as_deref() == Some(wanted)))
}

/// The cache's name for an image. A client must not have the host read a path, or download anything.
fn find_image(context: &Context, wanted: &str) -> Result<Option<String>> {
    let tagged = format!("{wanted}:latest");
    let is_meant = |name: &String| {
        let short =
            name.strip_prefix("docker.io/").map(|it| it.strip_prefix("library/").unwrap_or(it));
        short.into_iter().chain([name.as_str()]).any(|it| it == wanted || it == tagged)
    };
    let names = context.service().images(&context.call)?.images.into_iter().flat_map(|it| it.names);
    Ok(names.filter(|name| name.starts_with(char::is_alphanumeric)).find(is_meant))
}

/// `wanted` is its path, or its folder's name.
fn find_workspace<'a>(context: &'a Context, wanted: &str) -> Result<&'a dyn SandboxFactory> {
    let offered = match &context.grant {
        Some(limited) => std::slice::from_ref(&limited.factory),
        None => &context.server.settings.offer.workspaces,
    };
    let is_meant =
        |root: &Path| root == Path::new(wanted) || root.file_name() == Some(wanted.as_ref());
    match offered.iter().filter(|it| is_meant(it.workspace())).collect::<Vec<_>>()[..] {
        [only] => Ok(&**only),
        [] => {
            let roots: Vec<_> = offered.iter().map(|it| it.workspace()).collect();
            let fix =
                format!("it has {roots:?}, and its owner can start it with `--workspace DIR`");
            Err(too_much(format!("the workspace {wanted:?}"), &fix))
        }
        _ => Err(invalid(format!("several workspaces are called {wanted:?}"))
            .hint("give the whole path")),
    }
}

impl<'a> Source<'a> {
    pub(super) fn choose(
        context: &'a Context,
        template: &str,
        metadata: &Pairs,
        size: Size,
    ) -> Result<Self> {
        if let Some(key) = metadata
            .keys()
            .find(|it| it.starts_with("clawk.") && *it != WORKSPACE && *it != ISOLATED)
        {
            return Err(unsupported(format_args!("the metadata {key:?}"))
                .hint(format!("there are `{WORKSPACE}` and `{ISOLATED}`")));
        }
        let isolated = metadata.get(ISOLATED).map_or(Ok(false), |it| it.to_lowercase().parse());
        let isolated =
            isolated.map_err(|_| invalid(format!("`{ISOLATED}` must be \"true\" or \"false\"")))?;
        let workspace =
            metadata.get(WORKSPACE).map(|it| find_workspace(context, it)).transpose()?;
        let factory = workspace.or(context.grant.as_ref().map(|it| &*it.factory));
        let snapshot = if template == BASE { None } else { find_snapshot(context, template)? };
        let settled = |by: &str| {
            invalid(format!("{by} settles the sandbox's image, workspace and size"))
                .hint("leave out the other wishes")
        };
        match (snapshot, factory) {
            (Some(_), _) if size != Size::default() || workspace.is_some() => {
                Err(settled("a snapshot"))
            }
            (Some((name, snapshot)), _) => Ok(Self::Snapshot(name, snapshot)),
            _ if SERVICES.iter().any(|it| template.starts_with(it)) => Err(unsupported(
                format_args!("the template {template:?}"),
            )
            .hint("use the package `e2b` with the template `base`, and run code as a command")),
            (None, Some(_)) if size != Size::default() || template != BASE => {
                Err(settled(if context.grant.is_some() {
                    "a limited token"
                } else {
                    "a workspace"
                }))
            }
            (None, Some(factory)) => Ok(Self::Factory(factory, isolated)),
            (None, None) if isolated => Err(invalid(format!("`{ISOLATED}` needs `{WORKSPACE}`"))),
            (None, None) => Self::of_image(context, template, size),
        }
    }

    fn of_image(context: &Context, template: &str, size: Size) -> Result<Self> {
        let usual = context.server.settings.start.clone();
        let mut options =
            StartOptions { no_workspace: true, isolated: false, keeps_standby: true, ..usual };
        size.apply(context, &mut options)?;
        if template != BASE {
            options.image = Some(find_image(context, template)?.ok_or_else(|| {
                Error::new(
                    Code::NotFound,
                    format!(
                        "the template {template:?} is no snapshot, and no image that the server has"
                    ),
                )
                .hint("its owner can add one with `clawk image pull` or `clawk image build`")
            })?);
        }
        Ok(Self::Image(options))
    }

    /// A snapshot's clone has yet to be brought up, since its processes run from then on.
    pub(super) fn make(&self, context: &Context, name: &SandboxName) -> Result<()> {
        let Context { call, .. } = context;
        match self {
            Self::Image(options) => {
                context.service().up(call, &SandboxSelector::New(name.clone()), options).map(drop)
            }
            Self::Factory(factory, isolated) => factory.create(call, name, *isolated),
            Self::Snapshot(snapshot, _) => context.service().fork_to_disk(call, snapshot, name),
        }
    }
}
