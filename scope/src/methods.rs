//! Sets of HTTP methods.

use std::fmt;
use std::str::FromStr;

use crate::ScopeError;

/// A rule can name only these, so that a misspelt method is an error and not a hole.
const KNOWN: [&str; 18] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "QUERY",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    "PURGE",
];

/// Some methods with commas between them, or `*` for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Methods(u32);

fn bit(method: &str) -> Option<u32> {
    KNOWN.iter().position(|known| known.eq_ignore_ascii_case(method)).map(|index| 1 << index)
}

impl Methods {
    const ALL: Self = Self(u32::MAX);

    /// The smallest set that has all of `methods`.
    pub(crate) fn of<'a>(methods: impl Iterator<Item = &'a str>) -> Self {
        let bits = methods.map(|method| bit(method).unwrap_or(u32::MAX)).reduce(|a, b| a | b);
        bits.map_or(Self::ALL, Self)
    }

    pub(crate) fn contains(self, method: &str) -> bool {
        self == Self::ALL || bit(method).is_some_and(|bit| self.0 & bit != 0)
    }

    pub(crate) fn is_within(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }
}

impl FromStr for Methods {
    type Err = ScopeError;

    fn from_str(text: &str) -> Result<Self, ScopeError> {
        if text == "*" {
            return Ok(Self::ALL);
        }
        let mut bits = 0;
        for method in text.split(',') {
            let shown = if method.is_empty() { text } else { method };
            bits |= bit(method).ok_or_else(|| ScopeError::Method(shown.into()))?;
        }
        Ok(Self(bits))
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ALL {
            return f.write_str("*");
        }
        let own: Vec<_> = KNOWN.into_iter().filter(|method| self.contains(method)).collect();
        f.write_str(&own.join(","))
    }
}
