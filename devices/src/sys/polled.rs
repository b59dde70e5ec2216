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
        let (poll, name) = (Poll::new()?, device.kind().name());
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
            let (transport, signals) = (transport.clone(), signals.clone());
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
    let (mut events, mut deadline) = (Events::with_capacity(MAX_EVENTS), None::<Instant>);
    loop {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match poll.poll(&mut events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ if signals.stopping.load(Ordering::SeqCst) => return Ok(()),
            _ => deadline = transport.run(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc::{self, Receiver, Sender};
    use std::time::Duration;

    use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK};
    use virtio_bindings::virtio_mmio::*;

    use super::*;
    use crate::test_driver::Driver;
    use crate::{Fault, Kind, Queue, SavedState, StateError};

    const PATIENCE: Duration = Duration::from_secs(60);
    const QUIET: Duration = Duration::from_millis(200);

    /// Reports each run, and asks once to be run again after `delay`.
    struct Witness {
        host: Option<OwnedFd>,
        delay: Option<Duration>,
        runs: Sender<Instant>,
    }

    impl Device for Witness {
        fn kind(&self) -> Kind {
            Kind::Net
        }

        fn queue_count(&self) -> usize {
            0
        }

        fn features(&self) -> u64 {
            0
        }

        fn config(&self) -> Vec<u8> {
            Vec::new()
        }

        fn host_events(&self) -> Option<BorrowedFd<'_>> {
            self.host.as_ref().map(AsFd::as_fd)
        }

        fn run(&mut self, _: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
            let now = Instant::now();
            self.runs.send(now).unwrap();
            Ok(self.delay.take().map(|delay| now + delay))
        }

        fn save(&mut self) -> Result<SavedState, StateError> {
            SavedState::encode(Kind::Net, 1, &())
        }

        fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
            state.decode(Kind::Net, 1)
        }
    }

    fn set(device: &PolledDevice, register: u32, value: u32) {
        device.transport().write(register.into(), &value.to_le_bytes());
    }

    fn live(host: Option<OwnedFd>, delay: Option<Duration>) -> (PolledDevice, Receiver<Instant>) {
        let (runs, heard) = mpsc::channel();
        let witness = Box::new(Witness { host, delay, runs });
        let device = PolledDevice::spawn(witness, Driver::new(0).memory, || {}).unwrap();
        set(&device, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
        set(&device, VIRTIO_MMIO_DRIVER_FEATURES, 1);
        set(&device, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
        set(&device, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
        (device, heard)
    }

    /// Expects a run, and then that the runs come to an end.
    #[track_caller]
    fn wakes_and_settles(runs: &Receiver<Instant>) {
        runs.recv_timeout(PATIENCE).unwrap();
        assert!((0..8).any(|_| runs.recv_timeout(QUIET).is_err()), "the device spins");
    }

    #[test]
    fn a_deadline_and_a_kick_each_run_the_device_until_it_is_dropped() {
        let (device, runs) = live(None, Some(QUIET));
        let [first, second] = [(); 2].map(|()| runs.recv_timeout(PATIENCE).unwrap());
        assert!(second - first >= QUIET);
        set(&device, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
        wakes_and_settles(&runs);
        drop(device);
        assert_eq!(runs.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }

    #[test]
    fn a_socket_runs_the_device_when_it_has_data_and_when_it_has_room_again() {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        [&near, &far].into_iter().for_each(|end| end.set_nonblocking(true).unwrap());
        while near.write(&[0; 4096]).is_ok() {}
        let (_device, runs) = live(Some(near.into()), None);
        wakes_and_settles(&runs);
        far.write_all(b"data").unwrap();
        wakes_and_settles(&runs);
        while far.read(&mut [0; 1 << 20]).is_ok() {}
        wakes_and_settles(&runs);
    }

    #[test]
    fn a_poller_within_the_poller_runs_the_device_each_time() {
        let mut inner = Poll::new().unwrap();
        let waker = Waker::new(inner.registry(), KICK).unwrap();
        let (_device, runs) = live(inner.registry().as_fd().try_clone_to_owned().ok(), None);
        wakes_and_settles(&runs);
        for _ in 0..2 {
            waker.wake().unwrap();
            wakes_and_settles(&runs);
            inner.poll(&mut Events::with_capacity(1), Some(Duration::ZERO)).unwrap();
        }
    }
}
