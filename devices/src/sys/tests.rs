//! When the threads of virtio-mmio devices wake, for each kind of loop that this host has.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token, Waker};
use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK};
use virtio_bindings::virtio_mmio::*;

use crate::mmio::Transport;
use crate::test_driver::Driver;
use crate::{Device, Fault, Kind, Queue, SavedState, StateError};

const TIMEOUT: Duration = Duration::from_secs(60);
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

/// A device's registers, and what ends its thread when dropped.
type Running = (Arc<Transport>, Box<dyn Send>);
type Spawn = fn(Box<dyn Device>) -> Running;

const LOOPS: &[Spawn] = &[
    |device| {
        let device = super::PolledDevice::spawn(device, Driver::new(0).memory, || {}).unwrap();
        (device.transport().clone(), Box::new(device))
    },
    #[cfg(target_os = "linux")]
    |device| {
        let jail = clawk_jail::Jail::new(&[]).unwrap();
        let device = super::MmioDevice::spawn(device, Driver::new(0).memory, &jail).unwrap();
        (device.transport().clone(), Box::new(device))
    },
];

fn set((transport, _): &Running, register: u32, value: u32) {
    transport.write(register.into(), &value.to_le_bytes());
}

fn live(
    spawn: Spawn,
    host: Option<OwnedFd>,
    delay: Option<Duration>,
) -> (Running, Receiver<Instant>) {
    let (runs, heard) = mpsc::channel();
    let witness = Box::new(Witness { host, delay, runs });
    let device = spawn(witness);
    set(&device, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
    set(&device, VIRTIO_MMIO_DRIVER_FEATURES, 1);
    set(&device, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
    set(&device, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
    (device, heard)
}

/// Expects a run, and then that the runs come to an end.
#[track_caller]
fn wakes_and_settles(runs: &Receiver<Instant>) {
    runs.recv_timeout(TIMEOUT).unwrap();
    assert!((0..8).any(|_| runs.recv_timeout(QUIET).is_err()), "the device spins");
}

#[test]
fn a_deadline_and_a_kick_each_run_the_device_until_it_is_dropped() {
    for &spawn in LOOPS {
        let (device, runs) = live(spawn, None, Some(QUIET));
        let [first, second] = [(); 2].map(|()| runs.recv_timeout(TIMEOUT).unwrap());
        assert!(second - first >= QUIET);
        set(&device, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
        wakes_and_settles(&runs);
        drop(device);
        assert_eq!(runs.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}

#[test]
fn a_socket_runs_the_device_when_it_has_data_and_when_it_has_room_again() {
    for &spawn in LOOPS {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        [&near, &far].into_iter().for_each(|end| end.set_nonblocking(true).unwrap());
        while near.write(&[0; 4096]).is_ok() {}
        let (_device, runs) = live(spawn, Some(near.into()), None);
        wakes_and_settles(&runs);
        far.write_all(b"data").unwrap();
        wakes_and_settles(&runs);
        while far.read(&mut [0; 1 << 20]).is_ok() {}
        wakes_and_settles(&runs);
    }
}

#[test]
fn a_poller_within_the_poller_runs_the_device_each_time() {
    for &spawn in LOOPS {
        let mut inner = Poll::new().unwrap();
        let waker = Waker::new(inner.registry(), Token(0)).unwrap();
        let (_device, runs) = live(spawn, inner.registry().as_fd().try_clone_to_owned().ok(), None);
        wakes_and_settles(&runs);
        for _ in 0..2 {
            waker.wake().unwrap();
            wakes_and_settles(&runs);
            inner.poll(&mut Events::with_capacity(1), Some(Duration::ZERO)).unwrap();
        }
    }
}
