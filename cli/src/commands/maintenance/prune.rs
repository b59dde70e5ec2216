//! What `clawk image gc` and `clawk system prune` have in common.

use clap::Args;
use clawk_api::{PruneOptions, Pruned, Removal, Result};
use indicatif::HumanBytes;

use crate::args::Format;
use crate::client::Client;
use crate::output;

#[derive(Args)]
pub struct Options {
    /// Remove the default image and the tagged ones too, if no sandbox uses them
    #[arg(short, long)]
    all: bool,
    /// Say what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

/// What went before a failure is still reported.
pub fn prune(client: &Client, options: &Options, layers: bool, the_rest: bool) -> Result<()> {
    let wanted =
        PruneOptions { default_image: options.all, layers, the_rest, dry_run: options.dry_run };
    let pruned = client.service.prune(&client.call, wanted)?;
    options.format.print(&pruned, report)?;
    pruned.error.map_or(Ok(()), Err)
}

fn report(pruned: &Pruned) -> Result<()> {
    let row = |Removal { kind, name, bytes, only_from_home }: &Removal| {
        let note = if *only_from_home { " (only this home's copy)" } else { "" };
        [output::name_of(kind), HumanBytes(*bytes).to_string(), format!("{name}{note}")]
    };
    output::table(pruned.removed.iter().map(row))?;
    let freed = HumanBytes(pruned.freed_bytes);
    match (pruned.removed.is_empty(), pruned.dry_run) {
        (true, _) => output::line("Nothing to remove"),
        (false, true) => output::line(format_args!("Would free {freed}")),
        (false, false) => output::line(format_args!("Freed {freed}")),
    }
}
