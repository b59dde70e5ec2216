//! What `clawk image gc` and `clawk system prune` have in common.

use clap::Args;
use clawk_sandbox::Error;
use clawk_sandbox::upkeep::{Kind, Removal, Scope};
use indicatif::HumanBytes;
use serde_json::json;

use crate::args::Format;
use crate::host::Host;
use crate::output;

#[derive(Args)]
pub struct Options {
    /// Remove the default image too, if no sandbox uses it
    #[arg(short, long)]
    all: bool,
    /// Say what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

/// What went before a failure is still reported.
pub fn prune(host: &Host, options: &Options, layers: bool, the_rest: bool) -> Result<(), Error> {
    let (mut scope, mut removed) = (Scope::default(), Vec::new());
    (scope.layers, scope.the_rest) = (layers, the_rest);
    (scope.default_image, scope.dry_run) = (options.all, options.dry_run);
    let outcome = host.home.prune(&host.cache, scope, &mut |removal| removed.push(removal));
    if outcome.is_ok() || !removed.is_empty() {
        report(options, &removed)?;
    }
    outcome
}

fn report(options: &Options, removed: &[Removal]) -> Result<(), Error> {
    let freed: u64 = removed.iter().map(|removal| removal.bytes).sum();
    if options.format.json {
        let entry = |Removal { kind, name, bytes, only_from_home, .. }: &Removal| json!({ "kind": kind, "name": name, "bytes": bytes, "only_from_home": only_from_home });
        let removed: Vec<_> = removed.iter().map(entry).collect();
        return output::json(
            json!({ "dry_run": options.dry_run, "removed": removed, "freed_bytes": freed }),
        );
    }
    let row = |removal: &Removal| {
        let noun = match removal.kind {
            Kind::Image => "image",
            Kind::Kernel => "kernel",
            Kind::Layers => "layers",
            Kind::Templates => "templates",
            Kind::Runners => "runners",
            _ => "leftover",
        };
        let note = if removal.only_from_home { " (only this home's copy)" } else { "" };
        [noun.into(), HumanBytes(removal.bytes).to_string(), format!("{}{note}", removal.name)]
    };
    output::table(removed.iter().map(row))?;
    match (removed.is_empty(), options.dry_run) {
        (true, _) => output::line("Nothing to remove"),
        (false, true) => output::line(format_args!("Would free {}", HumanBytes(freed))),
        (false, false) => output::line(format_args!("Freed {}", HumanBytes(freed))),
    }
}
