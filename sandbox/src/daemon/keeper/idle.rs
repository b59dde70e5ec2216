//! Making a sandbox that does nothing cost nothing: first its free memory goes, then its worker.

use std::thread;
use std::time::{Duration, Instant};

use clawk_api::StopReason;
use clawk_vmm::Usage;

use super::Keeper;
use super::lifecycle::Phase;
use crate::client::WorkerRequest;
use crate::lock::Locked;

pub(super) const TICK: Duration = Duration::from_secs(5);
const USAGE_TIMEOUT: Duration = Duration::from_secs(1);
/// A guest is loaded if it works for more than one part in this many of one CPU's time.
const LOAD: u32 = 20;
/// In bytes a second. Keep-alives stay far below it.
const TRAFFIC: u128 = 512;
/// A detached agent keeps its sandbox awake for this long without load or traffic.
const SESSION_TIMEOUT: Duration = Duration::from_secs(12 * 60 * 60);
/// Less work than this cannot have touched much memory.
const WORK_BEFORE_RELEASE: Duration = Duration::from_millis(100);

/// What one worker's guest has been seen to do. It is handed the time.
pub(super) struct Idleness {
    seen: (Instant, Usage),
    active: Instant,
    /// How much it had worked when its free memory was last taken back.
    released_at: Duration,
}

impl Idleness {
    fn new(now: Instant, usage: Usage) -> Self {
        Self { seen: (now, usage), active: now, released_at: Duration::ZERO }
    }

    /// Says whether this is the time to take back memory.
    fn observe(&mut self, now: Instant, usage: Usage, has_clients: bool) -> bool {
        let (then, before) = std::mem::replace(&mut self.seen, (now, usage));
        let interval = now - then;
        let is_loaded = usage.busy.saturating_sub(before.busy) > interval / LOAD;
        let has_traffic = u128::from(usage.traffic.saturating_sub(before.traffic)) * 1000
            > TRAFFIC * interval.as_millis();
        if is_loaded || has_traffic || has_clients {
            self.active = now;
        }
        !is_loaded && usage.busy.saturating_sub(self.released_at) > WORK_BEFORE_RELEASE
    }

    /// Wiping that memory was work, but no sign of life. The guest may have freed more meanwhile, so
    /// that work does count towards the next release.
    fn released(&mut self, now: Instant, usage: Usage) {
        self.released_at = std::mem::replace(&mut self.seen, (now, usage)).1.busy;
    }

    /// How long it had been idle at the last look.
    pub(super) fn idle_for(&self) -> Option<Duration> {
        let (now, usage) = self.seen;
        let grace = if usage.sessions > 0 { SESSION_TIMEOUT } else { Duration::ZERO };
        Some(now - self.active).filter(|&quiet| quiet > grace)
    }
}

impl Keeper {
    /// Returns when the keeper stops.
    pub(super) fn watch_for_idleness(&self) {
        while self.lifecycle.wait_while(|phase| !matches!(phase, Phase::Running(_))).is_ok() {
            let timeout = *self.idle_timeout.locked();
            thread::sleep(timeout.map_or(TICK, |timeout| TICK.min(timeout / 4)));
            let idle_for = self.look();
            if let Some(timeout) = timeout.filter(|&timeout| idle_for >= Some(timeout))
                && let Err(error) = self.lifecycle.hibernate(StopReason::Idle, timeout)
            {
                tracing::error!("cannot hibernate: {error}");
                *self.idleness.locked() = None;
            }
        }
    }

    /// `None` unless the guest runs, and answers soon.
    pub(super) fn usage(&self) -> Option<Usage> {
        let asked = self.lifecycle.unpaused()?.begin(&WorkerRequest::Usage, &[]).ok()?;
        asked
            .set_timeout(USAGE_TIMEOUT)
            .and_then(|()| asked.receive::<(Usage, usize)>())
            .ok()
            .map(|it| it.0)
    }

    fn look(&self) -> Option<Duration> {
        let worker = self.lifecycle.unpaused()?;
        let (usage, clients): (Usage, usize) = worker.call(&WorkerRequest::Usage).ok()?;
        let now = Instant::now();
        let has_clients = clients > 0 || self.watchers.any();
        let should_release = self
            .idleness
            .locked()
            .get_or_insert(Idleness::new(now, usage))
            .observe(now, usage, has_clients);
        if should_release {
            let (usage, _): (Usage, usize) = worker.call(&WorkerRequest::ReleaseMemory).ok()?;
            self.idleness.locked().as_mut()?.released(Instant::now(), usage);
        }
        self.idleness.locked().as_ref()?.idle_for()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long a guest counts as idle after an hour of doing this much in each tick.
    fn idle_after_an_hour(
        busy: Duration,
        traffic: u64,
        sessions: u32,
        has_clients: bool,
    ) -> Option<Duration> {
        let start = Instant::now();
        let mut usage = Usage::default();
        let mut idleness = Idleness::new(start, usage);
        for tick in 1..=720 {
            (usage.busy, usage.traffic, usage.sessions) =
                (busy * tick, traffic * u64::from(tick), sessions);
            idleness.observe(start + TICK * tick, usage, has_clients);
        }
        idleness.idle_for()
    }

    #[test]
    fn load_traffic_clients_and_agents_keep_it_awake_but_keep_alives_do_not() {
        let none = Duration::ZERO;
        let trickle = Duration::from_millis(50);
        assert_eq!(idle_after_an_hour(trickle, 400, 0, false), Some(TICK * 720));
        assert_eq!(idle_after_an_hour(TICK / 4, 0, 0, false), None);
        assert_eq!(idle_after_an_hour(none, 50_000, 0, false), None);
        assert_eq!(idle_after_an_hour(none, 0, 1, false), None);
        assert_eq!(idle_after_an_hour(none, 0, 0, true), None);
    }

    #[test]
    fn work_during_a_release_leads_to_one_more() {
        let start = Instant::now();
        let mut usage = Usage::default();
        let mut idleness = Idleness::new(start, usage);
        usage.busy = WORK_BEFORE_RELEASE * 2;
        for (tick, work) in [(1, TICK), (2, Duration::ZERO)] {
            assert!(idleness.observe(start + TICK * tick, usage, false));
            usage.busy += work;
            idleness.released(start + TICK * tick, usage);
        }
        assert!(!idleness.observe(start + TICK * 3, usage, false));
    }

    #[test]
    fn a_forgotten_agent_does_not_keep_it_awake_for_ever() {
        let start = Instant::now();
        let mut usage = Usage::default();
        usage.sessions = 1;
        let mut idleness = Idleness::new(start, usage);
        idleness.observe(start + SESSION_TIMEOUT + TICK, usage, false);
        assert!(idleness.idle_for().is_some());
    }
}
