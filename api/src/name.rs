//! Sandbox names, which are also folder names.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Code, Error};

const MAX_LEN: usize = 60;
/// Leaves room for a suffix.
const MAX_STEM: usize = 48;

/// A sandbox's name: letters, digits, `.`, `_` and `-`, beginning with a letter or a digit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct SandboxName(String);

fn is_allowed(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}

impl SandboxName {
    /// The name nearest to `folder`'s own.
    pub fn of_folder(folder: &Path) -> Self {
        let own = folder.file_name().unwrap_or_default().to_string_lossy();
        let words: Vec<&str> =
            own.split(|c| !is_allowed(c)).filter(|word| !word.is_empty()).collect();
        let stem: String =
            words.join("-").chars().skip_while(|c| !c.is_alphanumeric()).take(MAX_STEM).collect();
        Self(if stem.is_empty() { "sandbox".into() } else { stem })
    }

    /// The name nearest to that of a ticket, which is a branch's and so may have slashes.
    pub fn of_ticket(title: &str) -> Self {
        title.parse().unwrap_or_else(|_| {
            let name = Self::of_folder(Path::new(&title.replace('/', "-")));
            let is_cut = name.0.chars().count() == MAX_STEM;
            if is_cut { name.with_suffix(title.as_bytes()) } else { name }
        })
    }

    /// This name, with six hex digits that depend on `salt`.
    pub fn with_suffix(&self, salt: &[u8]) -> Self {
        let digest = Sha256::digest(salt);
        Self(format!("{}-{:02x}{:02x}{:02x}", self.0, digest[0], digest[1], digest[2]))
    }

    /// The nearest valid hostname.
    pub fn hostname(&self) -> String {
        let name = self.0.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("sandbox").into()
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SandboxName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        if text.starts_with(char::is_alphanumeric)
            && text.chars().all(is_allowed)
            && text.chars().count() <= MAX_LEN
        {
            return Ok(Self(text));
        }
        Err(Error::new(Code::InvalidArgument, format!("{text:?} is not a sandbox name")).hint(format!("use up to {MAX_LEN} letters, digits, `.`, `_` and `-`, and begin with a letter or a digit")))
    }
}

impl FromStr for SandboxName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for SandboxName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for text in ["", "..", ".hidden", "a/b", "-f", "a b", "a\n"] {
            assert!(text.parse::<SandboxName>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_folder_keeps_as_much_of_its_name_as_it_can() {
        let name = SandboxName::of_folder(Path::new("/home/.Café (old) v1.2"));
        assert_eq!((name.as_str(), name.hostname().as_str()), ("Café-old-v1.2", "Caf--old-v1-2"));
    }

    #[test]
    fn long_tickets_that_begin_alike_get_names_of_their_own() {
        assert_eq!(SandboxName::of_ticket("fix/login#2").as_str(), "fix-login-2");
        let name = |end| SandboxName::of_ticket(&format!("fix/{}{end}", "x".repeat(80)));
        assert_ne!(name(1), name(2));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_folder_gives_a_valid_name(folder in ".{0,200}") {
            let name = SandboxName::of_folder(Path::new(&folder)).with_suffix(b"");
            prop_assert_eq!(&name.as_str().parse::<SandboxName>().unwrap(), &name);
            prop_assert!(name.as_str().len() < 256 && name.hostname().len() < 64);
        }
    }
}
