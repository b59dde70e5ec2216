//! A virtio-mmio device on its own thread, with an eventfd for each of its two wires.
//!
//! The thread is an `event-manager` loop. Each device has its own, so that its seccomp filter can
//! be its own, and so that one device's slow I/O never delays another.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use clawk_jail::Jail;
use event_manager::{EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberOps};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::{SIGNALLED, Timer, needs, sources};
use crate::mmio::{Transport, Wires};
use crate::{Device, Memory};

struct Signals {
    kick: EventFd,
    interrupt: EventFd,
    stopping: AtomicBool,
}

// A write to an eventfd fails only when its counter is full, and then it is signalled already.
impl Wires for Arc<Signals> {
    fn interrupt(&self) {
        let _ = self.interrupt.write(1);
    }

    fn kick(&self) {
        let _ = self.kick.write(1);
    }
}

/// A running device. Dropping it ends its thread.
pub struct MmioDevice {
    transport: Arc<Transport>,
    signals: Arc<Signals>,
    thread: Option<JoinHandle<()>>,
}

impl MmioDevice {
    /// Starts a thread for `device`.
    pub fn spawn(device: Box<dyn Device>, memory: Memory, jail: &Jail) -> io::Result<Self> {
        let event = || EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC);
        let signals = Arc::new(Signals {
            kick: event()?,
            interrupt: event()?,
            stopping: AtomicBool::new(false),
        });
        let kind = device.kind();
        let timer = Timer::new()?;
        let mut sources = sources(&*device, &timer);
        sources.push((signals.kick.as_raw_fd(), SIGNALLED));
        let transport = Arc::new(Transport::new(device, memory, Box::new(signals.clone())));
        let subscriber =
            Subscriber { transport: transport.clone(), signals: signals.clone(), timer };
        let mut events = event_loop(subscriber, &sources).map_err(io::Error::other)?;

        let shared = signals.clone();
        let thread = jail.spawn(kind.name(), needs(kind), move || {
            while !shared.stopping.load(Ordering::SeqCst) {
                if let Err(error) = events.run() {
                    return tracing::error!(
                        "the {} device cannot wait for events: {error}",
                        kind.name()
                    );
                }
            }
        })?;
        Ok(Self { transport, signals, thread: Some(thread) })
    }

    /// The device's registers.
    pub fn transport(&self) -> &Arc<Transport> {
        &self.transport
    }

    /// Wakes the device when written: an ioeventfd.
    pub fn kick(&self) -> &EventFd {
        &self.signals.kick
    }

    /// Written when the guest is to be interrupted: an irqfd.
    pub fn interrupt(&self) -> &EventFd {
        &self.signals.interrupt
    }
}

impl Drop for MmioDevice {
    fn drop(&mut self) {
        self.signals.stopping.store(true, Ordering::SeqCst);
        self.signals.kick();
        if let Some(thread) = self.thread.take() {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

fn event_loop(
    subscriber: Subscriber,
    sources: &[(RawFd, EventSet)],
) -> event_manager::Result<EventManager<Subscriber>> {
    let mut events = EventManager::new_with_capacity(sources.len())?;
    let id = events.add_subscriber(subscriber);
    let mut ops = events.event_ops(id)?;
    for &(fd, interest) in sources {
        ops.add(Events::new_raw(fd, interest))?;
    }
    Ok(events)
}

/// Runs the device for a kick, for work from the host, and at its deadline.
struct Subscriber {
    transport: Arc<Transport>,
    signals: Arc<Signals>,
    timer: Timer,
}

impl MutEventSubscriber for Subscriber {
    /// [`event_loop`] adds the sources, because a failure could not be returned from here.
    fn init(&mut self, _: &mut EventOps<'_>) {}

    fn process(&mut self, _: Events, _: &mut EventOps<'_>) {
        if self.signals.stopping.load(Ordering::SeqCst) {
            return;
        }
        // A kick costs less than a timer that is due at once, and stands in for one that fails.
        if let Some(deadline) = self.transport.run()
            && (deadline <= Instant::now() || self.timer.wake_by(deadline).is_err())
        {
            self.signals.kick();
        }
    }
}
