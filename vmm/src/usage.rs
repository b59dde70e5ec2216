//! Telling whether a VM is idle.

use std::time::Duration;

use clawk_guest::protocol::{Answer, Question};
use serde::{Deserialize, Serialize};

use crate::{Error, Vm};

/// What a guest says of itself. The first two count up from its boot.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The time that its CPUs have worked.
    pub busy: Duration,
    /// Bytes through its network and its forwards.
    pub traffic: u64,
    /// How many commands with a [label](crate::Command::label) run.
    pub sessions: u32,
    /// The bytes of its memory that hold nothing, not even a cache.
    #[serde(default)]
    pub free_memory: u64,
}

impl Vm {
    /// Asks the guest how much it has been doing.
    pub fn usage(&self) -> Result<Usage, Error> {
        let Answer::Usage(usage) = self.parts.control.begin_query()?.ask(Question::Usage)? else {
            return Err(Error::Silent);
        };
        Ok(Usage {
            busy: usage.busy,
            traffic: usage.traffic,
            sessions: usage.sessions,
            free_memory: usage.free_memory,
        })
    }
}
