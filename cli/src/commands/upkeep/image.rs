//! `clawk image`.

use clap::Subcommand;
use clawk_sandbox::upkeep::{Item, Need};
use clawk_sandbox::{Error, SandboxName};
use clawk_vmm::ImageRef;
use clawk_vmm::internal::Upkeep;
use indicatif::HumanBytes;
use serde_json::json;

use super::prune;
use crate::args::Format;
use crate::host::Host;
use crate::output;

/// How much of an id a table shows.
const SHORT_ID: usize = 12;

#[derive(Subcommand)]
pub enum Command {
    /// List the images on this machine, and what uses each
    #[command(visible_alias = "ls")]
    List(Format),
    /// Fetch an image, or what its tag now stands for; sandboxes that exist keep theirs
    #[command(after_help = "Examples:
  clawk image pull golang:1.25
  clawk image pull default        install it again, from today's packages")]
    Pull {
        /// An image in a registry, a path, or `default`
        #[arg(value_name = "REF")]
        reference: ImageRef,
        #[command(flatten)]
        format: Format,
    },
    /// Remove the images that no sandbox uses
    Gc {
        /// Remove the downloaded layers too, which only speed up later pulls
        #[arg(long)]
        layers: bool,
        #[command(flatten)]
        options: prune::Options,
    },
}

pub fn dispatch(host: &Host, command: Command) -> Result<(), Error> {
    match command {
        Command::List(format) => list(host, format),
        Command::Pull { reference, format } => pull(host, &reference, format),
        Command::Gc { layers, options } => prune::prune(host, &options, layers, false),
    }
}

fn pull(host: &Host, reference: &ImageRef, format: Format) -> Result<(), Error> {
    let before = host.cache.cached_image(reference);
    let image = Upkeep(&host.cache).update_image(reference)?;
    let changed = before.is_none_or(|before| before.id() != image.id());
    if format.json {
        return output::json(
            json!({ "name": reference.to_string(), "id": image.id(), "changed": changed }),
        );
    }
    output::notice(format_args!("{reference} is {}", if changed { "ready" } else { "up to date" }));
    output::line(image.id())
}

fn list(host: &Host, format: Format) -> Result<(), Error> {
    let mut images = host.home.images(&host.cache)?;
    images.sort_by(|a, b| a.names.cmp(&b.names));
    if format.json {
        let entry = |Item { id, names, bytes, sandboxes, need, .. }: &Item| json!({ "id": id, "names": names, "bytes": bytes, "sandboxes": sandboxes, "needed_by": need });
        return output::json(json!({ "images": images.iter().map(entry).collect::<Vec<_>>() }));
    }
    let row = |image: &Item| {
        let users = match image.need {
            Some(Need::Process) => "(a running process)".into(),
            Some(Need::OtherHome) => "(another home)".into(),
            _ => Vec::from_iter(image.sandboxes.iter().map(SandboxName::as_str)).join(", "),
        };
        let name = if image.names.is_empty() { "(none)".into() } else { image.names.join(", ") };
        [
            name,
            image.id.chars().take(SHORT_ID).collect(),
            HumanBytes(image.bytes).to_string(),
            users,
        ]
    };
    output::table_with_header(["NAME", "ID", "SIZE", "USED BY"], images.iter().map(row))
}
