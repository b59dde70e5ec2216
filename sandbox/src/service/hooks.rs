//! The commands that a record asks for after a boot.

use std::fs::File;
use std::io::{self, Write};
use std::thread;
use std::time::SystemTime;

use clawk_api::{Call, Code, Ending, Error, Event, relay};
use clawk_message::{Context, sanitize, sanitize_lines};
use clawk_vmm::Start;
use serde::{Deserialize, Serialize};

use crate::client::{CommandSpec, Pipes, Program};
use crate::store::{HOOKS, Hook, Live, Record, Sandbox, Status, Stored};

/// A login shell's profile may replace the image's `PATH`, so that is put back in front. Init sees
/// to that too, but not the init of a guest that an earlier release booted.
const LOGIN: &str = r#"IMAGE_PATH=$PATH exec "$SHELL" -lc 'PATH=$IMAGE_PATH:$PATH; unset IMAGE_PATH
'"$0""#;

#[derive(Default, Serialize, Deserialize)]
struct HookState {
    /// How many of the `on create` hooks have succeeded.
    created: usize,
    /// The last boot whose hooks have had their turn.
    boot: Option<SystemTime>,
    /// The `on up` hooks that a failure has kept from succeeding in that boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    owed: Vec<Hook>,
}

impl Stored for HookState {
    const FILE: &str = HOOKS;
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Sandbox {
    /// Runs the hooks that this boot still owes, or waits for the client that is running them.
    /// The caller hears of each, and gets their output.
    ///
    /// After a failure the rest wait for a reload or the next boot, so that a shell can be had to mend it.
    pub fn run_hooks(&self, record: &Record) -> Result<(), Error> {
        if record.has_hooks() { self.run_owed(record, None) } else { Ok(()) }
    }

    /// Runs the hooks that have yet to succeed, and those of `on_up`.
    pub(super) fn run_new_hooks(&self, record: &Record, on_up: &[Hook]) -> Result<(), Error> {
        if record.has_hooks() { self.run_owed(record, Some(on_up)) } else { Ok(()) }
    }

    /// Has `store` put the hooks `new` in place of `old`. It gets those first that have run, and so
    /// do not run again.
    pub(super) fn keep_hook_state(
        &self,
        old: &[Hook],
        new: &[Hook],
        store: impl FnOnce(Vec<Hook>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut state = HookState::load(self.folder())?.unwrap_or_default();
        let (done, owed): (Vec<_>, Vec<_>) = new
            .iter()
            .cloned()
            .partition(|hook| old.iter().take(state.created).any(|it| it == hook));
        state.created = done.len();
        state.store(self.folder())?;
        store([done, owed].concat())
    }

    /// Shows the command's last line while it runs, and its last lines if it fails.
    pub(super) fn run_task(&self, title: &str, spec: CommandSpec) -> Result<(), Error> {
        let home = self.home();
        let tail = std::sync::Mutex::default();
        let ending = clawk_image::report(&home.cache, title, || {
            let (running, Pipes { stdout, stderr, .. }) = self.run(spec)?;
            thread::scope(|scope| {
                for output in [stdout, stderr] {
                    scope.spawn(|| crate::build::show(home, output, &tail));
                }
            });
            running.wait()
        })?;
        if ending == Ending::Exited(0) {
            return Ok(());
        }
        let tail = Vec::from(std::mem::take(&mut *crate::lock::Locked::locked(&tail))).join("\n  ");
        Err(Error::new(Code::CommandFailed, format!("this failed: {title}\n  {tail}"))
            .hint("`clawk network denials` shows what was refused"))
    }

    fn run_owed(&self, record: &Record, new_on_up: Option<&[Hook]>) -> Result<(), Error> {
        let turn = File::open(self.folder())
            .and_then(|it| self.home().wait_for_lock(it, "the hooks that another command runs"));
        let _turn = turn.context("wait for the hooks")?;
        let Status::Running(Live { boot: Some(boot), .. }) = self.status()? else {
            return Err(Error::stopped());
        };
        let mut state = HookState::load(self.folder())?.unwrap_or_default();
        if new_on_up.is_none() && (state.boot == Some(boot.began) || boot.start == Start::Resumed) {
            return Ok(());
        }
        let run = |when: &str, hook: &Hook| {
            let what = format!("on {when}: {}", sanitize(&hook.command));
            self.home().notice(&what);
            let status = match self.run_hook(record, hook)? {
                Ending::Exited(0) => return Ok(()),
                Ending::Exited(code) => format!("exit status: {code}"),
                Ending::Killed(signal) => format!("signal: {signal}"),
                Ending::Detached => return Err(Error::stopped()),
            };
            Err(Error::new(Code::HookFailed, format!("{what}: it failed ({status})."))
                .hint("The sandbox is up: `clawk network denials` shows what was refused, and `clawk reload` tries again"))
        };
        let is_owed = |hook: &&Hook| {
            new_on_up.is_none_or(|new| new.contains(hook) || state.owed.contains(hook))
        };
        state.owed = record.on_up.iter().filter(is_owed).cloned().collect();
        let outcome = record.on_create.iter().skip(state.created).try_for_each(|hook| {
            run("create", hook)?;
            state.created += 1;
            state.store(self.folder())
        });
        let outcome = outcome.and_then(|()| {
            while let Some(hook) = state.owed.first() {
                run("up", hook)?;
                state.owed.remove(0);
            }
            Ok(())
        });
        state.boot = Some(boot.began);
        outcome.and(state.store(self.folder()))
    }

    fn run_hook(&self, record: &Record, hook: &Hook) -> Result<Ending, Error> {
        let mut spec = CommandSpec::new(Program::Shell, &hook.directory);
        spec.args = ["-c", LOGIN, &hook.command].map(Into::into).into();
        spec.env = self.share_credentials(record)?;
        let (running, Pipes { stdout, stderr, .. }) = self.run(spec)?;
        thread::scope(|scope| {
            for output in [stdout, stderr] {
                scope.spawn(|| relay(output, HookOutput(&self.home().call)));
            }
        });
        running.wait()
    }
}

/// A repo's hooks run unasked, so what they print must not steer the terminal.
struct HookOutput<'a>(&'a Call);

impl Write for HookOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes).replace('\r', "");
        self.0.send(Event::HookOutput(sanitize_lines(text)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
