//! Several attempts at one task, each by an agent in a fork.

use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{
    Answer, Attempt, Attempts, Code, CommandOptions, DiffOptions, Error, Event, Ignored, Question,
    RunRequest, Runner, SandboxName, SandboxSelector, SessionState, StartOptions, Target,
    TryRequest, Workload,
};

use super::start::Purpose;
use crate::agents::Definition;
use crate::store::{Home, Sandbox};

const POLL: Duration = Duration::from_millis(250);
/// A guest that is very busy may not list a new session for this long.
const UNSEEN: Duration = Duration::from_secs(60);
/// Leaves room in a name for `-try` and a number.
const MAX_STEM: usize = 50;

fn cancelled() -> Error {
    Error::new(Code::Cancelled, "the attempts were interrupted")
}

impl Home {
    pub(super) fn attempt(&self, request: &TryRequest) -> Result<Attempts, Error> {
        request.check_limits()?;
        let selector = match &request.sandbox {
            Some(_) => SandboxSelector::Existing(request.sandbox.clone()),
            None => SandboxSelector::Any(None),
        };
        let up = self.up(&selector, &request.start, Purpose::Agent)?;
        let default = [up.record.guest_config.default_runner.clone().unwrap_or_default()];
        let names: &[Runner] = if request.runners.is_empty() { &default } else { &request.runners };
        let mut runners = Vec::new();
        for name in names {
            let runner = self.runner(name, Some(&up.record))?;
            // A download that fails should do so once, and before anything is forked.
            up.sandbox.agent_command(&runner, &up.record, false, up.is_pristine)?;
            // The forks start with its settings, so what is left out is said once.
            up.sandbox.equip(
                &up.record,
                Some(&runner),
                self.preferences()?.agent_settings,
                false,
            )?;
            runners.push(runner);
        }

        let mut forks = Vec::new();
        let forked = (0..request.count).try_for_each(|_| {
            if self.call.is_cancelled() {
                return Err(cancelled());
            }
            self.fork_for_attempt(&up.sandbox).map(|fork| forks.push(fork))
        });
        if let Err(error) = forked {
            forks.iter().for_each(|fork| _ = fork.destroy());
            return Err(error);
        }
        let names: Vec<_> = forks.iter().map(|fork| fork.name().as_str()).collect();
        self.notice(format_args!(
            "trying in {}; `clawk ps` and `clawk peek` show how it goes",
            names.join(", ")
        ));
        self.call.send(Event::TaskStarted {
            name: "Waiting for the attempts".into(),
            total_bytes: None,
        });
        let attempts = thread::scope(|scope| {
            let work = forks.iter().zip(runners.iter().cycle());
            let threads: Vec<_> = work
                .map(|(fork, runner)| scope.spawn(move || fork.attempt(runner, request)))
                .collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        self.call.send(Event::TaskFinished);
        if self.call.is_cancelled() {
            thread::scope(|scope| forks.iter().for_each(|fork| _ = scope.spawn(|| fork.down())));
            return Err(cancelled().hint(format!(
                "the files of {} are kept, until `clawk try --clean`",
                names.join(", ")
            )));
        }
        Ok(Attempts { sandbox: up.sandbox.name().clone(), attempts })
    }

    fn fork_for_attempt(&self, original: &Sandbox) -> Result<Sandbox, Error> {
        let stem: String = original.name().as_str().chars().take(MAX_STEM).collect();
        let mut names = (1..).filter_map(|number: u32| format!("{stem}-try{number}").parse().ok());
        let name: SandboxName =
            names.find(|name| self.get(name).is_none()).ok_or_else(cancelled)?;
        let fork = self.fork(original.name(), &name, None, true)?;
        // The original's agents would work on beside the attempt's.
        let quiet = || {
            for session in fork
                .sessions()?
                .iter()
                .filter(|it| it.info.runner.is_some() || it.info.state == SessionState::Exited)
            {
                // The second call takes it off the list.
                fork.end_session(session.key).and_then(|_| fork.end_session(session.key))?;
            }
            Ok(())
        };
        quiet().inspect_err(|_| _ = fork.destroy()).map(|()| fork)
    }

    pub(super) fn discard_attempts(
        &self,
        target: Target<'_>,
        keep: &[SandboxName],
    ) -> Result<Vec<SandboxName>, Error> {
        keep.iter().try_for_each(|name| self.require(Some(name)).map(drop))?;
        let workspace = target.is_none().then(|| self.workspace()).transpose()?;
        let mut attempts = Vec::new();
        for sandbox in self.list()?.iter().filter(|it| !keep.contains(it.name())) {
            let Some(record) = sandbox.record().ok().filter(|it| it.is_attempt) else { continue };
            let is_meant = match &workspace {
                Some(workspace) => workspace.belongs_to(&record.workspace),
                None => record.forked_from.as_ref() == target,
            };
            attempts.extend(is_meant.then(|| sandbox.clone()));
        }
        let is_busy = |it: &&Sandbox| {
            it.sessions()
                .unwrap_or_default()
                .iter()
                .any(|it| it.info.runner.is_some() && it.info.exit_code.is_none())
        };
        if let Some(busy) = attempts.iter().find(is_busy).map(Sandbox::name)
            && self.call.ask(Question::Confirm(format!(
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
            .map(|it| self.destroy(Some(it.name()), true).map(|_| it.name().clone()))
            .collect()
    }
}

impl Sandbox {
    fn attempt(&self, runner: &Definition, request: &TryRequest) -> Attempt {
        let mut attempt = Attempt {
            sandbox: self.name().clone(),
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
            let agent =
                self.start_detached(Workload::Agent(Some(runner.name.clone())), words, "agent")?;
            let began = Instant::now();
            attempt.exit_code = self.wait_for_session(attempt.session.insert(agent))?;
            attempt.seconds = (began.elapsed().as_secs_f64() * 10.0).round() / 10.0;

            let options = DiffOptions { ignored: Ignored::LeftOut, ..DiffOptions::default() };
            let changes = self.home().differences(Some(self.name()), &options)?.shown;
            attempt.files_changed =
                changes.iter().filter(|it| !it.is_folder() && !it.is_in_git()).count();
            if let Some(check) = &request.check {
                // Nobody is there to answer it, or to turn a pager's pages.
                let line = format!("exec </dev/null; export PAGER=cat GIT_PAGER=cat\n{check}");
                let session =
                    self.start_detached(Workload::Shell, ["-c".into(), line].iter(), "check")?;
                attempt.check_exit_code =
                    self.wait_for_session(attempt.check_session.insert(session))?;
            }
            Ok(())
        };
        attempt.error = work().err().map(|error| error.to_string());
        attempt
    }

    fn start_detached<'a>(
        &self,
        workload: Workload,
        words: impl Iterator<Item = &'a String>,
        part: &str,
    ) -> Result<String, Error> {
        let command = CommandOptions {
            args: words.map(Into::into).collect(),
            with_agents: true,
            detached: true,
            label: Some(format!("{}.{part}", self.name())),
            ..CommandOptions::default()
        };
        let sandbox = SandboxSelector::Existing(Some(self.name().clone()));
        let process = self.home().run(RunRequest {
            sandbox,
            start: StartOptions::default(),
            workload,
            command,
        })?;
        process.control.wait()?;
        process.session.ok_or_else(Error::stopped)
    }

    fn wait_for_session(&self, id: &str) -> Result<Option<i32>, Error> {
        let mut has_told = false;
        let mut seen = Instant::now();
        while !self.home().call.is_cancelled() {
            match self.sessions()?.into_iter().find(|it| it.info.id == id).map(|it| it.info) {
                Some(session) if session.state == SessionState::Exited => {
                    return Ok(session.exit_code);
                }
                Some(session) => {
                    seen = Instant::now();
                    if session.state == SessionState::Waiting
                        && !std::mem::replace(&mut has_told, true)
                    {
                        self.home().notice(format_args!(
                            "{} seems to wait for you; see `clawk attach --session {id}`",
                            self.name()
                        ));
                    }
                }
                None if seen.elapsed() > UNSEEN || self.status()?.needs_boot() => {
                    return Err(Error::stopped());
                }
                None => {}
            }
            thread::sleep(POLL);
        }
        Err(cancelled())
    }
}
