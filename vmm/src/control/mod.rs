//! The host's end of the control stream, from the last step of the guest's set-up on.
//!
//! One thread reads the stream and files each event with its channel. That thread never writes
//! and never waits for a consumer, so the guest can always make progress.

mod channel;
mod query;
mod ready;
mod sending;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use clawk_guest::framing;
use clawk_guest::protocol::{Answer, ChannelId, FromGuest, Open, Refusal, ToGuest};
use clawk_jail::{Jail, needs};

pub(crate) use self::channel::Channel;
pub use self::channel::Handover;
use self::channel::Mailbox;
pub(crate) use self::ready::expect;
use crate::Error;
use crate::console::sanitize_message;

/// Writing out the disk is the slowest thing that a guest is asked for.
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_CLOCK_ERROR: Duration = Duration::from_millis(250);
const CLOCK_CHECK: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Table {
    /// When the set-up ended, or why it failed.
    ready: Option<io::Result<Instant>>,
    channels: HashMap<ChannelId, Arc<Mailbox>>,
    /// Those that were handed over, until somebody takes them.
    inherited: HashMap<ChannelId, Arc<Mailbox>>,
    next_id: ChannelId,
    closed: bool,
    /// It is closed because the guest has hibernated.
    hibernated: bool,
    /// The last, with its question's number.
    answer: Option<(u32, Answer)>,
}

pub(crate) struct Control {
    stream: UnixStream,
    /// This lock and `asking` can be waited for with a limit, unlike the standard library's.
    writing: parking_lot::Mutex<()>,
    table: Mutex<Table>,
    /// For `ready`, `closed` and `answer`.
    changed: Condvar,
    /// The number of the last question. One thread at a time asks.
    asking: parking_lot::Mutex<u32>,
    /// The limit on each step of a question: its turn, room in the stream, and its answer.
    timeout: Duration,
    /// When the guest's clock was last set, on two clocks of which only one runs during sleep.
    clock_set: Mutex<(SystemTime, Instant)>,
}

