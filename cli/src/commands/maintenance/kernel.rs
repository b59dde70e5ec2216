//! `clawk kernel`.

use clap::Subcommand;
use clawk_api::{KernelInfo, Result};

use crate::args::Format;
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Compile the fast kernel, which takes about ten minutes on two cores
    Build,
    /// List the kernels in the cache
    List(Format),
}

pub fn dispatch(client: &Client, command: &Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::Build => {
            let release = service.build_kernel(call)?.release;
            notice(format_args!("the fast kernel ({release}) is ready, and new sandboxes use it"));
            Ok(())
        }
        Command::List(format) => format.print(service.kernels(call)?, |reply| {
            let row = |KernelInfo { name, release, default, path }| {
                [name, release, if default { "yes" } else { "" }.into(), path]
            };
            output::table_with_header(
                ["NAME", "RELEASE", "DEFAULT", "PATH"],
                reply.kernels.into_iter().map(row),
            )
        }),
    }
}
