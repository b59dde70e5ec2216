//! The real kernel's TCP/IP in the guest's place, at native speed.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use clawk_netstack::{GATEWAY_IP, GUEST_IP, GUEST_MAC, Link, MTU, PREFIX_LEN, Stack};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};

use crate::Machine;
use crate::tap::{self, Tap};

const WORK: Token = Token(0);
const STOP: Token = Token(1);

/// A machine whose only cable leads into a [`Stack`]. The stack runs on a thread of its own, on
/// the machine of the thread that attached it.
pub struct Guest {
    pump: Pump,
    tap: Arc<Tap>,
    machine: Machine,
}

impl Guest {
    /// Sets up the machine as a guest's init would.
    pub fn attach(stack: Stack) -> Self {
        Self::attach_narrowly(stack, usize::MAX)
    }

    /// Like [`Self::attach`], with room for only so many frames to the guest in each poll.
    pub fn attach_narrowly(stack: Stack, room: usize) -> Self {
        let machine = Machine::new(GATEWAY_IP);
        let tap = Arc::new(machine.run(Tap::create).expect("make a TAP device (modprobe tun)"));
        let name = tap::NAME;
        let mac = GUEST_MAC.map(|byte| format!("{byte:02x}")).join(":");
        // A virtqueue stops its sender when it is full, but a TAP device drops frames.
        machine.ip(&format!(
            "link set {name} address {mac} mtu {MTU} txqueuelen 16384 up
             address add {GUEST_IP}/{PREFIX_LEN} dev {name}
             route add default via {GATEWAY_IP}"
        ));
        Self { pump: Pump::start(stack, Arc::clone(&tap), room), tap, machine }
    }

    /// Where the guest's programs run.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The stack, which stands still while this is held.
    pub fn stack(&self) -> MutexGuard<'_, Stack> {
        self.pump.stack.lock().expect("the stack has not panicked")
    }

    /// Drops the stack and plugs in another, as restoring a snapshot does.
    pub fn replace(&mut self, stack: Stack) {
        self.pump = Pump::start(stack, Arc::clone(&self.tap), usize::MAX);
    }
}

struct Pump {
    stack: Arc<Mutex<Stack>>,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Pump {
    fn start(stack: Stack, tap: Arc<Tap>, room: usize) -> Self {
        let poll = Poll::new().expect("make a poller");
        let stop = Waker::new(poll.registry(), STOP).expect("make a waker");
        for fd in [tap.0.as_raw_fd(), stack.as_fd().as_raw_fd()] {
            poll.registry().register(&mut SourceFd(&fd), WORK, Interest::READABLE).expect("watch");
        }
        let stack = Arc::new(Mutex::new(stack));
        let shared = Arc::clone(&stack);
        Self { stack, stop, thread: Some(thread::spawn(move || pump(poll, &shared, &tap, room))) }
    }
}

fn pump(mut poll: Poll, stack: &Mutex<Stack>, tap: &Tap, room: usize) {
    let mut events = Events::with_capacity(4);
    while !events.iter().any(|event| event.token() == STOP) {
        let mut link = TapLink { tap, room, was_full: false };
        let next = stack.lock().expect("no test has panicked").poll(&mut link);
        let next = if link.was_full { Some(Instant::now()) } else { next };
        let timeout = next.map(|next| next.saturating_duration_since(Instant::now()));
        if let Err(error) = poll.poll(&mut events, timeout) {
            assert_eq!(error.kind(), std::io::ErrorKind::Interrupted, "{error}");
        }
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.stop.wake().expect("wake the stack's thread");
        let outcome = self.thread.take().map(JoinHandle::join);
        assert!(thread::panicking() || matches!(outcome, Some(Ok(()))), "the stack panicked");
    }
}

struct TapLink<'a> {
    tap: &'a Tap,
    room: usize,
    was_full: bool,
}

impl Link for TapLink<'_> {
    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.tap.read(buffer)
    }

    fn can_transmit(&mut self) -> bool {
        self.was_full = self.room == 0;
        !self.was_full
    }

    fn transmit(&mut self, frame: &[u8]) {
        self.room = self.room.checked_sub(1).expect("the stack sent a frame to a full link");
        self.tap.write(frame);
    }
}
