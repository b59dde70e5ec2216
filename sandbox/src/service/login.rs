//! Signing in once: the agent's own login runs in a VM of its own, and the host keeps the result.

use std::path::PathBuf;
use std::sync::Arc;

use clawk_api::{
    Caller, Code, Ending, Error, LoginRequest, Process, ProcessControl, Runner, SandboxSelector,
    Signal, StartOptions,
};
use clawk_config::LoginBlock;
use clawk_message::Context;
use tempfile::TempDir;

use super::process::Afterwards;
use super::start::{Purpose, Up};
use crate::agents::{Login, StateFiles};
use crate::store::{Home, NamedStore};

/// The login's command, which stores the tokens when it has ended well.
struct SigningIn {
    command: Arc<dyn ProcessControl>,
    home: Home,
    runner: Runner,
    block: LoginBlock,
    /// The agents' state of that VM, which has the real tokens for a moment.
    state: PathBuf,
    _workspace: TempDir,
}

impl Home {
    pub(super) fn login(
        &self,
        request: LoginRequest,
        start: &StartOptions,
    ) -> Result<Process, Error> {
        let LoginRequest { runner: name, mut command } = request;
        let runner = self.runner(&name, None)?;
        let Some(block) = runner.block.login.clone() else {
            let variable = runner
                .block
                .secrets
                .keys()
                .next()
                .map(|it| format!("set {it} on this machine, or "));
            return Err(Error::new(Code::Unsupported, format!("{name} has no login command"))
                .hint(format!(
                    "{}sign in inside `clawk run {name}`",
                    variable.unwrap_or_default()
                )));
        };
        if command.terminal.is_none() {
            return Err(Error::new(
                Code::ApprovalRequired,
                "a login needs a terminal, and this is none",
            )
            .hint("run it in one; a script can set the agent's API key instead"));
        }
        let mut folders = tempfile::Builder::new();
        let workspace =
            folders.prefix("clawk-login-").tempdir_in("/var/tmp").context("create a folder")?;
        let folder = workspace.path().canonicalize().context("create a folder")?;
        let mut caller = Caller { folder: Some(folder.clone()), ..self.caller().clone() };
        caller.variables.insert("CLAWK_STANDBY".into(), "0".into());
        let mut home = self.clone();
        home.call.caller = caller.into();
        // That repository would be shared, and its agents' state deleted afterwards.
        if home.workspace()?.root() != folder {
            return Err(Error::new(Code::UnsafePath, "/var/tmp lies in a git repository")
                .hint("move that, or sign in inside the agent"));
        }

        let Up { sandbox, record, is_pristine, lease, chores, .. } =
            home.up(&SandboxSelector::Ephemeral(None), start, Purpose::Agent)?;
        sandbox.edit(|record| {
            let hosts =
                block.tokens.values().flat_map(|it| &it.hosts).filter_map(|it| it.parse().ok());
            let hosts: Vec<_> = hosts.chain(runner.block.allow.clone()).collect();
            // A login has no credential yet, and this VM has nothing to publish.
            if home.plan(record)?.strict.is_some() {
                hosts.iter().for_each(|rule| record.network.allow(rule));
            }
            record.agent_hosts.insert(name.to_string(), hosts);
            Ok(())
        })?;
        let mut spec = sandbox.agent_command(&runner, &record, true, is_pristine)?;
        spec.env.extend(sandbox.share_credentials(&record)?);
        runner.deliver_defaults(&sandbox, &record)?;
        command.args.splice(..0, block.arguments.iter().map(Into::into));
        let state = sandbox.agent_state(&record);
        let afterwards = Afterwards { lease, chores, began: record.created, is_ephemeral: true };
        let process = sandbox.spawn(home.complete(spec, &command, None), Some(afterwards))?;
        let control = SigningIn {
            command: process.control.clone(),
            home,
            runner: name,
            block,
            state,
            _workspace: workspace,
        };
        Ok(Process { control: Arc::new(control), ..process })
    }

    /// A keeper reads the login for each request, so running sandboxes lose it at once.
    pub(super) fn logout(&self, runner: &Runner) -> Result<(), Error> {
        let _lock = Login::lock(self)?;
        if Login::remove(self, runner.name())? {
            self.notice(format_args!("deleted the login of {runner}"));
        } else {
            self.runner(runner, None)?;
            self.notice(format_args!("no login of {runner} was stored"));
        }
        Ok(())
    }
}

impl SigningIn {
    fn store(&self) -> Result<(), Error> {
        let Self { home, runner, block, .. } = self;
        let file = StateFiles(self.state.clone()).read(&block.file).context("read the login")?;
        let login =
            file.and_then(|bytes| Login::capture(runner, block, &bytes)).ok_or_else(|| {
                let known: Vec<_> = block.tokens.keys().map(String::as_str).collect();
                let message =
                    format!("{runner} has stored no login that clawk can keep on the host");
                Error::new(Code::Unsupported, message).hint(format!(
                    "it knows {} in ~/{}; for any other, sign in inside `clawk run {runner}`",
                    known.join(", "),
                    block.file.display()
                ))
            })?;
        let _lock = Login::lock(home)?;
        login.add_to(Login::get(home, runner.name()).ok().flatten()).put(home, runner.name())
    }
}

impl ProcessControl for SigningIn {
    fn signal(&self, signal: Signal) {
        self.command.signal(signal);
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.command.resize(rows, columns);
    }

    fn wait_for_suspension(&self) -> Option<u64> {
        self.command.wait_for_suspension()
    }

    fn wait(&self) -> Result<Ending, Error> {
        let ending = self.command.wait()?;
        if ending == Ending::Exited(0) { self.store().map(|()| ending) } else { Ok(ending) }
    }

    fn interruption(&self) -> Option<String> {
        self.command.interruption()
    }

    fn let_go(&self) {
        self.command.let_go();
    }

    fn finish(&self) {
        self.command.finish();
        let _ = std::fs::remove_dir_all(&self.state);
    }
}
