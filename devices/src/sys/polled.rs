//! A virtio-mmio device on its own thread, for a hypervisor that has no ioeventfd and no irqfd.
//!
//! It waits through mio, which is kqueue on macOS and epoll on Linux.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::fs::{FileType, fstat};

use crate::mmio::{Transport, Wires};
use crate::{Device, Memory};

const KICK: Token = Token(0);
const HOST: Token = Token(1);
/// The kick, and the host's descriptor in each direction.
const MAX_EVENTS: usize = 3;

struct Signals {
    kick: Waker,
    interrupt: Box<dyn Fn() + Send + Sync>,
    stopping: AtomicBool,
}

impl Wires for Arc<Signals> {
    fn interrupt(&self) {
        (self.interrupt)();
    }

    fn kick(&self) {
        // This fails only once the thread has ended.
        let _ = self.kick.wake();
    }
}

/// A running device, which is kicked through its registers. Dropping it ends its thread.
pub struct PolledDevice {
    transport: Arc<Transport>,
    signals: Arc<Signals>,
    thread: Option<JoinHandle<()>>,
}

impl PolledDevice {
    /// Starts a thread for `device`. `interrupt` pulses its line, and may be called on any thread.
    pub fn spawn(
        device: Box<dyn Device>,
        memory: Memory,
        interrupt: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let name = device.kind().name();
        if let Some(host) = device.host_events() {
            poll.registry().register(&mut SourceFd(&host.as_raw_fd()), HOST, interest_in(host)?)?;
        }
        let signals = Arc::new(Signals {
            kick: Waker::new(poll.registry(), KICK)?,
            interrupt: Box::new(interrupt),
            stopping: AtomicBool::new(false),
        });
        let transport = Arc::new(Transport::new(device, memory, Box::new(signals.clone())));
        let thread = thread::Builder::new().name(name.into()).spawn({
            let transport = transport.clone();
            let signals = signals.clone();
            move || {
                if let Err(error) = serve(poll, &transport, &signals) {
                    tracing::error!("the {name} device cannot wait for events: {error}");
                }
            }
        })?;
        Ok(Self { transport, signals, thread: Some(thread) })
    }

    /// The device's registers.
    pub fn transport(&self) -> &Arc<Transport> {
        &self.transport
    }
}

impl Drop for PolledDevice {
    fn drop(&mut self) {
        self.signals.stopping.store(true, Ordering::SeqCst);
        self.signals.kick();
        if let Some(thread) = self.thread.take() {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

/// The network's descriptor is itself a kqueue, which can only be watched for reading.
fn interest_in(host: BorrowedFd<'_>) -> io::Result<Interest> {
    Ok(match FileType::from_raw_mode(fstat(host)?.st_mode) {
        FileType::Socket => Interest::READABLE | Interest::WRITABLE,
        _ => Interest::READABLE,
    })
}

/// A device does all its work whatever the cause, and mio is edge-triggered, so no event is read.
fn serve(mut poll: Poll, transport: &Transport, signals: &Signals) -> io::Result<()> {
    let mut events = Events::with_capacity(MAX_EVENTS);
    let mut deadline = None::<Instant>;
    loop {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match poll.poll(&mut events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ if signals.stopping.load(Ordering::SeqCst) => return Ok(()),
            _ => deadline = transport.run(),
        }
    }
}
