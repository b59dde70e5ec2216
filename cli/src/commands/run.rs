//! `clawk run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clawk_sandbox::{CommandSpec, Error, Program};

use crate::args::Run;
use crate::attach;
use crate::host::Host;
use crate::provision::{Which, bring_up};

pub fn run(host: &Host, run: Run) -> Result<ExitCode, Error> {
    let (program, args) = program(run.runner.as_deref(), run.args)?;
    let env =
        run.env.iter().filter_map(|entry| variable(entry).transpose()).collect::<Result<_, _>>()?;
    let which = match &run.sandbox {
        Some(name) => Which::Existing(name),
        None if run.rm => Which::Ephemeral(run.name.as_ref()),
        None => Which::Any(run.name.as_ref()),
    };
    let (sandbox, _lease) = bring_up(host, which, &run.shape)?;

    let workspace = sandbox.record()?.workspace;
    let directory = std::env::current_dir()
        .ok()
        .filter(|here| here.starts_with(&workspace))
        .unwrap_or(workspace)
        .into();
    let spec =
        CommandSpec { program, args, env, directory, terminal: None, separate_stderr: false };
    attach::run(&sandbox, spec).map(ExitCode::from)
}

fn program(
    runner: Option<&str>,
    mut args: Vec<OsString>,
) -> Result<(Program, Vec<OsString>), Error> {
    match runner {
        Some("shell") => Ok((Program::Shell, args)),
        None if !args.is_empty() => Ok((Program::Named(args.remove(0)), args)),
        None => Err(Error::Invalid(
            "say what to run: `clawk run shell`, or `clawk run -- COMMAND`".into(),
        )),
        Some(other) => Err(Error::Invalid(format!(
            "{other:?} is not a runner; use `clawk run shell`, or `clawk run -- {other}` for a command"
        ))),
    }
}

/// `NAME=VALUE`, or `NAME` for our own value. As with Docker, one that we lack stays unset.
fn variable(entry: &OsStr) -> Result<Option<(OsString, OsString)>, Error> {
    let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| {
        Error::Invalid(format!("-e {entry:?} names no variable; write NAME=VALUE or NAME"))
    })?;
    Ok(parts
        .next()
        .map(OsString::from)
        .or_else(|| std::env::var_os(name))
        .map(|value| (name.into(), value)))
}
