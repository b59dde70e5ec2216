//! A sandbox's events, as they were and as they come.

use std::time::{Duration, SystemTime};
use std::{thread, vec};

use clawk_api::{Error, EventEntry, Events, SandboxEvent};

use crate::store::{AuditReader, Sandbox};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

struct Follower {
    sandbox: Sandbox,
    reader: AuditReader,
    due: vec::IntoIter<(SystemTime, SandboxEvent)>,
    follows: bool,
}

impl Iterator for Follower {
    type Item = Result<EventEntry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.due.len() == 0 && self.follows {
            thread::sleep(FOLLOW_INTERVAL);
            // Asked first, so that the last read comes after the last line.
            self.follows = self.sandbox.exists() && !self.sandbox.home().call.is_cancelled();
            match self.reader.read() {
                Ok(entries) => self.due = entries.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        let (time, event) = self.due.next()?;
        Some(Ok(EventEntry { time: humantime::format_rfc3339_millis(time).to_string(), event }))
    }
}

impl Sandbox {
    pub(super) fn events(self, follows: bool) -> Result<Events, Error> {
        if follows {
            self.create_event_files()?;
        }
        let mut reader = self.event_reader();
        let due = reader.read()?.into_iter();
        Ok(Box::new(Follower { sandbox: self, reader, due, follows }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Home;

    #[test]
    fn a_follower_gets_the_first_event_of_a_kind_though_the_sandbox_goes_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::for_tests(folder.path());
        let sandbox = Sandbox::new(home, folder.path().join("a"), "a".parse().unwrap());
        sandbox.create_folder().unwrap();
        let events = sandbox.clone().events(true).unwrap();
        sandbox.note(SandboxEvent::Strict { on: true });
        sandbox.note(SandboxEvent::Secret { name: "TOKEN".into(), host: "a.test".into() });
        sandbox.remove_folder().unwrap();
        assert_eq!(events.map(Result::unwrap).count(), 2);
    }
}
