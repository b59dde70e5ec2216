//! A command that runs, and what its caller is told when it has ended.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use clawk_api::{Code, Ending, Error, Process, ProcessControl, SandboxEvent, Signal};
use clawk_vmm::Signal as VmSignal;

use super::background::Scheduled;
use super::blocked;
use super::destroy::DESTROYED;
use super::review::{held_warning, unaccepted_warnings};
use crate::client::{CommandSpec, Pipes, Running};
use crate::daemon::Lease;
use crate::lock::Locked;
use crate::store::{RunWarnings, Sandbox, session_id};

/// How many failures of secrets the end of a run tells of.
const MAX_NOTICES: usize = 3;

/// What is left to do when a command has ended.
pub(super) struct Afterwards {
    pub lease: Lease,
    pub chores: Option<Scheduled>,
    /// When the request came.
    pub began: SystemTime,
    pub is_ephemeral: bool,
}

struct Control {
    running: Running,
    sandbox: Sandbox,
    started: SystemTime,
    has_terminal: bool,
    runner: Option<String>,
    /// Its program and its session, until its end has been logged.
    logged_as: Mutex<Option<(String, Option<String>)>>,
    afterwards: Mutex<Option<Afterwards>>,
}

/// How a command was started.
#[derive(Default)]
pub(super) struct Manner {
    pub has_terminal: bool,
    /// It outlasts its terminal.
    pub is_session: bool,
    pub session: Option<String>,
    pub runner: Option<String>,
    /// What the sandbox's events call it, if it is to be among them.
    pub program: Option<String>,
}

impl Manner {
    pub(super) fn of(sandbox: &Sandbox, spec: &CommandSpec) -> Self {
        Self {
            has_terminal: spec.terminal.is_some(),
            is_session: spec.terminal.is_some() && spec.outlasts_client,
            session: spec.tag.as_ref().map(|tag| session_id(sandbox.name(), tag.key)),
            runner: spec.tag.as_ref().and_then(|tag| tag.runner.clone()),
            program: None,
        }
    }
}

pub(super) fn into_process(
    sandbox: Sandbox,
    (running, pipes): (Running, Pipes),
    manner: Manner,
    afterwards: Option<Afterwards>,
) -> Process {
    let Manner { has_terminal, is_session, session, runner, program } = manner;
    let logged_as = program.or(runner.clone()).map(|program| (program, session.clone()));
    Process {
        sandbox: sandbox.name().clone(),
        is_session,
        session,
        is_agent: runner.is_some(),
        stdin: Box::new(pipes.stdin),
        stdout: Box::new(pipes.stdout),
        stderr: Box::new(pipes.stderr),
        control: Arc::new(Control {
            running,
            sandbox,
            started: SystemTime::now(),
            has_terminal,
            runner,
            logged_as: logged_as.into(),
            afterwards: afterwards.into(),
        }),
    }
}

impl ProcessControl for Control {
    fn signal(&self, signal: Signal) {
        self.running.signal(match signal {
            Signal::Hangup => VmSignal::Hangup,
            Signal::Interrupt => VmSignal::Interrupt,
            Signal::Quit => VmSignal::Quit,
            Signal::Kill => VmSignal::Kill,
            Signal::User1 => VmSignal::User1,
            Signal::User2 => VmSignal::User2,
            Signal::Terminate => VmSignal::Terminate,
            Signal::Continue => VmSignal::Continue,
            Signal::Stop => VmSignal::Stop,
        });
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.running.resize(rows, columns);
    }

    fn wait_for_suspension(&self) -> Option<u64> {
        self.running.wait_for_suspension()
    }

    fn wait(&self) -> Result<Ending, Error> {
        match self.running.wait() {
            Ok(Ending::Detached) if !self.has_terminal => Err(Error::new(
                Code::SandboxStopped,
                "the sandbox was saved to disk; the command goes on when it wakes, without its streams",
            )),
            Err(error) => {
                Err(self.interruption().map_or(error, |why| Error::new(Code::SandboxStopped, why)))
            }
            Ok(ending) => {
                let status = ending.status();
                if let Some((program, session)) =
                    self.logged_as.locked().take_if(|_| status.is_some())
                {
                    self.sandbox.note(SandboxEvent::Exited { program, session, status });
                }
                Ok(ending)
            }
        }
    }

    fn interruption(&self) -> Option<String> {
        let is_lasting = self.afterwards.locked().as_ref().is_some_and(|it| !it.is_ephemeral);
        // The note goes with the sandbox's folder.
        let destroyed = || (is_lasting && !self.sandbox.exists()).then(|| DESTROYED.into());
        self.sandbox.interruption_since(self.started).or_else(destroyed)
    }

    fn let_go(&self) {
        self.running.let_go();
    }

    fn finish(&self) {
        let Some(Afterwards { lease, chores, began, is_ephemeral }) =
            self.afterwards.locked().take()
        else {
            return;
        };
        // The command's own status matters more than any of this.
        let RunWarnings { mut denials, mut notices } =
            self.sandbox.warnings_since(began).unwrap_or_default();
        let quiet = self.sandbox.quiet_hosts(self.runner.as_deref());
        denials.retain(|denied| !quiet.contains(&denied.host));
        notices.truncate(MAX_NOTICES);
        let name = Some(self.sandbox.name()).filter(|_| !is_ephemeral);
        notices.extend(blocked::warning(&denials, name));
        notices.extend(blocked::request_warning(&denials, name));
        let timeline = self.sandbox.timeline();
        drop(lease);
        drop(chores);
        if let Ok(timeline) = timeline {
            notices.extend(held_warning(&timeline));
            if is_ephemeral {
                notices.extend(unaccepted_warnings(&timeline));
            }
        }
        notices.iter().for_each(|notice| self.sandbox.home().notice(notice));
    }
}
