//! One call to a host. All that comes back is as hostile as a guest's output.

mod clean;
mod process;

use std::io::{self, Read};
use std::time::{Duration, Instant};

use clawk_api::{Call, Code, Error, Event, Result};
use clawk_message::{sanitize, sanitize_lines};
use clawk_sandbox::transfer::Need;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::clean::cleaned;
use crate::channel::{self, Frame, Receiver, Sender};
use crate::link::Link;
use crate::protocol::{Context, FromHost, Opening, Request, ToHost};
use crate::sync::Pipe;

pub(crate) type Supplier = Box<dyn Fn(Need) -> Result<Value> + Send>;

pub(crate) struct Exchange {
    link: Link,
    sender: Sender,
    receiver: Receiver,
    call: Call,
    /// For messages.
    remote: String,
    /// Without one, the host gets nothing of the user's.
    pub supplier: Option<Supplier>,
    /// The output is for a program, and not for a terminal.
    pub keeps_output_exact: bool,
}

/// Gives a message from a host, with its text made safe. A reply or a need is left as it is, for
/// whoever knows what it should be.
fn read(from: &mut impl Read) -> io::Result<Frame<FromHost>> {
    Ok(match channel::receive::<Value>(from)? {
        Frame::Message(mut value) => {
            if value.pointer("/done/Ok").is_none() && value.get("need").is_none() {
                clean::clean(&mut value, false);
            }
            let message = serde_json::from_value(value);
            Frame::Message(message.map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))?)
        }
        Frame::Data(bytes) => Frame::Data(bytes),
        Frame::Errors(bytes) => Frame::Errors(bytes),
    })
}

/// Reads `input` as a host's frames. Panics if a terminal would act on a notice or an error.
pub fn fuzz(mut input: &[u8]) {
    while let Ok(frame) = read(&mut input) {
        let text = match frame {
            Frame::Message(FromHost::Event(Event::Notice(text))) => text,
            Frame::Message(FromHost::Done(Err(error))) => error.to_string(),
            Frame::Message(FromHost::Done(Ok(value))) => cleaned(value).unwrap_or_default(),
            _ => continue,
        };
        assert_eq!(sanitize_lines(&text), text);
    }
}

impl Exchange {
    /// `None` if the link has broken before the host was ready, so that nothing has been done.
    pub(crate) fn open(
        link: Link,
        remote: &str,
        call: &Call,
        context: Context,
    ) -> Result<Option<Self>> {
        let Ok(stream) = link.open() else { return Ok(None) };
        let (sender, mut receiver) = channel::split(stream);
        receiver.cancel = call.cancel.clone();
        let mut exchange = Self {
            link,
            sender,
            receiver,
            call: call.clone(),
            remote: remote.into(),
            supplier: None,
            keeps_output_exact: false,
        };
        let is_passive = context.is_passive;
        if exchange.sender.message(&Opening::Call(context.into())).is_err() {
            return Ok(None);
        }
        exchange.set_timeout(is_passive.then_some(Duration::from_secs(20)));
        match exchange.next() {
            Ok(Frame::Message(FromHost::Ready)) => Ok(Some(exchange)),
            Err(Error { code: Code::Unreachable, .. }) if !exchange.link.is_up() => Ok(None),
            outcome => Err(outcome.err().unwrap_or_else(|| exchange.out_of_turn())),
        }
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.receiver.deadline = timeout.map(|it| Instant::now() + it);
    }

    pub(crate) fn request(&mut self, request: Request) -> Result<()> {
        self.sender.message(&ToHost::Request(request.into())).map_err(|why| self.broken(&why))
    }

    fn broken(&self, why: &io::Error) -> Error {
        let remote = &self.remote;
        match why.kind() {
            io::ErrorKind::ConnectionAborted => {
                Error::new(Code::Cancelled, "the request was cancelled")
            }
            io::ErrorKind::TimedOut => {
                Error::new(Code::Unreachable, format!("{remote} does not answer"))
            }
            io::ErrorKind::InvalidData => {
                let message =
                    format_args!("{remote} has sent what this clawk cannot read: {why:.300}");
                Error::new(Code::UnreadableData, sanitize(message))
                    .hint("it may have a newer clawk")
            }
            io::ErrorKind::Other if self.link.is_up() => Error::new(Code::LimitExceeded, why),
            _ => Error::new(Code::Unreachable, format!("the link to {remote} was lost")),
        }
    }

    fn out_of_turn(&self) -> Error {
        Error::new(Code::UnreadableData, format!("{} has answered out of turn", self.remote))
    }

    /// The next frame that is for the caller. Events and needs are dealt with on the way.
    fn next(&mut self) -> Result<Frame<FromHost>> {
        loop {
            let answer = match read(&mut self.receiver).map_err(|why| self.broken(&why))? {
                Frame::Message(FromHost::Event(Event::Question(question))) => {
                    ToHost::Answer(self.call.ask(question))
                }
                Frame::Message(FromHost::Event(Event::Output(_))) => return Err(self.out_of_turn()),
                Frame::Message(FromHost::Event(event)) => {
                    self.call.send(event);
                    continue;
                }
                Frame::Message(FromHost::Need(need)) => {
                    let supply = self.supplier.as_ref().ok_or_else(|| self.out_of_turn())?;
                    // An error may quote the user's files, so it ends the call here.
                    ToHost::Supply(supply(need)?)
                }
                Frame::Message(FromHost::Done(Err(error))) => return Err(error),
                frame => return Ok(frame),
            };
            self.sender.message(&answer).map_err(|why| self.broken(&why))?;
        }
    }

    /// The next of a series, or `None` at its end.
    pub(crate) fn item<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        match self.next()? {
            Frame::Message(FromHost::Item(value)) => cleaned(value).map(Some),
            Frame::Message(FromHost::Done(_)) => Ok(None),
            _ => Err(self.out_of_turn()),
        }
    }

    /// The reply, with its text made safe.
    pub(crate) fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        cleaned(self.raw_reply()?)
    }

    /// For one that nobody is shown.
    pub(crate) fn raw_reply(&mut self) -> Result<Value> {
        loop {
            match self.next()? {
                Frame::Message(FromHost::Done(outcome)) => return outcome,
                Frame::Data(bytes) if self.keeps_output_exact => {
                    self.call.send(Event::Output(bytes))
                }
                Frame::Data(bytes) => {
                    self.call.send(Event::Output(
                        sanitize_lines(String::from_utf8_lossy(&bytes)).into(),
                    ));
                }
                _ => return Err(self.out_of_turn()),
            }
        }
    }
}

impl Pipe for Exchange {
    fn send(&mut self, frame: &[u8]) -> Result<()> {
        // A host that has stopped reading has said why.
        self.sender
            .data(frame)
            .map_err(|why| self.next().err().unwrap_or_else(|| self.broken(&why)))
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        match self.next()? {
            Frame::Data(bytes) => Ok(bytes),
            _ => Err(self.out_of_turn()),
        }
    }
}
