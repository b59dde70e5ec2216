//! Which HTTP requests a rule or a secret covers. Nothing here does I/O.
//!
//! A [`Scope`] is some methods and a pattern for the path. Servers differ in how they read one
//! request, so it has several [`Reading`]s, and passes only if each of them does.
//!
//! ```
//! let scope: clawk_scope::Scope = "GET,HEAD /v1/**".parse()?;
//! let allows = |target| {
//!     let readings = clawk_scope::readings("GET", target, []).unwrap_or_default();
//!     readings.iter().all(|reading| scope.allows(reading))
//! };
//! assert!(allows("/v1/models?all") && !allows("/v1/%2e%2e/admin"));
//! # Ok::<(), clawk_scope::ScopeError>(())
//! ```

#![forbid(unsafe_code)]

mod methods;
mod pattern;
mod reading;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

pub use self::methods::Methods;
use self::pattern::{Case, Pattern};
pub use self::reading::{Reading, readings};

/// What a suggested pattern escapes. The rest means nothing to a shell, to `clawk.mod` or to us.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'@')
    .remove(b':')
    .remove(b'+');
const ESCAPED_IN_A_PATH: &AsciiSet = &ESCAPED.remove(b'/').remove(b'%');
const MAX_SUGGESTED: usize = 200;

/// Methods and a pattern for the path, such as `GET,HEAD /v1/**`. Either may be left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    methods: Methods,
    path: Pattern,
}

/// Why a text is not a [`Scope`], and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScopeError {
    /// This is no method.
    #[error("{0:?} is no HTTP method; write some such as GET,HEAD with no spaces, or * for all")]
    Method(String),
    /// There is more or less than methods and a path.
    #[error("a host can be followed by methods and one path, as in GET,HEAD /v1/**")]
    Shape,
    /// The path is no pattern, for this reason.
    #[error("the path {0}")]
    Path(&'static str),
}

impl Scope {
    /// Whether it covers `reading` on any server.
    pub fn allows(&self, reading: &Reading) -> bool {
        self.methods.contains(&reading.method) && self.path.matches(&reading.path, Case::Exact)
    }

    /// Whether it covers `reading` on some server, which may ignore case.
    pub fn denies(&self, reading: &Reading) -> bool {
        self.methods.contains(&reading.method) && self.path.matches(&reading.path, Case::Ignored)
    }

    /// Whether `other` covers all that this does.
    pub fn is_within(&self, other: &Self) -> bool {
        self.methods.is_within(other.methods) && self.path.is_within(&other.path)
    }

    /// A narrow one that allows all the `readings` of a request for `path`.
    pub fn around(path: &str, readings: &[Reading]) -> Self {
        let methods = Methods::of(readings.iter().map(|reading| reading.method.as_str()));
        let exact = percent_encode(path.as_bytes(), ESCAPED_IN_A_PATH).to_string();
        let mut candidates = vec![exact];
        let mut prefix = String::new();
        for segment in readings.first().iter().flat_map(|reading| &reading.path) {
            if prefix.len() > MAX_SUGGESTED {
                break;
            }
            prefix = format!("{prefix}/{}", percent_encode(segment, ESCAPED));
            candidates.insert(1, format!("{prefix}/**"));
        }
        candidates.retain(|text| text.len() <= MAX_SUGGESTED);
        let mut scopes =
            candidates.iter().filter_map(|text| Some(Self { methods, path: text.parse().ok()? }));
        let fitting = scopes.find(|scope| readings.iter().all(|reading| scope.allows(reading)));
        fitting.unwrap_or(Self { methods, path: Pattern::everything() })
    }
}

impl FromStr for Scope {
    type Err = ScopeError;

    fn from_str(text: &str) -> Result<Self, ScopeError> {
        let (methods, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] if path.starts_with('/') => ("*", path),
            [first, _] if first.starts_with('/') => return Err(ScopeError::Shape),
            [methods] => (methods, "/**"),
            [methods, path] => (methods, path),
            _ => return Err(ScopeError::Shape),
        };
        Ok(Self { methods: methods.parse()?, path: path.parse()? })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.methods, self.path)
    }
}
