//! The vhost-user transport, through which another process's guest uses our devices.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use clawk_jail::Jail;
use event_manager::EventSet;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use vhost::vhost_user::message::{
    FrontendReq, VhostTransferStateDirection, VhostTransferStatePhase,
};
use vhost::vhost_user::{Listener, VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::{VhostUserBackend, VhostUserDaemon, VringMutex, VringT};
use virtio_queue::QueueT;
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic};
use vmm_sys_util::event::{
    EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier,
};

use super::{Timer, needs_with_vhost_user, sources};
use crate::engine::Engine;
use crate::{Device, Kind, Memory, Queue, SavedState, StateError};

/// QEMU's virtio-mmio offers the guest this many entries, whatever its options say.
const MAX_QUEUE_SIZE: usize = 1024;

/// A device that is being served. Dropping it ends its threads.
pub struct VhostUserDevice {
    daemon: VhostUserDaemon<Arc<Backend>>,
    backend: Arc<Backend>,
}

impl VhostUserDevice {
    /// Starts serving `device`, and returns the socket that the front end is to speak on.
    pub fn spawn(device: Box<dyn Device>, jail: &Jail) -> io::Result<(Self, UnixStream)> {
        let (listener, mut front_end) = private_connection()?;
        let timer = Timer::new()?;
        let name = device.kind().name();
        let needs = needs_with_vhost_user(device.kind());
        // The library starts its threads itself, so it is called from within the jail.
        let started = jail.spawn(name, needs, || Self::start(device, listener, timer))?.join();
        let device = started.unwrap_or_else(|panic| resume_unwind(panic))?;
        enable_protocol_features(&mut front_end).map(|()| (device, front_end))
    }

    fn start(device: Box<dyn Device>, listener: UnixListener, timer: Timer) -> io::Result<Self> {
        let failed = |error: vhost_user_backend::Error| io::Error::other(error.to_string());
        let memory = GuestMemoryAtomic::new(Memory::new());
        let name = device.kind().name();
        // The library keeps the numbers up to the count of queues for itself.
        let token = device.queue_count() as u64 + 1;
        let sources = sources(&*device, &timer);

        let state = State { engine: Engine::new(device), timer };
        let backend = Arc::new(Backend { memory: memory.clone(), state: Mutex::new(state) });
        let mut daemon =
            VhostUserDaemon::new(name.into(), backend.clone(), memory).map_err(failed)?;
        for (fd, events) in sources {
            daemon
                .get_epoll_handlers()
                .iter()
                .try_for_each(|handler| handler.register_listener(fd, events, token))?;
        }
        daemon.start(&mut Listener::from(listener)).map_err(failed)?;
        Ok(Self { daemon, backend })
    }

    /// Captures the device. The front end saves the queues, and must have stopped them.
    pub fn save(&self) -> Result<SavedState, StateError> {
        self.backend.state().engine.device.save()
    }

    /// Continues from `state`, once the front end is past its own reset of the device.
    pub fn restore(&self, state: &SavedState) -> Result<(), StateError> {
        self.backend.state().engine.device.restore(state)
    }
}

impl Drop for VhostUserDevice {
    fn drop(&mut self) {
        self.daemon.request_shutdown();
        // The front end is usually gone by now, which the library counts as an error.
        let _ = self.daemon.wait();
    }
}

