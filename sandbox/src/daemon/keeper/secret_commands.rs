//! The values that `from` commands print. Each runs when a request first needs it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use clawk_message::sanitize;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::client::SecretCommands;
use crate::lock::Locked;

const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// After a failure or a 401. A guest must not be able to run a command, and its prompt, at will.
const PAUSE: Duration = Duration::from_secs(10);
/// The user may have to unlock a keychain.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_VALUE: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Sources(Mutex<HashMap<String, Arc<Source>>>);

struct Source {
    line: String,
    env: Mutex<Vec<(OsString, OsString)>>,
    /// Held while the command runs, so that requests which come meanwhile share its answer.
    turn: Mutex<()>,
    last: Mutex<Option<Answer>>,
}

struct Answer {
    value: Option<String>,
    time: Instant,
    lifetime: Duration,
}

impl Sources {
    /// A value outlasts this if its command is the same. A failure does not.
    pub(super) fn set(&self, SecretCommands { lines, env }: SecretCommands) {
        let mut all = self.0.locked();
        for (name, line) in lines {
            let source = all.remove(&name).filter(|it| it.line == line).unwrap_or_else(|| {
                let (env, turn, last) = Default::default();
                Arc::new(Source { line, env, turn, last })
            });
            source.env.locked().clone_from(&env);
            source.last.locked().take_if(|answer| answer.value.is_none());
            all.insert(name, source);
        }
    }

    pub(super) fn forget(&self, name: &str) {
        self.0.locked().remove(name);
    }

    /// A server has refused the value.
    pub(super) fn distrust(&self, name: &str) {
        if let Some(source) = self.0.locked().get(name) {
            source.last.locked().iter_mut().for_each(|answer| answer.lifetime = PAUSE);
        }
    }

    /// `None` if the secret has no command. It may block.
    pub(super) fn value(&self, name: &str, report: impl Fn(String)) -> Option<Option<String>> {
        let source = self.0.locked().get(name)?.clone();
        let _turn = source.turn.locked();
        if let Some(answer) =
            source.last.locked().as_ref().filter(|it| it.time.elapsed() < it.lifetime)
        {
            return Some(answer.value.clone());
        }
        let env = source.env.locked().clone();
        let value = run(&source.line, env)
            .map_err(|why| report(format!("the `from` command of the secret {name} {why}")))
            .ok();
        let lifetime = if value.is_some() { LIFETIME } else { PAUSE };
        *source.last.locked() =
            Some(Answer { value: value.clone(), time: Instant::now(), lifetime });
        Some(value)
    }
}

fn read_some(stream: Option<impl Read>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = stream.map(|stream| stream.take(MAX_VALUE + 1).read_to_end(&mut bytes));
    bytes
}

/// Fails with what the command has done wrong, which never quotes its stdout.
pub(crate) fn run(line: &str, env: Vec<(OsString, OsString)>) -> Result<String, String> {
    let cannot_run = |error: io::Error| format!("cannot be run: {error}");
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).env_clear().envs(env).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_run)?;
    let group = Pid::from_child(&child);
    // A daemon that it starts may keep its stderr open, so nobody waits long for that.
    let (said, complaints) = mpsc::channel();
    let stderr = child.stderr.take();
    thread::Builder::new().spawn(move || said.send(read_some(stderr))).map_err(cannot_run)?;
    let (ended, ending) = mpsc::channel();
    let wait = move || ended.send((read_some(child.stdout.take()), child.wait()));
    thread::Builder::new().spawn(wait).map_err(cannot_run)?;
    let Ok((output, status)) = ending.recv_timeout(TIMEOUT) else {
        let _ = kill_process_group(group, Signal::KILL);
        return Err(format!("has not ended within {} s", TIMEOUT.as_secs()));
    };
    let status = status.map_err(cannot_run)?;
    let value = String::from_utf8_lossy(output.trim_ascii());
    if output.len() as u64 > MAX_VALUE {
        Err("has printed more than 16 KiB".into())
    } else if !status.success() {
        let complaint = complaints.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        let complaint = String::from_utf8_lossy(&complaint);
        let last = complaint.trim().lines().last().unwrap_or("it gave no reason");
        Err(format!("has failed ({status}): {:.200}", sanitize(last)))
    } else if value.is_empty() {
        Err("has printed nothing".into())
    } else if value.contains(char::is_control) {
        Err("has printed more than one line; end it with `| head -n 1` if the first is the value"
            .into())
    } else {
        Ok(value.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_runs_again_only_when_its_value_is_old_or_refused() {
        let folder = tempfile::tempdir().unwrap();
        let sources = Sources::default();
        let lines = [("A".into(), r#"echo >>"$RUNS"; wc -l <"$RUNS""#.into())].into();
        let env = vec![("RUNS".into(), folder.path().join("runs").into())];
        let commands = SecretCommands { lines, env };
        sources.set(commands.clone());
        let value = || sources.value("A", |why| panic!("{why}")).flatten().unwrap();
        let wait = |time| sources.0.locked()["A"].last.locked().as_mut().unwrap().time -= time;
        assert_eq!(value(), "1");
        sources.set(commands);
        wait(PAUSE);
        assert_eq!(value(), "1");
        sources.distrust("A");
        assert_eq!(value(), "2");
        sources.distrust("A");
        assert_eq!(value(), "2");
        wait(PAUSE);
        assert_eq!(value(), "3");
        sources.forget("A");
        assert_eq!(sources.value("A", drop), None);
    }

    #[test]
    fn a_failure_is_named_without_the_output() {
        for (line, word) in [
            ("echo hush; echo locked >&2; exit 3", "locked"),
            ("true", "nothing"),
            ("echo hush; echo url", "one line"),
            ("while :; do echo hush; done", "16 KiB"),
        ] {
            let why = run(line, Vec::new()).unwrap_err();
            assert!(why.contains(word) && !why.contains("hush"), "{why}");
        }
    }
}
