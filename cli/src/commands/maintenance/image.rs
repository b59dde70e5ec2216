//! `clawk image`.

use std::path::PathBuf;

use clap::Subcommand;
use clawk_api::{BuildRequest, BuiltImage, ImageInfo, Images, Need, Result, SandboxName};
use clawk_vmm::{ImageRef, Rule};
use indicatif::HumanBytes;

use super::prune;
use crate::args::{Format, Shape};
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
    /// Build an image from a Dockerfile, in a VM
    Build(Build),
    /// Make an image of a sandbox's disk
    #[command(allow_missing_positional = true)]
    Commit {
        /// The sandbox [default: this directory's]
        name: Option<SandboxName>,
        /// The image's name, such as app:dev
        tag: String,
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

#[derive(clap::Args)]
pub struct Build {
    /// The folder that COPY reads
    #[arg(default_value = ".", value_name = "DIR")]
    folder: PathBuf,
    /// The image's name [default: local/ and the folder's name]
    #[arg(short, long)]
    tag: Vec<String>,
    /// The Dockerfile [default: DIR/Dockerfile]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Set an ARG; without a value, to your own variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// Build this stage, and not the last
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
    /// Let the steps reach a host
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    #[command(flatten)]
    format: Format,
}

fn build(client: &Client, build: Build) -> Result<()> {
    let argument = |text: &String| match text.split_once('=') {
        Some((name, value)) => Some((name.into(), value.into())),
        None => Some((text.clone(), client.call.caller.text(text)?.into())),
    };
    let request = BuildRequest {
        arguments: build.build_arg.iter().filter_map(argument).collect(),
        folder: build.folder,
        file: build.file,
        tags: build.tag,
        target: build.target,
        ignores_cache: build.no_cache,
        start: client.start_options(&Shape { allow: build.allow, ..Shape::default() }),
    };
    build.format.print(client.service.build_image(&client.call, &request)?, announce)
}

fn announce(image: BuiltImage) -> Result<()> {
    for tag in &image.tags {
        output::notice(format_args!("{tag} is ready; `--image {tag}` starts a sandbox from it"));
    }
    output::line(image.id)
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
        Command::Build(args) => build(client, args),
        Command::Commit { name, tag, format } => {
            format.print(service.commit_image(call, name.as_ref(), &tag)?, announce)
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
