//! Whether there is a worker, and waiting for one. A keeper outlasts its worker only when the VM
//! has hibernated, and then starts another as soon as somebody needs it.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use clawk_api::{Code, Error, StopReason};

use super::link::Worker;
use crate::client::WorkerRequest;
use crate::lock::Locked;
use crate::store::Booted;

#[derive(Clone)]
pub(super) enum Phase {
    Starting,
    Running(Booted),
    /// On its way to `Asleep`, or if that fails, back.
    Saving(Booted, StopReason),
    Asleep(StopReason),
}

pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) worker: Option<Arc<Worker>>,
    pub(super) is_paused: bool,
    pub(super) is_stopping: bool,
    /// When a client or a forwarded port last needed the guest.
    pub(super) last_use: Instant,
}

pub(super) struct Lifecycle {
    state: Mutex<State>,
    changed: Condvar,
    /// Held through a pause, a resume or a hibernation, so that they do not overlap.
    turn: Mutex<()>,
}

impl Lifecycle {
    pub(super) fn new() -> Self {
        let state = State {
            phase: Phase::Starting,
            worker: None,
            is_paused: false,
            is_stopping: false,
            last_use: Instant::now(),
        };
        Self { state: state.into(), changed: Condvar::new(), turn: Mutex::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state());
        self.changed.notify_all();
        outcome
    }

    /// Waits while `holds`, unless the keeper is stopping, which is an error.
    pub(super) fn wait_while(
        &self,
        holds: impl Fn(&Phase) -> bool,
    ) -> io::Result<MutexGuard<'_, State>> {
        let state = self
            .changed
            .wait_while(self.state(), |state| !state.is_stopping && holds(&state.phase));
        let state = state.unwrap_or_else(PoisonError::into_inner);
        if state.is_stopping { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(state) }
    }

    /// The worker, if its guest is up. This wakes nothing.
    pub(super) fn running(&self) -> Option<Arc<Worker>> {
        let state = self.state();
        state.worker.clone().filter(|_| matches!(state.phase, Phase::Running(_)))
    }

    /// Likewise, if that guest can answer.
    pub(super) fn unpaused(&self) -> Option<Arc<Worker>> {
        self.running().filter(|_| !self.state().is_paused)
    }

    /// The worker, once its guest is up, for which it is woken if need be.
    pub(super) fn wake(&self) -> io::Result<Arc<Worker>> {
        loop {
            let mut state =
                self.wait_while(|phase| matches!(phase, Phase::Starting | Phase::Saving(..)))?;
            state.last_use = Instant::now();
            if let (Phase::Running(_), Some(worker)) = (&state.phase, &state.worker) {
                return Ok(worker.clone());
            }
            state.phase = Phase::Starting;
            self.changed.notify_all();
        }
    }

    pub(super) fn set_paused(&self, paused: bool) -> Result<(), Error> {
        let _turn = self.turn.locked();
        let worker = self.running().ok_or_else(not_running)?;
        if self.state().is_paused != paused {
            worker.attempt(&WorkerRequest::Pause(paused))?;
            self.state().is_paused = paused;
        }
        Ok(())
    }

    /// Hibernates, unless the guest has been needed within `unused_for`, and says whether it sleeps.
    pub(super) fn hibernate(
        &self,
        reason: StopReason,
        unused_for: Duration,
    ) -> Result<bool, Error> {
        self.save(&WorkerRequest::Hibernate, reason, unused_for)
    }

    /// Returns once a new worker has the guest.
    pub(super) fn replace_worker(&self) -> Result<(), Error> {
        self.save(&WorkerRequest::HandOver, StopReason::Snapshot, Duration::ZERO)?;
        self.wake().map(drop).map_err(|_| not_running())
    }

    fn save(
        &self,
        request: &WorkerRequest,
        reason: StopReason,
        unused_for: Duration,
    ) -> Result<bool, Error> {
        let _turn = self.turn.locked();
        let mut state =
            self.wait_while(|phase| matches!(phase, Phase::Starting)).map_err(|_| not_running())?;
        let (Phase::Running(booted), Some(worker)) = (state.phase.clone(), state.worker.clone())
        else {
            return Ok(true);
        };
        if state.last_use.elapsed() < unused_for {
            return Ok(false);
        }
        state.phase = Phase::Saving(booted.clone(), reason);
        state.is_paused = false;
        drop(state);
        // A worker that succeeds may exit before it has answered.
        if let Ok(Err(why)) = worker.call::<Result<(), String>>(request) {
            self.change(|state| state.phase = Phase::Running(booted));
            return Err(Error::new(Code::DaemonFailed, why).hint("the sandbox runs on"));
        }
        self.wait_while(|phase| matches!(phase, Phase::Saving(..)))
            .map(|_| true)
            .map_err(|_| not_running())
    }

    /// Normally the keeper exits, once the worker has, before this returns.
    pub(super) fn stop(&self, timeout: Duration) {
        let worker = self.change(|state| {
            state.is_stopping = true;
            state.worker.clone()
        });
        worker.iter().for_each(|worker| worker.stop(timeout));
    }
}

fn not_running() -> Error {
    Error::new(Code::NotRunning, "the sandbox is not running").hint("`clawk up` starts it")
}
