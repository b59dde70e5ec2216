//! VMs that are started before they are needed.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use clawk_message::Context;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Builder, Error, Vm};

/// Keeps VMs running that nobody has used, so that getting one takes no boot.
///
/// ```no_run
/// use clawk_vmm::{Pool, Vm};
///
/// let pool = Pool::new(2, Pool::DEFAULT_LIFETIME, || Vm::builder().share(".", "/src"))?;
/// let vm = pool.take()?;
/// vm.personalise("job-17", Vec::new())?;
/// vm.command("make").current_dir("/src").status()?;
/// # Ok::<(), clawk_vmm::Error>(())
/// ```
///
/// Each VM has its own entropy and machine id, sees its shares as they are when it is taken, and
/// never returns to the pool. Leave credentials out of the builder, and give them to the VM that
/// you have taken, with [`Vm::set_credential_proxy`].
///
/// A pool has one thread, which boots the VMs. Dropping the pool ends that, and the VMs that wait.
/// On macOS a process can have one VM at a time, so a pool is of no use there.
pub struct Pool {
    shared: Arc<Shared>,
    filler: Option<JoinHandle<()>>,
}

struct Shared {
    describe: Box<dyn Fn() -> Builder + Send + Sync>,
    size: usize,
    lifetime: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    waiting: VecDeque<Vm>,
    /// When the pool was last wanted, unless it is to stay empty until it is wanted again.
    wanted: Option<Instant>,
    /// Counts the calls of `clear`, each of which also outdates the VM that boots.
    generation: u64,
    is_closed: bool,
}

impl Pool {
    /// How long the `clawk` command keeps its standby.
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(5 * 60);

    /// Starts to boot `size` VMs, one after another, each from a builder that `describe` returns.
    /// Once none has been taken for `lifetime`, they are stopped, until the next is asked for.
    ///
    /// Two VMs cannot have the same [`disk`](Builder::disk). The pool ignores
    /// [`confine_caller`](Builder::confine_caller).
    pub fn new(
        size: usize,
        lifetime: Duration,
        describe: impl Fn() -> Builder + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let wanted = Some(Instant::now());
        let state = State { waiting: VecDeque::new(), wanted, generation: 0, is_closed: false };
        let shared = Arc::new(Shared {
            describe: Box::new(describe),
            size,
            lifetime,
            state: state.into(),
            changed: Condvar::new(),
        });
        let own = shared.clone();
        let filler = thread::Builder::new().name("pool".into()).spawn(move || own.fill());
        Ok(Self { shared, filler: Some(filler.context("start a thread")?) })
    }

    /// Takes a VM that waits, or else boots one, and has the pool filled again. If VMs cannot boot,
    /// this is the call that says why.
    pub fn take(&self) -> Result<Vm, Error> {
        let mut state = self.shared.state.lock();
        state.waiting.retain(|vm| !vm.parts.control.is_closed());
        let waiting = state.waiting.pop_front();
        drop(state);
        let vm = waiting.map_or_else(|| self.shared.boot(), Ok)?;
        self.shared.state.lock().wanted = Some(Instant::now());
        self.shared.changed.notify_all();
        Ok(vm)
    }

    /// How many VMs wait.
    pub fn ready(&self) -> usize {
        self.shared.state.lock().waiting.len()
    }

    /// Stops the VMs that wait, until the next is asked for. Call it when `describe` would return
    /// other settings, or when memory is short.
    pub fn clear(&self) {
        let mut state = self.shared.state.lock();
        state.wanted = None;
        state.generation += 1;
        state.waiting.clear();
    }
}

impl Shared {
    fn boot(&self) -> Result<Vm, Error> {
        Builder { caller: None, ..(self.describe)() }.boot()
    }

    fn prepare(&self) -> Result<Vm, Error> {
        let vm = self.boot()?;
        vm.prefetch(None).map(|()| vm)
    }

    fn fill(&self) {
        let mut state = self.state.lock();
        while !state.is_closed {
            match state.wanted.map(|since| self.lifetime.saturating_sub(since.elapsed())) {
                None => self.changed.wait(&mut state),
                Some(Duration::ZERO) => {
                    state.wanted = None;
                    state.waiting.clear();
                }
                Some(left) if state.waiting.len() >= self.size => {
                    self.changed.wait_for(&mut state, left);
                }
                Some(_) => {
                    let generation = state.generation;
                    match MutexGuard::unlocked(&mut state, || self.prepare()) {
                        Ok(vm) if state.generation == generation => state.waiting.push_back(vm),
                        Ok(_) => {}
                        Err(_) => state.wanted = None,
                    }
                }
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.changed.notify_all();
        // A panic there has been reported already.
        let _ = self.filler.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("ready", &self.ready()).finish_non_exhaustive()
    }
}
