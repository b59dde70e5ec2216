//! What runs in a sandbox that is about to be stopped, and telling its terminals why it was.

use std::time::{Duration, SystemTime};

use clawk_vmm::Usage;
use serde::{Deserialize, Serialize};

use crate::client::{Request, WorkerRequest};
use crate::store::{Sandbox, Status, Stored};

/// A guest that takes longer to answer is past losing work.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// The commands that a stop would end.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// How many of them are agents, attached or not.
    pub agents: u32,
    /// How many of them, agents too, have a client.
    pub clients: usize,
}

#[derive(Serialize, Deserialize)]
struct Interruption {
    time: SystemTime,
    reason: String,
}

impl Stored for Interruption {
    const FILE: &str = "interruption.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl Sandbox {
    /// What runs in it, unless nothing does. A guest that sleeps cannot tell, so both counts are 0.
    pub fn activity(&self) -> Option<Activity> {
        let status = self.status().ok()?;
        if status.is_hibernating() || matches!(status, Status::Running(live) if live.paused) {
            return self.record().ok()?.runner.map(|_| Activity { agents: 0, clients: 0 });
        }
        let worker = self.connect(&Request::Worker).ok()??;
        worker
            .set_timeout(ANSWER_TIMEOUT)
            .and_then(|()| worker.send(&WorkerRequest::Usage))
            .ok()?;
        let (usage, clients): (Usage, usize) = worker.receive().ok()?;
        (usage.sessions > 0 || clients > 0).then_some(Activity { agents: usage.sessions, clients })
    }

    /// Leaves `reason` for the clients whose commands are about to be ended.
    pub(crate) fn note_interruption(&self, reason: &str) {
        let _ =
            Interruption { time: SystemTime::now(), reason: reason.into() }.store(self.folder());
    }

    /// Why its commands were ended, if that was done on purpose after `time`.
    pub fn interruption_since(&self, time: SystemTime) -> Option<String> {
        let interruption = Interruption::load(self.folder()).ok()??;
        (interruption.time >= time).then_some(interruption.reason)
    }
}
