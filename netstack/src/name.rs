//! Host names in one canonical form.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A host name: lower-case letters, digits, `-` and `_`, with no trailing dot.
///
/// It is safe to print, and no resolver or proxy can read it as an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NameError {
    #[error("a name cannot be empty, start with a dot, or hold two dots in a row")]
    EmptyLabel,
    #[error("a name has at most {MAX_NAME} characters, and {MAX_LABEL} between dots")]
    TooLong,
    #[error("a name cannot hold {0:?}")]
    Character(char),
    #[error("it ends in a number, but is not an address such as 10.1.2.3")]
    Numeric,
}

impl Name {
    pub(crate) fn new(text: &str) -> Result<Self, NameError> {
        let text = text.strip_suffix('.').unwrap_or(text);
        if text.len() > MAX_NAME {
            return Err(NameError::TooLong);
        }
        let mut last = "";
        for label in text.split('.') {
            if label.is_empty() {
                return Err(NameError::EmptyLabel);
            }
            if label.len() > MAX_LABEL {
                return Err(NameError::TooLong);
            }
            if let Some(stray) = label.chars().find(|&c| !is_label_character(c)) {
                return Err(NameError::Character(stray));
            }
            last = label;
        }
        if is_number(last) {
            return Err(NameError::Numeric);
        }
        let mut name = Arc::<str>::from(text);
        if let Some(unshared) = Arc::get_mut(&mut name) {
            unshared.make_ascii_lowercase();
        }
        Ok(Self(name))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The name itself, then each of its parents.
    pub(crate) fn suffixes(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |name| Some(name.split_once('.')?.1))
    }

    pub(crate) fn top_level(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    /// Whether `claim`, as a client wrote it, is this name.
    pub(crate) fn is(&self, claim: &[u8]) -> bool {
        claim.strip_suffix(b".").unwrap_or(claim).eq_ignore_ascii_case(self.0.as_bytes())
    }
}

fn is_label_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

/// `getaddrinfo` takes `127.1` and `0x7f000001` for addresses.
fn is_number(label: &str) -> bool {
    match label.as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

/// Bytes that the guest offered as a name, with `?` for each that no name has. Escapes would not
/// do, since the result is offered as an argument for a shell command.
pub(crate) fn mask(claim: &[u8]) -> String {
    let keep = |c: char| if is_label_character(c) || c == '.' { c } else { '?' };
    claim.iter().take(MAX_NAME).map(|byte| keep(byte.to_ascii_lowercase().into())).collect()
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
