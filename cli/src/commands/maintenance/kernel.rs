//! `clawk kernel`.

use clap::Subcommand;
use clawk_api::{KernelInfo, KernelUpdate, Result};

use crate::args::Format;
use crate::client::Client;
use crate::output::{self, notice};

#[derive(Subcommand)]
pub enum Command {
    /// Compile the fast kernel, which takes about ten minutes on two cores
    Build,
    /// Fetch or compile the cached kernels again, if Debian has a newer release
    Update,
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
        Command::Update => {
            let updates = service.update_kernels(call)?;
            if updates.is_empty() {
                notice(
                    "the cache has no kernel to update; a package's comes with the next package",
                );
            }
            for KernelUpdate { name, old_release, release } in updates {
                if release == old_release {
                    notice(format_args!("{name} is up to date, at {release}"));
                } else {
                    notice(format_args!("{name} is now {release}, for new sandboxes"));
                }
            }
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
