//! `clawk mod` and `clawk apply`.

mod apply;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use clawk_sandbox::modfile::{FILE_NAME, ModFile, inert};
use clawk_sandbox::{Error, Workspace};
use serde_json::json;

use crate::args::Format;
use crate::host::Host;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Work on a clawk.mod
    #[command(subcommand)]
    Mod(Mod),
    /// Store the policies and namespaces that files define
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

pub fn dispatch(host: &Host, command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Apply { file, dry_run } => apply::apply(host, &file, dry_run),
        Command::Mod(Mod::Check { file, format }) => check(file, format),
        Command::Mod(Mod::Migrate(_)) => Err(Error::Invalid(
            "`mod migrate` is left out of this clawk; wrap the file's settings in `sandbox ( … )`, name it clawk.mod, and run `clawk mod check`".into(),
        )),
        Command::Mod(Mod::Tidy(_)) => Err(Error::Invalid(
            "`mod tidy` is left out of this clawk, where `skills` has no effect; put a skill's folder in `shares`".into(),
        )),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn check(file: Option<PathBuf>, format: Format) -> Result<(), Error> {
    let path = match file {
        Some(folder) if folder.is_dir() && !folder.ends_with(FILE_NAME) => folder.join(FILE_NAME),
        Some(file) => file,
        None => Workspace::current()?.root().join(FILE_NAME),
    };
    let file = ModFile::require(&path)?;
    file.warnings().iter().for_each(output::notice);
    if format.json {
        output::json(json!(file))
    } else {
        output::line(format_args!("{} is valid", inert(path.display())))
    }
}
