//! `clawk cp`.

use clap::Args;
use clawk_api::{Code, CopyRequest, Direction, Error, Result, SandboxName};

use crate::client::Client;

#[derive(Args)]
#[command(after_help = "Examples:
  clawk cp data.csv app:/tmp/       into the sandbox app
  clawk cp :/var/log/app ./logs     out of this directory's sandbox")]
pub struct Copy {
    /// A path, or NAME:PATH in a sandbox
    source: String,
    /// The other of the two
    destination: String,
    /// If the source is a symlink, copy what it leads to
    #[arg(short = 'L', long)]
    follow_link: bool,
    /// Folders are always copied whole
    #[arg(short, short_alias = 'R', hide = true)]
    recursive: bool,
}

/// As with Docker, a path of the host that has a colon must start with `/` or `.`.
fn in_sandbox(word: &str) -> Result<Option<(Option<SandboxName>, &str)>> {
    match word.split_once(':').filter(|(name, _)| !name.starts_with('.') && !name.contains('/')) {
        None => Ok(None),
        Some(("", path)) => Ok(Some((None, path))),
        Some((name, path)) => Ok(Some((Some(name.parse()?), path))),
    }
}

pub fn copy(client: &Client, copy: &Copy) -> Result<()> {
    let misused =
        |message: &str, hint: &str| Err(Error::new(Code::InvalidArgument, message).hint(hint));
    let (direction, (name, guest), host) =
        match (in_sandbox(&copy.source)?, in_sandbox(&copy.destination)?) {
            (Some(guest), None) => (Direction::ToHost, guest, &copy.destination),
            (None, Some(guest)) => (Direction::ToGuest, guest, &copy.source),
            (None, None) => {
                return misused(
                    "neither path is in a sandbox",
                    "write one as NAME:PATH, or as :PATH for this directory's",
                );
            }
            (Some(_), Some(_)) => {
                return misused(
                    "both paths are in sandboxes",
                    "copy by way of this machine, where a path with a colon starts with ./",
                );
            }
        };
    if host == "-" || host.is_empty() {
        return misused("cp takes only paths", "for a stream, use `clawk run -- tar`");
    }
    let request = CopyRequest {
        direction,
        host: host.clone(),
        guest: guest.into(),
        follows_link: copy.follow_link,
    };
    client.service.copy(&client.call, name.as_ref(), &request)
}
