//! Running a command, a shell or an agent.

use std::ffi::{OsStr, OsString};
use std::time::SystemTime;

use clawk_api::{
    Cause, Code, CommandOptions, Error, FileAccess, Process, RunRequest, Runner, SandboxSelector,
    StartOptions, Target, Terminal, Tunnel, Workload,
};
use clawk_guest::tool::{Socket, Tool};
use clawk_vmm::Attach;

use super::process::{Afterwards, into_process};
use super::start::{Purpose, Up};
use super::terminfo;
use crate::client::{CommandSpec, Job, Program};
use crate::daemon::FirstCommand;
use crate::git;
use crate::store::{GUEST_HOME, Home, Record, Sandbox, Status, expand_guest_home};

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
        let describe = |sandbox: &Sandbox, record: &Record| {
            let (credentials, env) = sandbox.gather_credentials(record, None)?;
            let spec = CommandSpec { env, ..CommandSpec::new(program.clone(), &record.workspace) };
            Ok(FirstCommand { credentials, spec: self.complete(spec, &command, Some(record)) })
        };
        let purpose =
            if for_agent { Purpose::Agent } else { Purpose::Command(&program, &describe) };
        let Up { sandbox, record, is_pristine, first, lease, chores } =
            self.up(&sandbox, &start, purpose)?;
        let afterwards = Some(Afterwards { lease, chores, began, is_ephemeral: record.ephemeral });
        if let Some(first) = first {
            let started = sandbox.wait_for_start(first)?;
            return Ok(into_process(
                sandbox,
                started,
                command.terminal.is_some(),
                false,
                afterwards,
            ));
        }
        let runner = match workload {
            Workload::Agent(runner) => Some(runner),
            _ => for_agent.then(|| record.runner.unwrap_or_default()),
        };
        let env = sandbox.share_credentials(&record, runner)?;

        if let (Some(runner), Some(Terminal { rows, columns, .. })) = (runner, command.terminal) {
            let sessions = sessions_that_will_do(workload, runner, &command);
            for session in sessions.into_iter().filter(|_| !is_pristine) {
                if let Some(started) = sandbox.attach(session, (rows, columns))? {
                    return Ok(into_process(sandbox, started, true, true, afterwards));
                }
            }
        }
        let mut spec = match runner {
            Some(runner) => sandbox.prepare_agent(runner, &record, command.safe, is_pristine)?,
            None => CommandSpec::new(program, &record.workspace),
        };
        spec.env.extend(env);
        sandbox.spawn(self.complete(spec, &command, Some(&record)), afterwards)
    }

    /// Adds what the caller has asked for. With a record, it starts where the caller is.
    fn complete(
        &self,
        mut spec: CommandSpec,
        command: &CommandOptions,
        record: Option<&Record>,
    ) -> CommandSpec {
        let caller = self.caller();
        if let Some(here) = &caller.folder
            && record.is_some_and(|record| here.starts_with(&record.workspace))
            && !command.at_top
        {
            spec.directory = here.into();
        }
        spec.args.extend(command.args.iter().cloned());
        if let (true, [_, line]) = (command.over_ssh, &mut spec.args[..]) {
            spec.directory = GUEST_HOME.into();
            *line = self.with_rsync(line);
        }
        spec.env.extend(command.env.iter().cloned());
        if let Some(terminal) = command.terminal {
            spec.terminal = Some((terminal.rows, terminal.columns));
            spec.separate_stderr = terminal.separate_stderr && !spec.outlasts_client;
            let described = ["TERM", "COLORTERM"].into_iter();
            // In front, so that the command's own variables win.
            spec.env.splice(
                ..0,
                described.filter_map(|name| Some((name.into(), caller.variable(name)?.into()))),
            );
            let term = spec.env.iter().rev().find(|(name, _)| name == "TERM");
            let terminfo = term.and_then(|(_, term)| terminfo::find(caller, term.to_str()?));
            spec.job = Some(Job { terminfo });
        }
        spec
    }

    /// If `line` is the far end of an rsync, the host's stands in for one that the image lacks.
    fn with_rsync(&self, line: &OsStr) -> OsString {
        let is_rsync = line.as_encoded_bytes().starts_with(b"rsync --server");
        let lent =
            is_rsync.then(|| git::lend_program(self, "rsync", &self.programs().ok()?)).flatten();
        let start =
            lent.map(|it| format!("command -v rsync >/dev/null || rsync() {{ {it} \"$@\"; }}; "));
        [start.unwrap_or_default().as_ref(), line].into_iter().collect()
    }

    pub(super) fn open_tunnel(&self, target: Target<'_>, tunnel: Tunnel) -> Result<Process, Error> {
        let tool = match tunnel {
            Tunnel::Sftp => Tool::Sftp,
            Tunnel::Tcp(host, port) => Tool::Connect(Socket::Tcp(host, port)),
            Tunnel::Unix(path) => Tool::Connect(Socket::Unix(path.into())),
            Tunnel::Listen(port) => Tool::Listen(port),
        };
        let sandbox = self.wake(self.require(target)?.name())?;
        let started = sandbox.run_tool(&tool, false)?;
        Ok(into_process(sandbox, started, false, false, None))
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
        let path = expand_guest_home(path);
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
        is_pristine: bool,
    ) -> Result<CommandSpec, Error> {
        let spec = self.agent_command(runner, record, safe, is_pristine)?;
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
        let spec = CommandSpec { as_root, ..CommandSpec::new(program, "/") };
        let spec = self.home().complete(spec, &command, None);
        self.spawn(spec, None)
    }

    fn spawn(self, spec: CommandSpec, afterwards: Option<Afterwards>) -> Result<Process, Error> {
        let has_terminal = spec.terminal.is_some();
        let is_session = has_terminal && spec.outlasts_client;
        let started = self.run(spec)?;
        Ok(into_process(self, started, has_terminal, is_session, afterwards))
    }
}
