//! Talking to a sandbox's daemon, from any other process.

mod command;
mod interruption;
mod messages;
mod sleep;
mod standby;
mod stop;
mod watch;
mod wire;

use std::io;
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error};
use clawk_message::Context;
use serde::de::DeserializeOwned;

pub(crate) use self::command::{Pipes, Running, Starting, ending_of};
pub(crate) use self::interruption::Activity;
pub(crate) use self::messages::*;
pub(crate) use self::stop::{LOCK_TIMEOUT, RETRY};
pub(crate) use self::wire::Connection;
use crate::error::daemon_error;
use crate::store::{Denied, History, Record, RunWarnings, SOCKET, Sandbox, Status, Stored};
use crate::sys;

/// How long a keeper may take over a question that needs no guest.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

impl Sandbox {
    /// Changes its settings, unless `change` fails. Network rules, forwards and ssh keys act at once,
    /// and the rest from the next boot.
    pub fn edit(&self, change: impl FnOnce(&mut Record) -> Result<(), Error>) -> Result<(), Error> {
        let change = |record: &mut Record| {
            let before = record.clone();
            change(record)?;
            if *record == before { Ok(()) } else { self.check_daemon_can_follow(record) }
        };
        if self.update(change)? { self.reload() } else { Ok(()) }
    }

    /// The first release's daemon reads no request, and would go on as if there were no such rule.
    pub(crate) fn check_daemon_can_follow(&self, record: &Record) -> Result<(), Error> {
        let has_scope = |hosts: &&[String]| hosts.iter().any(|host| host.contains(' '));
        let is_new = !record.namespace_secrets.is_empty()
            || record.all_secrets().values().any(has_scope)
            || self.home().plan(record).is_ok_and(|plan| !plan.inspected_names().is_empty());
        if is_new { self.require_current_daemon() } else { Ok(()) }
    }

    /// If it is running, has it read its record and the stored policies again.
    pub fn reload(&self) -> Result<(), Error> {
        self.ask::<Result<(), String>>(&Request::Reload)?.unwrap_or(Ok(())).map_err(daemon_error)
    }

    /// What it is doing.
    pub fn status(&self) -> Result<Status, Error> {
        Ok(self.ask(&Request::Status)?.unwrap_or_else(|| {
            let last = self.last_run();
            Status::Stopped {
                reason: last.as_ref().map(|run| run.stop_reason),
                provider: last.map(|run| run.provider),
            }
        }))
    }

    /// Fails if its daemon is that of the first release.
    pub(crate) fn require_current_daemon(&self) -> Result<(), Error> {
        if !matches!(self.status()?, Status::Running(live) if live.protocol < 2) {
            return Ok(());
        }
        let name = self.name();
        Err(Error::new(
            Code::WrongState,
            format!("{name} was started by an older clawk, which cannot do that"),
        )
        .hint(format!("run `clawk down {name}`, which keeps its disk, and try again")))
    }

    /// What its guest has been refused, newest first.
    pub fn denials(&self) -> Result<Vec<Denied>, Error> {
        match self.ask(&Request::Denials)? {
            Some(denials) => Ok(denials),
            None => Ok(History::load(self.folder())?.unwrap_or_default().denials),
        }
    }

    /// What has gone wrong for its guest since `time`, if it is still running.
    pub fn warnings_since(&self, time: SystemTime) -> Result<RunWarnings, Error> {
        self.ask(&Request::WarningsSince(time)).map(Option::unwrap_or_default)
    }

    /// Opens a connection to the keeper with `request`, if there is a keeper.
    pub(crate) fn connect(&self, request: &Request) -> Result<Option<Connection>, Error> {
        let connected = sys::connect(self.folder(), SOCKET).map(Connection::new);
        self.unless_gone(
            connected.and_then(|connection| connection.send(request).map(|()| connection)),
        )
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>, Error> {
        let Some(connection) = self.connect(request)? else { return Ok(None) };
        self.unless_gone(connection.set_timeout(ANSWER_TIMEOUT).and_then(|()| connection.receive()))
    }

    /// For a request that the worker answers with a `Result<T, String>`. The connection comes along.
    pub(crate) fn ask_worker<T: DeserializeOwned>(
        &self,
        request: &WorkerRequest,
    ) -> Result<(T, Connection), Error> {
        let worker = self.connect(&Request::Worker)?.ok_or_else(Error::stopped)?;
        let answer = worker.send(request).and_then(|()| worker.receive::<Result<T, String>>());
        let value = self.unless_gone(answer)?.ok_or_else(Error::stopped)?.map_err(daemon_error)?;
        Ok((value, worker))
    }

    /// A keeper may end at any moment, which is the same as there being none.
    pub(crate) fn unless_gone<T>(&self, outcome: io::Result<T>) -> Result<Option<T>, Error> {
        use io::ErrorKind::{
            BrokenPipe, ConnectionRefused, ConnectionReset, NotConnected, NotFound, UnexpectedEof,
            WouldBlock,
        };
        match outcome {
            Err(error)
                if matches!(
                    error.kind(),
                    NotFound
                        | ConnectionRefused
                        | ConnectionReset
                        | NotConnected
                        | BrokenPipe
                        | UnexpectedEof
                ) =>
            {
                Ok(None)
            }
            Err(error) if error.kind() == WouldBlock => Err(self.stuck()),
            outcome => Ok(outcome
                .map(Some)
                .context(format_args!("talk to the daemon of {}", self.name()))?),
        }
    }

    pub(crate) fn stuck(&self) -> Error {
        let message = format!("the daemon of {} does not answer", self.name());
        let error = Error::new(Code::DaemonFailed, message);
        match self.last_run() {
            Some(run) => error.hint(format!("end it with `kill -KILL {}`", run.keeper_pid)),
            None => error,
        }
    }
}
