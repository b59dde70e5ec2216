//! A virtio-mmio device on its own thread, with an eventfd for each of its two wires.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use clawk_jail::Jail;
use event_manager::{EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberOps};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::{HOST_EVENTS, needs};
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
        let (name, needs) = (device.kind().name(), needs(device.kind()));
        let sources = Sources {
            kick: signals.kick.as_raw_fd(),
            host: device.host_events().map(|fd| fd.as_raw_fd()),
            outcome: Ok(()),
        };
        let mut events = EventManager::new_with_capacity(2).map_err(io::Error::other)?;
        let id = events.add_subscriber(sources);
        let registered = &mut events.subscriber_mut(id).map_err(io::Error::other)?.outcome;
        std::mem::replace(registered, Ok(())).map_err(io::Error::other)?;

        let transport = Arc::new(Transport::new(device, memory, Box::new(signals.clone())));
        let thread = jail.spawn(name, needs, {
            let (transport, signals) = (transport.clone(), signals.clone());
            move || {
                if let Err(error) = serve(events, &transport, &signals) {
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

fn serve(
    mut events: EventManager<Sources>,
    transport: &Transport,
    signals: &Signals,
) -> event_manager::Result<()> {
    let mut deadline: Option<Instant> = None;
    loop {
        let timeout = deadline.map_or(-1, |deadline| {
            let micros = deadline.saturating_duration_since(Instant::now()).as_micros();
            micros.div_ceil(1000).try_into().unwrap_or(i32::MAX)
        });
        events.run_with_timeout(timeout)?;
        if signals.stopping.load(Ordering::SeqCst) {
            return Ok(());
        }
        deadline = transport.run();
    }
}

/// What wakes the thread. A device does all its work whatever the cause, and both sources are
/// edge-triggered, so there is nothing to do for an event, not even reading the eventfd.
struct Sources {
    kick: RawFd,
    host: Option<RawFd>,
    outcome: event_manager::Result<()>,
}

impl MutEventSubscriber for Sources {
    fn init(&mut self, ops: &mut EventOps<'_>) {
        let kick = Events::new_raw(self.kick, EventSet::IN | EventSet::EDGE_TRIGGERED);
        let host = self.host.map(|fd| Events::new_raw(fd, HOST_EVENTS));
        self.outcome = [kick].into_iter().chain(host).try_for_each(|events| ops.add(events));
    }

    fn process(&mut self, _: Events, _: &mut EventOps<'_>) {}
}
