//! Running a command, a shell or an agent.

use std::ffi::OsString;
use std::time::SystemTime;

use clawk_api::{
    Cause, Code, CommandOptions, Error, FileAccess, Process, RunRequest, Runner, SandboxSelector,
    StartOptions, Target, Terminal, Workload,
};
use clawk_vmm::Attach;

use super::process::{Afterwards, into_process};
use crate::client::{CommandSpec, Program};
use crate::store::{GUEST_HOME, Home, Record, Sandbox, Status};

const READ: &str = r#"[ ! -d "$1" ] || { echo "$1 is a folder" >&2; exit 1; }
[ -e "$1" ] || { echo "$1: No such file or directory" >&2; exit 1; }
{ tail -c "+$2" | head -c "$3"; } <"$1""#;
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && cat >"$1""#;

impl Home {
    pub(super) fn run(&self, request: RunRequest) -> Result<Process, Error> {
        let RunRequest { sandbox, start, workload, mut command } = request;
        let began = SystemTime::now();
        let program = match workload {
            Workload::Program if command.args.is_empty() => {
                return Err(Error::new(Code::InvalidArgument, "the command is empty")
                    .hint("name a program"));
            }
            Workload::Program => Program::Named(command.args.remove(0)),
            _ => Program::Shell,
        };
        let for_agent = matches!(workload, Workload::Agent(_) | Workload::LastAgent);
        let (sandbox, lease) = self.up(&sandbox, &start, for_agent)?;
        let record = sandbox.record()?;
        let runner = match workload {
            Workload::Agent(runner) => Some(runner),
            _ => for_agent.then(|| record.runner.unwrap_or_default()),
        };
        let env = sandbox.share_credentials(&record, runner)?;
        let afterwards = Some(Afterwards { lease, began, is_ephemeral: record.ephemeral });

        if let (Some(runner), Some(Terminal { rows, columns, .. })) = (runner, command.terminal) {
            for session in sessions_that_will_do(workload, runner, &command) {
                if let Some(started) = sandbox.attach(session, (rows, columns))? {
                    return Ok(into_process(sandbox, started, true, true, afterwards));
                }
            }
        }
        let mut spec = match runner {
            Some(runner) => sandbox.prepare_agent(runner, &record, command.safe)?,
            None => CommandSpec::new(program, &record.workspace),
        };
        spec.env.extend(env);
        if let Some(here) = &self.caller().folder
            && here.starts_with(&record.workspace)
            && !command.at_top
        {
            spec.directory = here.into();
        }
        sandbox.spawn(spec, command, afterwards)
    }

    /// Files are reached from inside the guest, so a path can lead nowhere that the guest cannot go.
    pub(super) fn open_file(
        &self,
        target: Target<'_>,
        path: &str,
        access: FileAccess,
    ) -> Result<Process, Error> {
        let (script, numbers) = match access {
            FileAccess::Read { offset, len } => (READ, vec![offset.saturating_add(1), len]),
            FileAccess::Write => (WRITE, Vec::new()),
        };
        let path = match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{GUEST_HOME}{rest}"),
            _ => path.into(),
        };
        let mut args: Vec<OsString> = ["-c", script, "sh", &path].map(Into::into).into();
        args.extend(numbers.iter().map(|number| number.to_string().into()));
        self.run(RunRequest {
            sandbox: SandboxSelector::Existing(target.cloned()),
            start: StartOptions::default(),
            workload: Workload::Shell,
            command: CommandOptions { args, at_top: true, ..CommandOptions::default() },
        })
    }
}

/// The first of these that exists is returned to, instead of starting `runner`.
fn sessions_that_will_do(
    workload: Workload,
    runner: Runner,
    command: &CommandOptions,
) -> Vec<Attach> {
    match workload {
        _ if !command.args.is_empty() || !command.env.is_empty() => Vec::new(),
        Workload::LastAgent => vec![Attach::AnyDetached, Attach::TakeOver(runner.to_string())],
        _ if command.safe => Vec::new(),
        _ => vec![Attach::Detached(runner.to_string())],
    }
}

impl Sandbox {
    /// Installs it, and takes the checkpoint that its work begins at.
    fn prepare_agent(
        &self,
        runner: Runner,
        record: &Record,
        safe: bool,
    ) -> Result<CommandSpec, Error> {
        let spec = self.agent_command(runner, record, safe)?;
        self.edit(|record| {
            record.runner = Some(runner);
            Ok(())
        })?;
        self.checkpoint(Cause::Agent, None)?;
        Ok(spec)
    }

    pub(super) fn run_bare(
        self,
        mut command: CommandOptions,
        as_root: bool,
    ) -> Result<Process, Error> {
        if let Status::Stopped { .. } = self.status()? {
            return Err(self.not_running());
        }
        let program = if command.args.is_empty() {
            Program::Shell
        } else {
            Program::Named(command.args.remove(0))
        };
        // The workspace may be what is broken.
        self.spawn(CommandSpec { as_root, ..CommandSpec::new(program, "/") }, command, None)
    }

    fn spawn(
        self,
        mut spec: CommandSpec,
        command: CommandOptions,
        afterwards: Option<Afterwards>,
    ) -> Result<Process, Error> {
        spec.args.extend(command.args);
        spec.env.extend(command.env);
        if let Some(terminal) = command.terminal {
            spec.terminal = Some((terminal.rows, terminal.columns));
            spec.separate_stderr = terminal.separate_stderr && !spec.outlasts_client;
            let caller = self.home().caller();
            let described = ["TERM", "COLORTERM"].into_iter();
            // In front, so that the command's own variables win.
            spec.env.splice(
                ..0,
                described.filter_map(|name| Some((name.into(), caller.variable(name)?.into()))),
            );
        }
        let has_terminal = spec.terminal.is_some();
        let is_session = has_terminal && spec.outlasts_client;
        let started = self.run(spec)?;
        Ok(into_process(self, started, has_terminal, is_session, afterwards))
    }
}
