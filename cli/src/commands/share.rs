//! `clawk share`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use clawk_api::{Code, Error, Result, SandboxName, ShareInfo, ShareRequest, Shares};
use clawk_message::sanitize;

use crate::args::Format;
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Mount a folder in the guest, whose processes go on
    #[command(override_usage = "clawk share add [OPTIONS] [NAME] HOST [GUEST]")]
    Add {
        /// The folder, and where the guest sees it [default: the same path, or the same place in its home]
        #[arg(required = true, num_args = 1..=3, value_name = "[NAME] HOST [GUEST]")]
        words: Vec<String>,
        /// Let the guest change it; `clawk rollback` does not undo that
        #[arg(long)]
        rw: bool,
        #[command(flatten)]
        named: Named,
    },
    /// Take a folder away again
    #[command(visible_alias = "rm", override_usage = "clawk share remove [OPTIONS] [NAME] PATH")]
    Remove {
        /// Its path on this machine, or in the guest
        #[arg(required = true, num_args = 1..=2, value_name = "[NAME] PATH")]
        words: Vec<String>,
        #[command(flatten)]
        named: Named,
    },
    /// List the folders that are shared beside the workspace
    #[command(visible_alias = "ls")]
    List {
        /// The sandbox [default: this directory's]
        #[arg(value_name = "NAME", conflicts_with = "name")]
        sandbox: Option<SandboxName>,
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Named {
    /// The sandbox [default: this directory's]
    #[arg(long)]
    name: Option<SandboxName>,
}

impl Named {
    /// The sandbox, and the `most` words or fewer that follow its name.
    fn split<'a>(
        self,
        client: &Client,
        words: &'a [String],
        most: usize,
    ) -> Result<(Option<SandboxName>, &'a [String])> {
        let (name, rest) = match self.name {
            Some(name) => (Some(name), words),
            None if words.len() > most => (Some(words[0].parse()?), &words[1..]),
            None => client.split_name(words, |word| Path::new(word).exists()),
        };
        if rest.len() > most {
            return Err(Error::new(Code::Usage, "the sandbox is named twice")
                .hint("drop its name, or --name"));
        }
        Ok((name, rest))
    }
}

fn access(share: &ShareInfo) -> &'static str {
    if share.read_only { "read-only" } else { "writable" }
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::Add { words, rw, named } => {
            let (name, words) = named.split(client, &words, 2)?;
            let request = ShareRequest {
                host: PathBuf::from(&words[0]),
                guest: words.get(1).map(Into::into),
                writable: rw,
            };
            let Shares { sandbox, shares } = service.add_share(call, name.as_ref(), &request)?;
            for share in shares {
                let ShareInfo { host, guest, .. } = &share;
                notice(sanitize(format_args!(
                    "{sandbox} has {} at {}, {}",
                    host.display(),
                    guest.display(),
                    access(&share)
                )));
            }
            Ok(())
        }
        Command::Remove { words, named } => {
            let (name, words) = named.split(client, &words, 1)?;
            let Shares { sandbox, shares } =
                service.remove_share(call, name.as_ref(), words[0].as_ref())?;
            for share in shares {
                notice(sanitize(format_args!(
                    "{sandbox} no longer has {} at {}",
                    share.host.display(),
                    share.guest.display()
                )));
            }
            Ok(())
        }
        Command::List { sandbox, named, format } => {
            format.print(service.shares(call, sandbox.or(named.name).as_ref())?, |reply| {
                let row = |share: ShareInfo| {
                    let origin = if share.declared { "a file" } else { "you" };
                    [
                        share.host.display().to_string(),
                        share.guest.display().to_string(),
                        access(&share).into(),
                        origin.into(),
                    ]
                };
                output::table_with_header(
                    ["HOST", "GUEST", "ACCESS", "FROM"],
                    reply.shares.into_iter().map(row),
                )
            })
        }
    }
}