/// A listener whose one pending connection is ours. The library accepts only from a listener;
/// with a backlog of zero, our connect fails if a stranger got in first.
fn private_connection() -> io::Result<(UnixListener, UnixStream)> {
    let socket = |flags| net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
    let listener = socket(SocketFlags::CLOEXEC)?;
    let client = socket(SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
    net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
    net::listen(&listener, 0)?;
    net::connect(&client, &net::getsockname(&listener)?)?;
    let client = UnixStream::from(client);
    client.set_nonblocking(false)?;
    Ok((listener.into(), client))
}

/// QEMU's net front end enables rings before it sets features, for which the library would hang
/// up on it. So the message that it skips is sent on its behalf.
fn enable_protocol_features(front_end: &mut UnixStream) -> io::Result<()> {
    let features = VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits().to_ne_bytes();
    let request = u32::from(FrontendReq::SET_FEATURES);
    let version = 1;
    let size = 8;
    front_end.write_all(
        &[[request, version, size].map(u32::to_ne_bytes).as_flattened(), &features].concat(),
    )
}

struct Backend {
    /// The library swaps the contents when the front end sends its memory table.
    memory: GuestMemoryAtomic<Memory>,
    state: Mutex<State>,
}

struct State {
    engine: Engine,
    timer: Timer,
}

impl Backend {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl VhostUserBackend for Backend {
    type Bitmap = ();
    type Vring = VringMutex;

    fn num_queues(&self) -> usize {
        self.state().engine.device.queue_count()
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        // QEMU saves only devices that offer to log their writes. With its guest stopped, it never asks.
        let own = VhostUserVirtioFeatures::PROTOCOL_FEATURES | VhostUserVirtioFeatures::LOG_ALL;
        self.state().engine.features() | own.bits()
    }

    fn acked_features(&self, features: u64) {
        self.state().engine.device.negotiate(features);
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        let kind = self.state().engine.device.kind();
        let mut features =
            VhostUserProtocolFeatures::REPLY_ACK | VhostUserProtocolFeatures::LOG_SHMFD;
        // QEMU makes up the configuration of the other kinds itself, and warns if it is offered.
        features.set(VhostUserProtocolFeatures::CONFIG, kind == Kind::Blk);
        // A reset would undo `enable_protocol_features`.
        features.set(VhostUserProtocolFeatures::RESET_DEVICE, kind != Kind::Net);
        features.set(VhostUserProtocolFeatures::DEVICE_STATE, kind == Kind::Fs);
        features
    }

    fn reset_device(&self) {
        self.state().engine.reset();
    }

    /// QEMU insists on carrying a file server's state. It gets none, since we save that ourselves.
    fn set_device_state_fd(
        &self,
        _: VhostTransferStateDirection,
        _: VhostTransferStatePhase,
        _: File,
    ) -> io::Result<Option<File>> {
        Ok(None)
    }

    fn check_device_state(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_event_idx(&self, _enabled: bool) {}

    fn get_config(&self, offset: u32, size: u32) -> Vec<u8> {
        let mut data = vec![0; size as usize];
        self.state().engine.read_config(offset.into(), &mut data);
        data
    }

    fn update_memory(&self, _memory: GuestMemoryAtomic<Memory>) -> io::Result<()> {
        Ok(())
    }

    fn exit_event(&self, _thread: usize) -> Option<(EventConsumer, EventNotifier)> {
        new_event_consumer_and_notifier(EventFlag::NONBLOCK | EventFlag::CLOEXEC).ok()
    }

    fn handle_event(&self, _: u16, _: EventSet, vrings: &[VringMutex], _: usize) -> io::Result<()> {
        let memory = self.memory.memory();
        let mut state = self.state();
        let mut vrings: Vec<_> = vrings.iter().map(VringT::get_mut).collect();
        // The library raises another event as each ring starts.
        if !vrings.iter().all(|vring| vring.is_enabled() && vring.get_queue().ready()) {
            return Ok(());
        }
        let queues = vrings.iter_mut().map(|vring| {
            let call = vring.get_call().as_ref().map(|call| {
                // SAFETY: the descriptor belongs to the vring, whose lock outlives the queue.
                unsafe { BorrowedFd::borrow_raw(call.as_raw_fd()) }
            });
            Queue::new(vring.get_queue_mut(), &memory, move || {
                // This fails only when the eventfd is signalled already.
                let _ = call.map(|call| rustix::io::write(call, &1u64.to_ne_bytes()));
            })
        });
        let deadline = state.engine.run(&mut queues.collect::<Vec<_>>());
        deadline.map_or(Ok(()), |deadline| state.timer.wake_by(deadline))
    }
}
