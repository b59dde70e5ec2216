//! The entries of `tools` and `packages`. Both end up as arguments of a script.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::suggest;

/// Each comes after those that it is installed with.
const NAMES: [&str; 10] =
    ["go", "rust", "java", "ruby", "node", "pnpm", "yarn", "bun", "uv", "python"];

/// Other names that people have for one.
const SYNONYMS: [(&str, &str); 9] = [
    ("golang", "go"),
    ("cargo", "rust"),
    ("nodejs", "node"),
    ("npm", "node"),
    ("python3", "python"),
    ("pip", "python"),
    ("maven", "java"),
    ("mvn", "java"),
    ("jdk", "java"),
];

/// A toolchain, written `NAME` or `NAME@VERSION`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tool {
    /// Which.
    pub name: String,
    /// The start of its version number, if any will not do.
    pub version: Option<String>,
}

impl Tool {
    /// Its place in the order of installation.
    pub fn rank(&self) -> Option<usize> {
        NAMES.iter().position(|name| *name == self.name)
    }
}

impl FromStr for Tool {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, version) = match text.split_once('@') {
            Some((name, version)) => (name, Some(version)),
            None => (text, None),
        };
        if !NAMES.contains(&name) {
            let hint = match SYNONYMS.iter().find(|(other, _)| *other == name) {
                Some((_, name)) => format!("it comes with `{name}`"),
                None => format!("{}; any other program goes in `packages`", suggest(name, &NAMES)),
            };
            return Err(format!("`{name:.60}` is not a toolchain that clawk knows; {hint}"));
        }
        let is_number = |part: &str| {
            (1..=6).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
        };
        if version.is_some_and(|it| it.split('.').count() > 3 || !it.split('.').all(is_number)) {
            return Err(format!(
                "a version is up to three numbers, as in {name}@1.2; leave it out for the usual one"
            ));
        }
        Ok(Self { name: name.into(), version: version.map(String::from) })
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, "@{version}"))
    }
}

/// Whether a package manager would take `text` for a package, and not for an option or a file.
pub fn is_package_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:~=".contains(c))
}
