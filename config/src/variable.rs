//! A variable for the guest. A record says where its value comes from, and never holds the host's.

use std::ffi::{OsStr, OsString};

use clawk_api::{Caller, Code, Error};
use clawk_message::sanitize;
use serde::{Deserialize, Serialize};

/// One entry of an `env` block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    /// Its name in the guest.
    pub name: String,
    /// Its value there.
    pub value: Value,
}

/// Where a value comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    /// This text.
    Literal(String),
    /// A variable of the client that starts the command.
    Host {
        /// Its name there.
        name: String,
        /// What happens if it is unset.
        fallback: Fallback,
        /// The forms with a colon, such as `${NAME:-default}`.
        empty_is_unset: bool,
    },
}

/// What stands in for a host variable that is unset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    /// It is unset in the guest too.
    Unset,
    /// This text.
    Default(String),
    /// An error, with this message.
    Required(String),
}

impl Variable {
    /// Its value, given the caller's environment.
    pub fn resolve(&self, caller: &Caller) -> Result<Option<OsString>, Error> {
        let (name, fallback, empty_is_unset) = match &self.value {
            Value::Literal(text) => return Ok(Some(text.into())),
            Value::Host { name, fallback, empty_is_unset } => (name, fallback, *empty_is_unset),
        };
        let found = caller.variables.get(OsStr::new(name));
        match (found.filter(|value| !(empty_is_unset && value.is_empty())), fallback) {
            (Some(value), _) => Ok(Some(value.clone())),
            (None, Fallback::Unset) => Ok(None),
            (None, Fallback::Default(text)) => Ok(Some(text.into())),
            (None, Fallback::Required(why)) => {
                let why = if why.is_empty() { "export it".into() } else { sanitize(why) };
                let message = format!("the sandbox needs ${name}, which is not set: {why}");
                Err(Error::new(Code::InvalidConfig, message))
            }
        }
    }
}
