//! Questions about the machine as a whole.

use std::sync::PoisonError;

use clawk_guest::protocol::{Answer, Question, ToGuest};
use parking_lot::MutexGuard;

use super::Control;
use crate::Error;

/// The turn to ask. No other thread's question comes between two of these.
pub(crate) struct Query<'a> {
    control: &'a Control,
    number: MutexGuard<'a, u32>,
}

/// While this exists, the stream is empty in both directions. Dropping it lets both sides go on.
pub(crate) struct Quiesced<'a> {
    query: Query<'a>,
    _writing: MutexGuard<'a, ()>,
}

impl Control {
    pub(crate) fn begin_query(&self) -> Result<Query<'_>, Error> {
        let number = self.asking.try_lock_for(self.timeout).ok_or(Error::Silent)?;
        Ok(Query { control: self, number })
    }

    pub(crate) fn quiesce(&self) -> Result<Quiesced<'_>, Error> {
        let mut quiesced =
            Quiesced { query: self.begin_query()?, _writing: self.turn_with_room()? };
        self.write(&ToGuest::Ask(quiesced.query.next_number(), Question::Quiesce))?;
        quiesced.query.answer().map(|_| quiesced)
    }
}

impl Query<'_> {
    pub(crate) fn ask(&mut self, question: Question) -> Result<Answer, Error> {
        self.exchange(|number| ToGuest::Ask(number, question))
    }

    /// Sends a message that is answered under the number that it is given.
    pub(crate) fn exchange(
        &mut self,
        message: impl FnOnce(u32) -> ToGuest,
    ) -> Result<Answer, Error> {
        self.control.tell(&message(self.next_number()))?;
        self.answer()
    }

    /// The number keeps a late answer from being taken for the next one.
    fn next_number(&mut self) -> u32 {
        *self.number = self.number.wrapping_add(1);
        *self.number
    }

    fn answer(&self) -> Result<Answer, Error> {
        let is_ours = |answer: &mut (u32, Answer)| answer.0 == *self.number;
        let control = self.control;
        let waited =
            control.changed.wait_timeout_while(control.table(), control.timeout, |table| {
                !table.closed && !table.answer.as_mut().is_some_and(is_ours)
            });
        let (mut table, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let error = if table.closed { Error::Stopped } else { Error::Silent };
        table.answer.take_if(is_ours).map(|(_, answer)| answer).ok_or(error)
    }
}

impl Quiesced<'_> {
    /// The guest has been saved. Its commands count as detached when `stop` ends the stream.
    pub(crate) fn for_good(self, stop: impl FnOnce()) {
        self.query.control.table().hibernated = true;
        stop();
    }
}

impl Drop for Quiesced<'_> {
    fn drop(&mut self) {
        // This fails only when the VM has stopped.
        let _ = self.query.control.write(&ToGuest::Proceed);
    }
}
