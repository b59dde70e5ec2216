//! The commands that a record asks for after a boot.

use std::fs::File;
use std::io::{self, Write};
use std::thread;
use std::time::SystemTime;

use clawk_vmm::Start;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::stored::Stored;
use crate::{
    CommandSpec, Ending, Error, Hook, Live, Pipes, Program, Record, Sandbox, Status, relay,
};

/// A login shell's profile may replace the image's `PATH`, so that is put back in front.
const LOGIN: &str = r#"IMAGE_PATH=$PATH exec "$SHELL" -lc 'PATH=$IMAGE_PATH:$PATH; unset IMAGE_PATH
'"$0""#;

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// How many of the `on create` hooks have succeeded.
    created: usize,
    /// The last boot whose hooks have had their turn.
    boot: Option<SystemTime>,
}

impl Stored for Progress {
    const FILE: &str = crate::sandbox::HOOKS;
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Sandbox {
    /// Runs the hooks that this boot still owes, or waits for the client that is running them.
    /// `announce` hears of each, and their output goes to stderr.
    ///
    /// After a failure the rest wait for the next boot, so that a shell can be had to mend it.
    pub fn run_hooks(&self, record: &Record, announce: impl Fn(&str)) -> Result<(), Error> {
        if record.on_create.is_empty() && record.on_up.is_empty() {
            return Ok(());
        }
        let turn = File::open(self.folder()).and_then(|folder| folder.lock().map(|()| folder));
        let _turn = turn.context("wait for the hooks")?;
        let Status::Running(Live { boot: Some(boot), .. }) = self.status()? else {
            return Err(Error::Stopped);
        };
        let mut progress = Progress::load(self.folder())?.unwrap_or_default();
        if progress.boot == Some(boot.began) || boot.start == Start::Resumed {
            return Ok(());
        }
        let run = |when: &str, hook: &Hook| {
            let what = format!("on {when}: {}", hook.command.replace(char::is_control, " "));
            announce(&what);
            match self.run_hook(record, hook)? {
                Ending::Exited(status) if status.success() => Ok(()),
                Ending::Exited(status) => Err(Error::Hook(format!(
                    "{what}: it failed ({status}). The sandbox is up: `clawk network denials` shows what was refused, and `clawk down && clawk up` tries again"
                ))),
                Ending::Detached => Err(Error::Stopped),
            }
        };
        let outcome = record.on_create.iter().skip(progress.created).try_for_each(|hook| {
            run("create", hook)?;
            progress.created += 1;
            progress.store(self.folder())
        });
        let outcome =
            outcome.and_then(|()| record.on_up.iter().try_for_each(|hook| run("up", hook)));
        progress.boot = Some(boot.began);
        outcome.and(progress.store(self.folder()))
    }

    fn run_hook(&self, record: &Record, hook: &Hook) -> Result<Ending, Error> {
        let mut spec = CommandSpec::new(Program::Shell, &hook.directory);
        spec.args = ["-c", LOGIN, &hook.command].map(Into::into).into();
        spec.env = self.lend_credentials(record, None)?;
        let (running, Pipes { stdout, stderr, .. }) = self.run(spec)?;
        thread::scope(|scope| {
            for output in [stdout, stderr] {
                scope.spawn(|| relay(output, Inert(io::stderr())));
            }
        });
        running.wait()
    }
}

/// A repo's hooks run unasked, so what they print must not steer the terminal.
struct Inert<W>(W);

impl<W: Write> Write for Inert<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes)
            .replace(|c: char| c.is_control() && !"\n\t".contains(c), "");
        self.0.write_all(text.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
