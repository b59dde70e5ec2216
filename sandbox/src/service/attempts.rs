//! Several attempts at one task, each by an agent in a fork.

use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{
    Answer, Attempt, Attempts, Code, CommandOptions, DiffOptions, Error, Event, Ignored, Question,
    RunRequest, Runner, SandboxName, SandboxSelector, Service, SessionInfo, SessionState,
    StartOptions, StopReason, Target, TryRequest, VmState, Workload,
};

use crate::agents::Definition;
use crate::store::{Home, Sandbox};

const POLL: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_secs(3);
/// A guest that is very busy may not list a new session for this long.
const UNSEEN: Duration = Duration::from_secs(60);
/// Leaves room in a name for `-try` and a number.
const MAX_STEM: usize = 50;

fn cancelled() -> Error {
    Error::new(Code::Cancelled, "the attempts were interrupted")
}

/// The records are this home's, and `service` has the guests, wherever those run.
#[derive(Clone, Copy)]
pub(super) struct Attempter<'a> {
    pub home: &'a Home,
    pub service: &'a dyn Service,
}

impl Attempter<'_> {
    pub(super) fn attempt(self, request: &TryRequest) -> Result<Attempts, Error> {
        let Self { home, service } = self;
        let call = &home.call;
        request.check_limits()?;
        let selector = match &request.sandbox {
            Some(_) => SandboxSelector::Existing(request.sandbox.clone()),
            None => SandboxSelector::Any(None),
        };
        let original = home.require(Some(&service.up(call, &selector, &request.start)?))?;
        let record = original.record()?;
        let default = [record.guest_config.default_runner.clone().unwrap_or_default()];
        let names: &[Runner] = if request.runners.is_empty() { &default } else { &request.runners };
        let mut runners = Vec::new();
        for name in names {
            let runner = home.runner(name, Some(&record))?;
            if record.location.remote.is_none() {
                // A download that fails should do so once, and before anything is forked.
                original.agent_command(&runner, &record, false, false)?;
                // The forks start with its settings, so what is left out is said once.
                original.equip(
                    &record,
                    Some(&runner),
                    home.preferences()?.agent_settings,
                    false,
                )?;
            }
            runners.push(runner);
        }

        let mut forks = Vec::new();
        let forked = (0..request.count).try_for_each(|_| {
            if call.is_cancelled() {
                return Err(cancelled());
            }
            self.fork(original.name()).map(|fork| forks.push(fork))
        });
        if let Err(error) = forked {
            forks.iter().for_each(|fork| self.discard(fork));
            return Err(error);
        }
        let names = super::texts(&forks).join(", ");
        home.notice(format_args!(
            "trying in {names}; `clawk ps` and `clawk peek` show how it goes"
        ));
        call.send(Event::TaskStarted {
            name: "Waiting for the attempts".into(),
            total_bytes: None,
        });
        let attempts = thread::scope(|scope| {
            let work = forks.iter().zip(runners.iter().cycle());
            let threads: Vec<_> = work
                .map(|(fork, runner)| scope.spawn(move || self.attempt_in(fork, runner, request)))
                .collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        call.send(Event::TaskFinished);
        if call.is_cancelled() {
            let call = &call.beyond_cancellation();
            thread::scope(|scope| {
                forks.iter().for_each(|fork| _ = scope.spawn(|| service.down(call, Some(fork))));
            });
            return Err(cancelled()
                .hint(format!("the files of {names} are kept, until `clawk try --clean`")));
        }
        Ok(Attempts { sandbox: original.name().clone(), attempts })
    }

    fn discard(self, fork: &SandboxName) {
        let _ = self.service.destroy(&self.home.call.beyond_cancellation(), Some(fork), true);
    }

    fn sessions(self, name: &SandboxName) -> Result<Vec<SessionInfo>, Error> {
        Ok(self.service.sessions(&self.home.call, Some(name))?.sessions)
    }

    fn fork(self, original: &SandboxName) -> Result<SandboxName, Error> {
        let Self { home, service } = self;
        let stem: String = original.as_str().chars().take(MAX_STEM).collect();
        let mut names = (1..).filter_map(|number: u32| format!("{stem}-try{number}").parse().ok());
        let name = names.find(|name| !service.exists(&home.call, name)).ok_or_else(cancelled)?;
        service.fork(&home.call, original, &name, None)?;
        let prepare = || {
            home.require(Some(&name))?.update(|record| {
                record.is_attempt = true;
                Ok(())
            })?;
            // The original's agents would work on beside the attempt's.
            for session in self.sessions(&name)? {
                let has_ended = session.state == SessionState::Exited;
                if session.runner.is_some() && !has_ended {
                    service.kill(&home.call, &session.id)?;
                }
                // This takes it off the list, unless it has left that already.
                if session.runner.is_some() || has_ended {
                    let _ = service.kill(&home.call, &session.id);
                }
            }
            Ok(())
        };
        prepare().inspect_err(|_| self.discard(&name)).map(|()| name)
    }

    pub(super) fn discard_attempts(
        self,
        target: Target<'_>,
        keep: &[SandboxName],
    ) -> Result<Vec<SandboxName>, Error> {
        let Self { home, service } = self;
        keep.iter().try_for_each(|name| home.require(Some(name)).map(drop))?;
        let workspace = target.is_none().then(|| home.workspace()).transpose()?;
        let mut attempts = Vec::new();
        for sandbox in home.list()?.iter().filter(|it| !keep.contains(it.name())) {
            let Some(record) = sandbox.record().ok().filter(|it| it.is_attempt) else { continue };
            let is_meant = match &workspace {
                Some(workspace) => workspace.belongs_to(&record.workspace),
                None => record.forked_from.as_ref() == target,
            };
            attempts.extend(is_meant.then(|| sandbox.clone()));
        }
        let is_busy = |it: &&Sandbox| {
            let sessions = self.sessions(it.name()).unwrap_or_default();
            sessions.iter().any(|it| it.runner.is_some() && it.exit_code.is_none())
        };
        if let Some(busy) = attempts.iter().find(is_busy).map(Sandbox::name)
            && home.call.ask(Question::Confirm(format!(
                "An agent still runs in {busy}. Destroy the attempts?"
            ))) != Some(Answer::Yes)
        {
            return Err(Error::new(
                Code::Declined,
                format!("an agent still runs in {busy}, so nothing is destroyed"),
            )
            .hint(format!("wait for it, or pass `--keep {busy}` or --yes")));
        }
        attempts
            .iter()
            .map(|it| service.destroy(&home.call, Some(it.name()), true).map(|_| it.name().clone()))
            .collect()
    }

    fn attempt_in(self, name: &SandboxName, runner: &Definition, request: &TryRequest) -> Attempt {
        let mut attempt = Attempt {
            sandbox: name.clone(),
            runner: runner.name.clone(),
            session: None,
            check_session: None,
            exit_code: None,
            check_exit_code: None,
            seconds: 0.0,
            files_changed: 0,
            error: None,
        };
        let mut work = || -> Result<(), Error> {
            // An agent would take a prompt that starts with a dash for a flag.
            let prompt = format!(
                "{}{}",
                if request.prompt.starts_with('-') { " " } else { "" },
                request.prompt
            );
            let words = runner.block.prompt.iter().chain([&prompt]);
            let agent = self.start_detached(
                name,
                Workload::Agent(Some(runner.name.clone())),
                words,
                "agent",
            )?;
            let began = Instant::now();
            attempt.exit_code = self.wait_for_session(name, attempt.session.insert(agent))?;
            attempt.seconds = (began.elapsed().as_secs_f64() * 10.0).round() / 10.0;

            let options = DiffOptions { ignored: Ignored::LeftOut, ..DiffOptions::default() };
            let changes = self.service.diff(&self.home.call, Some(name), &options)?.changes;
            let is_in_git = |path: &str| path.split('/').any(|it| it.eq_ignore_ascii_case(".git"));
            attempt.files_changed =
                changes.iter().filter(|it| !it.is_folder() && !is_in_git(&it.path)).count();
            if let Some(check) = &request.check {
                // Nobody is there to answer it, or to turn a pager's pages.
                let line = format!("exec </dev/null; export PAGER=cat GIT_PAGER=cat\n{check}");
                let session = self.start_detached(
                    name,
                    Workload::Shell,
                    ["-c".into(), line].iter(),
                    "check",
                )?;
                attempt.check_exit_code =
                    self.wait_for_session(name, attempt.check_session.insert(session))?;
            }
            Ok(())
        };
        attempt.error = work().err().map(|error| error.to_string());
        attempt
    }

    fn start_detached<'a>(
        self,
        name: &SandboxName,
        workload: Workload,
        words: impl Iterator<Item = &'a String>,
        part: &str,
    ) -> Result<String, Error> {
        let command = CommandOptions {
            args: words.map(Into::into).collect(),
            with_agents: true,
            detached: true,
            label: Some(format!("{name}.{part}")),
            ..CommandOptions::default()
        };
        let sandbox = SandboxSelector::Existing(Some(name.clone()));
        let process = self.service.run(
            &self.home.call,
            RunRequest { sandbox, start: StartOptions::default(), workload, command },
        )?;
        process.control.wait()?;
        process.session.ok_or_else(Error::stopped)
    }

    fn wait_for_session(self, name: &SandboxName, id: &str) -> Result<Option<i32>, Error> {
        let mut has_told = false;
        let mut seen = Instant::now();
        let has_stopped = || {
            let status = self.service.status(&self.home.call, Some(name), true)?;
            let hibernates = status.stop_reason.is_some_and(StopReason::is_hibernation);
            Ok::<_, Error>(status.vm_state == VmState::Stopped && !hibernates)
        };
        while !self.home.call.is_cancelled() {
            let sessions = match self.sessions(name) {
                // The agent works on while a link is down.
                Err(Error { code: Code::Unreachable, .. }) => {
                    thread::sleep(RECONNECT);
                    continue;
                }
                sessions => sessions?,
            };
            match sessions.into_iter().find(|it| it.id == id) {
                Some(session) if session.state == SessionState::Exited => {
                    return Ok(session.exit_code);
                }
                Some(session) => {
                    seen = Instant::now();
                    if session.state == SessionState::Waiting
                        && !std::mem::replace(&mut has_told, true)
                    {
                        self.home.notice(format_args!(
                            "{name} seems to wait for you; see `clawk attach --session {id}`"
                        ));
                    }
                }
                None if seen.elapsed() > UNSEEN || has_stopped()? => {
                    return Err(Error::stopped());
                }
                None => {}
            }
            thread::sleep(POLL);
        }
        Err(cancelled())
    }
}
