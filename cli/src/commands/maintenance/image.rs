//! `clawk image`.

use clap::Subcommand;
use clawk_api::{ImageInfo, Images, Need, Result, SandboxName};
use clawk_vmm::ImageRef;
use indicatif::HumanBytes;

use super::prune;
use crate::args::Format;
use crate::client::Client;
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

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::List(format) => format.print(service.images(call)?, table),
        Command::Pull { reference, format } => {
            format.print(service.pull_image(call, &reference.to_string())?, |image| {
                output::notice(format_args!(
                    "{reference} is {}",
                    if image.changed { "ready" } else { "up to date" }
                ));
                output::line(image.id)
            })
        }
        Command::Gc { layers, options } => prune::prune(client, &options, layers, false),
    }
}

fn table(Images { images }: Images) -> Result<()> {
    let row = |image: &ImageInfo| {
        let users = match image.needed_by {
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
