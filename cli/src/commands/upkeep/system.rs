//! `clawk system`.

use std::env::consts::{ARCH, OS};
use std::num::NonZero;

use clap::Subcommand;
use clawk_sandbox::Error;
use clawk_vmm::{ImageRef, KernelRef};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::prune;
use crate::args::Format;
use crate::host::Host;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Describe this host, and what a new sandbox would get
    Info(Format),
    /// Show what takes disk space
    Df(Format),
    /// Remove unused images, kernels, layers and leftovers; never a sandbox or a conversation
    Prune {
        /// Only images, as `clawk image gc` does
        // It stands in for the global `--image`, so clap needs it to have the same type.
        #[arg(long, num_args = 0, default_missing_value = "default")]
        image: Option<ImageRef>,
        #[command(flatten)]
        options: prune::Options,
    },
}

pub fn dispatch(host: &Host, command: Command) -> Result<(), Error> {
    match command {
        Command::Info(format) if format.json => output::json(info(host)),
        Command::Info(_) => {
            let info = info(host);
            let fields =
                info.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            output::table(fields.map(|(name, value)| {
                [name.replace('_', " "), value.as_str().map_or(value.to_string(), Into::into)]
            }))
        }
        Command::Df(format) => df(host, format),
        Command::Prune { image, options } => {
            prune::prune(host, &options, image.is_none(), image.is_none())
        }
    }
}

/// Never fails, since it is wanted most on a host where something does.
pub fn info(host: &Host) -> Value {
    let (provider, problem) = match host.globals.provider.unwrap_or_default().select(&host.cache) {
        Ok(selection) => (Some(selection.provider), selection.fallback),
        Err(error) => (None, Some(error.to_string())),
    };
    let kernel = host.cache.cached_kernel(&KernelRef::Default);
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "os": OS,
        "os_release": rustix::system::uname().release().to_string_lossy(),
        "arch": ARCH,
        "cpus": std::thread::available_parallelism().ok().map(NonZero::get),
        "provider": provider,
        "provider_problem": problem,
        "home": host.home.path().to_string_lossy(),
        "cache": host.cache.path().to_string_lossy(),
        "sandboxes": host.home.list().ok().map(|sandboxes| sandboxes.len()),
        "kernel": kernel.as_ref().map(|kernel| format!("{} {}", kernel.name(), kernel.release())),
        "kernel_folder": kernel.as_ref().map(|kernel| kernel.folder().to_string_lossy()),
        "default_image": host.cache.cached_image(&ImageRef::Default).map(|image| image.id().to_owned()),
    })
}

fn df(host: &Host, format: Format) -> Result<(), Error> {
    let usage = host.home.usage(&host.cache)?;
    let sandboxes = usage.sandboxes.iter();
    if format.json {
        let sandboxes: Vec<_> =
            sandboxes.map(|(name, bytes)| json!({ "name": name, "bytes": bytes })).collect();
        let parts = Value::from_iter(usage.parts.iter().copied());
        return output::json(
            json!({ "sandboxes": sandboxes, "bytes": parts, "total_bytes": usage.total() }),
        );
    }
    let rows = (sandboxes.map(|(name, bytes)| (format!("sandbox {name}"), *bytes)))
        .chain(usage.parts.iter().map(|&(name, bytes)| (name.into(), bytes)))
        .chain([("total".into(), usage.total())]);
    let rows = rows.map(|(name, bytes)| [name, HumanBytes(bytes).to_string()]);
    output::table_with_header(["WHAT", "SIZE"], rows)
}
