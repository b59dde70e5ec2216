//! The last list of a guest's sessions, for the times when it cannot be asked.

use clawk_api::SandboxName;
use clawk_guest::protocol::{Activity, SessionStatus};
use serde::{Deserialize, Serialize};

use crate::digest;
use crate::store::Stored;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SessionList {
    pub sessions: Vec<SessionStatus>,
}

impl SessionList {
    pub(crate) fn running(&self) -> impl Iterator<Item = &SessionStatus> {
        self.sessions.iter().filter(|it| !matches!(it.activity, Activity::Exited(_)))
    }
}

impl Stored for SessionList {
    const FILE: &str = "sessions.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

/// A fork has the same keys as its original, and so must have other ids.
pub(crate) fn session_id(sandbox: &SandboxName, key: u64) -> String {
    digest::short(format!("{sandbox} {key}"))[..8].into()
}
