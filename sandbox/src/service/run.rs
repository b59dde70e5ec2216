//! Running a command, a shell or an agent.

use std::ffi::{OsStr, OsString};
use std::time::SystemTime;

use clawk_api::{
    Cause, Code, CommandOptions, Error, FileAccess, Process, RunRequest, Runner, SandboxEvent,
    SandboxSelector, StartOptions, Target, Terminal, Tunnel, Workload,
};
use clawk_guest::tool::{Socket, Tool};
use clawk_message::sanitize;

use super::attach::sessions_that_will_do;
use super::process::{Afterwards, Manner, into_process};
use super::start::{Purpose, Up};
use super::tags::{is_label, new_key, tag_of};
use super::terminfo;
use crate::agents::Definition;
use crate::blueprint::Blueprint;
use crate::client::{CommandSpec, Job, Program};
use crate::daemon::FirstCommand;
use crate::git;
use crate::store::{GUEST_HOME, Home, Record, Sandbox, Status, expand_guest_home};

/// That of a command which is started detached, by a caller who has none.
const DEFAULT_TERMINAL: Terminal = Terminal { rows: 40, columns: 120, separate_stderr: false };
const READ: &str = r#"[ ! -d "$1" ] || { echo "$1 is a folder" >&2; exit 1; }
[ -e "$1" ] || { echo "$1: No such file or directory" >&2; exit 1; }
{ tail -c "+$2" | head -c "$3"; } <"$1""#;
/// The input waits in a file with no name, so that the old content stays until all has come. Writing
/// in place keeps the file's mode and links.
const WRITE: &str = r#"[ ! -d "$1" ] || { echo "$1 is a folder" >&2; exit 1; }
draft=$(mktemp) && exec 3>"$draft" 4<"$draft" && rm "$draft" && cat >&3 &&
mkdir -p -- "$(dirname -- "$1")" && tee -- "$1" <&4 >/dev/null"#;

impl Home {
    pub(super) fn run(&self, request: RunRequest) -> Result<Process, Error> {
        let RunRequest { sandbox: selector, start, workload, mut command } = request;
        let began = SystemTime::now();
        if let Workload::Session(name) = &workload {
            return self.attach_session(name, &selector, command.terminal, began);
        }
        self.check_run(&selector, &workload, &command)?;
        if command.detached {
            let terminal = command.terminal.unwrap_or(DEFAULT_TERMINAL);
            command.terminal = Some(Terminal { separate_stderr: false, ..terminal });
        }
        let mut tag = tag_of(&workload, &command);
        let program = match workload {
            Workload::Program => Program::Named(command.args.remove(0)),
            _ => Program::Shell,
        };
        let for_agent = matches!(workload, Workload::Agent(_) | Workload::LastAgent);
        let with_all = command.with_agents && self.preferences()?.agent_settings;
        let plain = |record: &Record| CommandSpec {
            tag: tag.clone(),
            outlasts_client: tag.as_ref().is_some_and(|tag| tag.is_lasting) && !record.ephemeral,
            ..CommandSpec::new(program.clone(), &record.workspace)
        };
        let describe = |sandbox: &Sandbox, record: &Record| {
            let (credentials, env) = sandbox.gather_credentials(record)?;
            let spec = CommandSpec { env, ..plain(record) };
            Ok(FirstCommand { credentials, spec: self.complete(spec, &command, Some(record)) })
        };
        let is_lasting = command.detached || command.label.is_some();
        let purpose = match for_agent || with_all || is_lasting {
            true => Purpose::Agent,
            false => Purpose::Command(&program, &describe),
        };
        let Up { sandbox, record, is_pristine, first, lease, chores } =
            self.up(&selector, &start, purpose)?;
        let afterwards = Some(Afterwards { lease, chores, began, is_ephemeral: record.ephemeral });
        // Arguments may hold secrets, so only the program is logged.
        let log = |program: &str, manner: Manner| {
            let program = (!record.ephemeral).then(|| sanitize(format_args!("{program:.100}")));
            if let Some(program) = program.clone() {
                sandbox.note(SandboxEvent::Command { program, session: manner.session.clone() });
            }
            Manner { program, ..manner }
        };
        let shown = match &program {
            Program::Named(name) => name.to_string_lossy(),
            _ => "shell".into(),
        };
        if let Some(first) = first {
            let started = sandbox.wait_for_start(first)?;
            let manner = Manner { has_terminal: command.terminal.is_some(), ..Manner::default() };
            let manner = log(&shown, manner);
            return Ok(into_process(sandbox, started, manner, afterwards));
        }
        if is_lasting {
            sandbox.require_current_daemon()?;
            command.label.iter().try_for_each(|label| sandbox.check_label_is_free(label))?;
        }
        let default = || record.guest_config.default_runner.clone().unwrap_or_default();
        let name = match &workload {
            Workload::Agent(name) => Some(name.clone().unwrap_or_else(default)),
            _ => for_agent.then(|| record.runner.clone().unwrap_or_else(default)),
        };
        let runner = name.map(|name| self.runner(&name, Some(&record))).transpose()?;
        // The first release's keeper cannot read a record that names a later runner.
        if runner.as_ref().is_some_and(|it| !Runner::BUILT_IN[..4].contains(&it.name.name())) {
            sandbox.require_current_daemon()?;
        }
        let env = sandbox.equip(&record, runner.as_ref(), with_all, for_agent || is_lasting)?;

        let mut spec = plain(&record);
        if let Some(runner) = &runner {
            if let Some(Terminal { rows, columns, .. }) = command.terminal.filter(|_| !is_pristine)
            {
                for session in sessions_that_will_do(&workload, &runner.name, &command) {
                    if let Some(started) = sandbox.attach(session, (rows, columns))? {
                        let runner = Some(runner.name.to_string());
                        let manner = Manner {
                            has_terminal: true,
                            is_session: true,
                            runner,
                            ..Manner::default()
                        };
                        return Ok(into_process(sandbox, started, manner, afterwards));
                    }
                }
            }
            if let Some(tag) = &mut tag {
                tag.command = format!("{} {}", runner.name, tag.command).trim_end().into();
                tag.runner = Some(runner.name.to_string());
            }
            spec = CommandSpec {
                tag,
                ..sandbox.prepare_agent(runner, &record, command.safe, is_pristine)?
            };
        }
        spec.env.extend(env);
        // A keeper takes a session that is older than itself for one that it has resumed.
        spec.tag.iter_mut().for_each(|tag| tag.key = new_key());
        let spec = self.complete(spec, &command, Some(&record));
        let manner =
            log(runner.as_ref().map_or(&shown, |it| it.name.name()), Manner::of(&sandbox, &spec));
        let started = sandbox.run(spec)?;
        Ok(into_process(sandbox, started, manner, afterwards))
    }