impl Control {
    fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            writing: parking_lot::Mutex::default(),
            table: Mutex::default(),
            changed: Condvar::new(),
            asking: parking_lot::Mutex::default(),
            timeout: TIMEOUT,
            clock_set: Mutex::new((SystemTime::now(), Instant::now())),
        }
    }

    /// The guest has `timeout` to say that it is ready. What is sent before then waits for that.
    pub(crate) fn start(
        stream: UnixStream,
        timeout: Duration,
        jail: &Jail,
        handovers: &[Handover],
    ) -> io::Result<Arc<Self>> {
        let control = Arc::new(Self::new(stream));
        for handover in handovers {
            let mailbox = Arc::new(Mailbox::taking_over(handover));
            let mut table = control.table();
            table.channels.insert(handover.id, mailbox.clone());
            table.inherited.insert(handover.id, mailbox);
            table.next_id = table.next_id.max(handover.id.wrapping_add(1));
        }
        let reader = control.clone();
        jail.spawn("control", needs!(), move || {
            if reader.hear_of_set_up(timeout)
                && let Err(error) = reader.dispatch(BufReader::new(&reader.stream))
                && error.kind() == io::ErrorKind::InvalidData
            {
                tracing::error!("the guest broke the control protocol: {error}");
            }
            reader.close();
        })?;
        Ok(control)
    }

    /// Tells the guest each time that the host has changed a shared file. That takes a thread,
    /// because the guest may be waiting for the file server before it reads on. It also sets the
    /// guest's clock when the host has slept, for the sake of the commands that run already.
    pub(crate) fn announce_changes(
        self: &Arc<Self>,
        host_changes: Receiver<()>,
        jail: &Jail,
    ) -> io::Result<()> {
        let control = self.clone();
        let announce = move || -> Result<(), Error> {
            loop {
                match host_changes.recv_timeout(CLOCK_CHECK) {
                    Ok(()) => control.send(&ToGuest::SharesChanged)?,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
                if control.clock_has_jumped() {
                    control.send(&control.new_time())?;
                }
            }
        };
        jail.spawn("doorbell", needs!(), announce).map(drop)
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn dispatch(&self, mut stream: impl io::Read) -> io::Result<()> {
        let violation = |what| io::Error::new(io::ErrorKind::InvalidData, what);
        loop {
            let (id, event) = match framing::read(&mut stream)? {
                FromGuest::Channel(id, event) => (id, event),
                FromGuest::Answer(number, answer) => {
                    self.table().answer = Some((number, answer));
                    self.changed.notify_all();
                    continue;
                }
                _ => return Err(violation("a greeting out of turn")),
            };
            let mut table = self.table();
            // Credit for a command's input may trail its end.
            if let Some(mailbox) = table.channels.get(&id)
                && mailbox.deliver(event).map_err(violation)?.is_last()
            {
                table.channels.remove(&id);
            }
        }
    }

    #[cfg(feature = "fuzz")]
    pub(crate) fn hear(said: &[u8]) {
        let Ok((stream, _guest)) = UnixStream::pair() else { return };
        let control = Self::new(stream);
        control.table().channels.extend((0..4).map(|id| (id, Arc::default())));
        let _ = control.dispatch(said);
        control.close();
    }

    pub(crate) fn set_clock(&self) -> Result<(), Error> {
        self.tell(&self.new_time())
    }

    /// The message that sets the guest's clock, which counts as set from now.
    fn new_time(&self) -> ToGuest {
        *self.clock_set.lock().unwrap_or_else(PoisonError::into_inner) =
            (SystemTime::now(), Instant::now());
        ToGuest::Clock(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    /// Whether the host has slept, or had its time changed, since the guest's clock was set.
    fn clock_has_jumped(&self) -> bool {
        let (time, instant) = *self.clock_set.lock().unwrap_or_else(PoisonError::into_inner);
        (time + instant.elapsed()).elapsed().unwrap_or_else(|ahead| ahead.duration())
            > MAX_CLOCK_ERROR
    }

    /// Opens a channel, and waits for the guest's answer.
    pub(crate) fn open(self: &Arc<Self>, open: Open) -> Result<Channel, Error> {
        if self.clock_has_jumped() {
            self.send(&self.new_time())?;
        }
        let mailbox = Arc::<Mailbox>::default();
        let id = {
            let mut table = self.table();
            if table.closed {
                return Err(Error::Stopped);
            }
            let id = table.next_id;
            table.next_id = id.wrapping_add(1);
            table.channels.insert(id, mailbox.clone());
            id
        };
        let explain = explanation(&open);
        self.send(&ToGuest::Open(id, open))
            .inspect_err(|_| drop(self.table().channels.remove(&id)))?;
        Channel::open(self.clone(), id, mailbox)?.map_err(explain)
    }

    pub(crate) fn take_over(self: &Arc<Self>, handover: &Handover) -> Option<Channel> {
        let mailbox = self.table().inherited.remove(&handover.id)?;
        Channel::open(self.clone(), handover.id, mailbox).ok()?.ok()
    }

    /// Hangs up, and fails whatever is waiting for the guest.
    pub(crate) fn close(&self) {
        clawk_portable::hang_up(&self.stream);
        let mut table = self.table();
        table.closed = true;
        let hibernated = table.hibernated;
        table.channels.drain().for_each(|(_, mailbox)| mailbox.abandon(hibernated));
        self.changed.notify_all();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.table().closed
    }

    pub(crate) fn wait_until_closed(&self, timeout: Option<Duration>) {
        drop(self.changed.wait_timeout_while(
            self.table(),
            timeout.unwrap_or(Duration::MAX),
            |table| !table.closed,
        ));
    }
}

/// What a refusal of `open` would mean.
fn explanation(open: &Open) -> impl FnOnce(Refusal) -> Error + use<> {
    let (is_command, subject) = match open {
        Open::Command(spawn) | Open::Job { spawn, .. } | Open::Tagged { spawn, .. } => {
            (true, spawn.program.display().to_string())
        }
        Open::Session { .. } | Open::SessionByKey { .. } => (true, "session".into()),
        Open::Port(port) => (false, format!("connect to port {port} of the guest")),
        Open::Accept(path) => (false, format!("listen at {} in the guest", path.display())),
    };
    move |refusal| match refusal {
        Refusal::NotFound => Error::NotFound(subject),
        Refusal::NotExecutable(cause) => {
            Error::NotExecutable(format!("{subject}: {}", sanitize_message(&cause)))
        }
        Refusal::Other(cause) if is_command => Error::Spawn(sanitize_message(&cause)),
        Refusal::Other(cause) => {
            Error::Host { action: subject, cause: io::Error::other(sanitize_message(&cause)) }
        }
    }
}
