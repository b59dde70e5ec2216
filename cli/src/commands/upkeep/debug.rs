//! `clawk debug`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use clap::Subcommand;
use clawk_sandbox::{CommandSpec, Error, Program, Status};

use super::system;
use crate::args::{Query, Target};
use crate::host::Host;
use crate::{attach, output};

#[derive(Subcommand)]
pub enum Command {
    /// Pack the sandbox's logs and state for a bug report, without its disk, keys or tokens
    Dump {
        #[command(flatten)]
        query: Query,
        /// A file that does not exist yet [default: clawk-dump-NAME-TIME.tar.gz]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Open a shell in a running sandbox, with no hooks, variables or credentials
    #[command(after_help = "Examples:
  clawk debug vshell --root -- dmesg")]
    Vshell {
        #[command(flatten)]
        target: Target,
        /// As root, even if the guest's sudo is broken
        #[arg(long)]
        root: bool,
        /// A command to run instead of the shell
        #[arg(last = true, value_name = "COMMAND")]
        args: Vec<OsString>,
    },
}

pub fn dispatch(host: &Host, command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Dump { query, output } => dump(host, &query, output).map(|()| ExitCode::SUCCESS),
        Command::Vshell { target, root, args } => vshell(host, &target, root, args).map(Into::into),
    }
}

fn dump(host: &Host, query: &Query, path: Option<PathBuf>) -> Result<(), Error> {
    let sandbox = host.require(query.target.name.as_ref())?;
    let time = output::timestamp(SystemTime::now()).replace(['-', ':', 'Z'], "").replace('T', "-");
    let title = format!("clawk-dump-{}-{time}", sandbox.name());
    let path = path.unwrap_or_else(|| format!("{title}.tar.gz").into());
    // A guest may have put a symlink there.
    let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
    let file = file.map_err(|cause| Error::Host {
        action: format!("create {} (--output names another file)", path.display()),
        cause,
    })?;
    let written = sandbox.dump(&title, format!("{:#}\n", system::info(host)), file);
    written.inspect_err(|_| drop(fs::remove_file(&path)))?;
    output::notice(
        "it names your paths and the hosts that the guest asked for; read it before you share it",
    );
    if query.format.json {
        return output::json(serde_json::json!({ "path": path.to_string_lossy() }));
    }
    output::line(path.display())
}

fn vshell(host: &Host, target: &Target, root: bool, args: Vec<OsString>) -> Result<u8, Error> {
    let sandbox = host.require(target.name.as_ref())?;
    if let Status::Stopped { .. } = sandbox.status()? {
        let name = sandbox.name();
        return Err(Error::Invalid(format!("{name} is not running; `clawk up {name}` boots it")));
    }
    let mut args = args.into_iter();
    // The workspace may be what is broken.
    let mut spec = CommandSpec::new(args.next().map_or(Program::Shell, Program::Named), "/");
    spec.args.extend(args);
    spec.as_root = root;
    attach::run(&sandbox, spec)
}