    /// Refuses what cannot work, before a sandbox is made for it.
    pub(super) fn check_run(
        &self,
        selector: &SandboxSelector,
        workload: &Workload,
        command: &CommandOptions,
    ) -> Result<(), Error> {
        let refuse = |message, hint| Err(Error::new(Code::InvalidArgument, message).hint(hint));
        match workload {
            Workload::Program if command.args.is_empty() => {
                refuse("the command is empty", "name a program")
            }
            _ if command.detached && matches!(selector, SandboxSelector::Ephemeral(_)) => refuse(
                "a sandbox that is gone at exit cannot keep a detached session",
                "use `--name NAME` in place of `--rm`",
            ),
            _ if command.label.as_ref().is_some_and(|it| !is_label(it)) => refuse(
                "that is not a label",
                "use up to 80 letters, digits, `.`, `_` and `-`, and begin with a letter or a digit",
            ),
            Workload::Agent(Some(name)) => self.check_runner(name, selector),
            _ => Ok(()),
        }
    }

    /// A sandbox's own files may define it, which `up` then offers to apply.
    fn check_runner(&self, name: &Runner, selector: &SandboxSelector) -> Result<(), Error> {
        let Err(unknown) = self.runner(name, None) else { return Ok(()) };
        let target = match selector {
            SandboxSelector::Existing(name) | SandboxSelector::Any(name) => name.as_ref(),
            _ => None,
        };
        let may_exist = self.find_target(target)?.is_some()
            || Blueprint::of(&self.workspace()?, self)?.defines_runner(name);
        if may_exist { Ok(()) } else { Err(unknown) }
    }

    /// Adds what the caller has asked for. With a record, it starts where the caller is.
    pub(super) fn complete(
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
            if command.detached && caller.variable("TERM").is_none_or(|term| term == "dumb") {
                spec.env.retain(|entry| *entry != ("TERM".into(), "dumb".into()));
                spec.env.insert(0, ("TERM".into(), "xterm-256color".into()));
            }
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
        let as_root = matches!(tunnel, Tunnel::Pack { .. } | Tunnel::Unpack { .. });
        let tool = match tunnel {
            Tunnel::Pack { path, follow } => Tool::Pack { path: path.into(), follow },
            Tunnel::Unpack { path, name } => {
                Tool::Unpack { path: path.into(), name: name.map(Into::into) }
            }
            Tunnel::Sftp => Tool::Sftp,
            Tunnel::Tcp(host, port) => Tool::Connect(Socket::Tcp(host, port)),
            Tunnel::Unix(path) => Tool::Connect(Socket::Unix(path.into())),
            Tunnel::Listen(port) => Tool::Listen(port),
            Tunnel::Errand { program, wakes } => return self.open_errand(target, program, wakes),
        };
        let sandbox = self.wake(self.require(target)?.name())?;
        let started = sandbox.run_tool(&tool, as_root)?;
        Ok(into_process(sandbox, started, Manner::default(), None))
    }

    fn open_errand(
        &self,
        target: Target<'_>,
        program: Option<String>,
        wakes: bool,
    ) -> Result<Process, Error> {
        let mut sandbox = self.require(target)?;
        if wakes {
            sandbox = self.wake(sandbox.name())?;
        } else if !matches!(sandbox.status()?, Status::Running(live) if !live.paused) {
            return Err(sandbox.not_running());
        }
        let env = program.as_ref().map(|_| sandbox.share_declared_credentials()).transpose()?;
        let started = sandbox.run_tool_with(&Tool::Errand, true, env.unwrap_or_default())?;
        if let Some(program) = program {
            sandbox.note(SandboxEvent::Command {
                program: sanitize(format_args!("{program:.100}")),
                session: None,
            });
        }
        Ok(into_process(sandbox, started, Manner::default(), None))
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

impl Sandbox {
    /// Installs it, and takes the checkpoint that its work begins at.
    fn prepare_agent(
        &self,
        runner: &Definition,
        record: &Record,
        safe: bool,
        is_pristine: bool,
    ) -> Result<CommandSpec, Error> {
        let spec = self.agent_command(runner, record, safe, is_pristine)?;
        self.edit(|record| {
            record.runner = Some(runner.name.clone());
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

    pub(super) fn spawn(
        self,
        spec: CommandSpec,
        afterwards: Option<Afterwards>,
    ) -> Result<Process, Error> {
        let manner = Manner::of(&self, &spec);
        let started = self.run(spec)?;
        Ok(into_process(self, started, manner, afterwards))
    }
}
