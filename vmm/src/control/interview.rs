//! Questions about the machine as a whole.

use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use clawk_guest::framing;
use clawk_guest::protocol::{Answer, Question, ToGuest};

use super::Control;
use crate::Error;

/// Writing out the disk is the slowest.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The turn to ask. No other thread's question comes between two of these.
pub(crate) struct Interview<'a> {
    control: &'a Control,
    number: MutexGuard<'a, u32>,
}

/// While this exists, the stream is empty in both directions. Dropping it lets both sides go on.
pub(crate) struct Silence<'a> {
    interview: Interview<'a>,
    _writing: MutexGuard<'a, ()>,
}

impl Control {
    pub(crate) fn interview(&self) -> Interview<'_> {
        Interview {
            control: self,
            number: self.asking.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub(crate) fn quiesce(&self) -> Result<Silence<'_>, Error> {
        let interview = self.interview();
        let mut silence = Silence {
            interview,
            _writing: self.writing.lock().unwrap_or_else(PoisonError::into_inner),
        };
        let question = silence.interview.numbered(Question::Quiesce);
        framing::write(&self.stream, &question).map_err(|_| Error::Stopped)?;
        silence.interview.answer().map(|_| silence)
    }
}

impl Interview<'_> {
    pub(crate) fn ask(&mut self, question: Question) -> Result<Answer, Error> {
        self.control.send(&self.numbered(question))?;
        self.answer()
    }

    /// The number keeps a late answer from being taken for the next one.
    fn numbered(&mut self, question: Question) -> ToGuest {
        *self.number = self.number.wrapping_add(1);
        ToGuest::Ask(*self.number, question)
    }

    fn answer(&self) -> Result<Answer, Error> {
        let is_ours = |answer: &mut (u32, Answer)| answer.0 == *self.number;
        let waited =
            self.control.changed.wait_timeout_while(self.control.table(), TIMEOUT, |table| {
                !table.closed && !table.answer.as_mut().is_some_and(is_ours)
            });
        let (mut table, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let silence = if table.closed { Error::Stopped } else { Error::Silent };
        table.answer.take_if(is_ours).map(|(_, answer)| answer).ok_or(silence)
    }
}

impl Silence<'_> {
    /// The guest has been saved. Its commands count as detached when `stop` ends the stream.
    pub(crate) fn for_good(self, stop: impl FnOnce()) {
        self.interview.control.table().hibernated = true;
        stop();
    }
}

impl Drop for Silence<'_> {
    fn drop(&mut self) {
        // This fails only when the VM has stopped.
        let _ = framing::write(&self.interview.control.stream, &ToGuest::Proceed);
    }
}
