//! The calls that go on for as long as the user wants: events, and questions about connections.

use std::thread;
use std::time::Duration;

use clawk_api::{
    Answer, Call, Code, Error, Event, EventEntry, Events, Question, Result, RuleChange, Service,
};

use super::far::{CallMode, RemoteSandbox};
use crate::client::Exchange;
use crate::protocol::Request;

const RECONNECT: Duration = Duration::from_secs(3);

/// It outlasts a pod and a link, and keeps neither.
struct Follower {
    far: RemoteSandbox,
    call: Call,
    exchange: Option<Exchange>,
    /// The time of the last entry that was given, and how many have had that time.
    last: (String, usize),
    /// How many of those a new exchange has yet to repeat.
    repeats: usize,
}

impl Follower {
    fn next_entry(&mut self) -> Result<Option<EventEntry>> {
        let exchange = match &mut self.exchange {
            Some(exchange) => exchange,
            None => {
                self.repeats = self.last.1;
                self.exchange.insert(self.far.begin(
                    &self.call,
                    CallMode::Looks,
                    Request::Events { follow: true },
                )?)
            }
        };
        exchange.set_timeout(None);
        while let Some(entry) = exchange.item::<EventEntry>()? {
            if entry.time > self.last.0 {
                self.last = (entry.time.clone(), 0);
                self.repeats = 0;
            } else if self.repeats > 0 {
                self.repeats -= usize::from(entry.time == self.last.0);
                continue;
            }
            self.last.1 += usize::from(entry.time == self.last.0);
            return Ok(Some(entry));
        }
        Ok(None)
    }
}

impl Iterator for Follower {
    type Item = Result<EventEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.call.is_cancelled() {
            match self.next_entry() {
                Err(Error { code: Code::Unreachable | Code::NotRunning, .. }) => {
                    self.exchange = None
                }
                Err(Error {
                    code: Code::Cancelled | Code::NoSuchSandbox | Code::Conflict, ..
                }) => break,
                outcome => return outcome.transpose(),
            }
            thread::sleep(RECONNECT);
        }
        None
    }
}

impl RemoteSandbox {
    pub(super) fn events(&self, call: &Call, follow: bool) -> Result<Events> {
        if follow {
            self.describe(call, true)?;
            let last = (String::new(), 0);
            return Ok(Box::new(Follower {
                far: self.clone(),
                call: call.clone(),
                exchange: None,
                last,
                repeats: 0,
            }));
        }
        let mut exchange = Some(self.begin(call, CallMode::Wakes, Request::Events { follow })?);
        Ok(Box::new(std::iter::from_fn(move || {
            let entry = exchange.as_mut()?.item().transpose();
            exchange.take_if(|_| !matches!(entry, Some(Ok(_))));
            entry
        })))
    }

    /// A lasting answer goes into the record here too, which would otherwise take it back.
    pub(super) fn watch(&self, call: &Call) -> Result<()> {
        let (far, user) = (self.clone(), call.clone());
        let mut keeping = Call::new(call.caller.clone(), move |event| {
            let Event::Question(question) = event else {
                user.send(event);
                return None;
            };
            let answer = user.ask(question.clone())?;
            let rule = match (question, answer) {
                (Question::Connection { host, port }, Answer::Always) => {
                    Some(format!("{host}:{port}"))
                }
                (Question::Connection { host, .. }, Answer::Never) => Some(host),
                (Question::Request { rule, .. }, Answer::Always | Answer::Never) => Some(rule),
                _ => None,
            };
            if let Some(rule) = rule.filter(|_| far.owned.is_some()) {
                let change =
                    if answer == Answer::Always { RuleChange::Allow } else { RuleChange::Block };
                let kept = far.router.0.local.change_rules(&user, Some(&far.name), change, &[rule]);
                kept.err().inspect(|error| user.notice(error));
            }
            Some(answer)
        });
        keeping.cancel = call.cancel.clone();
        self.follow(&keeping, Request::Watch)
    }

    /// For a request that ends when the sandbox stops, or the call is cancelled.
    pub(super) fn follow(&self, call: &Call, request: Request) -> Result<()> {
        self.ask(call, request)
            .or_else(|error| if call.is_cancelled() { Ok(()) } else { Err(error) })
    }
}
