//! Commands that the guest keeps a list of, by the [tags](crate::Command::tag) that they were given.

use clawk_guest::protocol::{Answer, Open, Question, SessionStatus, TerminalSize};

use super::{Child, Stdio};
use crate::{Error, Vm};

/// A guest cannot have more terminals than this.
const MAX_SESSIONS: usize = 4096;

#[doc(hidden)]
impl Vm {
    /// What the guest says of them. An init of the first release knows of none.
    pub fn sessions(&self) -> Result<Vec<SessionStatus>, Error> {
        if self.require_current_init().is_err() {
            return Ok(Vec::new());
        }
        self.ask_about_sessions(Question::Sessions)
    }

    /// Sends a Linux signal to all the processes of one, or forgets one that has ended.
    pub fn signal_session(&self, key: u64, signal: i32) -> Result<Vec<SessionStatus>, Error> {
        self.require_current_init()?;
        self.ask_about_sessions(Question::SignalSession(key, signal))
    }

    fn ask_about_sessions(&self, question: Question) -> Result<Vec<SessionStatus>, Error> {
        let Answer::Sessions(mut sessions) = self.parts.control.begin_query()?.ask(question)?
        else {
            return Err(Error::Silent);
        };
        sessions.truncate(MAX_SESSIONS);
        Ok(sessions)
    }

    /// The end of what one has shown, as text.
    pub fn peek(&self, key: u64) -> Result<Option<String>, Error> {
        self.require_current_init()?;
        match self.parts.control.begin_query()?.ask(Question::Peek(key))? {
            Answer::Peeked(text) => Ok(text),
            _ => Err(Error::Silent),
        }
    }

    /// Like [`attach`](Self::attach), even if another has it.
    pub fn attach_by_key(&self, key: u64, rows: u16, columns: u16) -> Result<Child, Error> {
        self.require_current_init()?;
        let size = TerminalSize { rows, columns };
        let channel = self.parts.control.open(Open::SessionByKey { key, size })?;
        Child::new(channel, Stdio::piped(), Stdio::piped(), Stdio::piped())
    }
}
