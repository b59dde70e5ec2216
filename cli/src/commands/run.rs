//! `clawk run` and `clawk attach`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::SystemTime;

use clawk_sandbox::undo::Cause;
use clawk_sandbox::{CommandSpec, Error, Program, Record, Runner, Sandbox};
use clawk_vmm::Attach;

use super::network::report;
use super::undo::{accept, held};
use crate::args::{Run, Shape, Target};
use crate::attach;
use crate::host::Host;
use crate::output::notice;
use crate::provision::{Which, bring_up};

enum What {
    Program(Program),
    /// The first of the sessions in `resume` that exists will do instead of a new one.
    Agent {
        runner: Runner,
        safe: bool,
        resume: Vec<Attach>,
    },
}

pub fn run(host: &Host, mut run: Run) -> Result<ExitCode, Error> {
    let env: Vec<_> =
        run.env.iter().filter_map(|entry| variable(entry).transpose()).collect::<Result<_, _>>()?;
    let what = match run.runner.as_deref() {
        Some("shell") => What::Program(Program::Shell),
        None if !run.args.is_empty() => What::Program(Program::Named(run.args.remove(0))),
        name => {
            let runner = name.map_or(Ok(Runner::default()), str::parse)?;
            let is_plain = run.args.is_empty() && env.is_empty() && !run.safe;
            What::Agent {
                runner,
                safe: run.safe,
                resume: is_plain
                    .then(|| Attach::Detached(runner.to_string()))
                    .into_iter()
                    .collect(),
            }
        }
    };
    let which = match &run.sandbox {
        Some(name) => Which::Existing(name),
        None if run.rm => Which::Ephemeral(run.name.as_ref()),
        None => Which::Any(run.name.as_ref()),
    };
    visit(host, which, &run.shape, what, run.args, env)
}

pub fn attach(
    host: &Host,
    target: &Target,
    safe: bool,
    args: Vec<OsString>,
) -> Result<ExitCode, Error> {
    let sandbox = host.require(target.name.as_ref())?;
    let runner = sandbox.record()?.runner.unwrap_or_default();
    let sessions = [Attach::AnyDetached, Attach::TakeOver(runner.to_string())];
    let what = What::Agent {
        runner,
        safe,
        resume: if args.is_empty() { sessions.into() } else { Vec::new() },
    };
    visit(host, Which::Existing(sandbox.name()), &Shape::default(), what, args, Vec::new())
}

fn visit(
    host: &Host,
    which: Which<'_>,
    shape: &Shape,
    what: What,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
) -> Result<ExitCode, Error> {
    let began = SystemTime::now();
    let (sandbox, lease) = bring_up(host, which, shape)?;
    let record = sandbox.record()?;
    let runner = if let What::Agent { runner, .. } = what { Some(runner) } else { None };
    let lent = sandbox.lend_credentials(&record, runner)?;

    let resumed = match &what {
        What::Agent { resume, .. } => resume
            .iter()
            .find_map(|which| attach::resume(&sandbox, which.clone()).transpose())
            .transpose()?,
        _ => None,
    };
    let start = || {
        let mut spec = describe(host, &sandbox, &record, what)?;
        spec.args.extend(args);
        spec.env.extend(lent.into_iter().chain(env));
        let here = std::env::current_dir().ok().filter(|here| here.starts_with(&record.workspace));
        spec.directory = here.map_or(spec.directory, Into::into);
        attach::run(&sandbox, spec)
    };
    let status = resumed.map_or_else(start, Ok)?;
    report::trouble(&sandbox, record.ephemeral, began);
    if let Ok(timeline) = sandbox.timeline() {
        // An ephemeral sandbox ends here.
        drop(lease);
        held::mention(&timeline);
        if record.ephemeral {
            accept::mention_unaccepted(&timeline);
        }
    }
    Ok(status.into())
}

fn describe(
    host: &Host,
    sandbox: &Sandbox,
    record: &Record,
    what: What,
) -> Result<CommandSpec, Error> {
    match what {
        What::Program(program) => Ok(CommandSpec::new(program, &record.workspace)),
        What::Agent { runner, safe, .. } => {
            let spec = runner.command(sandbox, record, &host.cache, safe, &notice)?;
            sandbox.edit(|record| {
                record.runner = Some(runner);
                Ok(())
            })?;
            sandbox.checkpoint(Cause::Agent, None, notice).map(|_| spec)
        }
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
