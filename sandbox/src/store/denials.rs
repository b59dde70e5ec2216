//! What a sandbox was refused, over all its boots.

use std::cmp::Reverse;
use std::time::SystemTime;

use clawk_guard::Refusal;
use clawk_vmm::{Cause, Protocol};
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
    /// Unless it was the connection that was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<DeniedRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeniedRequest {
    /// Its method and its path.
    pub line: String,
    pub reason: String,
    pub allow_with: Option<String>,
    /// That rule would turn off the check that has refused it.
    pub is_for_content: bool,
}

impl Denied {
    pub fn reason(&self) -> String {
        match (&self.request, &self.rule) {
            (Some(request), _) => request.reason.clone(),
            (None, Some(rule)) => format!("the rule `{rule}` denies it"),
            (None, None) => self.cause.to_string(),
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.host, self.port, &self.protocol, &self.request)
            == (&other.host, other.port, &other.protocol, &other.request)
    }
}

impl From<Refusal> for Denied {
    fn from(
        Refusal { host, port, request, reason, denied_by, allow_with, is_for_content }: Refusal,
    ) -> Self {
        Self {
            host,
            port,
            protocol: Protocol::Tcp.to_string(),
            count: 1,
            last: SystemTime::now(),
            rule: denied_by,
            cause: Cause::Request,
            request: Some(DeniedRequest { line: request, reason, allow_with, is_for_content }),
        }
    }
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
        Self { host, port, protocol: protocol.to_string(), count, last, rule, cause, request: None }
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
            let same = |old: &mut Denied| old.is_like(&denied);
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
