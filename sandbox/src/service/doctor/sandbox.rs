//! Checking one sandbox, without waking it.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{Check, CheckStatus, StopReason};

use super::check;
use crate::client::{CommandSpec, Program};
use crate::service::json_name;
use crate::store::{Sandbox, Status};

const PATIENCE: Duration = Duration::from_secs(30);

impl Sandbox {
    pub(super) fn examine(&self) -> Vec<Check> {
        let record = match self.record() {
            Ok(record) => record,
            Err(error) => return vec![check("record", CheckStatus::Fail, error)],
        };
        let workspace = match record.check_paths() {
            Ok(()) => check("workspace", CheckStatus::Ok, record.workspace.display()),
            Err(error) => check("workspace", CheckStatus::Fail, error),
        };
        let changed = self.home().changed_sources(&record).into_iter().map(|file| {
            let advice = "has changed; `clawk reload` applies it";
            check("settings", CheckStatus::Warn, format_args!("{} {advice}", file.display()))
        });
        [workspace].into_iter().chain(changed).chain([self.examine_guest()]).collect()
    }

    fn examine_guest(&self) -> Check {
        let logs = format!("see `clawk logs {}`", self.name());
        let (status, detail) = match self.status() {
            Err(error) => (CheckStatus::Fail, error.to_string()),
            Ok(Status::Stopped {
                reason: Some(why @ (StopReason::Crashed | StopReason::BootFailed)),
                ..
            }) => (CheckStatus::Warn, format!("stopped ({}); {logs}", json_name(why))),
            Ok(status @ Status::Stopped { .. }) if status.needs_boot() => {
                (CheckStatus::Ok, "stopped".into())
            }
            Ok(Status::Stopped { .. }) => (CheckStatus::Ok, "saved to disk".into()),
            Ok(Status::Running(live)) if live.paused => (CheckStatus::Ok, "paused".into()),
            Ok(Status::Running(_)) => match self.time_a_command() {
                Ok(time) => (CheckStatus::Ok, format!("runs a command in {} ms", time.as_millis())),
                Err(why) => (CheckStatus::Fail, format!("{why}; {logs}")),
            },
        };
        check("guest", status, detail)
    }

    fn time_a_command(&self) -> Result<Duration, String> {
        let (sandbox, (done, outcome)) = (self.clone(), mpsc::channel());
        let began = Instant::now();
        thread::spawn(move || done.send(sandbox.output(CommandSpec::new(Program::Shell, "/"))));
        let silent = |_| format!("it has not answered for {} s", PATIENCE.as_secs());
        outcome.recv_timeout(PATIENCE).map_err(silent)?.map_err(|error| error.to_string())?;
        Ok(began.elapsed())
    }
}
