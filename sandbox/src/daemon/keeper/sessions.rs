//! Following the guest's sessions, and telling the user's desktop about those that nobody watches.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_api::SandboxEvent;
use clawk_guest::protocol::{Activity, SessionStatus};
use clawk_message::sanitize;
use clawk_vmm::Cause;

use super::Keeper;
use super::lifecycle::Phase;
use crate::client::{Notifier, WorkerRequest, ending_of};
use crate::lock::Locked;
use crate::store::{SessionList, Stored, session_id};

const INTERVAL: Duration = Duration::from_secs(1);
/// A guest that has stalled must not hold up a pause.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// A client starts its command within this long after it has woken the sandbox.
const STARTING: Duration = Duration::from_secs(5);
/// A guest decides when there is news, so only this much is sent in a minute.
const MAX_PER_MINUTE: usize = 6;
const MAX_HOSTS: usize = 1000;

#[derive(Default)]
pub(super) struct Sessions {
    list: SessionList,
    /// The stored list may be that of an earlier boot until then.
    has_looked: bool,
    pub(super) notifier: Option<Notifier>,
    /// Those that the user has been told of.
    refused_hosts: BTreeSet<String>,
    sent: Vec<Instant>,
}

impl Keeper {
    /// Returns when the keeper stops.
    pub(super) fn watch_sessions(&self) {
        let mut looked = SystemTime::now();
        while self.lifecycle.wait_while(|phase| !matches!(phase, Phase::Running(_))).is_ok() {
            thread::sleep(INTERVAL);
            let may_be_starting = self.lifecycle.state().last_use.elapsed() < STARTING;
            if may_be_starting || self.sessions.locked().list.running().next().is_some() {
                self.look_at_sessions();
            }
            self.look_at_denials(std::mem::replace(&mut looked, SystemTime::now()));
        }
    }

    /// `None` unless the guest runs, and answers.
    pub(super) fn look_at_sessions(&self) -> Option<SessionList> {
        let worker = self.lifecycle.unpaused()?;
        // Held while the guest is asked, so that no older answer overtakes this one.
        let mut state = self.sessions.locked();
        let asked = worker.begin(&WorkerRequest::Sessions, &[]).ok()?;
        let sessions = asked.set_timeout(ANSWER_TIMEOUT).and_then(|()| asked.receive()).ok()?;
        let list = SessionList { sessions };
        let before = std::mem::replace(&mut state.list, list.clone());
        if !std::mem::replace(&mut state.has_looked, true) || before != list {
            let _ = list.store(self.sandbox.folder());
        }
        for session in &list.sessions {
            let was = before.sessions.iter().find(|it| it.tag.key == session.tag.key);
            if was.is_none_or(|was| was.activity != session.activity) {
                self.log_change(was, session);
            }
            if let Some(news) = news(was, session, self.launch.launched) {
                let id = session_id(self.sandbox.name(), session.tag.key);
                let command =
                    if session.activity == Activity::Waiting { "attach --session" } else { "peek" };
                state.notify(self, &format!("{} {news}. clawk {command} {id}", name_of(session)));
            }
        }
        Some(list)
    }

    /// A client that is attached logs the end of its own command.
    fn log_change(&self, was: Option<&SessionStatus>, is: &SessionStatus) {
        let session = session_id(self.sandbox.name(), is.tag.key);
        let first_word = is.tag.command.split(' ').next().unwrap_or_default();
        let program = sanitize(format_args!("{first_word:.100}"));
        match is.activity {
            Activity::Waiting => self.audit.note(SandboxEvent::Waiting { program, session }),
            Activity::Exited(status) if news(was, is, self.launch.launched).is_some() => {
                let status = ending_of(status).status();
                self.audit.note(SandboxEvent::Exited { program, session: Some(session), status });
            }
            _ => {}
        }
    }

