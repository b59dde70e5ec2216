//! `clawk init`, `reload`, `mod` and `clawk apply`.

use std::path::PathBuf;

use clap::Subcommand;
use clawk_api::{Code, Error, Result};
use clawk_message::sanitize;

use crate::args::Format;
use crate::client::Client;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Look at this repo, and write a clawk.mod for it
    Init {
        /// Print it, and write nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Apply an edited clawk.mod; the disk, your own rules and your forwards stay
    Reload(crate::args::Query),
    /// Work on a clawk.mod
    #[command(subcommand)]
    Mod(Mod),
    /// Store the policies, namespaces and runners that files define
    Apply {
        /// A file in the grammar of clawk.mod, or a folder of them
        #[arg(short, long, value_name = "FILE|DIR")]
        file: PathBuf,
        /// Say what would change, and store nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Subcommand)]
pub enum Mod {
    /// Check a file's grammar, without looking at anything that it names
    Check {
        /// The file, or its folder [default: this repo's clawk.mod]
        file: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    #[command(hide = true)]
    Migrate(Ignored),
    #[command(hide = true)]
    Tidy(Ignored),
}

#[derive(clap::Args)]
pub struct Ignored {
    #[arg(allow_hyphen_values = true)]
    _args: Vec<String>,
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::Init { dry_run, format } => format.print(service.init(call, dry_run)?, |written| {
            output::write(written.text.as_bytes())?;
            if !dry_run {
                output::notice(sanitize(format_args!("wrote {}", written.file.display())));
            }
            Ok(())
        }),
        Command::Reload(query) => query.format.print(service.reload(call, query.name())?, |reloaded| {
            match reloaded.changed.join(", ") {
                changed if changed.is_empty() => output::notice(format_args!("{} is up to date", reloaded.sandbox)),
                changed => output::notice(format_args!("reloaded {}: {changed}", reloaded.sandbox)),
            }
            Ok(())
        }),
        Command::Apply { file, dry_run } => service.apply_config(call, &file, dry_run),
        Command::Mod(Mod::Check { file, format }) => {
            let checked = service.check_config(call, file.as_deref())?;
            checked.warnings.iter().for_each(output::notice);
            format.print(checked, |checked| output::line(format_args!("{} is valid", sanitize(checked.file))))
        }
        Command::Mod(Mod::Migrate(_)) => Err(Error::new(Code::Unsupported, "`mod migrate` is left out of this clawk")
            .hint("wrap the file's settings in `sandbox ( … )`, name it clawk.mod, and run `clawk mod check`")),
        Command::Mod(Mod::Tidy(_)) => Err(Error::new(Code::Unsupported, "`mod tidy` is left out of this clawk, where `skills` has no effect")
            .hint("put a skill's folder in `shares`")),
    }
}
