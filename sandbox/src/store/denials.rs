//! What a sandbox was refused, over all its boots.

use std::cmp::Reverse;
use std::time::SystemTime;

use clawk_vmm::Cause;
use serde::{Deserialize, Serialize};

use crate::store::Stored;

/// The guest chooses the names, so only this many of the newest are kept.
const MAX_ENTRIES: usize = 1000;

/// Every refusal of one destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denied {
    /// A name or an address, as sanitized text.
    pub host: String,
    /// The port.
    pub port: u16,
    /// Such as `tcp`.
    pub protocol: String,
    /// How often.
    pub count: u64,
    /// When last.
    pub last: SystemTime,
    /// The rule that blocked it last, if it was not simply unlisted.
    pub rule: Option<String>,
    /// Why it was last refused.
    pub cause: Cause,
}

/// What went wrong for a guest within some time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunWarnings {
    /// What it was refused, newest first.
    pub denials: Vec<Denied>,
    /// Why requests that needed a secret failed, as sanitized text.
    pub notices: Vec<String>,
}

impl From<clawk_vmm::Denial> for Denied {
    fn from(denial: clawk_vmm::Denial) -> Self {
        let clawk_vmm::Denial { host, port, protocol, count, last, rule, cause, .. } = denial;
        Self { host, port, protocol: protocol.to_string(), count, last, rule, cause }
    }
}

/// The refusals of earlier boots, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) denials: Vec<Denied>,
}

impl History {
    pub(crate) fn with(mut self, newer: Vec<Denied>) -> Self {
        for mut denied in newer {
            let same = |old: &mut Denied| {
                (&old.host, old.port, &old.protocol)
                    == (&denied.host, denied.port, &denied.protocol)
            };
            let earlier = self.denials.extract_if(.., same).next().map_or(0, |old| old.count);
            denied.count = denied.count.saturating_add(earlier);
            self.denials.push(denied);
        }
        self.denials.sort_by_key(|denied| Reverse(denied.last));
        self.denials.truncate(MAX_ENTRIES);
        self
    }
}

impl Stored for History {
    const FILE: &str = "denials.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}