    fn look_at_denials(&self, since: SystemTime) {
        let is_detached = |it: &&SessionStatus| !it.is_attached && it.tag.is_lasting;
        let Some(session) = self.sessions.locked().list.running().find(is_detached).cloned() else {
            return;
        };
        let quiet = LazyCell::new(|| self.sandbox.quiet_hosts(session.tag.runner.as_deref()));
        for denied in self.denials() {
            let mut state = self.sessions.locked();
            if denied.last >= since
                && matches!(denied.cause, Cause::Unlisted | Cause::Request)
                && denied.protocol != "dns"
                && !quiet.contains(&denied.host)
                && state.refused_hosts.len() < MAX_HOSTS
                && state.refused_hosts.insert(denied.host.clone())
            {
                let name = self.sandbox.name();
                let text = format!(
                    "{} was refused {}:{}. clawk network denials {name}",
                    name_of(&session),
                    denied.host,
                    denied.port
                );
                state.notify(self, &text);
            }
        }
    }
}

fn name_of(session: &SessionStatus) -> String {
    let tag = &session.tag;
    format!("{:.40}", tag.label.as_ref().or(tag.runner.as_ref()).unwrap_or(&tag.command))
}

/// What the user should hear of a session that `was` in another state, or not yet known. One from
/// before the keeper was `launched` is no news.
fn news(was: Option<&SessionStatus>, is: &SessionStatus, launched: SystemTime) -> Option<String> {
    let is_new = SystemTime::UNIX_EPOCH + Duration::from_nanos(is.tag.key) > launched;
    let was_unwatched = was.map_or(is.tag.starts_detached && is_new, |was| !was.is_attached);
    let has_changed = was.is_none_or(|was| was.activity != is.activity);
    match is.activity {
        _ if is.is_attached || !was_unwatched || !has_changed || !is.tag.is_lasting => None,
        Activity::Working => None,
        Activity::Waiting => Some("waits for you".into()),
        Activity::Exited(status) => {
            Some(format!("has ended with status {}", ending_of(status).status()?))
        }
    }
}

impl Sessions {
    fn notify(&mut self, keeper: &Keeper, text: &str) {
        self.sent.retain(|time| time.elapsed() < Duration::from_secs(60));
        let Some(notifier) = self.notifier.as_ref().filter(|_| self.sent.len() < MAX_PER_MINUTE)
        else {
            return;
        };
        self.sent.push(Instant::now());
        // Notification servers read the text as markup, and notify-send reads backslashes.
        let text = sanitize(text).replace(['<', '>', '&', '\\'], " ");
        let mut command = Command::new(&notifier.program);
        command.args(&notifier.args).arg(format!("clawk: {}", keeper.sandbox.name())).arg(text);
        command.envs(notifier.env.iter().cloned()).stdin(Stdio::null()).stdout(Stdio::null());
        thread::spawn(move || command.status());
    }
}

#[cfg(test)]
mod tests {
    use clawk_guest::protocol::SessionTag;

    use super::*;

    #[test]
    fn only_a_change_that_nobody_has_watched_is_news() {
        let tag = SessionTag {
            key: 1,
            label: None,
            command: String::new(),
            runner: None,
            starts_detached: false,
            is_lasting: true,
        };
        let session =
            |activity, is_attached| SessionStatus { tag: tag.clone(), activity, is_attached };
        let news = |was, is| news(Some(&was), &is, SystemTime::UNIX_EPOCH);
        let (working, waiting, ended) =
            (Activity::Working, Activity::Waiting, Activity::Exited(3 << 8));
        assert_eq!(
            news(session(working, false), session(waiting, false)).unwrap(),
            "waits for you"
        );
        assert_eq!(
            news(session(waiting, false), session(ended, false)).unwrap(),
            "has ended with status 3"
        );
        assert_eq!(news(session(waiting, true), session(waiting, false)), None);
        assert_eq!(news(session(working, true), session(waiting, true)), None);
        assert_eq!(news(session(working, true), session(ended, false)), None);
    }
}
