//! Why a request does not go out.

use std::fmt;

use clawk_broker::Place;
use clawk_message::sanitize;
use clawk_scope::{Reading, Scope};
use serde::{Deserialize, Serialize};

/// In characters. The guest chooses the text.
const MAX_SHOWN: usize = 300;

/// A request that the rules do not let out. All of its text is sanitized.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// Where it was going.
    pub host: String,
    /// That host's port.
    pub port: u16,
    /// Its method and its path. The query is left out, since it may hold a token.
    pub request: String,
    /// Why not, as a clause.
    pub reason: String,
    /// The deny rule that it has met.
    pub denied_by: Option<String>,
    /// The rule that would let it out. It is safe between single quotes.
    pub allow_with: Option<String>,
    /// It was refused for what it carries, which that rule would let out in any request.
    pub is_for_content: bool,
}

fn shown(text: &str) -> String {
    sanitize(text.chars().take(MAX_SHOWN).collect::<String>())
}

impl Refusal {
    pub(crate) fn new(place: &Place, request: &str, reason: &str) -> Self {
        Self {
            host: shown(&place.host),
            port: place.port,
            request: shown(request),
            reason: shown(reason),
            denied_by: None,
            allow_with: None,
            is_for_content: false,
        }
    }

    /// Nobody is asked about what a deny rule has settled.
    pub(crate) fn can_be_appealed(&self) -> bool {
        self.denied_by.is_none() && self.allow_with.is_some()
    }

    /// Only a rule for the whole port would allow it.
    pub(crate) fn for_connection(place: &Place, what: &str, reason: &str) -> Self {
        Self::new(place, what, reason).with_rule("")
    }

    /// Adds the narrowest rule that covers the `readings` of a request for `path`.
    pub(crate) fn with_rule_for(self, path: &str, readings: &[Reading]) -> Self {
        self.with_rule(&format!(" {}", Scope::around(path, readings)))
    }

    /// Of a request whose method and path only the policy `strict` allows.
    pub(crate) fn for_content(
        place: &Place,
        (method, path): (&str, &str),
        readings: &[Reading],
        reason: &str,
    ) -> Self {
        let refusal = Self::new(place, &format!("{method} {path}"), reason);
        Self { is_for_content: true, ..refusal.with_rule_for(path, readings) }
    }

    fn with_rule(self, scope: &str) -> Self {
        let is_plain =
            self.host.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it));
        let rule = format!("{}:{}{scope}", self.host, self.port);
        Self { allow_with: is_plain.then_some(rule), ..self }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {} is refused: {}", self.request, self.host, self.reason)
    }
}
