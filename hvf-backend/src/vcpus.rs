//! The vCPU threads. The framework ties a vCPU to the thread that made it, so a thread lasts as
//! long as the machine, and whatever touches its vCPU is sent to it as a task.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};

use clawk_machine::{Error, Exit};
use clawk_message::Context;

use crate::hypervisor::{Hypervisor, Vcpu};
use crate::processor::{Board, Next, Processor};

/// What a thread has to itself.
struct VcpuThread<V> {
    index: u8,
    processor: Processor<V>,
    is_paused: bool,
}

type Task<V> = Box<dyn FnOnce(&mut VcpuThread<V>) + Send>;

struct Shared {
    board: Board,
    control: UnixStream,
    /// Set before any vCPU runs.
    threads: OnceLock<Vec<Thread>>,
    /// The first reason to stop is the one that counts.
    exit: OnceLock<Exit>,
}

impl Shared {
    fn end(&self, exit: Exit) -> Exit {
        let exit = self.exit.get_or_init(|| exit).clone();
        clawk_portable::hang_up(&self.control);
        exit
    }
}

struct Handle<V> {
    id: u64,
    tasks: Sender<Task<V>>,
    thread: JoinHandle<()>,
}

/// Dropping them stops them.
pub(crate) struct Vcpus<H: Hypervisor> {
    vm: Arc<H>,
    shared: Arc<Shared>,
    handles: Vec<Handle<H::Vcpu>>,
}

impl<H: Hypervisor> Vcpus<H> {
    /// They start out paused. The first to end the machine shuts `control` down.
    pub(crate) fn new(
        vm: Arc<H>,
        cpus: u8,
        board: Board,
        control: UnixStream,
    ) -> Result<Self, Error> {
        let shared = Shared { board, control, threads: OnceLock::new(), exit: OnceLock::new() };
        let mut vcpus = Self { vm, shared: shared.into(), handles: Vec::new() };
        // One at a time, so that each has the same redistributor in every run.
        for index in 0..cpus {
            let handle = vcpus.spawn(index, cpus).context("create a vCPU")?;
            vcpus.handles.push(handle);
        }
        let threads = vcpus.handles.iter().map(|handle| handle.thread.thread().clone());
        vcpus.shared.threads.get_or_init(|| threads.collect());
        Ok(vcpus)
    }

    fn spawn(&self, index: u8, cpus: u8) -> io::Result<Handle<H::Vcpu>> {
        let vm = self.vm.clone();
        let shared = self.shared.clone();
        let (tasks, inbox) = mpsc::channel();
        let (report, created) = mpsc::channel();
        let thread = thread::Builder::new().name(format!("vcpu{index}")).spawn(move || match vm
            .create_vcpu()
            .and_then(|vcpu| Processor::new(vcpu, index, cpus))
        {
            Ok(processor) => {
                let _ = report.send(Ok(processor.vcpu.id()));
                VcpuThread { index, processor, is_paused: true }.serve(&inbox, &shared);
            }
            Err(error) => drop(report.send(Err(error))),
        })?;
        match created.recv().map_err(io::Error::other).flatten() {
            Ok(id) => Ok(Handle { id, tasks, thread }),
            Err(error) => {
                // The VM, which it holds, must be gone before the process can have another.
                let _ = thread.join();
                Err(error)
            }
        }
    }

    pub(crate) fn board(&self) -> &Board {
        &self.shared.board
    }

    /// Has each thread do `work` between two steps, and waits for all.
    fn tell<T: Send + 'static>(
        &self,
        work: impl Fn(&mut VcpuThread<H::Vcpu>) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<Vec<T>, Error> {
        let work = Arc::new(work);
        let mut answers = Vec::new();
        for handle in &self.handles {
            let work = work.clone();
            let (reply, answer) = mpsc::channel();
            // If the thread has panicked, no answer comes.
            let _ = handle
                .tasks
                .send(Box::new(move |thread_state| drop(reply.send(work(thread_state)))));
            handle.thread.thread().unpark();
            answers.push(answer);
        }
        let wait = |answer: Receiver<_>| {
            answer.recv().map_err(io::Error::other).context("reach a vCPU's thread")?
        };
        let cancel = |handle: &Handle<_>| self.vm.cancel(handle.id).context("interrupt a vCPU");
        self.handles.iter().try_for_each(cancel)?;
        answers.into_iter().map(wait).collect()
    }

    /// Calls `work` with each vCPU and its index.
    pub(crate) fn on_each<T: Send + 'static>(
        &self,
        work: impl Fn(&mut H::Vcpu, usize) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<Vec<T>, Error> {
        self.tell(move |thread_state| {
            work(&mut thread_state.processor.vcpu, thread_state.index.into())
        })
    }

    pub(crate) fn set_paused(&self, is_paused: bool) -> Result<(), Error> {
        let set = move |thread_state: &mut VcpuThread<_>| {
            thread_state.is_paused = is_paused;
            Ok(())
        };
        self.tell(set).map(drop)
    }

    /// No vCPU may be destroyed while another runs, so all are paused first.
    pub(crate) fn stop(&mut self) -> Exit {
        let failure = self.set_paused(true).err().map(|error| Exit::Failed(error.to_string()));
        let exit = self.shared.end(failure.unwrap_or(Exit::Stopped));
        for Handle { tasks, thread, .. } in self.handles.drain(..) {
            drop(tasks);
            thread.thread().unpark();
            // A panic there has been reported already.
            let _ = thread.join();
        }
        exit
    }
}

impl<H: Hypervisor> Drop for Vcpus<H> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<V: Vcpu> VcpuThread<V> {
    fn serve(mut self, inbox: &Receiver<Task<V>>, shared: &Shared) {
        loop {
            match inbox.try_recv() {
                Ok(task) => task(&mut self),
                Err(TryRecvError::Disconnected) => return,
                Err(_) if self.is_paused || shared.exit.get().is_some() => thread::park(),
                Err(_) => self.step(shared),
            }
        }
    }

    fn step(&mut self, shared: &Shared) {
        match self.processor.step(&shared.board) {
            Ok(Next::Run) => {}
            Ok(Next::Sleep) => thread::park(),
            Ok(Next::Wake(cpu)) => shared.threads.wait()[cpu].unpark(),
            Ok(Next::Halt) => drop(shared.end(Exit::Halted)),
            Err(error) => {
                shared.end(Exit::Failed(format!("vCPU {} failed: {error}", self.index)));
            }
        }
    }
}
