//! Listing sessions, and finding, reading and ending one.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_api::{Code, Error, Peeked, SandboxName, SessionInfo, SessionState, Sessions};
use clawk_guest::protocol::{Activity, SessionStatus};
use clawk_message::{sanitize, sanitize_lines};

use super::timestamp;
use crate::client::{Request, WorkerRequest, ending_of};
use crate::store::{Home, Live, Sandbox, SessionList, Status, Stored, session_id};

/// Linux's numbers, each with the time that a session then gets to end. A shell ignores the first.
const SIGNALS: [(i32, Duration); 3] =
    [(15, Duration::from_secs(2)), (1, Duration::from_secs(1)), (9, Duration::from_secs(10))];
const POLL: Duration = Duration::from_millis(100);

/// A session, and where it is.
pub(super) struct Found {
    pub sandbox: Sandbox,
    pub key: u64,
    pub info: SessionInfo,
}

impl Sandbox {
    /// The oldest first. Its guest has chosen all of their text.
    pub(super) fn sessions(&self) -> Result<Vec<Found>, Error> {
        let status = self.status()?;
        let live = match &status {
            Status::Running(live) if live.protocol >= 2 => self.ask(&Request::Sessions)?.flatten(),
            _ => None,
        };
        let has_guest =
            !status.needs_boot() && !matches!(status, Status::Running(Live { boot: None, .. }));
        let is_asleep =
            status.is_hibernating() || matches!(status, Status::Running(live) if live.paused);
        let stored = || SessionList::load(self.folder()).ok().flatten().filter(|_| has_guest);
        let mut list: SessionList = live.or_else(stored).unwrap_or_default();
        list.sessions.sort_by_key(|session| session.tag.key);
        let found = |session: SessionStatus| Found {
            sandbox: self.clone(),
            key: session.tag.key,
            info: describe(self.name(), session, is_asleep),
        };
        Ok(list.sessions.into_iter().map(found).collect())
    }

    pub(super) fn check_label_is_free(&self, label: &str) -> Result<(), Error> {
        let has_it = |it: &Found| {
            it.info.state != SessionState::Exited && it.info.label.as_deref() == Some(label)
        };
        if !self.sessions()?.iter().any(has_it) {
            return Ok(());
        }
        Err(Error::new(
            Code::AlreadyExists,
            format!("a session labelled {label} is running in {}", self.name()),
        )
        .hint(format!("return to it with `clawk attach --session {label}`, or pick another label")))
    }

    /// Returns how it has ended, if it is still listed then. The sandbox must be up.
    pub(super) fn end_session(&self, key: u64) -> Result<Option<SessionInfo>, Error> {
        for (signal, grace) in SIGNALS {
            self.ask_worker::<()>(&WorkerRequest::SignalSession(key, signal))?;
            let deadline = Instant::now() + grace;
            while Instant::now() < deadline {
                match self.sessions()?.into_iter().find(|it| it.key == key) {
                    Some(found) if found.info.state != SessionState::Exited => thread::sleep(POLL),
                    found => return Ok(found.map(|it| it.info)),
                }
            }
        }
        Err(Error::new(Code::TimedOut, "the session does not end, even when it is killed")
            .hint(format!("`clawk down {}` ends everything in its sandbox", self.name())))
    }
}

fn describe(sandbox: &SandboxName, session: SessionStatus, asleep: bool) -> SessionInfo {
    let SessionStatus { tag, activity, is_attached } = session;
    let (state, exit_code) = match activity {
        Activity::Working => (SessionState::Working, None),
        Activity::Waiting => (SessionState::Waiting, None),
        Activity::Exited(status) => (SessionState::Exited, ending_of(status).status()),
    };
    SessionInfo {
        id: session_id(sandbox, tag.key),
        label: tag.label.map(sanitize),
        sandbox: sandbox.clone(),
        command: sanitize(tag.command),
        runner: tag.runner.map(sanitize),
        state,
        attached: is_attached && !asleep,
        exit_code,
        started: timestamp(SystemTime::UNIX_EPOCH + Duration::from_nanos(tag.key)),
        asleep,
    }
}

impl Home {
    fn all_sessions(&self) -> Result<Vec<Found>, Error> {
        let mut all = Vec::new();
        for sandbox in self.list()? {
            match sandbox.sessions() {
                Ok(found) => all.extend(found),
                Err(error) => self.notice(error),
            }
        }
        Ok(all)
    }

    pub(super) fn list_sessions(&self, name: Option<&SandboxName>) -> Result<Sessions, Error> {
        let found = match name {
            Some(_) => self.require(name)?.sessions()?,
            None => self.all_sessions()?,
        };
        Ok(Sessions { sessions: found.into_iter().map(|it| it.info).collect() })
    }

    /// A label may be in several sandboxes. It then means the one in `within`, or else in the
    /// sandbox of the caller's folder.
    pub(super) fn find_session(
        &self,
        name: &str,
        within: Option<&SandboxName>,
    ) -> Result<Found, Error> {
        let mut all = match within {
            Some(_) => self.require(within)?.sessions()?,
            None => self.all_sessions()?,
        };
        let is_named = |it: &Found| it.info.id == name || it.info.label.as_deref() == Some(name);
        let has_sessions = all.iter().any(|it| it.info.sandbox.as_str() == name);
        if all.iter().any(|it| it.info.id == name) {
            all.retain(|it| it.info.id == name);
        } else if all.iter().any(is_named) {
            all.retain(is_named);
        } else {
            all.retain(|it| name.len() >= 2 && it.info.id.starts_with(name));
        }
        // An earlier session with that label may be listed still.
        all.reverse();
        all.dedup_by(|older, newer| older.info.sandbox == newer.info.sandbox && is_named(older));
        if all.len() > 1
            && let Ok(Some(here)) = self.find_target(None)
            && let Some(own) =
                all.iter().position(|it| it.info.sandbox == *here.name() && is_named(it))
        {
            return Ok(all.swap_remove(own));
        }
        if all.len() > 1 {
            let ids: Vec<_> =
                all.iter().map(|it| format!("{} in {}", it.info.id, it.info.sandbox)).collect();
            return Err(Error::new(
                Code::InvalidArgument,
                format!("{name:?} could mean {}", ids.join(", or ")),
            )
            .hint("give the id"));
        }
        all.pop().ok_or_else(|| {
            let error = Error::new(Code::NotFound, format!("there is no session {name:?}"));
            match has_sessions {
                true => error
                    .hint(format!("that is a sandbox, and `clawk ps {name}` lists its sessions")),
                false => error.hint("`clawk ps` lists them, with their ids and labels"),
            }
        })
    }

    pub(super) fn peek(&self, name: &str) -> Result<Peeked, Error> {
        let Found { sandbox, key, info } = self.find_session(name, None)?;
        if info.asleep {
            self.wake(sandbox.name())?;
        }
        let (text, _) = sandbox.ask_worker::<Option<String>>(&WorkerRequest::Peek(key))?;
        Ok(Peeked {
            session: info,
            text: sanitize_lines(text.unwrap_or_default().replace('\u{a0}', " ")),
        })
    }

    pub(super) fn kill(&self, name: &str) -> Result<SessionInfo, Error> {
        let Found { sandbox, key, info } = self.find_session(name, None)?;
        if info.asleep {
            self.wake(sandbox.name())?;
        }
        let gone = SessionInfo { state: SessionState::Exited, attached: false, ..info };
        Ok(sandbox.end_session(key)?.unwrap_or(gone))
    }
}
