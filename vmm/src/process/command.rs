//! Describing a command.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::sync::Arc;

use clawk_guest::protocol::{Open, SessionTag, Spawn, TerminalSize};
use clawk_guest::{HOME, LAUNCHERS, USER};

use super::{Child, Stdio};
use crate::Error;
use crate::control::Control;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The image's `PATH`, after the folder in which pip, uv and most installers put programs, and
/// before the launchers, which must not hide the image's own agents.
pub(crate) fn search_path(image_env: &[String]) -> String {
    let own = image_env.iter().rev().find_map(|entry| entry.strip_prefix("PATH="));
    format!("{HOME}/.local/bin:{}:{}", own.unwrap_or(PATH), LAUNCHERS.join(":"))
}

/// What every command of one VM starts with.
pub(crate) struct Defaults {
    pub(crate) shell: String,
    env: BTreeMap<OsString, OsString>,
    directory: PathBuf,
}

impl Defaults {
    pub(crate) fn new(image_env: &[String], shell: String, workspace: Option<PathBuf>) -> Self {
        // An image may set the first; the others would describe its own user, not ours.
        let env = [("LANG", "C.UTF-8")]
            .into_iter()
            .chain(image_env.iter().filter_map(|entry| entry.split_once('=')))
            .chain([("HOME", HOME), ("USER", USER), ("LOGNAME", USER), ("SHELL", &shell)])
            .chain([("PATH", &*search_path(image_env))])
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Self { shell, env, directory: workspace.unwrap_or(HOME.into()) }
    }

    /// Sets a variable for the commands that are described from now on.
    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }
}

/// A command to run in the guest, from [`Vm::command`](crate::Vm::command). It mirrors
/// [`std::process::Command`], except that the environment is the image's, never the host's.
///
/// A command is the leader of its own session. Its outputs end at most half a second after it
/// does; processes that it leaves behind keep running, and what they write is discarded.
pub struct Command {
    control: Arc<Control>,
    /// The version that the guest speaks.
    protocol: u32,
    program: OsString,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    default_directory: PathBuf,
    directory: PathBuf,
    root: bool,
    terminal: Option<TerminalSize>,
    label: Option<String>,
    is_job: bool,
    terminfo: Option<Vec<u8>>,
    tag: Option<SessionTag>,
    stdin: Option<Stdio>,
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
}

impl Command {
    pub(crate) fn new(
        control: Arc<Control>,
        protocol: u32,
        program: &OsStr,
        defaults: &Defaults,
    ) -> Self {
        Self {
            control,
            protocol,
            program: program.into(),
            args: Vec::new(),
            env: defaults.env.clone(),
            default_directory: defaults.directory.clone(),
            directory: defaults.directory.clone(),
            root: false,
            terminal: None,
            label: None,
            is_job: false,
            terminfo: None,
            tag: None,
            stdin: None,
            stdout: None,
            stderr: None,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets environment variables.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        self.env.extend(
            variables
                .into_iter()
                .map(|(name, value)| (name.as_ref().into(), value.as_ref().into())),
        );
        self
    }

    /// Removes an environment variable.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.env.remove(name.as_ref());
        self
    }

    /// Removes every environment variable, the image's too.
    pub fn env_clear(&mut self) -> &mut Self {
        self.env.clear();
        self
    }

    /// Sets the working directory, as a path in the guest. A relative one starts from the default.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.directory = self.default_directory.join(directory);
        self
    }

    /// Runs the command as the guest's root, not as `agent`.
    pub fn as_root(&mut self) -> &mut Self {
        self.root = true;
        self.envs([("HOME", "/root"), ("USER", "root"), ("LOGNAME", "root")])
    }

    /// Runs the command on a new terminal of this size. [`stdin`](Self::stdin) is then its
    /// keyboard and [`stdout`](Self::stdout) its screen, which also shows stderr unless
    /// [`stderr`](Self::stderr) is set.
    pub fn terminal(&mut self, rows: u16, columns: u16) -> &mut Self {
        self.terminal = Some(TerminalSize { rows, columns });
        self
    }

    /// Makes a command on a [`terminal`](Self::terminal) a session: one that can be
    /// [detached](crate::Remote::detach), and found again by [`Vm::attach`](crate::Vm::attach).
    pub fn label(&mut self, label: impl Into<String>) -> &mut Self {
        self.label = Some(label.into());
        self
    }

    /// Lets a command on a terminal [suspend itself](crate::Remote::wait_for_suspension), and gives
    /// an image that does not know its `TERM` this compiled description. A guest that was booted by
    /// the first release does neither.
    #[doc(hidden)]
    pub fn job(&mut self, terminfo: Option<Vec<u8>>) -> &mut Self {
        (self.is_job, self.terminfo) = (self.protocol >= 2, terminfo);
        self
    }

    /// Has the guest list it. A guest that was booted by the first release lists nothing, so there
    /// a command that is to start detached fails.
    #[doc(hidden)]
    pub fn tag(&mut self, tag: SessionTag) -> &mut Self {
        self.tag = Some(tag);
        self
    }

    /// Where standard input comes from.
    pub fn stdin(&mut self, stdio: Stdio) -> &mut Self {
        self.stdin = Some(stdio);
        self
    }

    /// Where standard output goes.
    pub fn stdout(&mut self, stdio: Stdio) -> &mut Self {
        self.stdout = Some(stdio);
        self
    }

    /// Where standard error goes.
    pub fn stderr(&mut self, stdio: Stdio) -> &mut Self {
        self.stderr = Some(stdio);
        self
    }

    /// Starts the command. Streams that were not set are inherited.
    pub fn spawn(&mut self) -> Result<Child, Error> {
        self.start(Stdio::inherit(), Stdio::inherit())
    }

    /// Runs the command to its end. Streams that were not set are inherited.
    pub fn status(&mut self) -> Result<ExitStatus, Error> {
        self.spawn()?.wait()
    }

    /// Runs the command to its end, and collects what it writes, however much that is. Unless it
    /// was set, stdin is empty.
    pub fn output(&mut self) -> Result<Output, Error> {
        self.start(Stdio::null(), Stdio::piped())?.wait_with_output()
    }

    fn start(&self, input: Stdio, output: Stdio) -> Result<Child, Error> {
        let spawn = Spawn {
            program: self.program.clone(),
            args: self.args.clone(),
            env: self.env.clone().into_iter().collect(),
            directory: self.directory.clone().into(),
            root: self.root,
            terminal: self.terminal,
            merge_stderr: self.terminal.is_some() && self.stderr.is_none(),
            label: self.label.clone(),
        };
        let terminfo = self.terminfo.clone();
        let channel = self.control.open(match self.tag.clone() {
            Some(tag) if self.protocol >= 2 => Open::Tagged { spawn, terminfo, tag },
            Some(tag) if tag.starts_detached => return Err(crate::tool::old_init()),
            _ if self.is_job => Open::Job { spawn, terminfo },
            _ => Open::Command(spawn),
        })?;
        Child::new(
            channel,
            self.stdin.unwrap_or(input),
            self.stdout.unwrap_or(output),
            self.stderr.unwrap_or(output),
        )
    }
}
