//! One command's or one connection's share of the control stream, with its flow control.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use clawk_guest::protocol::{CHUNK, ChannelId, Event, Refusal, Request, Stream, ToGuest, WINDOW};

use serde::{Deserialize, Serialize};

use super::Control;
use crate::Error;

#[derive(Default)]
struct Output {
    data: VecDeque<u8>,
    /// Read, but not yet credited to the guest.
    consumed: usize,
    /// All that has come.
    received: u64,
    ended: bool,
    unwanted: bool,
}

#[derive(Default)]
struct State {
    start: Option<Result<(), Refusal>>,
    outputs: [Output; 2],
    input_in_flight: usize,
    input_closed: bool,
    status: Option<i32>,
    /// The command has suspended itself, after so many bytes of stdout.
    suspended: Option<u64>,
    detached: bool,
    /// The VM stopped first.
    abandoned: bool,
    /// Which outputs had ended, and whether the input had, when the guest hibernated.
    ends: Option<([bool; 2], bool)>,
}

/// Where a command stood when its guest hibernated, so that another process can go on with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Handover {
    pub(crate) id: ChannelId,
    ended: [bool; 2],
    input_closed: bool,
    status: Option<i32>,
    /// How many bytes its stdout has had.
    received: u64,
}

impl State {
    fn detach(&mut self) {
        (self.detached, self.input_closed) = (true, true);
        self.outputs.iter_mut().for_each(|output| output.ended = true);
    }
}

/// Whether more events are to come.
pub(super) struct Delivery(bool);

impl Delivery {
    pub(super) fn is_last(&self) -> bool {
        self.0
    }
}

/// Where the reading thread leaves a command's events.
#[derive(Default)]
pub(super) struct Mailbox {
    state: Mutex<State>,
    changed: Condvar,
}

impl Mailbox {
    pub(super) fn taking_over(handover: &Handover) -> Self {
        let mut state = State {
            start: Some(Ok(())),
            outputs: handover.ended.map(|ended| Output { ended, ..Output::default() }),
            input_closed: handover.input_closed,
            status: handover.status,
            ..State::default()
        };
        state.outputs[0].received = handover.received;
        Self { state: state.into(), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `ready` yields, which it is given the chance to do even if the VM has stopped.
    fn wait<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> Result<T, Error> {
        let mut state = self.state();
        loop {
            match ready(&mut state) {
                Some(value) => return Ok(value),
                None if state.detached => return Err(Error::Detached),
                None if state.abandoned => return Err(Error::Stopped),
                None => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    pub(super) fn deliver(&self, event: Event) -> Result<Delivery, &'static str> {
        let mut state = self.state();
        match event {
            Event::Started => state.start = Some(Ok(())),
            Event::Refused(refusal) if state.start.is_none() => state.start = Some(Err(refusal)),
            _ if state.start != Some(Ok(())) => return Err("an event before the command's start"),
            Event::Refused(_) => return Err("a refusal after the command's start"),
            Event::Output(stream, data) => match &mut state.outputs[stream as usize] {
                output if output.unwanted => {}
                output if output.data.len() + data.len() > WINDOW => {
                    return Err("output beyond the window");
                }
                output => {
                    output.received += data.len() as u64;
                    output.data.extend(data);
                }
            },
            Event::End(stream) => state.outputs[stream as usize].ended = true,
            Event::Credit(bytes) => {
                state.input_in_flight = state.input_in_flight.saturating_sub(bytes)
            }
            Event::Detached => state.detach(),
            Event::Suspended => state.suspended = Some(state.outputs[0].received),
            Event::InputClosed => state.input_closed = true,
            Event::Exited(status) => (state.status, state.input_closed) = (Some(status), true),
        }
        self.changed.notify_all();
        let finished = (state.status.is_some() || state.detached)
            && state.outputs.iter().all(|output| output.ended);
        Ok(Delivery(finished || state.start != Some(Ok(()))))
    }

    /// The VM has stopped, or only `hibernated`.
    pub(super) fn abandon(&self, hibernated: bool) {
        let mut state = self.state();
        state.abandoned = true;
        if hibernated && state.start.is_some() {
            state.ends = Some((state.outputs.each_ref().map(|it| it.ended), state.input_closed));
            state.detach();
        }
        self.changed.notify_all();
    }
}

/// A handle on a channel that is open.
#[derive(Clone)]
pub(crate) struct Channel {
    control: Arc<Control>,
    id: ChannelId,
    mailbox: Arc<Mailbox>,
}

impl Channel {
    pub(super) fn open(
        control: Arc<Control>,
        id: ChannelId,
        mailbox: Arc<Mailbox>,
    ) -> Result<Result<Self, Refusal>, Error> {
        Ok(mailbox.wait(|state| state.start.clone())?.map(|()| Self { control, id, mailbox }))
    }

    pub(crate) fn handover(&self) -> Option<Handover> {
        let state = self.mailbox.state();
        let (ended, input_closed) = state.ends?;
        let received = state.outputs[0].received;
        Some(Handover { id: self.id, ended, input_closed, status: state.status, received })
    }

    pub(crate) fn request(&self, request: Request) -> Result<(), Error> {
        self.control.send(&ToGuest::Channel(self.id, request))
    }

    /// The wait status, once there is one.
    pub(crate) fn wait(&self) -> Result<i32, Error> {
        self.mailbox.wait(|state| state.status)
    }

    pub(crate) fn wait_for_suspension(&self) -> Option<u64> {
        let next =
            |state: &mut State| state.status.map(|_| None).or(state.suspended.take().map(Some));
        self.mailbox.wait(next).ok().flatten()
    }

    pub(crate) fn try_wait(&self) -> Result<Option<i32>, Error> {
        self.mailbox.wait(|state| {
            (state.status.is_some() || !(state.abandoned || state.detached)).then_some(state.status)
        })
    }

    pub(crate) fn write(&self, data: &[u8]) -> io::Result<usize> {
        let granted = self.mailbox.wait(|state| {
            if state.input_closed {
                return Some(None);
            }
            let len = data.len().min(CHUNK).min(WINDOW - state.input_in_flight);
            state.input_in_flight += len;
            (len > 0 || data.is_empty()).then_some(Some(len))
        });
        let len = granted.ok().flatten().ok_or(io::ErrorKind::BrokenPipe)?;
        self.request(Request::Input(data[..len].to_vec()))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(len)
    }

    pub(crate) fn read(&self, stream: Stream, buffer: &mut [u8]) -> io::Result<usize> {
        let taken = self.mailbox.wait(|state| {
            let output = &mut state.outputs[stream as usize];
            if output.data.is_empty() && !output.ended {
                return None;
            }
            let len = output.data.read(buffer).unwrap_or(0);
            output.consumed += len;
            let credit = (output.consumed >= CHUNK && !output.ended)
                .then(|| std::mem::take(&mut output.consumed));
            Some((len, credit))
        });
        let (len, credit) = taken.map_err(io::Error::other)?;
        if let Some(credit) = credit {
            // If the VM has stopped, the next read says so, and these bytes are still good.
            let _ = self.request(Request::Credit(stream, credit));
        }
        Ok(len)
    }

    /// Nobody will read `stream` again.
    pub(crate) fn close(&self, stream: Stream) {
        let mut state = self.mailbox.state();
        let output = &mut state.outputs[stream as usize];
        let ended = output.ended;
        *output = Output { ended, unwanted: true, ..Output::default() };
        drop(state);
        if !ended {
            let _ = self.request(Request::Close(stream));
        }
    }
}
